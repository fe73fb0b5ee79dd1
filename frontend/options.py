"""The options of one `compile`."""

from dataclasses import dataclass, field, fields
from typing import Any

_SAME_CODE = {"same_code": True}


@dataclass(frozen=True)
class Options:
    """Each is part of the cache key, unless it is marked as leaving a graph's code the same."""

    fullgraph: bool = field(default=False, metadata=_SAME_CODE)
    dynamic: bool | None = None
    freeze: bool = False

    def in_cache_key(self) -> dict[str, Any]:
        return {option.name: getattr(self, option.name) for option in fields(self) if option.metadata != _SAME_CODE}
