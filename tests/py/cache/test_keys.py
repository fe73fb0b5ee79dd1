"""What a cache key depends on, and what it does not."""

import dataclasses
import os
import subprocess
import sys

import numpy as np
import pytest

import stepwell as sw
from stepwell.frontend import caching
from stepwell.frontend.options import Options

X = np.linspace(0, 1, 3)


def key(function, x=X, **options):
    return sw.compile(function, **{"fullgraph": True, **options}).lower(x).cache_key


def wave(x):
    return np.cos(np.sin(x))


def test_a_key_is_the_same_each_time():
    first = key(wave)
    sw.reset()
    assert key(wave) == first


def test_names_lines_and_contents_of_inputs_do_not_count():
    def spelled_out(angle):
        sine = np.sin(angle)
        result = np.cos(sine)
        return result

    assert key(spelled_out, X + 1) == key(wave)


def test_the_order_of_ops_counts():
    assert key(lambda x: np.sin(np.cos(x))) != key(wave)


def test_options_count():
    assert len({key(wave), key(wave, dynamic=True), key(wave, dynamic=False), key(wave, freeze=True)}) == 4


def test_options_that_leave_the_code_alone_do_not_count():
    assert key(wave, fullgraph=False, backend="cpu") == key(wave)


def test_a_new_option_counts_by_default():
    extended = dataclasses.make_dataclass("Extended", [("unroll", int, 4)], bases=(Options,), frozen=True)
    assert extended().in_cache_key()["unroll"] == 4


def test_types_and_shapes_count():
    assert len({key(wave, x) for x in (X, X.astype(np.float32), np.ones(4), np.ones(6)[::2])}) == 4


def test_every_bit_of_a_constant_counts():
    factors = 0.0, -0.0, 0.1, float(np.nextafter(0.1, 1))
    assert len({key(lambda x, factor=factor: x * factor) for factor in factors}) == len(factors)


def test_every_element_of_a_table_counts():
    def with_table(last):
        table = (*range(299), last)
        return key(lambda x: x + np.array(table), np.ones(300))

    assert with_table(0) == with_table(0) != with_table(1)


def test_the_target_counts(monkeypatch):
    def on(cpu):
        monkeypatch.setenv("STEPWELL_CPU", cpu)
        return key(wave)

    assert on("x86-64-v2") != on("x86-64-v3")


@pytest.mark.parametrize("version", ["llvm_version", "source_digest"])
def test_the_compiler_counts(version, monkeypatch):
    before = key(wave)
    monkeypatch.setattr(caching, version, lambda *_: "another")
    assert key(wave) != before


KEYS_OF_BENCHMARKS = """
import numpy as np, stepwell as sw
from benchmarks.catalog import all_benchmarks
for benchmark in all_benchmarks().values():
    print(sw.compile(benchmark.function).lower(*benchmark.arguments(benchmark.test_size)).cache_key)
"""


def test_keys_are_the_same_in_every_process(request):
    def keys(seed, prelude):
        command, environment = [sys.executable, "-c", prelude + KEYS_OF_BENCHMARKS], {"PYTHONHASHSEED": seed}
        return subprocess.check_output(command, env=os.environ | environment, cwd=request.config.rootpath).split()

    first = keys("1", "")
    assert len(set(first)) > 10
    assert (
        keys("2", "import stepwell; stepwell.compile(lambda x: x + 1)(2.5); junk = [[] for _ in range(999)]") == first
    )


def test_the_log_lists_the_parts(monkeypatch, capsys):
    monkeypatch.setenv("STEPWELL_LOG", "recompiles,cache")
    sw.compile(wave, fullgraph=True)(X)
    report = capsys.readouterr().err
    assert f"cache miss for wave, key {key(wave)}" in report
    assert all(f"\n  {part}: " in report for part in ("graph", "dynamic", "freeze", "target", "mlir", "stepwell"))
    sw.compile(wave, fullgraph=True)(X)
    assert "cache hit for wave" in capsys.readouterr().err
