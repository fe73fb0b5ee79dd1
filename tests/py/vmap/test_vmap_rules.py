"""Every primitive has a batching rule, which agrees with a loop whichever operands vary."""

import itertools
import math

import numpy as np
import pytest
from mlir import ir
from promise import assert_equal
from vmap.mapping import assert_maps, looped, native, numbers

import stepwell as sw
from stepwell.dialects import PRIMITIVES, RuleError, batches, build, derivatives, new_context, verify
from stepwell.dialects.types import ArrayType
from stepwell.passes import emit
from stepwell.passes.sw.batching import Vmap
from stepwell.passes.sw.batching.rules import RULES
from stepwell.passes.walk import find


def rearranged(x, i):
    return x.T.reshape(-1)[::-2] + np.arange(3), np.broadcast_to(x[i], (2, 3)), x[1, 2], x[:, [2, 0]][[i, 0]]


def combined(x, i):
    return x.sum(0), x.max(), x.cumsum(1), np.sort(x + i, axis=0), np.argsort(x, kind="stable")


def selected(x, i):
    return np.partition(x, i)[:, i], np.argpartition(x, 1)[:, 1], np.flatnonzero(x > x.mean()).sum()


def written(x, i):
    out = np.zeros((3, 3))
    out[i, 1:] = x[0, :2]
    out[[2, i], [0, 0]] = x[1, :2]
    np.maximum.at(out[1], x[0].astype(int) % 3, 2.0)
    return out * 2, out[i] * 2


def counted(x, i):
    a, b = int(i), int(x[0, 0])
    return a * b * 2**40, (a * 2**62 - b) // 4 + a


@sw.nonstrict_trace
def scaled(x, i):
    return x * i


def by_running(x, i):
    return scaled(x, i) + 1


def transformed(x, i):
    return np.fft.fft(x[:, :2] + 1j * i, axis=0)


# Of the primitives that are not just elementwise, the program that shows each.
SHOWN = {
    rearranged: ["constant", "iota", "broadcast", "reshape", "transpose", "slice", "gather", "check"],
    combined: ["reduce", "scan", "sort", "argsort"],
    selected: ["partition", "argpartition", "nonzero"],
    written: ["alloc", "read", "write", "scatter"],
    counted: ["overflows"],
    by_running: ["flat_apply"],
    transformed: ["fft"],
}
ELEMENTWISE = [name for name, primitive in PRIMITIVES.items() if primitive.elementwise and name != "sw.overflows"]


def test_every_primitive_is_tested():
    shown = [f"sw.{name}" for names in SHOWN.values() for name in names]
    # The markers are gone before an outer transform meets them.
    markers = {*batches.MARKERS, *derivatives.MARKERS}
    # test_custom_rules.py has the ops of a backward rule.
    assert {*shown, *ELEMENTWISE, "sw.matmul", *markers, *derivatives.RULE_OPS} == set(PRIMITIVES)


@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0)], ids=str)
@pytest.mark.parametrize("function", SHOWN)
def test_rule(function, in_axes):
    x, i = numbers(4, 2, 3), np.array([1, 0, -1, 0])
    text = sw.compile(function, fullgraph=True).lower(x[0], i[0]).ir("sw")
    assert [name for name in SHOWN[function] if f'"sw.{name}"' not in text] == []
    assert_maps(
        function, *(arg[0] if axis is None else arg for arg, axis in zip((x, i), in_axes, strict=True)), in_axes=in_axes
    )


def test_a_primitive_without_a_rule_runs_for_each_element(monkeypatch):
    def running(x):
        return x.cumsum(1) + 0.25

    monkeypatch.delitem(RULES, "sw.scan")
    mapped = sw.compile(sw.vmap(running), fullgraph=True)
    assert_equal(mapped(x := numbers(4, 2, 3)), looped(running)(x))
    assert "scf.for" in mapped.lower(x).ir("sw")


def _operand_types(name, params):
    count = len(PRIMITIVES[name].operands)
    for dtypes in itertools.product(map(np.dtype, (np.float64, np.int64, bool)), repeat=count):
        try:
            PRIMITIVES[name].rule(*(types := [ArrayType((), dtype) for dtype in dtypes]), **params)
            return types
        except RuleError:
            continue


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_rule(name):
    """The same op, on the batch and on the other operands repeated."""
    params = {
        key: {"predicate": "lt", "dtype": np.dtype(np.uint64), "libm": False}[key] for key in PRIMITIVES[name].params
    }
    first, *others = _operand_types(name, params)
    types = [ArrayType((4,), first.dtype), *others]
    with new_context(), ir.Location.unknown():
        module, types = ir.Module.create(), [each.to_mlir() for each in types]
        with ir.InsertionPoint(module.body):
            block = emit.new_block(emit.function("f", types), 0, types)
        with ir.InsertionPoint(block):
            batch, *shared = block.arguments
            build("begin_batch", level=1, size=4)
            result = build(name.removeprefix("sw."), build("unbatch", batch, level=1), *shared, **params)
            build("rebatch", result, level=1, shape=(4,))
            build("end_batch", level=1)
            emit.create("func.return")
        Vmap().run(module)
        verify(module)
        [op] = find(module.operation, {name})
        assert (op.operands[0], op.result.type.shape) == (batch, [4])
        assert [operand.owner.operands[0] for operand in op.operands[1:]] == shared


@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0)], ids=str)
def test_products(in_axes):
    def f(a, b):
        return a @ b, a[0] @ b[1, :, 0], a[1, 0] @ b[0], a[0, 1] @ b[0, :, 2]

    a, b = (numbers(*[6] * (axis == 0), *shape) for axis, shape in zip(in_axes, [(2, 3, 4), (2, 4, 5)], strict=True))
    assert_maps(f, a, b, in_axes=in_axes)


@pytest.mark.parametrize("operation", [lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b], ids=list("+-*"))
def test_overflow_is_found_exactly(operation):
    def f(a, b):
        return operation(int(a), int(b)) % 1009

    edges = [0, 1, -1, 2**31, 2**32, -(2**32), 2**62, -(2**62), 2**63 - 1, -(2**63)]
    pairs = list(itertools.product(edges, repeat=2))
    fitting = np.array([pair for pair in pairs if -(2**63) <= operation(*pair) < 2**63]).T.copy()
    assert_equal(native(sw.vmap(f))(*fitting), looped(f)(*fitting))
    for a, b in pairs:
        assert sw.vmap(f)(np.array([1, a]), np.array([1, b]))[1] == operation(a, b) % 1009


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, np.complex64])
def test_dtypes(dtype):
    def f(x):
        if x[0]:
            x[1] = x[2] * x[3]
        return x + x[::-1], x.max()

    assert_maps(f, (numbers(9, 4) % 3).astype(dtype))


def test_python_math_checks_its_domain_by_element():
    assert_maps(lambda x: math.sqrt(x) if x >= 0 else 0.0, numbers(9))
    with pytest.raises(ValueError):
        sw.vmap(lambda x: math.sqrt(x))(np.array([1.0, -1]))
