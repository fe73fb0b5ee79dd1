"""Python takes over in the middle of a graph, from the program's own state. Nothing is undone or done twice."""

import copy
import sys
import tracemalloc
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from fuzzing import exits
from promise import assert_equal, assert_same_memory

import stepwell as sw

# Its square needs more than 64 bits.
HUGE = 2**40


def exits_of(compiled):
    return [reason for _, reason in compiled.lower.__self__.side_exits]


def assert_resumes(function, make, dynamic=None):
    """`make(big)` gives arguments. With a small `big` the graph finishes, and with a huge one Python does."""
    compiled = sw.compile(function, fullgraph=True, dynamic=dynamic)
    for big in (3, HUGE):
        ours, theirs = make(big), make(big)
        got, want = compiled(*ours), function(*theirs)
        assert_equal(got, want)
        assert_equal(
            [vars(x) if type(x) is SimpleNamespace else x for x in ours],
            [vars(x) if type(x) is SimpleNamespace else x for x in theirs],
        )
        assert_same_memory([ours, got], [theirs, want])
        assert bool(exits_of(compiled)) == (big == HUGE)
    assert compiled.stats.graphs == 1
    return compiled


def arguments(big):
    return np.arange(6.0), np.array([1, 2, 3, big, 5, 6])


def square(k, i):
    return int(k[i]) * int(k[i])


def straight(x, k):
    before = x * 2
    x += 1
    return before + x, square(k, 3)


def views_of_a_temporary(x, k):
    y = x * 2
    tail, flipped = y[1:], x[::-1]
    x += 1
    n = square(k, 3)
    tail += 1
    flipped[0] = 7
    return y, tail, flipped, n


def temporary_replaced_later(x, k):
    y = x * 2
    x += 1
    y += 5
    return y, square(k, 3)


def temporary_written_later(x, k):
    y = x * 2
    x += 1
    y[2] += 5
    return y, square(k, 3)


def check_before_the_write(x, k):
    total = 0
    for i in range(len(x)):
        total += square(k, i)
        x[i] += 1
    return total


def check_after_the_write(x, k):
    total = 0
    for i in range(len(x) - 1, -1, -1):
        x[i] += 1
        total += square(k, i) % 7
    return total, i


def pure_loop_after_a_write(x, k):
    x += 1
    return sum(square(k, i) for i in range(len(k)))


def swapped_buffers(x, k):
    a, b = x, np.zeros(6)
    for i in range(6):
        b[:] = a + square(k, i) % 5
        a, b = b, a
    return a, b


def only_read_after_the_loop(x, k):
    for i in range(6):
        n = square(k, i)
        x[i] += n % 3
        last = x * 2
    return last


def iterators(x, k):
    for number, (value, index) in enumerate(zip(k, reversed(range(6)), strict=True), 10):
        x[index] += number
        x[0] += int(value) * int(value) % 11
    for row, column in np.ndindex(2, 3):
        x[3 * row + column] *= 2


def unrolled_around_traced(x, k):
    for scale in [1.0, 2.0]:
        for i in range(6):
            x[i] += scale
            x[i] += square(k, i) % 3


def while_with_branches(x, k):
    i, kind = 0, 0
    while i < 6:
        if k[i] > 2:
            x[i] += 1
            kind = 0.5
        if square(k, i) > 10**6:
            break
        x[0] += kind
        i += 1
    return i, kind


def bump(x, k, i):
    x[i] += 1
    return square(k, i) % 5


def in_a_callee(x, k):
    return [x[0] + bump(x, k, i) + bump(x, k, 5 - i) for i in range(4)]


def in_a_closure(x, k):
    calls = 0

    def step(i):
        nonlocal calls
        calls += 1
        return bump(x, k, i)

    for i in range(6):
        x[0] += step(i)
    return calls


def with_lists(x, k):
    numbers, arrays = [0.5], []
    for i in range(12):
        x[i % 6] += 1
        numbers.append(float(x[0]))
        arrays.append(x * 2)
        x[1] += square(k, i % 6) % 3
    return numbers, np.stack(arrays)


