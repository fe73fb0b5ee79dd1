"""Whole programs from different fields, written for NumPy and not for a compiler."""
