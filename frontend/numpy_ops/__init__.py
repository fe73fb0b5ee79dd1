"""NumPy's functions, Python's operators and `math`, on traced values. Each module here adds a family to the table."""

import importlib
import pkgutil

from .table import call, handles

__all__ = ["call", "handles"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
