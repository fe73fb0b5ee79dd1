"""Functions that rearrange elements: `concatenate.py` (start here), padding, insertion, deletion and diagonals."""
