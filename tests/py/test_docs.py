"""The reference pages are current and true, and the demo runs."""

import re

import numpy as np
import pytest

import stepwell as sw
from examples import demo
from scripts import generate_reference


@pytest.mark.parametrize("name", generate_reference.PAGES)
def test_reference_page_is_current(name):
    assert (generate_reference.DOCS / name).read_text() == generate_reference.PAGES[name](), "run `make docs`"


@pytest.mark.parametrize("function", [np.linalg.eigvals, np.linalg.norm, np.fft.fft, np.fft.fftshift, np.i0, np.exp])
def test_reference_marks_what_falls_back(function):
    compiled = sw.compile(lambda x: function(x))
    compiled(np.eye(3))
    assert (compiled.stats.graphs, compiled.stats.breaks) == (1, 0)
    assert generate_reference.treatment(function) == ("Fallbacks" if compiled.stats.fallbacks else "Compiled")


def test_demo_shows_each_stage(capsys):
    demo.main()
    sections = capsys.readouterr().out.split("\n.ir(")[1:]
    for section, (_, start, _) in zip(sections, demo.EXCERPTS.values(), strict=True):
        assert re.search(start, section)
    assert "Agrees with NumPy" in sections[-1]
