"""`datetime64` and `timedelta64`, against NumPy."""

import numpy as np
import pytest
from promise import assert_same, assert_same_call

import stepwell as sw

NAT = -(2**63)


def times(dtype, size=24, spread=10**6, seed=0):
    counts = np.random.default_rng(seed).integers(-spread, spread, size)
    counts[seed % 3 :: 7], counts[5] = NAT, 0
    return counts.view(dtype)


def whole(function, *calls):
    compiled = sw.compile(function, fullgraph=True)
    for args in calls:
        assert_same_call(compiled, function, *args)
    return compiled


def test_arithmetic_promotes_units_and_keeps_nat():
    def f(t, u, d, e, n, x):
        sums = t - u, t + d, d + u, t - e, d - e, t + 3, n + d, -d, abs(d), +d
        return *sums, d * n, 2 * d, d * x, x * d, d / n, d // n, d / x, d / 2.5, d / e, d // e, d % e, *divmod(d, e)

    numbers = np.arange(-12, 12)
    floats = np.where(numbers == 3, np.nan, numbers / 7)
    assert_same(
        f, times("M8[s]"), times("M8[D]", seed=1), times("m8[ms]", seed=2), times("m8[5s]", 24, 9), numbers, floats
    )


def test_comparisons_and_extremes():
    def f(t, u, d):
        ordered = t < u, t <= u, t > u, t >= t, t == t, t != t, d > 0, t == np.datetime64("NaT", "s")
        extremes = np.maximum(t, u), np.minimum(t, u), np.fmax(t, u), np.fmin(t, u), np.clip(t, u[2], u[3])
        return *ordered, *extremes, np.isnat(t), np.isnan(d), np.isfinite(d), np.isinf(t), np.where(d > 0, t, u)

    assert_same(f, times("M8[s]"), times("M8[m]", 24, 10**4, seed=1), times("m8[h]"))


def test_casts_follow_the_calendar():
    def f(days, seconds, months, x):
        down = [days.astype(f"M8[{unit}]") for unit in ("Y", "M", "3M", "W", "h")]
        up = [months.astype(f"M8[{unit}]") for unit in ("Y", "W", "D", "s")]
        spans = (seconds - seconds[1]).astype("m8[m]"), x.astype("m8[s]"), x.astype(np.int32).astype("M8[D]")
        return down, up, spans, seconds.astype("M8[M]"), seconds.astype(np.int64), seconds.astype(float)

    days = np.concatenate([times("M8[D]"), np.arange(-150_000, 150_000).view("M8[D]")])
    assert_same(f, days, times("M8[s]", 99, 10**11), times("M8[M]", 9999, 10**4), np.array([-1.5, 2.7, 0]))


def test_reductions_and_sorting():
    def f(t, d):
        grid, ordered = d.reshape(4, 6), np.sort(t)
        extremes = t.min(), t.max(), t[1:5].max(), grid.min(0), grid.argmax(1), grid.argmin(1), np.ptp(t[1:5])
        totals = grid.sum(0), d.sum(), d[1:7].mean(), d[1:].cumsum(), np.diff(t)
        return extremes, totals, ordered, t.argsort(kind="stable"), np.searchsorted(ordered, t), np.unique(t)

    assert_same(f, times("M8[s]"), times("m8[D]"))


def test_moves_views_and_new_arrays():
    def f(t, d):
        made = np.full(3, np.datetime64("NaT"), "M8[ms]"), np.zeros_like(d), np.array(["2020-02-29"], "M8[D]")
        made[0][1], made[1][2:4] = t[2], 5
        d.view(np.int64)[1] += 1
        t[3:5] += d[1]
        t[np.isnat(t)] = "2001-01-01"
        joined = np.concatenate([t, made[0]]), np.array([t[0], made[0][1]]), np.roll(t, 2), t[[3, 1]]
        return made, joined, t[::-2], t.reshape(4, 6).T.copy(), np.arange(t[5], t[5] + 100, np.timedelta64(7, "s"))

    assert_same(f, times("M8[s]"), times("m8[m]"))


def test_a_loop_carries_times_and_one_graph_serves_all_of_a_unit():
    def sessions(stamps, pause, start):
        count, longest, last = 0, np.timedelta64(0, "D"), start
        for stamp in stamps:
            if stamp - last > pause:
                count += 1
            longest, last = max(longest, stamp - last), stamp
        return count, longest, last + np.timedelta64(count, "h"), longest / np.timedelta64(1, "m")

    stamps = np.cumsum(np.arange(50) * 37 % 101).astype("M8[s]")
    calls = [(stamps, np.timedelta64(k, "m"), np.datetime64(-k, "s")) for k in (0, 1, 2, 1)]
    assert whole(sessions, *calls).stats.graphs == 1
    whole(lambda t: t[1] - t[0], *[(stamps,)] * 5)


def test_a_side_exit_and_print_keep_the_unit(capsys):
    def f(t, out):
        last, n = t[1], 1
        for i in range(len(out)):
            last = out[i] = last + 1
            n *= 1000
            print(last)
        return last, n

    for size in (5, 9):
        compiled = sw.compile(f)
        assert_same_call(compiled, f, times("M8[h]"), np.zeros(size, "M8[m]"), may_exit=size == 9)
        assert (compiled.stats.graphs, compiled.stats.breaks) == (1, 0)
        lines = capsys.readouterr().out.splitlines()
        assert lines[:size] == lines[size:]


@pytest.mark.parametrize(
    "function",
    [
        lambda t: t + t,
        lambda t: t + 1.5,
        lambda t: t.sum(),
        lambda t: t[1].item(),
        lambda t: t.tolist(),
        lambda t: np.median(t[1:5] - t[1]),
        lambda t: (t - t[1]).astype("m8[M]"),
        lambda t: t.astype("M8"),
        lambda t: range(t[1] - t[1]),
        lambda t: bool(t[1] - t[1]),
        lambda t: t.__setitem__(0, len(t) / 2),
        lambda t: [x + 1 for x in t],
    ],
)
def test_other_uses_are_left_to_numpy(function):
    assert_same_call(sw.compile(function), function, times("M8[s]"), may_exit=True)


def test_a_reason_names_the_variable_or_the_call():
    def count(labels):
        return len(labels)

    with pytest.raises(sw.GraphBreakError, match=r"labels has dtype <U1, which is not compiled; convert"):
        sw.compile(count, fullgraph=True)(np.array(["a"]))
    with pytest.raises(sw.GraphBreakError, match=r"call of zeros has dtype object"):
        sw.compile(lambda n: np.zeros(n, object), fullgraph=True)(3)
    with pytest.raises(sw.GraphBreakError, match=r"median is not compiled for dtype timedelta64\[s\]; apply"):
        sw.compile(lambda d: np.median(d), fullgraph=True)(times("m8[s]"))
