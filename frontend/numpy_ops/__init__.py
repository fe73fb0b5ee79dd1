"""NumPy's functions, Python's operators and `math`, on traced values. Each module here adds a family to the table."""

import importlib
import pkgutil

from .table import call, handles

__all__ = ["call", "handles"]

for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_family.name)
