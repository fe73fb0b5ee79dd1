"""Branches, loops, writes and checks, where the elements of a batch disagree."""

import numpy as np
import pytest
from promise import assert_equal
from vmap.mapping import assert_maps, looped, native, numbers

import stepwell as sw


def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def first_above(x):
    for i in range(len(x)):
        if x[i] > 3:
            return i
    return -1


def own_range(x):
    total = 0.0
    for i in range(int(x[0]), int(x[1]), int(abs(x[2])) + 1):
        if i == 2:
            continue
        if total > 9:
            break
        total += i * x[i % 5]
    return total


def insertion_sort(x):
    for i in range(1, len(x)):
        j, key = i, x[i]
        while j > 0 and x[j - 1] > key:
            x[j] = x[j - 1]
            j -= 1
        x[j] = key
    return x


def rebinds_arrays(x):
    y = x * 2
    for _ in range(int(x[0])):
        x, y = y, (x + y) % 7
    return x, y


def writes_in_one_arm(x):
    out = np.zeros((2, 5))
    if x[0] > 0:
        out[int(x[1]) % 2, 1:] = x[:-1]
    elif x[1] > 0:
        np.add.at(out[0], x.astype(int) % 5, 1)
    else:
        out[:, x > 0] = 7
    return out


def writes_through_views(x):
    start = int(x[0]) % 3
    window = x[start : start + 2]
    window += 10
    x[::-1][0] = window[1]
    return x, window


BATCHED = [first_above, own_range, insertion_sort, rebinds_arrays, writes_in_one_arm, writes_through_views]


@pytest.mark.parametrize("function", BATCHED)
def test_elements_take_their_own_ways(function):
    assert_maps(function, numbers(21, 5))


@pytest.mark.parametrize("function", [insertion_sort, rebinds_arrays])
def test_with_symbolic_sizes(function):
    assert_maps(function, numbers(9, 5), dynamic=True)


@pytest.mark.parametrize("depth", [1, 2])
def test_loops_of_very_different_lengths(depth):
    assert_maps(collatz, np.arange(1, 37).reshape((6, 6) if depth == 2 else 36), depth=depth)


def test_a_loop_that_would_never_end_for_other_elements():
    def f(n):
        return collatz(n) if n > 0 else 0

    assert_maps(f, np.array([6, 0, -5, 27]))


def sw_text(function, *args):
    return sw.compile(function, fullgraph=True).lower(*args).ir("sw")


def test_array_code_has_no_loop():
    text = sw_text(sw.vmap(lambda x, w: np.tanh(x @ w).sum(), (0, None)), numbers(8, 2, 3), numbers(3, 5))
    assert "scf." not in text
    assert "(tensor<16x3xf64>, tensor<3x5xf64>) -> tensor<16x5xf64>" in text


@pytest.mark.parametrize("function", BATCHED)
def test_no_loop_is_added(function):
    one, many = sw_text(function, numbers(5)), sw_text(sw.vmap(function), numbers(21, 5))
    assert many.count("scf.for") + many.count("scf.while") == one.count("scf.for") + one.count("scf.while")


def selects(x):
    x[x > 2] += 1
    return x[x < 0].sum(), x


def slices_to_own_length(x):
    return x[: int(abs(x[0]))].sum()


def shares_on_some_paths(x):
    y = x if x[0] > 0 else np.ones_like(x)
    y[1] = 100
    return x, y


@pytest.mark.parametrize("options", [{}, {"dynamic": True}, {"depth": 2}], ids=str)
@pytest.mark.parametrize("function", [selects, slices_to_own_length, shares_on_some_paths])
def test_work_without_a_batched_form(function, options):
    assert_maps(function, numbers(*[3, 7][: options.get("depth", 1)], 5), **options)


def test_no_elements_without_a_batched_form():
    assert_equal(native(sw.vmap(selects))(np.ones((0, 5))), (np.ones(0), np.ones((0, 5))))


def test_unmapped_results_without_a_batched_form():
    x, w = numbers(4, 5), numbers(5)
    got = native(sw.vmap(lambda x, w: (x[x > w].sum(), w * 2), (0, None), (0, None)))(x, w)
    assert_equal(got, ((x * (x > w)).sum(1), w * 2))


def test_an_outside_array_that_is_itself_chosen():
    def f(x, w):
        table = w.copy() if w[0] > 0 else np.ones(5)
        table[0] = 3
        return sw.vmap(lambda row: (table if row[0] > 0 else row) + 1)(x)

    x, w = numbers(6, 5), np.arange(1.0, 6)
    assert_equal(native(f)(x, w), np.where(x[:, :1] > 0, [3, 2, 3, 4, 5], x) + 1)


def test_a_fallback_runs_for_each_element_that_reaches_it():
    def f(a):
        return np.linalg.inv(a) * np.linalg.cond(a) if a[0, 0] else a

    a = np.stack([np.eye(2) * 2, np.zeros((2, 2)), [[1, 2], [3, 4]]])
    assert_equal(sw.vmap(f)(a), looped(f)(a))
    compiled = sw.compile(sw.vmap(f))
    assert_equal(compiled(a), looped(f)(a))
    assert (compiled.stats.graphs, compiled.stats.breaks, compiled.stats.fallbacks) == (1, 0, 1)
    with pytest.raises(np.linalg.LinAlgError):
        compiled(np.ones((3, 2, 2)))
    with pytest.raises(sw.GraphBreakError, match="as a fallback"):
        sw.compile(sw.vmap(f), fullgraph=True)(a)


