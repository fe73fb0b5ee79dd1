"""Times the parts of a call for `explain`. Time in a part that is nested in another counts only for the inner one."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class _Nested(threading.local):
    seconds = 0.0


_nested = _Nested()


@dataclass
class Stopwatch:
    """The totals for one part. `seconds` leaves out nested parts, and `whole_seconds` does not."""

    runs: int = 0
    seconds: float = 0.0
    whole_seconds: float = 0.0

    def timing(self, function: F) -> F:
        def timed(*args: Any, **kwargs: Any) -> Any:
            outer, _nested.seconds, began = _nested.seconds, 0.0, time.perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                spent = time.perf_counter() - began
                self.runs += 1
                self.seconds += spent - _nested.seconds
                self.whole_seconds += spent
                _nested.seconds = outer + spent

        return cast(F, timed)
