"""Children whose signatures are preserved, and their replacement."""

from dataclasses import dataclass

import numpy as np
import pytest
from expecttest import assert_expected_inline
from promise import assert_equal
from shipping import numbers, outline_of

import stepwell as sw


class Apply(sw.Module):
    """Calls `body(self, ...)`, so that a test can write a module in a line."""

    def __init__(self, body, **parts):
        self.body = body
        vars(self).update(parts)

    def forward(self, *args, **kwargs):
        return self.body(self, *args, **kwargs)


class Mixer(sw.Module):
    def forward(self, pair, options):
        return {"sum": options["by"] + pair[1], "product": options["by"] * pair[1]}


class Encoder(sw.Module):
    def __init__(self):
        self.mixer = Mixer()

    def forward(self, x, y):
        ones = np.ones_like(x)
        mixed = self.mixer((ones, x), options={"by": y})
        return mixed["product"] + ones - mixed["sum"]


class Shift(sw.Module):
    def __init__(self, by=1):
        self.by = by

    def forward(self, x):
        return x - self.by


class Model(sw.Module):
    def __init__(self):
        self.encoder, self.head = Encoder(), Shift()

    def forward(self, x, y):
        return self.head(self.encoder(x, y))


X, Y = numbers(2, 3), numbers(2, 3, seed=1)


def exported(module, *args, preserve=(), **options):
    return sw.export(module, args, preserve_module_call_signature=preserve, **options)


def assert_compiled_whole(swapped, module, *args, **kwargs):
    assert_equal(swapped(*args, **kwargs), module(*args, **kwargs))
    assert (swapped.stats.breaks, swapped.stats.fallbacks) == (0, 0)
    assert swapped.stats.graphs >= 1


def test_nested_child_keeps_its_signature(strict):
    program = exported(Model(), X, Y, preserve=("encoder.mixer", "head"), strict=strict)
    assert_expected_inline(
        outline_of(program),
        """\
@Model(tensor<2x3xf64>, tensor<2x3xf64>) -> tensor<2x3xf64>
  call @Model.encoder.mixer
  add
  sub
  call @Model.head
@Model.encoder.mixer(tensor<2x3xf64>, tensor<2x3xf64>, tensor<2x3xf64>) -> (tensor<2x3xf64>, tensor<2x3xf64>)
  add
  mul
@Model.head(tensor<2x3xf64>) -> tensor<2x3xf64>
  sub""",
    )
    assert_equal(program.module()(X, Y), Model()(X, Y))
    assert_compiled_whole(sw.swap_modules(program, {"encoder.mixer": Mixer(), "head": Shift()}), Model(), X, Y)


def test_preserved_child_inside_a_preserved_child(strict, reloaded):
    program = exported(Model(), X, Y, preserve=("encoder", "encoder.mixer"), strict=strict)
    assert_expected_inline(
        outline_of(program),
        """\
@Model(tensor<2x3xf64>, tensor<2x3xf64>) -> tensor<2x3xf64>
  call @Model.encoder
  sub
@Model.encoder.mixer(tensor<2x3xf64>, tensor<2x3xf64>, tensor<2x3xf64>) -> (tensor<2x3xf64>, tensor<2x3xf64>)
  add
  mul
@Model.encoder(tensor<2x3xf64>, tensor<2x3xf64>) -> tensor<2x3xf64>
  call @Model.encoder.mixer
  add
  sub""",
    )
    assert_equal(reloaded(program)(X, Y), Model()(X, Y))
    swapped = sw.swap_modules(program, {"encoder.mixer": lambda pair, options: {"sum": pair[0], "product": pair[1]}})
    assert_equal(swapped(X, Y), X - 1)
    with pytest.raises(sw.ExportError, match=r"'encoder\.mixer' lies inside 'encoder'"):
        sw.swap_modules(program, {"encoder": Encoder(), "encoder.mixer": Mixer()})


