"""What `explain` found in one function: its graphs, guards, breaks and fallbacks."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ..execution.stats import describe
from .costs import Cost

if TYPE_CHECKING:
    from ..tracing import CapturedGraph, Site

# The first key that occurs in a reason selects its hint, so keys must follow the wording of capture's messages.
_HINTS = {
    "graph_break()": "remove the call to get one graph",
    "marked with disable": "remove disable() to capture the function",
    "64 bits": "keep the number in range, for example with % or a NumPy integer type",
    "inside a `try`": "test for the case with `if` instead of catching its error",
    "Python took over": "the rest of such a call runs as Python: handle the case before the call",
    "runs in Python": "the loop stays in the graph; each call takes a few microseconds more than in Python",
    "a call of print": "print outside the compiled function, or outside its hot loop",
    "runs in NumPy": "the graph stays whole, but this call does not fuse with its neighbours",
    "adds to a container": "write into a preallocated array instead",
    "iterations is not unrolled": "loop over a range or an array, and keep each variable's type and rank fixed",
    "a long list of numbers": "pass an array instead",
    "generator": "make a list of it first",
    "known only at run time": "keep the value in array code, for example with np.where, or use it after the call",
    "not compiled": "rewrite it with supported NumPy functions",
    "a call of": "move the call out of the compiled function, or before or after its array code",
    "": "move this line out of the compiled function, or before or after its array code",
}


class Finding(NamedTuple):
    """A graph break or a fallback."""

    reason: str
    site: "Site"

    @property
    def hint(self) -> str:
        return next(hint for words, hint in _HINTS.items() if words in self.reason)

    def __str__(self) -> str:
        return f"{describe(self.reason, self.site)}\n  hint: {self.hint}"


@dataclass(repr=False)
class Report:
    """`guards` has the conditions under which each graph is used. `warning` says why the function has become plain
    Python, if it has. `definition` is the file and line where the user's function begins. `costs` are ranked."""

    name: str
    graphs: "list[CapturedGraph]"
    guards: list[list[str]]
    breaks: list[Finding]
    fallbacks: list[Finding]
    warning: str
    definition: tuple[str, int] | None
    costs: list[Cost]
