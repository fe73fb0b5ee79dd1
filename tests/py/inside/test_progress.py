"""A long compile shows progress on a terminal, and nothing else does."""

import os
import pty
import subprocess
import sys

import pytest

SCRIPT = """
import sys, time
from dataclasses import dataclass
from stepwell.passes.base import Pass

@dataclass(frozen=True)
class Dawdle(Pass):
    name = "dawdle"

    def run(self, module):
        began = time.monotonic()
        while time.monotonic() - began < 3 or (sys.stderr.isatty() and "rich.spinner" not in sys.modules):
            time.sleep(0.1)
        time.sleep(1)

def größe(x):
    return x + 1

if sys.argv[1] == "short":
    from stepwell.frontend import progress
    progress.DELAY_SECONDS = 300  # On a busy machine, no compile is sure to be short.
sw.compile(größe, passes=[Dawdle()] * (sys.argv[1] == "long"), fullgraph=True)(np.ones(2))
print("rich" in sys.modules)
"""


@pytest.mark.parametrize(("length", "is_terminal"), [("long", True), ("short", True), ("long", False)])
def test_progress(length, is_terminal, script):
    ours, theirs = pty.openpty() if is_terminal else os.pipe()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"}
    command = [sys.executable, script(SCRIPT), length]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=environment, text=True) as process:
        os.close(theirs)
        shown = read_all(ours)
        loaded_rich = process.stdout.read()
    if length == "long" and is_terminal:
        assert "Stepwell is compiling größe: dawdle (" in shown
        assert shown.endswith("\x1b[2K"), "the line is erased"
    else:
        assert (shown, loaded_rich) == ("", "False\n")
    assert process.returncode == 0


def read_all(descriptor):
    data = b""
    with open(descriptor, "rb", buffering=0) as file:
        try:
            while chunk := file.read(4096):
                data += chunk
        except OSError:  # That is how a terminal ends.
            pass
    return data.decode()
