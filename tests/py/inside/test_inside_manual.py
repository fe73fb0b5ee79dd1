"""The tutorials run as they are written."""

import re
from pathlib import Path

import numpy as np
from promise import assert_same

from stepwell.frontend.numpy_ops import table

DOCS = Path(__file__).parents[3] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def test_extending(shell, monkeypatch):
    monkeypatch.setattr(table, "FUNCTIONS", dict(table.FUNCTIONS))
    examples = blocks("extending.md", "python")
    [own_pass] = [example for example in examples if "class Reciprocal" in example]
    Path("reciprocal.py").write_text(own_pass)
    exec("\n".join(example for example in examples if example is not own_pass), {"__name__": __name__})
    assert_same(lambda x: np.ediff1d(x), np.arange(6.0).reshape(2, 3) ** 2)
    [command] = blocks("extending.md", "sh")
    done = shell(command)
    assert done.returncode == 0 and "sw.mul" in done.stdout and "sw.div" not in done.stdout


def test_explain():
    exec("\n".join(blocks("explain.md", "python")), {"__name__": __name__})
    assert Path("report.html").read_text(encoding="utf-8").startswith("<!doctype html>")
