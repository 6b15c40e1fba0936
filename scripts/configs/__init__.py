"""The templates from which `write` makes each bundle's configs."""