def test_unused_argument_stays_in_the_signature(strict):
    def top_two(self, x, y):
        order = np.argsort(y, stable=True)[-2:]
        return self.child(x, np.sort(y)[-2:], order)[0]

    module = Apply(top_two, child=Apply(lambda self, x, values, order: (x + values, order)))
    x, y = numbers(2), numbers(5)
    program = exported(module, x, y, preserve=("child",), strict=strict)
    signature = "(tensor<2xf64>, tensor<2xf64>, tensor<2xi64>) -> (tensor<2xf64>, tensor<2xi64>)"
    assert f"@Apply.child{signature}" in outline_of(program)
    assert_equal(program(x, y), module(x, y))
    assert_compiled_whole(sw.swap_modules(program, {"child": module.child}), module, x, y)
    uses_it = sw.swap_modules(program, {"child": lambda x, values, order: (x * order, order)})
    assert_equal(uses_it(x, y), x * np.argsort(y, stable=True)[-2:])


def test_preserved_child_takes_its_own_children_along(strict):
    module = Apply(lambda self, x: self.inner(x) * 3, inner=Apply(lambda self, x: self.leaf(x) + 2, leaf=Shift()))
    program = exported(module, X, preserve=("inner",), strict=strict)
    assert_expected_inline(
        outline_of(program),
        """\
@Apply(tensor<2x3xf64>) -> tensor<2x3xf64>
  call @Apply.inner
  mul
@Apply.inner(tensor<2x3xf64>) -> tensor<2x3xf64>
  sub
  add""",
    )
    assert_compiled_whole(sw.swap_modules(program, {"inner": module.inner}), module, X)


