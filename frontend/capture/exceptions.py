"""The exceptions that steer a capture. `Unsupported` and its kinds end in a graph break unless a remedy is found."""

from typing import TYPE_CHECKING, NoReturn

from ..tracing import Unsupported

if TYPE_CHECKING:
    from .values import Error


class Opaque(Unsupported):
    """Only Python can do this step, whichever values are constant."""


class Text(Opaque):
    """Text that is known only at run time. Capture could do nothing with it, so Python ends the statement."""


class Rewind(Opaque):
    """The break must come at the earlier `step`. With `whole_loop`, Python runs all of the loop that begins there."""

    def __init__(self, reason: str, step: int, whole_loop: bool = False) -> None:
        super().__init__(reason)
        self.step, self.whole_loop = step, whole_loop


class Fails(Unsupported):
    """The plain program raises here, and only Python can make the very same error."""


class Retry(Exception):
    """The notes have changed: start again."""


class Raised(Exception):
    """The interpreted program raises `error`."""

    def __init__(self, error: "Error") -> None:
        super().__init__()
        self.error = error


def refuse(what: str) -> NoReturn:
    raise Opaque(f"{what} cannot be captured")
