"""Keeps the constants that `freeze` has folded true to their weights. Start at `cache.py`.

cache           one entry for each instance of a model, recomputed when a weight's bytes change
write_tracking  asks the kernel which pages have been written
"""
