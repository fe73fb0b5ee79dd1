"""ATen's operators as compositions of primitives. Each module here adds a family to the table."""

import importlib
import pkgutil

from .table import RULES, Call, Layout, find_rule

__all__ = ["RULES", "Call", "Layout", "find_rule"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
