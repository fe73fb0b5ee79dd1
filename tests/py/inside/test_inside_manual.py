"""The tutorials run as they are written."""

import re
from pathlib import Path

import numpy as np
from manual import ROOT, examples
from promise import assert_same

from stepwell.frontend.numpy_ops import table


def test_extending(shell, monkeypatch):
    monkeypatch.setattr(table, "FUNCTIONS", dict(table.FUNCTIONS))
    blocks = examples("docs/extending.md")
    [own_pass] = [example for example in blocks if "class Reciprocal" in example]
    Path("reciprocal.py").write_text(own_pass)
    exec("\n".join(example for example in blocks if example is not own_pass), {"__name__": __name__})
    assert_same(lambda x: np.ediff1d(x), np.arange(6.0).reshape(2, 3) ** 2)
    [command] = examples("docs/extending.md", "sh")
    done = shell(command)
    assert done.returncode == 0 and "sw.mul" in done.stdout and "sw.div" not in done.stdout
    Path("tests").mkdir()
    for name, text in re.findall(
        r'```\w+ title="(.*?)"\n(.*?)```', (ROOT / "docs/extending.md").read_text(), re.DOTALL
    ):
        Path(name).write_text(text)
    assert re.search(r"Passed: 1 ", shell("lit -v tests").stdout)


def test_explain():
    exec("\n".join(examples("docs/explain.md")), {"__name__": __name__})
    assert Path("report.html").read_text(encoding="utf-8").startswith("<!doctype html>")
