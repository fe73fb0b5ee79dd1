"""Changes of shape: `views.py` (start here) permutes, adds and drops axes; `reshaping.py` reshapes and flattens."""
