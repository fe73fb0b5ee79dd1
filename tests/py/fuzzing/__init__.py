"""Generates whole NumPy programs, and checks that compiling them changes nothing."""
