"""Polynomials, and the two ways of bounding one over loop indices, against evaluation at every point."""

import contextlib
import itertools
import math

from hypothesis import given, settings
from hypothesis import strategies as st
from mlir import ir

from stepwell.dialects import new_context
from stepwell.passes.analysis import polynomial as poly
from stepwell.passes.cpu.spread_loops.ranges import Proof, Range, Scope, Unproved
from stepwell.passes.nests import expr as ex
from stepwell.passes.nests.nest import Nest

quick = settings(max_examples=100, deadline=None, derandomize=True, database=None)
thorough = settings(quick, max_examples=200)


def recipes(names, max_terms=4, max_degree=2):
    """A polynomial as a list of terms, each a factor and the names that it multiplies."""
    monomials = st.lists(st.sampled_from(names), max_size=max_degree)
    return st.lists(st.tuples(st.sampled_from([1, -1, 2, -2, 3, -5]), monomials), max_size=max_terms)


def computed(recipe, values):
    """A plain number if `values` are numbers, and a polynomial if they are polynomials."""
    return sum(factor * math.prod(values[name] for name in names) for factor, names in recipe)


def evaluate(size, values):
    """`values` has a number for each unknown atom. Any other atom is computed from its operands."""
    terms = poly.terms(size).items()
    return sum(factor * math.prod(evaluate_atom(atom, values) for atom in monomial) for monomial, factor in terms)


OPERATIONS = {
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.andi": lambda a, b: a & b,
    "arith.remsi": lambda a, b: int(math.fmod(a, b)),
}


def evaluate_atom(atom, values):
    if atom in values:
        return values[atom]
    return OPERATIONS[atom.name](*(evaluate(ex.as_size(operand), values) for operand in atom.args))


def assigned(unknowns, numbers):
    return dict(zip(map(poly.lone_atom, unknowns), numbers, strict=True))


UNKNOWNS = {name: poly.Poly.of(poly.Atom()) for name in "xyz"}
polynomials = recipes("xyz", max_degree=3).map(lambda recipe: computed(recipe, UNKNOWNS))
triples = st.tuples(*[st.integers(-50, 50)] * 3)
points = triples.map(lambda numbers: assigned(UNKNOWNS.values(), numbers))


@quick
@given(recipes("xyz"), recipes("xyz"), triples)
def test_arithmetic_agrees_with_that_of_integers(first, second, numbers):
    def results(values):
        a, b = computed(first, values), computed(second, values)
        return [a, -a, a + b, a - b, a * b, poly.product([a, b, a]), poly.dot([a, b], [b, 7])]

    point = assigned(UNKNOWNS.values(), numbers)
    assert [evaluate(size, point) for size in results(UNKNOWNS)] == results(dict(zip("xyz", numbers, strict=True)))


@quick
@given(polynomials, polynomials, polynomials)
def test_equal_polynomials_have_one_form(a, b, c):
    for left, right in [(a * b, b * a), (a * (b + c), c * a + a * b), ((a + b) * (a - b), a * a - b * b)]:
        assert left == right
        assert hash(left) == hash(right)
        assert poly.sorted_terms(left) == poly.sorted_terms(right)
    assert type(a + 5 - a) is int


@quick
@given(polynomials, st.sampled_from("xyz"))
def test_split_takes_out_every_term_with_the_atom(size, name):
    factor, rest = poly.split(size, atom := poly.lone_atom(UNKNOWNS[name]))
    assert factor * UNKNOWNS[name] + rest == size
    assert atom not in poly.atoms(rest)


@quick
@given(polynomials, st.tuples(polynomials, polynomials, polynomials), points)
def test_substitution_replaces_all_atoms_at_once(size, replacements, point):
    new = assigned(UNKNOWNS.values(), replacements)
    expected = evaluate(size, {atom: evaluate(each, point) for atom, each in new.items()})
    assert evaluate(poly.substitute(size, new.get), point) == expected


@quick
@given(polynomials, polynomials.filter(lambda size: size != 0))
def test_division_loses_nothing(size, divisor):
    quotient, rest = poly.divide(size, divisor)
    assert quotient * divisor + rest == size


@quick
@given(polynomials, polynomials.filter(lambda size: size != 0))
def test_a_multiple_divides_exactly(quotient, divisor):
    assert poly.divide(quotient * divisor, divisor) == (quotient, 0)


@contextlib.contextmanager
def indices_and_sizes():
    """Two loop indices, i and j, and two values from outside the loops, n and m."""
    with CONTEXT, ir.Location.unknown(), ex.rewriting():
        n, m = map(ex.size_of, MODULE.body.operations[0].regions[0].blocks[0].arguments)
        yield {"n": n, "m": m, "i": ex.dim(0), "j": ex.dim(1)}


