"""The change between a patient's visits."""
