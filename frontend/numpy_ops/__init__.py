"""NumPy's functions, Python's operators and `math`, implemented on traced values.

Start at `table.py`, which maps each function to its implementation. `argument_types.py`, `conversion.py`, `axes.py` and
`orders.py` describe and normalize arguments. `samples.py` checks each call against the installed NumPy, and
`fallbacks.py` calls NumPy from the graph for what is not compiled. Each subfolder holds one family of functions;
importing this package registers them all.
"""

import importlib
import pkgutil

from .table import call, handles

__all__ = ["call", "handles"]

for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_family.name)
