"""The cache on disk: hits, and results that stay right whatever happens to it."""

import errno
import os
import signal
import subprocess
import sys
import traceback

import numpy as np
import pytest

import stepwell as sw
from stepwell.frontend.caching import digest_of
from stepwell.runtime.cache import Cache
from stepwell.tools import cli

X = np.arange(5.0)

PROGRAM = """
import sys, numpy as np, stepwell as sw
x = np.arange(5.0)
functions = [lambda x: x * x + 1, lambda x: np.cumsum(x), sw.grad(lambda x: (x * x).sum())]
wanted = [x * x + 1, np.cumsum(x), 2 * x]
compiled = [sw.compile(function, fullgraph=True) for function in functions]
assert all(np.array_equal(function(x), want) for function, want in zip(compiled, wanted))
assert "ml_dtypes" not in sys.modules, "its import is slow"
print(sum(function.stats.cache_hits for function in compiled), "stepwell.passes.base" in sys.modules)
"""


def start(prelude=""):
    return subprocess.Popen([sys.executable, "-c", prelude + PROGRAM], stdout=subprocess.PIPE, text=True)


def hits_and_passes(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return output.split()


def square(x):
    return x * x


def is_a_hit():
    compiled = sw.compile(square, fullgraph=True)
    np.testing.assert_array_equal(compiled(X), X * X)
    assert compiled.stats.graphs == 1
    return bool(compiled.stats.cache_hits)


def entry(folder):
    return folder / f"{sw.compile(square).lower(X).cache_key}.code"


def test_eight_processes_fill_it_and_the_next_loads_no_pass(folder):
    for process in [start() for _ in range(8)]:
        hits_and_passes(process)
    assert [path.suffix for path in folder.iterdir()] == [".code"] * 4
    assert hits_and_passes(start()) == ["3", "False"]


def test_a_writer_that_is_killed_midway_leaves_no_entry(folder):
    # Past this limit, a write stops short and the kernel kills the process.
    prelude = "import resource, signal, sys; sys.dont_write_bytecode = True; "
    prelude += "signal.signal(signal.SIGXFSZ, signal.SIG_DFL); resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); "
    writer = start(prelude + "resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))")
    writer.communicate()
    assert writer.returncode == -signal.SIGXFSZ
    assert [(path.suffix == ".code", path.stat().st_size) for path in folder.iterdir()] == [(False, 300)]
    assert hits_and_passes(start()) == ["0", "True"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda contents: b"",
        lambda contents: contents[:-1],
        lambda contents: contents + b"\0",
        lambda contents: contents[:120] + bytes([contents[120] ^ 1]) + contents[121:],
    ],
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    assert not is_a_hit()
    entry(folder).write_bytes(damage(entry(folder).read_bytes()))
    assert [is_a_hit(), is_a_hit()] == [False, True]


def test_an_entry_under_another_name_is_not_used(folder):
    negated = sw.compile(lambda x: -x, fullgraph=True)
    negated(X)
    (folder / f"{negated.lower(X).cache_key}.code").rename(entry(folder))
    assert not is_a_hit()


@pytest.mark.parametrize("mode", [0o020, 0o002])
@pytest.mark.parametrize("place", [lambda folder: folder, entry], ids=["folder", "entry"])
def test_what_others_can_write_to_is_not_read(folder, place, mode):
    assert [is_a_hit(), is_a_hit()] == [False, True]
    assert folder.stat().st_mode & 0o777 == 0o700
    place(folder).chmod(place(folder).stat().st_mode | mode)
    assert not is_a_hit()


def test_what_another_user_owns_is_not_read(monkeypatch):
    is_a_hit()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert not is_a_hit()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_costs_only_time(folder, monkeypatch, code):
    def refuse(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "replace", refuse)
    assert [is_a_hit(), is_a_hit()] == [False, False]
    assert not list(folder.iterdir())


def test_a_file_in_place_of_the_folder_is_left_alone(folder):
    folder.write_text("notes")
    assert not is_a_hit()
    assert folder.read_text() == "notes"


def test_the_least_recently_used_goes_first(folder):
    cache, keys = Cache(folder, limit=3 * 8192), [digest_of(name) for name in "abcd"]
    for age, key in enumerate(keys[:3]):
        cache.store(key, bytes(8000))
        os.utime(folder / f"{key}.code", (age, age))
    cache.load(keys[0])
    cache.store(keys[3], bytes(8000))
    assert [cache.load(key) is not None for key in keys] == [True, False, True, True]


def test_shared_code_names_each_function_s_own_line():
    def first(x, i):
        return x[i]

    def second(x, i):
        return x[i]

    for hits, function in enumerate([first, second]):
        compiled = sw.compile(function, fullgraph=True)
        with pytest.raises(IndexError) as caught:
            compiled(X, np.array([7]))
        frame = traceback.extract_tb(caught.tb)[-1]
        assert (frame.name, frame.lineno) == (function.__name__, function.__code__.co_firstlineno + 1)
        assert compiled.stats.cache_hits == hits


def test_shared_code_calls_each_function_s_own_fallback():
    matrix = np.array([[4.0, 1], [1, 3]])
    for hits, function in enumerate([lambda a: np.linalg.pinv(a), lambda a: np.linalg.qr(a, "r")]):
        compiled = sw.compile(function)
        np.testing.assert_array_equal(compiled(matrix), function(matrix))
        assert (compiled.stats.fallbacks, compiled.stats.cache_hits) == (1, hits)


def test_info_and_clear(folder, capsys):
    def output(*arguments):
        assert cli.main(["cache", *arguments]) == 0
        return capsys.readouterr().out

    assert "entries: 0" in output("info")
    Cache(folder).store(digest_of("a"), b"code")
    (folder / "notes.txt").write_text("not ours")
    assert f"{folder}\nentries: 1" in output("info")
    assert "removed 1 entry" in output("clear")
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_info_says_why_the_cache_is_not_in_use(folder, capsys):
    folder.mkdir()
    folder.chmod(0o777)
    assert cli.main(["cache", "info"]) == 1
    assert "other users can write" in capsys.readouterr().err