def test_sizes_are_computed_on_both_sides_of_a_boundary(strict):
    def halves(self, x, y):
        return y[x.shape[0] // 2 :] + self.first(x, y) + self.second(x, y)

    half = Apply(lambda self, x, y: y[: x.shape[0] // 2])
    module, even = Apply(halves, first=half, second=half), 2 * sw.Dim("half", max=2048)
    shapes = ((even,), (even,))
    program = exported(module, numbers(10), numbers(10), dynamic_shapes=shapes, preserve=("first",), strict=strict)
    assert outline_of(program).count("call") == 1
    swapped = sw.swap_modules(program, {"first": half})
    for size in (10, 20, 2, 0):
        x, y = numbers(size), numbers(size, seed=1)
        assert_equal(program(x, y), module(x, y))
        assert_compiled_whole(swapped, module, x, y)
    with pytest.raises(sw.ShapeError, match=r"axis 0 of args\[0\] has size 7.*2 \* Dim\('half', max=2048\)"):
        swapped(numbers(7), numbers(7))


class Produces(sw.Module):
    def forward(self, x, y):
        return {"sum": x + y}, {"product": x * y, "square": x * x}


def in_order(self, x, y):
    return self.consumer(*self.producer(x, y))


def crossed(self, x, y):
    first, second = self.producer(x, y)
    return self.consumer(second, first)


def consume(*parts):
    merged = {**parts[0], **parts[1]}
    return merged["product"] * merged["square"] - merged["sum"]


@pytest.mark.parametrize(("body", "order"), [(in_order, 1), (crossed, -1)])
def test_nothing_stands_between_swapped_neighbours(strict, body, order):
    module = Apply(body, producer=Produces(), consumer=Apply(lambda self, *parts: consume(*parts)))
    program = exported(module, X, Y, preserve=("producer", "consumer"), strict=strict)

    swapped = sw.swap_modules(program, {"producer": Produces(), "consumer": consume})
    assert_compiled_whole(swapped, module, X, Y)
    assert_expected_inline(
        str(swapped.lower(X, Y)),
        """\
module {
  func.func @forward(%arg0: tensor<2x3xf64>, %arg1: tensor<2x3xf64>) -> tensor<2x3xf64> {
    %0 = "sw.add"(%arg0, %arg1) : (tensor<2x3xf64>, tensor<2x3xf64>) -> tensor<2x3xf64>
    %1 = "sw.mul"(%arg0, %arg1) : (tensor<2x3xf64>, tensor<2x3xf64>) -> tensor<2x3xf64>
    %2 = "sw.mul"(%arg0, %arg0) : (tensor<2x3xf64>, tensor<2x3xf64>) -> tensor<2x3xf64>
    %3 = "sw.mul"(%1, %2) : (tensor<2x3xf64>, tensor<2x3xf64>) -> tensor<2x3xf64>
    %4 = "sw.sub"(%3, %0) : (tensor<2x3xf64>, tensor<2x3xf64>) -> tensor<2x3xf64>
    return %4 : tensor<2x3xf64>
  }
}
""",
    )

    made, taken = [], []

    @sw.disable
    def producer(x, y):
        made.extend(Produces()(x, y))
        return tuple(made)

    @sw.disable
    def consumer(*parts):
        taken.extend(parts)
        return consume(*parts)

    assert_equal(sw.swap_modules(program, {"producer": producer, "consumer": consumer})(X, Y), module(X, Y))
    assert [*map(id, taken)] == [*map(id, made)][::order]


def register_pair():
    @dataclass
    class Pair:
        a: np.ndarray
        b: np.ndarray

    return sw.tree.register_dataclass(Pair, serialized_type_name="tests.swapping.Pair")


def test_dataclass_as_an_argument(strict):
    pair, module = register_pair()(X, Y.T), Apply(lambda self, pair: pair.a @ pair.b)
    program = exported(module, pair, strict=strict)
    assert_equal(program(pair), X @ Y.T)
    assert_compiled_whole(sw.swap_modules(program, {}), module, pair)


def test_dataclass_as_a_keyword(strict):
    class Affine(sw.Module):
        def forward(self, x, *, pair):
            return x + pair.a @ pair.b

    x, pair = numbers(2, 2), register_pair()(X, Y.T)
    program = sw.export(Affine(), (x,), {"pair": pair}, strict=strict)
    assert_equal(program(x, pair=pair), x + X @ Y.T)
    assert_compiled_whole(sw.swap_modules(program, {}), Affine(), x, pair=pair)


def test_dataclasses_as_results(strict):
    pair = register_pair()
    program = sw.export(Apply(lambda self, a, b: (pair(a * a, b * b), pair(a * b.T, a + b.T))), (X, Y.T), strict=strict)
    for results in (program(X, Y.T), sw.swap_modules(program, {})(X, Y.T)):
        assert [type(each) for each in results] == [pair, pair]
        assert_equal([(each.a, each.b) for each in results], [(X * X, Y.T * Y.T), (X * Y, X + Y)])


def test_another_replacement_really_runs(strict, reloaded):
    program = exported(Model(), X, Y, preserve=("head",), strict=strict)
    swapped = sw.swap_modules(program, {"head": Shift(by=np.arange(3.0))})
    assert_equal(swapped(X, Y), Encoder()(X, Y) - np.arange(3.0))
    assert (swapped.stats.graphs, swapped.stats.breaks) == (1, 0)
    assert_equal(reloaded(swapped)(X, Y), swapped(X, Y))
    assert_equal(program(X, Y), Encoder()(X, Y) - 1)


def test_the_rest_stays_compiled_around_python(strict, capsys):
    def noisy(pair, options):
        print("mixing")
        return {"product": pair[1] * 5, "sum": options["by"]}

    swapped = sw.swap_modules(
        exported(Model(), X, Y, preserve=("encoder.mixer",), strict=strict), {"encoder.mixer": noisy}
    )
    for _ in range(2):
        assert_equal(swapped(X, Y), X * 5 - Y)
    assert capsys.readouterr().out == "mixing\n" * 2
    # Before the call, after it in the encoder, and the head.
    assert (swapped.stats.graphs, swapped.stats.breaks) == (3, 1)


def test_child_in_a_list_called_in_a_loop(strict):
    def repeat(self, x):
        for _ in range(20):
            x = self.steps[1](self.steps[0](x))
        return x

    module = Apply(repeat, steps=[Shift(1), Shift(2)])
    program = exported(module, X, preserve=("steps.1",), strict=strict)
    assert "call @Apply.steps.1" in outline_of(program)
    assert_equal(program(X), X - 60)
    assert_equal(sw.swap_modules(program, {"steps.1": Shift(-3)})(X), X + 40)


def test_child_that_writes_to_its_argument(strict):
    def bump(self, x):
        x[0] += 1

    module = Apply(lambda self, x: (self.child(x), x * 2)[1], child=Apply(bump))
    x = X.copy()
    assert_equal(exported(module, x, preserve=("child",), strict=strict)(x), 2 * (X + [[1], [0]]))  # noqa: RUF005
    assert_equal(x[0], X[0] + 1)


def test_paths_are_checked():
    with pytest.raises(sw.ExportError, match=r"no module at 'mixer': the modules are encoder, encoder\.mixer, head"):
        exported(Model(), X, Y, preserve=("mixer",))
    program = exported(Model(), X, Y, preserve=("head",))
    with pytest.raises(sw.ExportError, match="no module at 'tail'"):
        sw.swap_modules(program, {"tail": Shift()})
    with pytest.raises(sw.ExportError, match="'encoder' was not preserved"):
        sw.swap_modules(program, {"encoder": Encoder()})
    with pytest.raises(TypeError, match="must be callable, not int"):
        sw.swap_modules(program, {"head": 3})


@pytest.mark.parametrize("wrap", [lambda function: function, sw.disable], ids=["captured", "python"])
@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        (lambda x: (x, x), "must be a dict, not tuple"),
        (lambda x: {"sum": x, "product": x, "more": x}, "must have the keys"),
        (lambda x: {"sum": [x], "product": x}, "holds a list"),
        (lambda x: {"sum": None, "product": x}, "holds a NoneType"),
    ],
)
def test_result_of_the_wrong_structure(wrap, wrong, problem):
    program = exported(Model(), X, Y, preserve=("encoder.mixer",))
    swapped = sw.swap_modules(program, {"encoder.mixer": wrap(lambda pair, options: wrong(pair[1]))})
    with pytest.raises(sw.ExportError, match=f"replacement for 'encoder.mixer' returns the wrong structure.*{problem}"):
        swapped(X, Y)


def test_changes_to_the_module_do_not_reach_a_swap(strict):
    module = Apply(lambda self, x: self.child(x) * self.scale, child=Shift(), scale=np.full(3, 2.0))
    program = exported(module, X, preserve=("child",), strict=strict)
    module.scale[:], module.body = 7, None
    assert_equal(sw.swap_modules(program, {"child": Shift(4)})(X), (X - 4) * 2)


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("change", ["number", "rebind", "write", "code"])
def test_other_changes_are_refused(strict, change, when):
    class Parent(sw.Module):
        def forward(self, x):
            return self.child(x) * scale + table

    module, scale, table = Parent(), 2, np.ones(3)
    module.child = Shift()
    program = exported(module, X, preserve=("child",), strict=strict)
    if when == "after":
        swapped = sw.swap_modules(program, {"child": Shift(4)})
        assert_equal(swapped(X), (X - 4) * 2 + 1)
    scale, table = scale + (change == "number"), table + 1 if change == "rebind" else table
    table += change == "write"
    if change == "code":
        Parent.forward = lambda self, x: self.child(x)
    with pytest.raises(sw.ExportError, match="has changed since it was exported"):
        swapped(X) if when == "after" else sw.swap_modules(program, {"child": Shift(4)})
    assert_equal(program(X), (X - 1) * 2 + 1)
