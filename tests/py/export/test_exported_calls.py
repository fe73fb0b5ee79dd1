"""An exported program does what the function did, before it is saved and after."""

import collections
import traceback
import types
from dataclasses import dataclass

import numpy as np
import pytest
from promise import assert_equal, assert_same_call
from shipping import numbers

import stepwell as sw
from examples import ship_model

N = sw.Dim("n")
X = numbers(4, 3)


@pytest.fixture(params=["exported", "loaded"])
def shipped(request, reloaded):
    def ship(function, *args, kwargs=None, **options):
        program = sw.export(function, args, kwargs, **options)
        return reloaded(program) if request.param == "loaded" else program.module()

    return ship


def test_results_of_every_kind(shipped, strict):
    def function(x, scale):
        y = x * scale
        rest = {"text": "é\n'", 3: None, (1, 2.5): [-0.0, 2j, np.int8(3), np.float32]}
        return y, y, y.T, y[1:, ::-1], x, x[0], x.sum(), x.astype("c8").sum(), (x > 0).any(), x[x > 0], np.eye(2), rest

    program = shipped(function, X, np.float32(2), dynamic_shapes=({0: sw.Dim("n", min=1)}, None), strict=strict)
    results = assert_same_call(program, function, numbers(6, 3), np.float32(-3))
    assert results[0] is results[1]


def test_control_flow_on_data(shipped):
    def function(x, y):
        while x.sum() < 100:
            x = x + 1
        return (x if y[0, 0] > 0 else y), (1 if y[0, 0] > 0 else 0.5), float(y[0, 1])

    program = shipped(function, X, X)
    for sign in (1, -1):
        assert_same_call(program, function, X, np.full_like(X, sign))


def layouts(x):
    unaligned = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    for array in (np.empty_like(x, order="F"), np.empty((8, 9))[::-2, ::3], unaligned, x.astype(">f8")):
        array[...] = x
        yield array


def test_any_layout_is_read_and_written_back(shipped):
    def function(x, y):
        x[1:] += y[:-1]
        return x, x * 2

    program, (expected, doubled) = shipped(function, X.copy(), X), function(X.copy(), X)
    for x, y in zip(layouts(X), layouts(X), strict=True):
        same, result = program(x, y)
        assert same is x
        assert np.array_equal(x, expected) and np.array_equal(y, X)
        assert_equal(result, doubled)
    assert_same_call(program, function, lambda: (X.copy(), np.broadcast_to(X[0], X.shape)))