def test_a_fallback_that_does_not_vary_runs_once():
    x, a = numbers(4, 2), np.eye(2) * 2
    compiled = sw.compile(sw.vmap(lambda x, a: np.linalg.pinv(a) @ x, (0, None)))
    assert_equal(compiled(x, a), x / 2)
    assert "scf." not in compiled.lower(x, a).ir("sw")


TABLE, GENERATOR = np.arange(10.0, 14), np.random.default_rng(0)


def test_an_index_error_names_the_first_bad_element():
    compiled = native(sw.vmap(lambda i: TABLE[i]))
    assert_equal(compiled(np.array([0, -4, 3])), TABLE[[0, -4, 3]])
    with pytest.raises(IndexError, match="index 7 is out of bounds for axis 0 with size 4"):
        compiled(np.array([0, 7, 9]))


def guarded_read(i):
    return TABLE[i] if i < 4 else -1.0


def guarded_write(i):
    out = np.zeros(4)
    if i < 4:
        out[i] = 1
    return out


def guarded_by_the_loop(i):
    total = 0.0
    while i < 4:
        total += TABLE[i]
        i += 1
    return total


def guarded_gather(i):
    return TABLE[np.array([0, 1]) * i].sum() if i < 4 else -1.0


@pytest.mark.parametrize("function", [guarded_read, guarded_write, guarded_by_the_loop, guarded_gather])
def test_only_an_element_that_reaches_a_check_can_fail_it(function):
    compiled, fine = native(sw.vmap(function)), np.array([2**40, 0, 3, 4, -4])
    assert_equal(compiled(fine), looped(function)(fine))
    with pytest.raises(IndexError, match="index -5 "):
        compiled(np.array([2**40, 0, -5, 4, 1]))


def test_a_shared_check_fails_only_if_some_element_reaches_it():
    compiled = native(sw.vmap(lambda x, i: TABLE[i] if x > 0 else x, (0, None)))
    assert_equal(compiled(-np.ones(3), np.int64(9)), -np.ones(3))
    with pytest.raises(IndexError):
        compiled(np.array([-1.0, 1, -1]), np.int64(9))


def test_python_arithmetic_fails_only_where_it_runs():
    compiled = native(sw.vmap(lambda n: 12 // int(n) if n != 0 else int(n) * 2**62))
    assert_equal(compiled(np.array([5, 0, 7])), np.array([2, 0, 1]))
    with pytest.raises(ZeroDivisionError):
        sw.vmap(lambda n: 12 // int(n))(np.array([5, 0, 7]))


def test_an_int_that_outgrows_64_bits_stays_exact():
    assert_equal(sw.vmap(lambda n: int(n) * 2**62 % 7)(np.array([1, 9])), np.array([2**62 % 7, 9 * 2**62 % 7]))


def test_raise():
    def f(x):
        if x < 0:
            raise ValueError(f"negative: {x}")
        return x + 1

    compiled = native(sw.vmap(f))
    assert_equal(compiled(np.ones(3)), np.full(3, 2.0))
    with pytest.raises(ValueError, match=r"negative: -2\.0"):
        compiled(np.array([1.0, -2, -3]))


def test_each_element_catches_its_own_error():
    def f(i):
        try:
            return TABLE[i]
        except IndexError:
            return np.float64(-1)

    assert_equal(sw.vmap(f)(np.array([1, 9, 2])), np.array([11.0, -1, 12]))


def test_an_error_of_the_batch_is_caught_outside():
    @sw.compile(fullgraph=True)
    def f(i):
        try:
            return sw.vmap(lambda i: TABLE[i])(i)
        except IndexError:
            return np.zeros(2)

    assert_equal([f(np.array([1, 2])), f(np.array([1, 9]))], [TABLE[1:3], np.zeros(2)])


def test_writing_to_an_outside_array_is_refused():
    total = np.zeros(2)

    def f(x):
        total[:] += x
        return x

    with pytest.raises(sw.TransformError, match=r"from outside the mapped function.*\n.*\n +total\[:\] \+= x"):
        sw.vmap(f)(numbers(3, 2))
    assert not total.any()


@pytest.mark.parametrize("keep", [lambda x: x * 2, lambda x: x[x > 0].sum()], ids=["batched", "in turn"])
def test_an_element_cannot_escape(keep):
    seen = []
    with pytest.raises(sw.TransformError, match="leaves vmap"):
        sw.vmap(lambda x: seen.append(keep(x)))(numbers(3, 2))
    assert not seen


@pytest.mark.parametrize(
    ("function", "reason"),
    [(lambda x: print(x) or x, "print"), (lambda x: x + GENERATOR.normal(), "a random draw under vmap")],
)
@pytest.mark.parametrize(
    "wrap", [lambda f: f, sw.compile, lambda f: sw.compile(lambda x: f(x + 1))], ids=["plain", "compiled", "called"]
)
def test_what_needs_python_is_refused(function, reason, wrap, capsys):
    with pytest.raises(sw.GraphBreakError, match=rf"(?s){reason}.*test_vmap_control\.py"):
        wrap(sw.vmap(function))(numbers(3))
    assert not capsys.readouterr().out
