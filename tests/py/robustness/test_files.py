"""Files as users save them: with CRLF, a byte-order mark, and names that are not ASCII."""

import runpy

import numpy as np
import pytest
from promise import assert_equal
from scripted import run_python

import stepwell as sw
from stepwell.tools import cli, opt

SCRIPT = """\
import numpy as np
import stepwell as sw


def größe(länge, 角度=2.0):
    résumé = np.sqrt(länge) * 角度  # ±½
    return résumé


@sw.compile
def drucken(x):
    print("ü")
    return größe(x)


if __name__ == "__main__":
    print(drucken(np.arange(4.0)))
"""


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "Données 数据 & 'more'").mkdir()
    return path


def saved(path, text):
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    return str(path)


def test_python_files(folder, capsys):
    names, x = runpy.run_path(path := saved(folder / "größe.py", SCRIPT)), np.arange(4.0)
    compiled = sw.compile(names["größe"], fullgraph=True)
    assert_equal(compiled(x, 角度=3.0), np.sqrt(x) * 3)
    assert "sqrt" in compiled.lower(x).ir("asm")
    with pytest.raises(sw.GraphBreakError) as caught:
        sw.compile(names["drucken"], fullgraph=True)(x)
    assert f'{path}:12\n    print("ü")\n' in f"{caught.value}\n".replace(", in drucken", "")
    assert cli.main(["build", f"{path}:größe", "float64[n]", "-o", str(folder / "größe.swp")]) == 0
    assert_equal(sw.load(folder / "größe.swp")(x), np.sqrt(x) * 2)


def test_commands_that_run_a_script(folder):
    path, command = saved(folder / "größe.py", SCRIPT), "import sys, stepwell.tools.cli as c; sys.exit(c.main())"
    assert "drucken: 1 graph, 1 graph break" in run_python("-c", command, "explain", path, "--html", folder / "é.html")
    page = (folder / "é.html").read_text("utf-8")
    assert "\ufeff" not in page and "\\ufeff" not in page and ("résumé" in page or "r\\u00e9sum" in page)
    assert "ü" in run_python("-c", command, "check", path)


def test_mlir_files(folder, capfd):
    x = np.arange(4.0)
    text = "// größe\n" + sw.compile(lambda x: np.sqrt(x) * 2).lower(x).ir("sw")
    (clean := folder.parent / "clean.mlir").write_text(text, encoding="utf-8")
    outputs = []
    for path in (str(clean), saved(folder / "größe.mlir", text)):
        assert opt.main([path, "--sw-to-cpu"]) == 0
        outputs.append(capfd.readouterr().out)
    assert outputs[0] == outputs[1]
    assert cli.main(["build", path, "-o", str(folder / "é.swp")]) == 0
    assert_equal(sw.load(folder / "é.swp")(x), np.sqrt(x) * 2)
    assert opt.main([saved(folder / "größe.mlir", "// é\nmodule { oops }\n")]) == 1
    assert capfd.readouterr().err.split("\n")[1:] == ["module { oops }", "         ^", ""]
