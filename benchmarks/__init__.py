"""Unchanged NumPy programs, and a race that times them."""