def with_new_objects(x, k):
    state = SimpleNamespace(total=0.0, parts={"first": x[:2]})
    for i in range(6):
        state.parts["first"] += 1
        state.total += square(k, i) % 3
    return state.total, state.parts["first"]


def in_errstate(x, k):
    with np.errstate(divide="ignore"):
        x += 1
        n = square(k, 3)
        inverse = 1 / (x - 1)
    return inverse, n


PROGRAMS = [
    *(straight, views_of_a_temporary, temporary_replaced_later, temporary_written_later, check_before_the_write),
    *(check_after_the_write, pure_loop_after_a_write, swapped_buffers, only_read_after_the_loop, iterators),
    *(
        unrolled_around_traced,
        while_with_branches,
        in_a_callee,
        in_a_closure,
        with_lists,
        with_new_objects,
        in_errstate,
    ),
]


@pytest.mark.parametrize("function", PROGRAMS)
def test_python_goes_on_from_the_programs_state(function, recwarn):
    before = np.geterr()
    assert_resumes(function, arguments)
    assert not recwarn and np.geterr() == before


@pytest.mark.parametrize("function", [views_of_a_temporary, check_after_the_write, in_a_callee])
def test_with_symbolic_sizes(function):
    assert_resumes(function, arguments, dynamic=True)


@pytest.mark.parametrize("function", [views_of_a_temporary, swapped_buffers])
def test_arrays_on_a_device_stay_there(function):
    compiled = sw.compile(function, fullgraph=True)
    ours, theirs = [sw.Tensor(x).to("cuda-sim").data for x in arguments(HUGE)], arguments(HUGE)
    got, want = compiled(*ours), function(*theirs)
    assert_equal([x.to_numpy() for x in (*ours, *got[:2])], [*theirs, *want[:2]])
    assert exits_of(compiled)


def test_writes_to_objects_are_made_once():
    def f(state, k):
        state.log.append("began")
        for i in range(6):
            state.steps += 1
            state.u += 1
            state.total += square(k, i) % 7
        state.log.append("ended")

    assert_resumes(f, lambda big: (SimpleNamespace(u=np.zeros(2), steps=0, total=0, log=[]), arguments(big)[1]))


def test_a_handler_sees_the_writes_and_variables_from_before_the_error():
    def f(x, at):
        done = 0
        try:
            for i in range(len(at)):
                x[at[i]] += 1
                done += 1
        except IndexError:
            return done, i
        return None

    compiled = sw.compile(f, fullgraph=True)
    assert compiled(x := np.zeros(3), np.array([0, 1, 1, 2, 0, 9, 0])) == (5, 5)
    assert x.tolist() == [2, 2, 1]


def test_an_error_leaves_objects_as_python_does():
    def f(state, at):
        for i in range(len(at)):
            state.steps += 1
            state.u[at[i]] += 1

    state = SimpleNamespace(steps=0, u=np.zeros(2))
    with pytest.raises(IndexError):
        sw.compile(f, fullgraph=True)(state, np.array([0, 1, 0, 1, 0, 2, 0]))
    assert (state.steps, state.u.tolist()) == (6, [3, 2])


def test_draws_and_output_are_not_repeated(capsys):
    def f(rng, k):
        total = 0.0
        for i in range(6):
            total += rng.random() + rng.normal(size=2).sum()
            print(i)
            total += square(k, i) % 3
        return total, rng.random()

    compiled = sw.compile(f)
    got, printed = compiled(np.random.default_rng(0), arguments(HUGE)[1]), capsys.readouterr().out
    assert_equal(got, f(np.random.default_rng(0), arguments(HUGE)[1]))
    assert printed == capsys.readouterr().out
    assert exits_of(compiled) and not compiled.stats.breaks