def test_written_arguments_must_be_their_own(shipped):
    def function(x, y):
        x += y
        x *= y

    program, memory = shipped(function, numbers(3), numbers(3)), numbers(6)
    repeated = np.lib.stride_tricks.as_strided(memory, (3,), (0,))
    for x, y, message in [
        (memory[:3], memory[2:5], "writes to x, so y must not overlap it"),
        (np.broadcast_to(memory[:3], (3,)), np.ones(3), "writes to x, which is read-only"),
        (repeated, np.ones(3), "whose elements share memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            program(x, y)
    assert_equal(memory, numbers(6))
    assert_same_call(program, function, lambda: ((both := numbers(6))[::2], both[1::2]))


def test_arguments_are_checked(shipped):
    def function(x, pair, mode="add", *, scale=1.0, unused=None):
        return (x + pair[0] if mode == "add" else x) * scale

    program = shipped(function, X, [X, None], kwargs={"scale": 0.0, "mode": "add"})
    assert_equal(program(pair=[X, None], x=X, mode="add", scale=0.0), X * 0.0)
    good = {"x": X, "pair": [X, None], "scale": 0.0, "mode": "add"}
    for change, error, message in [
        ({"x": X.astype("f4")}, TypeError, "x must have dtype float64, not float32"),
        ({"x": X.tolist()}, TypeError, "x must be a NumPy array, not list"),
        ({"x": np.ma.array(X)}, TypeError, "not MaskedArray"),
        ({"pair": (X, None)}, TypeError, "pair must be a list, not tuple"),
        ({"pair": [X]}, TypeError, "pair must have 2 items, not 1"),
        ({"pair": [X, X]}, TypeError, r"pair\[1\] must be None"),
        ({"mode": "sub"}, ValueError, "mode must be 'add', as it was at export, not 'sub'"),
        ({"scale": -0.0}, ValueError, "scale must be 0.0"),
        ({"scale": 0}, TypeError, "scale must be 0.0"),
        ({"unused": 1}, TypeError, r"arguments \(x, pair, \*, scale, mode\), but got 'unused'"),
    ]:
        with pytest.raises(error, match=message):
            program(**good | change)
    with pytest.raises(TypeError, match="'pair' is missing"):
        program(X)


def test_order_of_keys_matters_only_where_the_code_sees_it(shipped, strict):
    forward, backward = {"a": X, "b": X + 1}, {"b": X + 1, "a": X}
    assert_equal(shipped(lambda d: d["a"] - d["b"], forward, strict=strict)(backward), X * 0 - 1)
    with pytest.raises(TypeError, match="in this order"):
        shipped(lambda d: np.concatenate([*d.values()]), forward, strict=strict)(backward)
    with pytest.raises(TypeError, match="keywords in another order"):
        shipped(lambda **d: np.concatenate([*d.values()]), kwargs=forward, strict=strict)(**backward)


class TooLarge(ValueError):
    pass


def checked(x, index):
    x[0] = 7
    if x[1] > 100:
        raise TooLarge("over a hundred", 100)
    return x[index]


def test_failed_checks_raise_at_the_users_line(shipped):
    program = shipped(checked, np.zeros(3), np.zeros(2, int))
    for x, error, message, line in [
        (np.zeros(6)[::2], IndexError, "^index -4 is out of bounds for axis 0 with size 3$", "return x[index]"),
        (np.full(3, 200.0), TooLarge, "'over a hundred', 100", 'raise TooLarge("over a hundred", 100)'),
    ]:
        with pytest.raises(error, match=message) as caught:
            program(x, np.array([0, -4]))
        assert traceback.extract_tb(caught.tb)[-1].line == line
        assert x[0] == 7


def test_case_that_only_python_gets_right(shipped):
    def function(x):
        x[1] = 5
        return int(x[0]) ** 3

    program, x = shipped(function, np.zeros(2, int)), np.array([2**40, 0])
    assert program(np.array([3, 0])) == 27
    with pytest.raises(sw.GraphBreakError, match=f"only Python.*\n.*calls.py:{function.__code__.co_firstlineno + 2}"):
        program(x)
    assert x[1] == 5, "the write before it stays, as with any error"


def test_weights_are_copied(shipped, strict):
    class Weighted(sw.Module):
        def __init__(self):
            self.table, self.tied = numbers(5, 3), [sw.Tensor(numbers(3, 2, 4).transpose(1, 2, 0))]
            self.phase, self.scale, self.mask = numbers(3) * 1j, np.float32(3), np.array(True)

        def forward(self, rows):
            return self.table[rows] * part + self.tied[0].data * self.phase * self.scale * self.mask, self.table

    module, secret, rows = Weighted(), numbers(4, 6), np.array([4, 0, 0, 1])
    part = secret[::-1, ::2]
    expected, program = tuple(map(np.copy, module(rows))), shipped(module, rows, strict=strict)
    module.table[:] = secret[:] = module.scale = 0
    assert_equal(program(rows), expected)


def test_state_in_weights_belongs_to_the_program(shipped, strict):
    class Total(sw.Module):
        def forward(self, x):
            self.total += x
            return self.total * 1

    module = Total()
    module.total = np.zeros(3)
    program = shipped(module, X[0], strict=strict)
    assert_equal([program(X[0]), program(X[1])], [X[0], X[0] + X[1]])
    assert not module.total.any()
    module.alias = module.total[1:]
    module.forward = lambda x: (Total.forward(module, x), module.alias * 1)
    with pytest.raises(sw.ExportError, match="shares memory with"):
        sw.export(module, (X[0],), strict=strict)


def test_what_a_program_cannot_do_is_refused(strict):
    class Counter(sw.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    log = []
    for function, argument, error, message in [
        (Counter(), X, sw.ExportError, "changes self.calls"),
        (lambda x: log.append(x), X, sw.ExportError, "changes log"),
        (lambda items: items.pop(), [X], sw.ExportError, "changes its argument items"),
        (lambda x: x + np.ones(5), X, sw.ExportError, r"raises ValueError(.|\n)*x \+ np.ones\(5\)"),
        (lambda x: x.tolist()[0][0] > 0 and str(x), X, sw.GraphBreakError, r"calls.py:\d+(.|\n)*tolist"),
        (lambda options: X, types.SimpleNamespace(), sw.ExportError, "options is a SimpleNamespace.*register"),
    ]:
        with pytest.raises(error, match=message):
            sw.export(function, (argument,), strict=strict)
    assert not log


def test_only_nonstrict_runs_the_code(capsys):
    def function(x):
        print("traced")
        return x + 1

    with pytest.raises(sw.GraphBreakError, match=r'print\("traced"\)'):
        sw.export(function, (X,))
    assert_equal(sw.export(function, (X,), strict=False)(X), X + 1)
    assert capsys.readouterr().out == "traced\n"


def test_fallback_runs_but_is_not_saved(strict, tmp_path):
    def function(x):
        return np.linalg.pinv(x + 1) * 2

    program = sw.export(function, (np.eye(3),), strict=strict)
    assert_same_call(program, function, np.eye(3) * 3)
    with pytest.raises(sw.ArtifactError, match=r"fallback.*\n.*calls.py:\d+.*\n.*np.linalg.pinv"):
        program.save(tmp_path / "program.swp")
    assert not [*tmp_path.iterdir()]


Span = collections.namedtuple("Span", "low high")


def test_registered_types_are_stored_by_name(reloaded, monkeypatch):
    @dataclass
    class Batch:
        values: np.ndarray
        name: str
        weights: np.ndarray

    sw.tree.register_dataclass(Batch, serialized_type_name="tests.Batch")

    def function(batch):
        return Batch(batch.values * 2, batch.name, Span(batch.weights.min(), sw.Tensor(batch.weights + 1)))

    program = sw.export(function, (Batch(X, "a", X[0]),), dynamic_shapes={"batch": [{0: N}, None, None]})
    loaded = reloaded(program)
    for result in (program(Batch(X[:2], "a", X[1])), loaded(Batch(X[:2], "a", X[1]))):
        assert (type(result), result.name, type(result.weights.high)) == (Batch, "a", sw.Tensor)
        assert_equal([result.values, result.weights[0]], [X[:2] * 2, X[1].min()])
    with pytest.raises(TypeError, match="batch must be a Batch, not tuple"):
        loaded((X, "a", X[0]))

    monkeypatch.delitem(sw.tree.NODES, Batch)
    for batch in (Batch(X, "a", X[0]), {"values": X, "name": "a", "weights": X[0]}):
        result = loaded(batch)
        assert type(result) is types.SimpleNamespace
        assert_equal(result.values, X * 2)


def test_gradient_of_a_module_is_exported(shipped):
    def step(layer, x):
        return sw.grad(lambda layer: layer(x).sum())(layer).weight

    layer, x = ship_model.Linear(3, 2), X.astype(np.float32)
    program = shipped(step, layer, x, dynamic_shapes={"x": {0: N}})
    assert_equal(program(layer, x[:3]), np.stack([x[:3].sum(axis=0)] * 2, axis=1))


def test_transforms_inside_a_program(strict):
    def smoothed(row):
        for _ in range(9):
            row = row * 2
        return (row * row).sum()

    def function(x):
        return sw.vmap(sw.grad(lambda row: (row * row * x[0]).sum()))(x)

    for each, expected in [(function, 2 * X[:2] * X[0]), (sw.grad(smoothed), X[:2] * 2**19)]:
        assert_equal(sw.export(each, (X,), dynamic_shapes=({0: N},), strict=strict)(X[:2]), expected + 0)


def test_example(capsys):
    ship_model.main()
    assert "refused: axis 0 of x has size 2000" in capsys.readouterr().out
