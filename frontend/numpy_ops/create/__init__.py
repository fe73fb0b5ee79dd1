"""New arrays: filled arrays and copies (`creation.py`, start here), ranges, dtype conversions and flat indices."""
