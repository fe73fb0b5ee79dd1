"""Lists, deques, dicts and sets whose items are in the graph's memory, since run-time values decide what they hold.

Each is an object of a class in `lists.py` or `tables.py`, whose methods the interpreter inlines like any other Python.
They are built on the operations in `rows.py`, which `primitives.py` records. `forms.py` says how an item becomes a row
of 64-bit words, `policy.py` (start here) when a container is stored, and `restoring.py` how Python gets it back.
`arrays.py` has the rules for items that are arrays.
"""
