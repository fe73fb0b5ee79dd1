"""The reference pages are current and true, links lead somewhere, and the examples run."""

import re

import numpy as np
import pytest
from manual import ROOT, examples

import stepwell as sw
from examples import demo
from scripts import generate_reference
from stepwell.dialects.registration import IRDL_FILE, irdl_definition

PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted((ROOT / "docs").glob("*.md")))]
# Their examples need files or a cluster, and have tests of their own.
TUTORIALS = {"docs/explain.md", "docs/extending.md", "docs/parallel.md"}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page) and page not in TUTORIALS])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples(page)), {"__name__": __name__})


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([\w./-]+\.(?:md|py|svg))[#)]", (ROOT / page).read_text(encoding="utf-8"))
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES)
def test_paths_of_the_source_exist(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    paths = re.findall(r"`((?:dialects|frontend|passes|runtime|tools|tests|scripts|benchmarks)/[\w./-]*)`", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("stage", ["sw", "linalg", "vector", "llvm", "asm"])
def test_the_walkthrough_shows_real_ir(stage, monkeypatch):
    page, names = "docs/architecture.md", {}
    exec(examples(page)[0], names)
    monkeypatch.setenv("STEPWELL_CPU", "x86-64-v3")
    real = " ".join(names["graph"].ir(stage).split())
    (shown,) = (block for block in examples(page, "(?:mlir|asm)") if block.startswith(f'// graph.ir("{stage}")'))
    position = 0
    for piece in re.split(r"\n|\.\.\.", shown)[1:]:
        position = real.index(" ".join(piece.split()), position)
    assert position > 0


@pytest.mark.parametrize("name", generate_reference.PAGES)
def test_reference_page_is_current(name):
    assert (generate_reference.DOCS / name).read_text() == generate_reference.PAGES[name](), "run `make docs`"


def test_the_irdl_file_is_current():
    assert IRDL_FILE.read_text() == irdl_definition(), "run `make docs`"


def test_the_primitive_in_the_tutorial_is_in_the_source():
    for path, code in re.findall(r"```py\n# (\S+)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL) or [
        ("", "")
    ]:
        assert all(line in (ROOT / path).read_text() for line in code.splitlines() if line.strip() != "..."), path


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