CONTEXT = new_context()
MODULE = ir.Module.parse("func.func @f(%n: i64, %m: i64) { return }", CONTEXT)
SMALL_SIZES = list(itertools.product(range(-2, 5), repeat=2))
EXTENTS = st.sampled_from(["1", "3", "n", "m", "n - 1", "n + 2", "2 * m", "n * m", "m - n"])
STRIDES = st.sampled_from(["0", "1", "-3", "n", "-m", "n - 1", "1 - m", "n - 2", "n * m", "m - n", "n + 2", "i", "j"])


def parsed(text, names):
    return eval(text, {"min": ex.least, "max": ex.greatest}, names)


def nest_of(extents):
    return Nest(tuple(extents), (), ir.Location.unknown())


@thorough
@given(st.tuples(EXTENTS, EXTENTS), STRIDES, STRIDES, recipes("nm", max_terms=2))
def test_the_bounds_in_a_nest_are_the_minimum_and_the_maximum(extents, row_stride, column_stride, offset):
    with indices_and_sizes() as names:
        nest = nest_of(parsed(extent, names) for extent in extents)
        size = parsed(f"({row_stride}) * i + ({column_stride}) * j", names) + computed(offset, names)
        if (bounds := nest.bounds(size)) is None:
            return
        for sizes in SMALL_SIZES:
            outside = assigned([names["n"], names["m"]], sizes)
            indices = itertools.product(*(range(evaluate(extent, outside)) for extent in nest.extents))
            if taken := [evaluate(size, assigned(names.values(), (*sizes, *index))) for index in indices]:
                assert [evaluate(bound, outside) for bound in bounds] == [min(taken), max(taken)]


def test_a_nest_bounds_linear_indices_whose_strides_have_a_known_sign():
    with indices_and_sizes() as names:
        n, m, i, j = names.values()
        assert nest_of([n, m]).bounds(i * m + j) == (0, n * m - 1)
        assert nest_of([n, m]).bounds(i * (m - 1) - j) == (1 - m, (n - 1) * (m - 1))
        assert nest_of([n, 3]).bounds(i * m) is None
        assert nest_of([n, m]).bounds(i * j) is None


def scope_of(*loops):
    """Loop k runs over `range(*loops[k])`."""
    ranges = [Range(start, stop - 1, length=stop - start) for start, stop in loops]
    return Scope(assigned(ex.dims(len(loops)), ranges))


OUTER_LOOPS = st.sampled_from(["0, n", "1, n - 1", "-2, 3", "m, n", "-n, n"])
INNER_LOOPS = st.sampled_from(
    ["0, m", "-1, 2", "0, i", "i, n", "i + 1, n", "i - 1, i + 2", "max(i - 1, 0), min(i + 2, n)"]
)
NONLINEAR = ["min(i, m)", "max(j, 1)", "min(i + j, n - i)", "max(-i, j - m)", "masked", "remainder"]


@thorough
@given(OUTER_LOOPS, INNER_LOOPS, recipes(["i", "j"] * 4 + ["n", "m", *NONLINEAR], max_terms=3), st.booleans())
def test_a_proved_bound_holds_wherever_its_requirements_do(outer, inner, recipe, upper):
    with indices_and_sizes() as names:
        difference = ex.index(names["i"] - names["j"])
        others = {
            "masked": ex.as_size(ex.op("arith.andi", difference, ex.const("i64", 5))),
            "remainder": ex.as_size(ex.op("arith.remsi", difference, ex.const("i64", 3))),
        }
        size = computed(recipe, {text: parsed(text, names | others) for text in [*names, *NONLINEAR]})
        rows, columns, proof = parsed(outer, names), parsed(inner, names), Proof()
        try:
            bound = proof.bound(size, upper, scope_of(rows, columns))
        except Unproved:
            return
        assert not ex.dims_of(bound, *proof.required)
        for sizes in SMALL_SIZES:
            outside = assigned([names["n"], names["m"]], sizes)
            if any(evaluate(each, outside) < 0 for each in proof.required):
                continue
            limit = evaluate(bound, outside)
            for i in range(*(evaluate(end, outside) for end in rows)):
                in_row = outside | assigned([names["i"]], [i])
                for j in range(*(evaluate(end, in_row) for end in columns)):
                    value = evaluate(size, in_row | assigned([names["j"]], [j]))
                    assert value <= limit if upper else value >= limit


def test_a_proof_bounds_an_index_in_a_triangular_loop():
    with indices_and_sizes() as names:
        n, m, i, j = names.values()
        proof, scope = Proof(), scope_of((0, n), (0, i + 1))
        assert [proof.bound(i * m + j, upper, scope) for upper in (False, True)] == [0, (n - 1) * (m + 1)]
        assert set(proof.required) == {n, m, m + 1}
