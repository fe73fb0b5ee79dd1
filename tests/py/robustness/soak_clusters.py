"""The scripts of docs/parallel.md, for `make soak`. They listen on loopback only."""

import pytest
from manual import examples
from scripted import run_script

SCRIPTS = examples("docs/parallel.md")


@pytest.mark.parametrize("number", range(len(SCRIPTS)))
def test_guide(number, tmp_path):
    run_script(tmp_path, SCRIPTS[number], cpu_seconds=300, GLOO_SOCKET_IFNAME="lo")
