"""Scanners' exports in, and DICOM SEG out."""
