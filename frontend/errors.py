"""The errors and the warning that users of Stepwell meet."""


class StepwellError(Exception):
    """The base of Stepwell's own errors."""


class GraphBreakError(StepwellError):
    """Code that must be captured whole needs a graph break or a fallback."""


class TransformError(GraphBreakError):
    """`vmap` or `grad` has no rule for something that the function does."""


class ShapeError(StepwellError, ValueError):
    """An argument's shape breaks a declared constraint."""


class CompileError(StepwellError):
    """The compiler itself failed."""


class ArtifactError(StepwellError):
    """A saved program cannot be loaded."""


class StepwellWarning(UserWarning):
    """A compiled function runs as plain Python instead."""
