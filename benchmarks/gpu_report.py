"""Runs cases on a GPU, and reports them.

Each has a process of its own, since an error on a GPU ends all work in its process. Several are checked at once, and
then timed one at a time.
"""

import math
import multiprocessing
import statistics
import time
import traceback

CHECKED, OURS = "checked", "stepwell"
_CHECK_SECONDS = 150
_TIMING_SECONDS = 30


class Case:
    """Runs a generator in a child. It yields `CHECKED`, and then (column, value) pairs once `finish` lets it."""

    def __init__(self, name, steps, *arguments):
        self.name, self.cells = name, {}
        self._pipe, other_end = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(
            target=self._run, args=(other_end, steps, arguments)
        )
        self._process.start()
        other_end.close()

    def _run(self, pipe, steps, arguments):
        try:
            for step in steps(*arguments):
                pipe.send(step)
                if step == CHECKED:
                    pipe.recv()
        except Exception as error:
            pipe.send(("error", traceback.format_exc(limit=-3)))
            pipe.send((OURS, "WRONG" if isinstance(error, AssertionError) else "FAILED"))
        pipe.send(None)

    def wait(self, deadline):
        """Returns whether the child is now waiting to be timed."""
        problem = "TOO SLOW"
        try:
            while self._pipe.poll(max(deadline - time.monotonic(), 0)):
                if (step := self._pipe.recv()) in (CHECKED, None):
                    return step == CHECKED
                self.cells[step[0]] = step[1]
        except EOFError:
            problem = "CRASHED"
        self.cells.setdefault(OURS, problem)
        return False

    def finish(self, is_waiting, deadline):
        if is_waiting:
            self._pipe.send(None)
            self.wait(deadline)
        self._process.kill()
        self._process.join()


class Report:
    """Prints its lines, and keeps them in the file `path`. It gives up on what has not run after `seconds`."""

    def __init__(self, path=None, seconds=math.inf):
        self.path, self.end, self.lines, self.errors, self.rows = path, time.monotonic() + seconds, [], [], {}

    def say(self, line=""):
        print(line, flush=True)
        self.lines.append(line)
        if self.path:
            self.path.write_text("\n".join([*self.lines, ""]))

    def within(self, seconds):
        return min(time.monotonic() + seconds, self.end)

    def results(self, cases, jobs, timing_seconds=_TIMING_SECONDS):
        """Runs the cases, which are `Case`'s arguments, and yields the name and the cells of each."""
        for first in range(0, len(cases), jobs):
            batch, deadline = [Case(*each) for each in cases[first : first + jobs]], self.within(_CHECK_SECONDS)
            for case, is_waiting in zip(batch, [case.wait(deadline) for case in batch], strict=True):
                case.finish(is_waiting, self.within(timing_seconds))
                self.rows[case.name] = case.cells
                if str(case.cells[OURS]).isupper():
                    self.errors.append(f"{case.name}: {case.cells[OURS]}\n{case.cells.get('error', '')}")
                yield case.name, case.cells

    def row(self, name, cells, note=""):
        texts = (f"{cell:15.4f}" if isinstance(cell, float) else f"{cell:>15}" for cell in cells)
        self.say(f"{name:22}{''.join(texts)}  {note}".rstrip())

    def compare(self, peers):
        for peer in peers:
            pairs = [(cells.get(peer), cells[OURS]) for cells in self.rows.values()]
            if ratios := [theirs / ours for theirs, ours in pairs if type(theirs) is type(ours) is float]:
                self.say(f"{statistics.geometric_mean(ratios):.2f} times as fast as {peer} on {len(ratios)} programs")

    def conclude(self):
        """Returns the exit status."""
        self.say("\n".join([*self.errors, f"{len(self.errors)} FAILED"]) if self.errors else "All results are right.")
        return int(bool(self.errors))
