"""Decides whether NumPy would raise for a floating-point error. A graph never does, so NumPy must run such a call."""

import sys
import warnings

import numpy as np

# Source for the warning filters that are in force.
FILTERS = "warnings._get_filters()" if getattr(sys.flags, "context_aware_warnings", False) else "warnings.filters"


def current_filters() -> list[tuple[str, object, type[Warning], object, int]]:
    return [*eval(FILTERS, {"warnings": warnings})]


def may_raise(counts_warnings: bool) -> bool:
    modes = {*np.geterr().values()}
    return not modes <= {"ignore", "warn"} or (counts_warnings and "warn" in modes and _warning_may_be_error())


def _warning_may_be_error() -> bool:
    for action, message, category, module, line in current_filters():
        covers_all = issubclass(RuntimeWarning, category)
        if action == "error" and (covers_all or category is np.exceptions.ComplexWarning):
            return True
        if covers_all and message is None and module is None and not line:
            return False
    return False
