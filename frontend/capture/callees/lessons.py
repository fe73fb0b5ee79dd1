"""What `teach` has registered. `import stepwell` loads this module, so it imports nothing of capture."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Function = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Lesson:
    function: Function
    implementation: Function | None
    gradient: Function | None


# Keyed by the id of a callable, or the ids of a method's function and receiver. The lesson keeps them alive.
LESSONS: dict[tuple[int, ...], Lesson] = {}
