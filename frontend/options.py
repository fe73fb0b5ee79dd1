"""The options of one `compile`."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..passes.base import Pass

_SAME_CODE = {"same_code": True}


@dataclass(frozen=True)
class Options:
    """Each option is part of the cache key, unless `_SAME_CODE` marks it as having no effect on a graph's code."""

    fullgraph: bool = field(default=False, metadata=_SAME_CODE)
    dynamic: bool | None = None
    freeze: bool = False
    passes: "tuple[Pass, ...]" = ()
    # None means the arguments' device decides. The cache key holds the backend that is finally chosen instead.
    backend: str | None = field(default=None, metadata=_SAME_CODE)

    def in_cache_key(self) -> dict[str, Any]:
        return {option.name: getattr(self, option.name) for option in fields(self) if option.metadata != _SAME_CODE}


def checked_passes(passes: Any) -> "tuple[Pass, ...]":
    if not isinstance(passes, list | tuple):
        raise TypeError(f"passes must be a list, not {type(passes).__name__}")
    for step in passes:
        from ..passes.base import Pass
        from ..passes.pipelines import cpu_stages

        if not isinstance(step, Pass) or not hasattr(step, "name"):
            raise TypeError(f"each of passes must be an instance of a subclass of Pass that has a name, not {step!r}")
        if step.stage not in (stages := ["sw", *cpu_stages()]):
            raise ValueError(f"the stage of {step.name} must be one of {', '.join(stages)}, not {step.stage!r}")
    return tuple(passes)
