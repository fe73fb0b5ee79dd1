"""Whole programs with declared sizes: capturing, saving, loading, and swapping their parts."""
