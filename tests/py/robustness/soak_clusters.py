"""The scripts of docs/parallel.md, for `make soak`. They listen on loopback only."""

import re
from pathlib import Path

import pytest
from scripted import run_script

GUIDE = Path(__file__).parents[3] / "docs" / "parallel.md"
SECTIONS = dict(re.findall(r"(?ms)^## ([^\n]+)\n(?:(?!^## ).)*?^```python\n(.*?)^```", GUIDE.read_text()))


@pytest.mark.parametrize("section", SECTIONS)
def test_guide(section, tmp_path):
    run_script(tmp_path, SECTIONS[section], cpu_seconds=300, GLOO_SOCKET_IFNAME="lo")
