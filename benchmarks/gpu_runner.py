"""Checks each program of this bundle against NumPy, times it beside PyTorch, and writes report.txt.

Exits with 1 if any is wrong, fails or is not reached.
"""

import argparse
import json
import os
import sys
from pathlib import Path

HERE = Path(__file__).parent
# Last, so that what this machine has installed comes first.
sys.path.append(str(HERE / "lib"))

from benchmarks import gpu_checks  # noqa: E402
from benchmarks.gpu_report import OURS, Report  # noqa: E402

PEERS = ("eager", "torch.compile")


def report_device(report, bundle, options):
    device = bundle["device"]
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
    report.compare(options.peers)
    if device == "cuda" and not options.only:
        cases = [(f"{name} streams", gpu_checks.streams, HERE, name, bundle) for name in ("torch", "cupy")]
        for name, cells in report.results(cases, options.jobs):
            report.row(name, [cells[OURS]])


def report_threads(report, bundle, options):
    counts = [count for count in (1, 2, 4, 8, 16) if count <= len(os.sched_getaffinity(0))]
    names = [name for name in bundle["for the CPU"] if name in (options.only or [name])]
    cases = [(f"{count} CPU threads", gpu_checks.threads, HERE, names, count) for count in counts]
    columns = [cells for _, cells in report.results(cases, len(cases), timing_seconds=60)]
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
    options = parser.parse_args()
    report = Report(HERE / "report.txt", options.seconds)
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    report_device(report, bundle, options)
    if not options.no_cpu:
        report_threads(report, bundle, options)
    return report.conclude()


if __name__ == "__main__":
    sys.exit(main())
