"""Record arrays, and views of another dtype, against NumPy."""

import numpy as np
import pytest
from promise import assert_same, assert_same_call

import stepwell as sw

FIELDS = [("id", "i4"), ("x", "f8"), ("v", "f8"), ("alive", "?")]
PACKED, ALIGNED = np.dtype(FIELDS), np.dtype(FIELDS, align=True)
UNIFORM = np.dtype([(name, "f8") for name, _ in FIELDS])
RICH = np.dtype([("name", "U3"), ("at", "f4", (2, 3)), ("z", "c16"), ("when", "M8[s]"), ("inner", PACKED), ("h", "f2")])


def records(dtype, shape=12):
    made = np.zeros(shape, dtype)
    for position, name in enumerate(dtype.names):
        field = made[name]
        counts = (np.arange(field.size) * (position + 2) % 11 - 3).reshape(field.shape)
        field[...] = records(field.dtype, shape) if field.dtype.names else counts.astype(field.dtype)
    return made


@pytest.mark.parametrize("dtype", [PACKED, ALIGNED, UNIFORM], ids=["packed", "aligned", "uniform"])
def test_fields_whole_and_by_element(dtype):
    def f(bodies):
        bodies["x"] += 0.5 * bodies["v"]
        bodies["v"][bodies["x"] < 0] = 7
        bodies["id"][[1, 3]] = -5, 6
        total = 0.0
        for body in bodies:
            if body["alive"]:
                body["x"] -= body["v"] / 3
                total += body["x"]
        for i in range(1, len(bodies)):
            bodies["id"][i] += bodies[i - 1]["id"]
            bodies[i]["alive"] = bodies[i][1] > 0
        return total, bodies["x"], bodies[::-2]["v"].sum(), bodies["id"].strides

    assert_same(f, records(dtype))


def test_strided_arguments_of_any_size():
    def f(grid):
        grid["x"][1:] = grid["v"][:-1] + grid["id"][1:]
        return grid["x"].T, grid["v"].ravel(), grid[1]

    compiled = sw.compile(f, fullgraph=True, dynamic=True)
    for rows in (4, 6):
        assert_same_call(compiled, f, lambda rows=rows: (records(PACKED, (rows, 9))[::-1, 1::3],))
    assert compiled.stats.graphs == 1


def test_whole_records_are_moved():
    def f(a):
        for i in range(1, len(a)):
            if a[i]["x"] < a[i - 1]["x"]:
                kept = a[i].copy()
                a[i] = a[i - 1]
                a[i - 1] = kept
        number, x, v, _ = a[2]
        a[0] = number + 1, v, x, x > 0
        a[5:7] = a[4:6]
        return a[a["x"] > 0], a[np.argsort(a["v"], kind="stable")], np.concatenate([a, a[:2]]), a.copy()

    assert_same(f, records(ALIGNED))


def test_new_records():
    def f(x):
        table, last = np.zeros(len(x), PACKED), np.empty(2, [("a", "f4"), ("b", "i2")])
        for i in range(len(x)):
            table[i] = i, x[i], -x[i], True
        last[:] = 1.5, 2
        return table, table["v"], table[table["x"] > 2]["id"], last, np.array([(1, 2.0, 3.0, False)], PACKED)

    assert_same(f, np.arange(9.0))


def test_subarrays_nested_records_and_other_dtypes():
    def f(a):
        for i in range(len(a)):
            a[i]["at"][1] += a[i]["inner"]["x"]
            a[i]["z"] *= 2j
        a["when"] += 60
        a["z"].imag[::2] = a["h"][::2]
        return a["at"].sum(axis=0), a["inner"], a[3]["when"], a[::2].copy(), a[4]["at"]

    assert_same(f, records(RICH))


def test_a_view_of_some_fields_leaves_the_others():
    def f(a, some):
        some[:3] = some[3:6]
        a[["id", "v"]][7] = a[["id", "v"]][8]
        return a[["x", "v"]]

    assert_same(f, lambda: (a := records(PACKED), a[["id", "v"]]))


def test_a_record_is_a_view_after_a_loop_and_a_side_exit():
    def f(a, factor):
        best, speeds, n = a[0], a["v"], 1
        for body in a:
            if body["x"] > best["x"]:
                best = body
            body["id"] += 1
            speeds = a["v"] if body["alive"] else a["x"] * 2
            n *= factor
        best["v"] = speeds[1] = 99
        return best, speeds, n

    for factor in (1, 1000):
        best, *_ = assert_same(f, records(PACKED), factor, may_exit=factor > 1)
        assert best.base is not None


def test_views_of_another_dtype():
    def f(x, raw):
        x.view(np.uint64)[::2] ^= np.uint64(2**63)
        raw.view(PACKED)["x"] += 1
        return (x + 1).view(np.int64), x.view(UNIFORM)["v"], x.view(complex), raw[1:9].view(np.uint32) + 1

    assert_same(f, np.arange(8.0), records(PACKED).view(np.uint8))


def add_at(a):
    np.add.at(a["x"], [0, 0], 1)


def write_read_only(a):
    np.broadcast_to(a, (2, 12))[0, 0]["x"] = 1


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a["missing"],
        lambda a: a == a[::-1],
        lambda a: np.sort(a, order="x"),
        lambda a: a[0, ...],
        lambda a: np.asarray(a[0]),
        lambda a: a[0].item(),
        lambda a: np.zeros(2, RICH),
        lambda a: np.array([(1, a[0]["x"], 2.0, True)], PACKED),
        lambda a: np.full(4, (1, a[0]["x"], 2.0, True), PACKED),
        lambda a: a.astype(UNIFORM),
        lambda a: [sum(body) for body in a],
        add_at,
        write_read_only,
    ],
)
def test_other_uses_are_left_to_numpy(function):
    assert_same_call(sw.compile(function), function, records(PACKED), may_exit=True)


def test_grad_refuses_records():
    def f(x):
        table = np.zeros(len(x), PACKED)
        table["x"] = x
        return table["x"].sum()

    with pytest.raises(sw.StepwellError, match="outside grad"):
        sw.grad(f)(np.ones(3))