def test_a_fallback_that_raises_or_surprises_after_a_write():
    def f(log, a):
        log += 1
        try:
            np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            log += 10
        log += 100
        # There is no residual unless the columns are independent.
        return np.linalg.lstsq(a[:, :2], a[0])[1]

    compiled = sw.compile(f)
    for a in (np.eye(9), -np.eye(9), np.diag([1.0, 1e-30, *[1] * 7])):
        ours, theirs = np.zeros(1), np.zeros(1)
        assert_equal((compiled(ours, a), ours), (f(theirs, a), theirs))
    assert len(exits_of(compiled)) == 2 and not compiled.stats.breaks


def test_no_argument_is_copied():
    def deposit(grid, points):
        for i in range(len(points)):
            grid[int(points[i, 0]), int(points[i, 1])] += 1
        return np.fft.rfft(points[:, 0])

    compiled, grid, points = sw.compile(deposit), np.zeros((2000, 2000)), np.full((50, 2), 7.5)
    compiled(grid, points)
    tracemalloc.start()
    compiled(grid, points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 and grid[7, 7] == 100 and compiled.stats.graphs == 1


def from_a_generator(x, k):
    def bumps():
        for i in range(4):
            x[i] += 1
            yield square(k, i) % 5

    return sum(bumps())


def test_where_python_could_not_go_on_the_graph_breaks():
    compiled, ours, theirs = sw.compile(from_a_generator), arguments(HUGE), arguments(HUGE)
    assert_equal((compiled(*ours), ours), (from_a_generator(*theirs), theirs))
    assert compiled.stats.breaks


def test_with_fullgraph_only_the_call_that_needs_python_there_fails():
    compiled = sw.compile(from_a_generator, fullgraph=True)
    assert compiled(*arguments(3)) == from_a_generator(*arguments(3))
    with pytest.raises(sw.GraphBreakError, match="64 bits, and Python cannot take over"):
        compiled(*arguments(HUGE))


def picked(w, at):
    return (w[at] ** 2).sum()


@pytest.mark.parametrize(
    "update",
    [
        sw.grad(picked),
        lambda w, at: sw.vjp(lambda w: picked(w, at), w)[1](1.0)[0],
        lambda w, at: sw.vmap(picked, (None, 0))(w, at[:, None]).sum(),
    ],
    ids=["grad", "vjp", "vmap"],
)
def test_an_exit_from_inside_a_transform(update):
    def train(model, batches):
        for at in batches:
            model.steps += 1
            model.w -= 0.1 * update(model.w, at)

    compiled, batches = sw.compile(train, fullgraph=True), np.array([[0, 1]] * 5 + [[1, 9]])
    ours, theirs = (SimpleNamespace(steps=0, w=np.arange(3.0)) for _ in range(2))
    for function, model in ((compiled, ours), (train, theirs)):
        with pytest.raises(IndexError):
            function(model, batches)
    assert_equal(vars(ours), vars(theirs))


def test_any_handler_catches_a_lack_of_memory():
    def f(state, n):
        state.tries += 1
        try:
            return np.sort(np.cos(np.arange(n)))[n // 2]
        except Exception:
            return None

    compiled, state = sw.compile(f, fullgraph=True, dynamic=True), SimpleNamespace(tries=0)
    assert compiled(state, 5) == f(copy.copy(state), 5)
    assert (compiled(state, 10**15), state.tries) == (None, 2)


@pytest.mark.parametrize("category", [Warning, RuntimeWarning])
def test_a_floating_point_warning_that_is_an_error_is_raised(category):
    compiled, x = sw.compile(lambda x: 1 / x, fullgraph=True), np.zeros(3)
    assert np.isinf(compiled(x)).all() and compiled.stats.graphs == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error", category)
        with pytest.raises(RuntimeWarning, match="divide by zero"):
            compiled(x)
        with np.errstate(all="ignore"):
            assert np.isinf(compiled(x)).all()
        assert sw.grad(lambda x: (x * x).sum())(x + 1).tolist() == [2, 2, 2]
        assert (sw.Tensor(x).to("cuda-sim") + 1).numpy().tolist() == [1, 1, 1]


@pytest.mark.parametrize("view", [lambda y: y[:], lambda y: y.view(), lambda y: y.reshape(12), lambda y: y.T])
def test_a_view_of_a_whole_array_is_another_object_after_a_break(view):
    def f(x):
        y = x * 2
        z = view(y)
        sw.graph_break()
        y.shape = (3, 4)
        z.flags.writeable = False
        y[0] = 5
        return y, z

    compiled = sw.compile(f)
    assert_equal(compiled(np.arange(12.0)), f(np.arange(12.0)))
    assert compiled.stats.graphs


@pytest.mark.parametrize("size", [12, 300_000])
def test_a_temporary_can_be_resized(size):
    def f(x):
        y = x * 2
        y.resize(len(x) + 4)
        return y + 1

    compiled = sw.compile(f)
    for _ in range(2):
        assert_equal(compiled(np.ones(size)), f(np.ones(size)))
    assert bool(compiled.stats.graphs) == (sys.version_info < (3, 14))


@pytest.mark.parametrize("seed", range(3))
def test_generated_programs(seed):
    exits.check_exits(seed)
    exits.check_interrupts(seed)


@pytest.mark.parametrize("seed", range(2))
def test_generated_programs_with_timeouts(seed):
    with warnings.catch_warnings(action="ignore", category=sw.StepwellWarning):
        exits.check_timeouts(seed)


class Counter:
    def __init__(self, x, k):
        self.x, self.total = x, 0
        for i in range(6):
            x[i] += 1
            self.total += square(k, i) % 3

    def __setitem__(self, i, k):
        self.x[i] += 1
        self.total += square(k, i) % 5

    def __getitem__(self, both):
        return bump(self.x, *both)

    def result(self, k):
        return self.total


class Derived(Counter):
    def result(self, k):
        n = bump(self.x, k, 4)
        return super().result(k) + n


@pytest.mark.parametrize("at", [0, 2, 4, 5])
def test_python_goes_on_inside_methods(at):
    def f(x, k, ones):
        counter = Derived(x, k if at == 0 else ones)
        for i in range(3):
            counter[i] = k
        return counter[k, 5], counter.result(k)

    assert_resumes(f, lambda big: (np.arange(6.0), np.where(np.arange(6) == at, big, 1), np.ones(6, int)))


def test_an_argument_that_a_branch_chose_is_still_that_object():
    def f(x, k):
        chosen = x if k[0] else None
        x += 1
        return chosen, square(k, 3)

    compiled = sw.compile(f, fullgraph=True)
    for x, k in map(arguments, (3, HUGE)):
        assert compiled(x, k)[0] is x


def test_a_handler_can_change_an_array_that_a_list_has_collected():
    def f(x, log, n):
        history = []
        try:
            for i in range(n):
                x = x + 1
                history.append(x)
                log[i] = 1
        except IndexError:
            x *= 0
        return np.array(history)

    assert_equal(sw.compile(f)(np.zeros(2), np.zeros(12), 20), f(np.zeros(2), np.zeros(12), 20))


def test_an_error_in_a_generator_reaches_its_handler_after_a_write():
    def f(x, at):
        def bumps():
            for i in range(3):
                x[0] += 1
                yield x[at[i]]

        try:
            return sum(bumps())
        except IndexError:
            return x[0]

    assert sw.compile(f, fullgraph=True)(np.zeros(2), np.array([1, 7, 1])) == 2


def test_a_path_that_only_raises_can_follow_a_loop_with_writes():
    def f(x):
        for i in range(len(x)):
            if x[i] > 50:
                return i
            x[i] += 1
        x += 0.5

    compiled = sw.compile(f, fullgraph=True)
    assert compiled(np.arange(9) * 10) == 6
    with pytest.raises(TypeError, match="Cannot cast"):
        compiled(x := np.zeros(9, int))
    assert x.tolist() == [1] * 9
