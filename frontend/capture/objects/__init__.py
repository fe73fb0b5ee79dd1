"""Python's object model on symbolic values. Start at `operators.py`.

`attributes`, `containers`, `iterators` and `construction` each cover that part of the language. `dynamic_index` indexes
a list or tuple by a run-time value.
"""
