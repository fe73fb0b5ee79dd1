"""The errors and the warning that users of Stepwell meet."""

from ..runtime.errors import ArtifactError as ArtifactError
from ..runtime.errors import CompileError as CompileError
from ..runtime.errors import DeviceError as DeviceError
from ..runtime.errors import GraphBreakError as GraphBreakError
from ..runtime.errors import ShapeError as ShapeError
from ..runtime.errors import StepwellError as StepwellError


class TransformError(GraphBreakError):
    """`vmap` or `grad` has no rule for something that the function does."""


class ExportError(StepwellError, ValueError):
    """`export` or `swap_modules` is asked for what it cannot do."""


class StepwellWarning(UserWarning):
    """A compiled function runs as plain Python instead."""
