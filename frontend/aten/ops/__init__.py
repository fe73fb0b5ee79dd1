"""The rules that express ATen operators in `sw` primitives. Importing the package registers every module's rules.

Start at `table.py`, which says what a rule is, and then read `linear.py` as an example. `operands.py` and `windows.py`
hold shared helpers. Each other module is one family of operators.
"""

import importlib
import pkgutil

from .table import RULES, Call, Layout, Rule, find_precondition, find_rule

__all__ = ["RULES", "Call", "Layout", "Rule", "find_precondition", "find_rule"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
