"""Measures whether a loop that breaks in every iteration is any faster than plain Python."""

import statistics
import time

# Beside a longer iteration, a break costs too little to matter.
_MAX_LAP_SECONDS = 1e-3
_LAPS = 15
# One lap in Python that takes this many times as long ends the race.
_CLEAR_LEAD = 4
# A lap in Python includes a pause, so one that is as fast as a compiled lap has won.
_MIN_SPEEDUP = 1.0


class Race:
    """Times laps, from a break to the same break in the next iteration, compiled and in Python by turns."""

    def __init__(self) -> None:
        self.is_over = self.is_lost = False
        self._compiled: list[float] = []
        self._plain: list[float] = []
        # Of the lap under way: where to record it, when it began, its call, and the seconds of compiling until then.
        self._lap: tuple[list[float], float, object, float] | None = None

    def next_lap_is_plain(self, call: object, compile_seconds: float) -> bool:
        """Call at the break, to end one lap and begin the next. A lap counts if it is in one call with no compile."""
        if (lap := self._lap) is not None and lap[2] is call and lap[3] == compile_seconds:
            lap[0].append(time.perf_counter() - lap[1])
            self._judge()
        is_plain = len(self._compiled) > len(self._plain) + 2 and not self.is_over
        self._lap = self._plain if is_plain else self._compiled, time.perf_counter(), call, compile_seconds
        return is_plain

    def _judge(self) -> None:
        if len(self._compiled) < 3:
            return
        compiled = statistics.median(self._compiled)
        if compiled > _MAX_LAP_SECONDS or min(self._plain, default=0) > _CLEAR_LEAD * compiled:
            self.is_over = True
        elif len(self._plain) >= _LAPS:
            self.is_over, self.is_lost = True, statistics.median(self._plain) < _MIN_SPEEDUP * compiled
