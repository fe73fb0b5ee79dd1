"""Reads the assembly of one or more modules, and prints from each the innermost loop that has the most FMAs."""

import re
import sys

BRANCH = re.compile(r"\t(?:j\w+|b|b\.\w+|[ct]bn?z)\t.*?(\.LBB\w+)$")
FMA = re.compile(r"\t(?:vfn?m(?:add|sub)|fml[as])")


def innermost_loops(lines):
    """The ranges of lines from a label to a branch back to it that hold no return and no other such range."""
    labels, spans = {}, []
    for number, line in enumerate(lines):
        if line.endswith(":"):
            labels[line[:-1]] = number
        elif (branch := BRANCH.match(line)) and branch[1] in labels:
            spans.append((labels[branch[1]], number))
    loops = [(start, end) for start, end in spans if not any(line.startswith("\tret") for line in lines[start:end])]
    for start, end in loops:
        if not any(start <= a and b <= end and (a, b) != (start, end) for a, b in loops):
            yield lines[start : end + 1]


for module in re.split(r"^\t\.file\t.*$", sys.stdin.read(), flags=re.MULTILINE)[1:]:
    hottest = max(innermost_loops(module.splitlines()), key=lambda loop: sum(bool(FMA.match(line)) for line in loop))
    print(f"loop of {re.search(r'stepwell_entry_([a-z_0-9]+)', module)[1]}:", *hottest, "end of loop", sep="\n")
