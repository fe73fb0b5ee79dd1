import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

import stepwell as sw
from stepwell.frontend.capture.callees.lessons import LESSONS
from stepwell.passes import base


@pytest.fixture(autouse=True)
def _own_folder_passes_and_lessons(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(base, "_PASSES", base.all_passes())
    lessons = dict(LESSONS)
    yield
    if lessons != LESSONS:
        LESSONS.clear()
        LESSONS.update(lessons)
        sw.reset()
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def shell(monkeypatch):
    """Runs a command as it would be typed, with this environment's tools on the path."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    return lambda command: subprocess.run(command, shell=True, capture_output=True, text=True, timeout=300)


@pytest.fixture
def script(tmp_path):
    """Writes a script as an editor on Windows would, after two lines of imports."""

    def write(body, name="größe's script.py"):
        text = "import numpy as np\nimport stepwell as sw\n" + textwrap.dedent(body).lstrip("\n")
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
        return name

    return write
