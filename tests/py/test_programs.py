"""Every benchmark compiles whole and agrees with NumPy, and the race reports what it saw."""

import os

import pytest

import stepwell as sw
from benchmarks import measuring, race
from benchmarks.catalog import all_benchmarks, assert_agrees


@pytest.mark.parametrize("name", all_benchmarks())
def test_benchmark_compiles_whole_and_agrees_with_numpy(name):
    benchmark = all_benchmarks()[name]
    ours, theirs = (benchmark.arguments(benchmark.test_size) for _ in range(2))
    compiled = sw.compile(benchmark.function, fullgraph=True)
    got, want = compiled(*ours), benchmark.function(*theirs)
    assert_agrees((got, ours), (want, theirs))
    assert types_in(got) == types_in(want)
    assert compiled.stats.graphs == 1


def types_in(result):
    return [type(each) for each in result] if isinstance(result, tuple) else type(result)


@pytest.mark.parametrize(
    ("function", "verdict"), [(lambda a, b: a @ b + 1e-6, "wrong"), (lambda a: a, "refused")], ids=["wrong", "refused"]
)
def test_race_gives_no_time_to_a_contender_that_fails(monkeypatch, function, verdict):
    monkeypatch.setitem(race.CONTENDERS, "faulty", ("numpy", lambda *_: function))
    assert race.measure(all_benchmarks()["matmul"], "faulty") == verdict


def test_race_stops_a_measurement_at_its_limit():
    assert race.measure_in_child("matmul", "numpy", limit=0.01) == "too slow"


def test_race_does_not_count_refusals_in_stepwells_lead():
    rows = [
        {"numpy": race.Timing(8, 8), "stepwell": race.Timing(1, 1), "numba": race.Timing(5, 2)},
        {"numpy": race.Timing(8, 8), "stepwell": race.Timing(3, 1), "numba": "refused"},
    ]
    assert race.summary(rows) == [
        "stepwell ran 2 of 2, at 8.00 times NumPy's speed; median first call 2.00 s",
        "numba ran 1 of 2, at 4.00 times NumPy's speed; median first call 5.00 s; "
        "stepwell is 2.00 times as fast on those",
        "stepwell against the fastest other, on the 1 that Numba or JAX ran: 2.00 times its speed, 2.00 at worst",
    ]


def test_a_measurement_does_not_inherit_settings_that_slow_the_blas(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Prescott")
    monkeypatch.setenv("OPENBLAS_L2_SIZE", "64")
    assert [measuring.in_child(os.getenv, name) for name in measuring.BLAS_OVERRIDES] == [None, None]
    assert os.environ["OPENBLAS_CORETYPE"] == "Prescott"
