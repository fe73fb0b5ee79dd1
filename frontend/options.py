"""The options of one `compile`."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..passes.base import Pass

_SAME_CODE = {"same_code": True}


@dataclass(frozen=True)
class Options:
    """Each is part of the cache key, unless it is marked as leaving a graph's code the same."""

    fullgraph: bool = field(default=False, metadata=_SAME_CODE)
    dynamic: bool | None = None
    freeze: bool = False
    passes: "tuple[Pass, ...]" = ()
    # None follows the arguments. It is the backend chosen in the end that is part of the key.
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
