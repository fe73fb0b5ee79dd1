"""Draws in loops are native calls, with NumPy's very numbers and the same generator afterwards."""

import random
import threading

import numpy as np
import pytest
from promise import assert_equal

import stepwell as sw
from stepwell.frontend.numpy_ops.random import addresses
from stepwell.frontend.tracing.host import call_state

COMMON = """random() uniform() uniform(-2,s) poisson(s) poisson(lam=40) normal(s,scale=2) normal(0,0.0)
    standard_normal() exponential(s) standard_exponential()"""
BOUNDS = "(5) (1) (-3,k+1) (2**32) (2**32+1) (low=-2**61,high=2**61) (k+1)"
DRAWS = {
    np.random.default_rng: [
        *COMMON.split(),
        *"""standard_cauchy() laplace(1,s) gumbel() logistic(s) rayleigh(s) chisquare(s) standard_t(3) lognormal(0,s)
        standard_gamma(s) gamma(0.3,s) beta(s,0.5) geometric(0.1)""".split(),  # noqa: SIM905
        *(f"integers{bounds}" for bounds in BOUNDS.split()),
    ],
    np.random.RandomState: [
        *COMMON.split(),
        *["rand()", "random_sample()", "randn()"],
        *(f"randint{bounds}" for bounds in BOUNDS.split()),
    ],
}


def state_of(rng):
    return repr(rng.get_state(legacy=False) if type(rng) is np.random.RandomState else rng.bit_generator.state)


@pytest.mark.parametrize("make", DRAWS)
def test_each_kind(make, monkeypatch):
    names = [f"d{k}" for k in range(len(DRAWS[make]))]
    lines = [f"        {name} = rng.{draw}" for name, draw in zip(names, DRAWS[make], strict=True)]
    source = "\n".join(["def f(rng, s, n):", "    for k in range(n):", *lines, f"    return {', '.join(names)}"])
    exec(source, scope := {})
    compiled, ours, theirs, entries = sw.compile(scope["f"]), make(7), make(7), []
    save = call_state.Calls.before_draw
    monkeypatch.setattr(call_state.Calls, "before_draw", lambda *args: entries.append(save(*args)))
    for _ in range(2):
        got, want = compiled(ours, np.float32(1.5), 301), scope["f"](theirs, np.float32(1.5), 301)
        assert got == want and [*map(type, got)] == [*map(type, want)]
        assert state_of(ours) == state_of(theirs)
    assert (compiled.stats.graphs, compiled.stats.breaks) == (1, 0) and len(entries) < 100


def test_the_global_generator_keeps_its_spare_normal_across_array_draws():
    def walk(x):
        np.random.seed(3)
        for k in range(len(x)):
            x[k] = np.random.randn() + np.random.randn(2)[1] * np.random.rand()
        return np.random.normal()

    ours, theirs = np.zeros(9), np.zeros(9)
    assert (sw.compile(walk)(ours), ours.tolist()) == (walk(theirs), theirs.tolist())


@pytest.mark.parametrize(
    "draw", [lambda rng, k: rng.normal(0, 5.0 - k), lambda rng, k: rng.integers(k, 6), lambda rng, k: rng.uniform(k, 5)]
)
def test_a_bad_parameter_raises_after_the_same_draws(draw):
    def fill(out, rng):
        for k in range(len(out)):
            out[k] = draw(rng, k)

    outcomes = []
    for function in (sw.compile(fill), fill):
        with pytest.raises(ValueError) as raised:
            function(out := np.zeros(9), rng := np.random.default_rng(0))
        outcomes.append((str(raised.value), out, rng.random()))
    assert_equal(*outcomes)


def test_threads_that_share_generators_lose_no_draw():
    @sw.compile
    def burn(a, b):
        for _ in range(100_000):
            a.random(), b.random()

    a, b, expected = (np.random.default_rng(0) for _ in range(3))
    workers = [threading.Thread(target=burn, args=pair, daemon=True) for pair in [(a, b), (b, a)] * 3]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
    expected.random(600_000)
    assert a.random() == b.random() == expected.random()


@pytest.mark.parametrize("make", [*DRAWS, lambda seed: np.random.Generator(np.random.Philox(seed))])
def test_arrays(make):
    integers = "randint" if make is np.random.RandomState else "integers"

    def f(rng, n):
        total = rng.normal(1, 0.3, 5000)
        for k in range(n):
            total[:6] += (rng.standard_normal((2, 3)) + rng.uniform(-1, k, size=3) * rng.random(())).ravel()
            total[:k] += rng.poisson(3, k) + getattr(rng, integers)(-2, 9, k) * rng.exponential(size=k)
        return total

    compiled, ours, theirs = sw.compile(f, dynamic=True), make(7), make(7)
    assert compiled(ours, 300).tolist() == f(theirs, 300).tolist()
    assert state_of(ours) == state_of(theirs)
    assert "call @callback" not in compiled.lower(ours, 300).ir("sw").partition("scf.for")[2]


def test_a_million_normal_deviates():
    def f(rng):
        return rng.standard_normal(10**6)

    ours, theirs = np.random.default_rng(1), np.random.default_rng(1)
    assert sw.compile(f)(ours).tobytes() == f(theirs).tobytes()
    assert state_of(ours) == state_of(theirs)
    assert addresses._ziggurat() is not None


def test_generators_that_the_function_makes():
    def f(seed, n):
        first, second, old = np.random.default_rng(seed), np.random.default_rng(seed), np.random.RandomState(5)
        total = 0.0
        for _ in range(n):
            total += first.normal() * second.random(2)[1] + old.rand()
        return total, first

    compiled = sw.compile(f)
    for seed in (1, 2, 3, 3, 2**70):
        (got, ours), (want, theirs) = compiled(seed, 100), f(seed, 100)
        assert (got, state_of(ours)) == (want, state_of(theirs))
    assert (compiled.stats.graphs, compiled.stats.breaks) == (1, 0)
    assert compiled(None, 100)[0] != compiled(None, 100)[0]
    with pytest.raises(ValueError, match="non-negative"):
        compiled(-1, 100)


def test_draws_are_constants_under_grad():
    gradient = sw.grad(lambda x: x @ np.random.default_rng(4).random(3))(np.ones(3))
    assert gradient.tolist() == np.random.default_rng(4).random(3).tolist()


@pytest.mark.parametrize("has_other_thread", [False, True])
def test_pythons_random(has_other_thread):
    def f(x, own):
        total = 0
        for k in range(700):
            total += random.random() + random.gauss(0, 2) * random.randint(1, 6) + own.choice(x)
            total += own.getrandbits(k % 64) % 1000
            random.shuffle(x)
        return total, x.tolist(), own.getstate(), random.getstate()

    def outcome(function):
        random.seed(5)
        return function(np.arange(5), random.Random(6))

    done, compiled = threading.Event(), sw.compile(f)
    if has_other_thread:
        threading.Thread(target=done.wait).start()
    try:
        assert outcome(compiled) == outcome(f)
    finally:
        done.set()
    assert "native.python_random" in compiled.lower(np.arange(5), random.Random(6)).ir("sw")
