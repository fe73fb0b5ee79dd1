"""A user's passes that run after the `sw` stage. Saved IR cannot hold their effect, so its first line names them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...passes.base import Pass

_NOTE = "// Its code was made with the passes: "


def with_note(text: str, passes: "Sequence[Pass]") -> str:
    return f"{_NOTE}{', '.join(step.name for step in passes)}\n{text}" if passes else text


def noted_in(text: str) -> str:
    """The names of the passes without which `text` must not be compiled, or ""."""
    return text.partition("\n")[0].removeprefix(_NOTE).strip() if text.startswith(_NOTE) else ""
