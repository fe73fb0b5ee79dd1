"""Checks each program of this bundle against NumPy, times it beside PyTorch, and writes report.txt.

Each case has a process of its own, since an error on a GPU ends all work in its process. Several are checked at once,
and then timed one at a time. Exits with 1 if any is wrong, fails or is not reached.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import time
import traceback
from pathlib import Path

HERE = Path(__file__).parent
# Last, so that what this machine has installed comes first.
sys.path.append(str(HERE / "lib"))

from benchmarks import gpu_checks  # noqa: E402
from benchmarks.gpu_checks import CHECKED, OURS, PEERS  # noqa: E402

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
    def __init__(self, options):
        self.options, self.lines, self.errors, self.rows = options, [], [], {}
        self.end = time.monotonic() + options.seconds

    def say(self, line=""):
        print(line, flush=True)
        self.lines.append(line)
        (HERE / "report.txt").write_text("\n".join([*self.lines, ""]))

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


def report_device(report, bundle):
    options, device = report.options, bundle["device"]
    ((_, machine),) = report.results([("the device", gpu_checks.machine, device)], 1)
    report.say(machine[OURS])
    if "bandwidth" not in machine:
        return
    report.say(f"Copy bandwidth: {machine['bandwidth'] / 1e6:.0f} GB/s")
    names = options.only or bundle["sizes"]
    cases = [(name, gpu_checks.program, HERE, name, bundle["sizes"][name], device, options.peers) for name in names]
    report.row("milliseconds", ["size", OURS, *options.peers])
    for name, cells in report.results(cases, options.jobs):
        times = [cells.get(column, "-") for column in (OURS, *options.peers)]
        report.row(name, [bundle["sizes"][name][-1], *times], gpu_checks.share(name, cells, machine["bandwidth"]))
    for peer in options.peers:
        pairs = [(cells.get(peer), cells[OURS]) for cells in report.rows.values()]
        if ratios := [theirs / ours for theirs, ours in pairs if type(theirs) is type(ours) is float]:
            report.say(f"{statistics.geometric_mean(ratios):.2f} times as fast as {peer} on {len(ratios)} programs")
    if device == "cuda" and not options.only:
        cases = [(f"{name} streams", gpu_checks.streams, HERE, name, bundle) for name in ("torch", "cupy")]
        for name, cells in report.results(cases, options.jobs):
            report.row(name, [cells[OURS]])


def report_threads(report, bundle):
    counts = [count for count in (1, 2, 4, 8, 16) if count <= len(os.sched_getaffinity(0))]
    names = [name for name in bundle["for the CPU"] if name in (report.options.only or [name])]
    cases = [(f"{count} CPU threads", gpu_checks.threads, HERE, names, count) for count in counts]
    columns = [cells for _, cells in report.results(cases, len(cases), 2 * _TIMING_SECONDS)]
    report.row("\nms on CPU threads".ljust(23), counts)
    for name in names:
        report.row(name, [cells.get(name, "-") for cells in columns])


def main():
    bundle = json.loads((HERE / "bundle.json").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=bundle["sizes"], metavar="NAME", help="these programs alone")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="(default: both)")
    parser.add_argument("--jobs", type=int, default=4, help="checks at once, each with up to 3 GiB (default: 4)")
    parser.add_argument("--seconds", type=float, default=460, help="when to give up on the rest (default: 460)")
    parser.add_argument("--no-cpu", action="store_true", help="leave out the programs for the CPU")
    report = Report(parser.parse_args())
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    report_device(report, bundle)
    if not report.options.no_cpu:
        report_threads(report, bundle)
    report.say(
        "\n".join([*report.errors, f"{len(report.errors)} FAILED"]) if report.errors else "All results are right."
    )
    return int(bool(report.errors))


if __name__ == "__main__":
    sys.exit(main())
