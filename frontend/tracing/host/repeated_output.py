"""Keeps a rerun in Python from repeating what the graph has already printed, logged or warned about.

The rerun takes the same path as the graph did, so its thread's first writes, records and warnings are dropped.
"""

import contextlib
import sys
import threading
import types
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any


class OutputCounts:
    """Counts a graph's output: `writes` by the stream's name in `sys`, `records` by logger, and `warnings` by text."""

    def __init__(self) -> None:
        self.writes: Counter[str] = Counter()
        self.records: Counter[Any] = Counter()
        self.warnings: Counter[str] = Counter()
        self._thread = threading.get_ident()

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for name in self.writes:
                if (stream := getattr(sys, name)) is not None:
                    setattr(sys, name, quiet := _MutedStream(stream, partial(self._is_repeat, self.writes, name)))
                    stack.callback(quiet.uninstall, name)
            for logger in self.records:
                logger.filters.insert(0, is_new := partial(self._is_new, logger))
                stack.callback(logger.removeFilter, is_new)
            if self.warnings:
                filters: Any = warnings.filters
                pattern = types.SimpleNamespace(match=partial(self._is_repeat, self.warnings))
                filters.insert(0, entry := ("ignore", pattern, Warning, None, 0))
                stack.callback(lambda: entry in filters and filters.remove(entry))
            stack.callback(setattr, self, "_thread", None)
            yield

    def _is_repeat(self, counts: Counter[Any], key: Any) -> bool:
        if is_repeat := counts[key] > 0 and threading.get_ident() == self._thread:
            counts[key] -= 1
        return is_repeat

    def _is_new(self, logger: Any, record: Any) -> bool:
        return not self._is_repeat(self.records, logger)


class _MutedStream:
    def __init__(self, stream: Any, is_repeat: Callable[[], bool]) -> None:
        self._stream, self._is_repeat = stream, is_repeat

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> Any:
        return len(text) if self._is_repeat() else self._stream.write(text)

    def uninstall(self, name: str) -> None:
        """Remove this wrapper from `sys.<name>`. Another thread may have put its own wrapper around it since."""
        outer = getattr(sys, name)
        if outer is self:
            setattr(sys, name, self._stream)
        while type(outer) is _MutedStream:
            if outer._stream is self:
                outer._stream = self._stream
            outer = outer._stream
