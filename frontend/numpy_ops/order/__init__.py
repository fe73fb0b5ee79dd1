"""Functions that depend on the order of values: `sorting.py` (start here), searches, histograms and `isin`."""
