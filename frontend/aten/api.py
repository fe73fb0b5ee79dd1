"""`from_torch`. `import stepwell` loads this module, so it imports torch only when called."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..backends import require_known

if TYPE_CHECKING:
    from ..export.programs import ExportedProgram


def from_torch(program: Any, *, backend: str = "cpu") -> "ExportedProgram":
    """Convert the result of `torch.export.export` to a program on NumPy arrays, keeping its dynamic dimensions."""
    if type(program).__module__.partition(".")[0] != "torch" or type(program).__name__ != "ExportedProgram":
        raise TypeError(f"from_torch takes what torch.export.export returns, not a {type(program).__name__}")
    from .from_torch import converted

    require_known(backend)
    return replace(converted(program), backend=backend)
