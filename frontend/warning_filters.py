"""Warning filters that apply to one thread.

`warnings.catch_warnings` swaps the filters of the whole process, so it hides other threads' warnings and drops the
filters that they add meanwhile. Here one entry is added to the list in place, and it matches on no other thread.
"""

import contextlib
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

_NOTHING = re.compile("(?!)")


class _ThreadPattern(threading.local):
    """A regular expression that matches nothing until a thread sets its own `match`.

    Matching runs no Python code, so the list cannot shift under a thread that is searching it.
    """

    match: Any = _NOTHING.match
    pattern = _NOTHING.pattern

    def __reduce__(self) -> tuple[Any, ...]:
        return re.compile, (self.pattern,)  # Some libraries send the filters to their workers.


def _filters() -> Any:
    is_per_context = getattr(sys.flags, "context_aware_warnings", False)
    return vars(warnings)["_get_filters"]() if is_per_context else warnings.filters


@contextlib.contextmanager
def on_this_thread(action: str, category: type[Warning] = Warning, message: str = "") -> Iterator[None]:
    """As `warnings.filterwarnings`, for this thread and this block. `action` is "ignore" or "error"."""
    pattern, entries = _ThreadPattern(), _filters()
    entry = (action, pattern, category, None, 0)
    pattern.match = re.compile(message).match
    try:
        entries.insert(0, entry)
        yield
    finally:
        del pattern.match  # Another thread may have copied the list.
        with contextlib.suppress(ValueError):  # Or emptied it.
            entries.remove(entry)
