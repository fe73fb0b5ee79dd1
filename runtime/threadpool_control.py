"""Makes `threadpoolctl.threadpool_limits` limit compiled code, whichever of the two packages is imported first."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from . import threads

_NAME = "threadpoolctl"


def _register(threadpoolctl: Any) -> None:
    class Controller(threadpoolctl.LibController):
        user_api = internal_api = "stepwell"
        # threadpoolctl matches controllers to loaded shared libraries. Our pool is not in one, so we match NumPy's.
        filename_prefixes = ("_multiarray_umath",)

        def get_num_threads(self) -> int:
            return threads.thread_count()

        def set_num_threads(self, num_threads: int) -> None:
            threads.set_limit(num_threads)

        def get_version(self) -> None:
            return None

    threadpoolctl.register(Controller)


class _Watcher:
    """An import hook that finds threadpoolctl as usual, and registers with it once it has loaded."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _NAME or (spec := PathFinder.find_spec(name, path, target)) is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            execute(module)
            _join(module)

        loader.exec_module = exec_module
        return spec


def _join(threadpoolctl: ModuleType) -> None:
    # threadpoolctl has `register` only since version 3.2.
    if hasattr(threadpoolctl, "register"):
        _register(threadpoolctl)


def join_threadpoolctl() -> None:
    if loaded := sys.modules.get(_NAME):
        _join(loaded)
    else:
        sys.meta_path.insert(0, _Watcher())
