"""The exceptions that control a capture.

`Unsupported` and its subclasses cause a graph break, unless a retry with other hints succeeds.
"""

from typing import TYPE_CHECKING, NoReturn

from ..tracing import Unsupported

if TYPE_CHECKING:
    from .values import Error


class Opaque(Unsupported):
    """Only Python can run this step. Specializing run-time values to constants would not help."""


class Text(Opaque):
    """A string is known only at run time. Capture could not use it, so Python runs the rest of the statement."""


class Rewind(Opaque):
    """The graph break must come at the earlier root step `step`.

    With `whole_loop`, Python runs the entire loop that begins there.
    """

    def __init__(self, reason: str, step: int, whole_loop: bool = False) -> None:
        super().__init__(reason)
        self.step, self.whole_loop = step, whole_loop


class WriteFirst(Opaque):
    """The pending writes must be made before the traced loop that has begun, so the break comes before that loop."""


class Mismatch(Unsupported):
    """Control flow must merge objects that the graph cannot choose between. `when` says what kind of flow."""

    def __init__(self, when: str = "on paths that are chosen at run time", subject: str | None = None) -> None:
        advice = "a graph chooses only between arrays, numbers, None, and new containers of one structure"
        super().__init__(f"{subject or 'an expression'} holds different objects {when}; {advice}")
        self.when, self.subject = when, subject

    @classmethod
    def in_loop(cls) -> "Mismatch":
        return cls("in the iterations of a loop")

    def named(self, name: object) -> "Mismatch":
        """The same failure, blamed on a variable or an attribute, unless it has a culprit or `name` is not a name."""
        is_name = isinstance(name, str) and name.isidentifier()
        return Mismatch(self.when, f"`{name}`") if is_name and not self.subject else self


class Fails(Unsupported):
    """The plain program raises here, and only Python can produce exactly the same exception."""


class Retry(Exception):
    """The hints have changed, so the attempt must restart."""


class Raised(Exception):
    """The interpreted program raises `error`."""

    def __init__(self, error: "Error") -> None:
        super().__init__()
        self.error = error


def refuse(what: str) -> NoReturn:
    raise Opaque(f"{what} cannot be captured")
