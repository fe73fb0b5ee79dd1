"""Lists, dicts, sets, deques and heaps whose items run-time values decide. Each program is one graph."""

import bisect
import collections
import heapq

import numpy as np
import pytest
from capture.harness import agree, counts, whole
from fuzzing import containers

import stepwell as sw

RNG = np.random.default_rng(0)
Point = collections.namedtuple("Point", "x y")


def stack(x):
    waiting, found = [], np.full(len(x), -1)
    for i in range(len(x)):
        while waiting and x[waiting[-1]] < x[i]:
            found[waiting.pop()] = i
        waiting.append(i)
    return found, waiting


def edited(x):
    items = [0, 1.5]
    for value in x:
        if value % 5 == 0:
            items.insert(value - 20, value)
        elif value % 5 == 1 and len(items) > 3:
            del items[value % len(items)]
        elif value in items:
            items.remove(value)
        else:
            items[-1] += 1
            items += [int(value)]
    items.reverse()
    return items, items[1::2], items.count(3), sum(items), isinstance(items, list)


def sieve(x):
    is_prime = [True] * (len(x) * 50)
    for n in range(2, len(is_prime)):
        if is_prime[n]:
            for multiple in range(n * n, len(is_prime), n):
                is_prime[multiple] = False
    return [n for n, prime in enumerate(is_prime) if prime]


def buckets(x):
    members = [[] for _ in range(6)]
    for number, value in enumerate(x):
        members[value % 6].append(number)
    return members, np.array([x[group].sum() for group in members])


def table(x):
    best = [[0] * (len(x) + 1) for _ in range(len(x) + 1)]
    for i in range(len(x)):
        for j in range(len(x)):
            best[i + 1][j + 1] = best[i][j] + 1 if x[i] == x[-j] else max(best[i][j + 1], best[i + 1][j])
    return np.array(best), best[-1]


def two_rows(x):
    previous = list(range(len(x) * 9))
    for value in x:
        current = [value]
        for item in previous[1:]:
            current.append(min(item, current[-1] + 1) % 7)
        previous = current
    return previous


def growing_while_iterated(x):
    order, seen = [0], np.zeros(len(x), bool)
    for node in order:
        for other in (x[node], (node * 7 + 1) % len(x)):
            if not seen[other]:
                seen[other] = True
                order.append(other)
    return order


def sorting(x):
    pairs = [Point(value % 7, -k) for k, value in enumerate(x) if value > 3]
    by_key = sorted(pairs, key=lambda pair: pair.x, reverse=True)
    pairs.sort()
    return pairs, by_key, max(pairs), np.array(pairs)


def counting(x):
    counts = {}
    for value in x:
        counts[value] = counts.get(value, 0) + 1
    total = 0
    for key, count in counts.items():
        total += key * count
    return counts, total, len(counts), 3 in counts, list(counts.values())


def removing(x):
    last = {(0, 0.0): None}
    for k, value in enumerate(x):
        key = value % 9, float(k % 2)
        if key in last and k % 3:
            del last[key]
        else:
            last[key] = k
    return last, len(last), list(last)


def grouping(x):
    groups, lists, tally = {}, collections.defaultdict(list), collections.Counter(x % 3)
    for k, value in enumerate(x):
        groups.setdefault(value % 5, []).append(k)
        lists[k % 4].append((value, 0.5))
        tally[value % 4] += 2
    return groups, lists, tally


def sets(x):
    seen, active, repeats = set(), set(), 0
    for value in x:
        repeats += int(value) * 37 in seen
        seen.add(int(value) * 37)
        active.add(value % 11)
        active.discard(value % 7)
    return repeats, seen, sorted(active), len(set(x))


def queue(x):
    window, recent, peaks = collections.deque(), collections.deque(maxlen=3), np.zeros(len(x), int)
    for i in range(len(x)):
        while window and x[window[-1]] <= x[i]:
            window.pop()
        window.append(i)
        if window[0] <= i - 8:
            window.popleft()
        peaks[i] = x[window[0]] + sum(recent)
        recent.appendleft(x[i]) if i % 2 else recent.append(x[i])
    return peaks, list(window), recent


def heap(x):
    waiting, order = [(0, 0)], []
    for k, value in enumerate(x):
        heapq.heappush(waiting, (value / 2, k))
        if k % 3 == 0:
            order.append(heapq.heappop(waiting)[1])
        elif k % 7 == 0:
            order.append(heapq.heappushpop(waiting, (9.0, k))[1] + heapq.heapreplace(waiting, (k, k))[1])
    numbers = [value for value in x if value % 2]
    heapq.heapify(numbers)
    return waiting, order, numbers


def bisecting(x):
    tails, ordered = [], []
    for value in x:
        if (at := bisect.bisect_left(tails, value)) == len(tails):
            tails.append(value)
        else:
            tails[at] = value
        bisect.insort(ordered, value)
    return tails, ordered, bisect.bisect(ordered, 20)


def outside_a_loop(x):
    found = []
    if x[0] > 5:
        found.append(1)
    if x[1] > 5:
        found.append(x[1])
    return found


PROGRAMS = [
    *(stack, edited, sieve, buckets, table, two_rows, growing_while_iterated, sorting, counting, removing, grouping),
    *(sets, queue, heap, bisecting, outside_a_loop),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_it_is_one_graph_and_agrees_with_python(program):
    compiled = sw.compile(program, fullgraph=True)
    for _ in range(3):
        x = RNG.integers(0, 60, 60)
        # The text shows types, and the order of dicts and sets.
        assert repr(compiled(x)) == repr(program(x))
    assert counts(compiled) == (1, 0) and not compiled.stats.fallbacks


def test_a_set_is_iterated_in_pythons_order():
    def f(x):
        seen = set()
        for value in x:
            seen.add((int(value) * 1021, 0.5))
        return [first for first, _ in seen]

    assert counts(agree(f, lambda: (np.arange(60) % 41,))) == (1, 0)


def empties(x):
    items = [1]
    for value in x:
        items.pop() if value % 3 else items.append(value)


def lacks_a_key(x):
    known = {}
    for value in x:
        known[value] = known[value - 1] if value > 40 else 1


def resizes_a_dict(x):
    known = {value: -value for value in x}
    for key in known:
        known[key + 1] = 1


def has_nan(x):
    known = {}
    for value in x:
        known[np.sqrt(value - 9.0)] = 1
    return len(known)


def overflows(x):
    powers = [1]
    for _ in x:
        powers.append(powers[-1] * 7)
        powers[0] = len(powers)
    return powers


@pytest.mark.parametrize("program", [empties, lacks_a_key, resizes_a_dict, has_nan, overflows])
def test_errors_and_special_cases_are_pythons(program):
    with np.errstate(invalid="ignore"):
        assert counts(agree(program, lambda: (np.arange(60) * 7 % 53,))) == (1, 0)


def shares_a_row(x):
    row, rows = [0], []
    for value in x:
        rows.append(row)
        rows[value % len(rows)].append(1)
    return rows, row


def repeats_a_row(x):
    rows = [[0]] * 40
    for value in x:
        rows[value % 40][0] += 1
    return rows


@pytest.mark.parametrize("program", [shares_a_row, repeats_a_row])
def test_a_list_that_is_shared_stays_one_list(program):
    agree(program, lambda: (np.arange(40),))


def test_a_long_list_from_outside_is_an_input():
    def f(weights, neighbours, columns, x):
        total = 0.0
        for node, others in enumerate(neighbours):
            for other, scale in others:
                total += weights[other] * scale * x[node]
        return total, x[columns] + np.array(weights)[columns]

    def arguments(n):
        neighbours = [[(int(k), 0.5) for k in RNG.integers(0, n, 3)] for _ in range(n)]
        return RNG.random(n).tolist(), neighbours, list(range(0, n, 2)), RNG.random(n)

    assert whole(f, *map(arguments, (100, 120, 140, 160))).stats.graphs <= 2


def test_a_loop_appends_to_a_list_from_outside():
    def f(errors, states, x):
        for _ in range(100):
            x = x * 0.9
            errors.append(float(x[0]))
            states.append(x + len(errors))
            if errors[-1] < 0.01:
                break

    compiled = agree(f, lambda: ([1.0], [], np.ones(3)))
    assert counts(compiled) == (1, 0)


def test_collected_arrays_keep_their_identity():
    def f(x):
        states = []
        for _ in range(50):
            x = x + 1
            states.append(x)
        return x, states

    last, states = sw.compile(f)(np.ones(3))
    assert states[-1] is last


def test_a_list_goes_to_python_at_a_break():
    def f(x):
        kept = []
        for value in x:
            if value % 3:
                kept.append(value)
        return total(kept)

    total = sw.disable(sum)
    assert counts(agree(f, lambda: (np.arange(3000),))) == (1, 1)


class Tally:
    def __init__(self, total, is_over):
        self.total, self.is_over = total, is_over

    def __add__(self, other):
        return Tally(self.total + other.total, self.is_over or other.is_over)


def test_small_objects_are_made_merged_and_changed():
    def f(x):
        tally, best = Tally(0.0, False), Tally(-1.0, False)
        for value in x:
            part = Tally(0.0, True) if value > 55 else Tally(value / 2, False)
            if part.is_over:
                tally.is_over = True
                break
            tally = tally + part
            tally.total -= 1
            if part.total > best.total:
                best = part
        return vars(tally), vars(best)

    whole(f, (np.arange(60),), (np.arange(60) % 13,))


def test_a_shared_object_is_not_replaced_by_a_copy():
    def f(x):
        first = tally = Tally(0.0, False)
        for value in x:
            tally.total += 1
            if value > 20:
                tally = Tally(value, True)
        return vars(first), vars(tally)

    agree(f, lambda: (np.arange(40.0),))


@pytest.mark.parametrize("seed", range(4))
def test_generated_programs(seed):
    containers.check(seed)


def after_a_write_to_an_array(rows, x):
    x[0] += 5
    return np.array(rows).sum()


def after_a_write_to_a_row(rows, x):
    rows[0][0] += 7.0
    return np.array(rows).sum()


@pytest.mark.parametrize("function", [after_a_write_to_an_array, after_a_write_to_a_row])
@pytest.mark.parametrize(
    "make",
    [
        lambda x: [[1.0, 2.0] for _ in range(20)],
        lambda x: [*([1.0, 2.0] for _ in range(19)), x],
        lambda x: [x, *(np.ones(2) for _ in range(300))],
    ],
)
def test_a_long_list_as_an_array_has_the_changes_made_so_far(function, make):
    agree(function, lambda: (make(x := np.zeros(2)), x))


def test_a_long_list_of_vectors_is_one_input():
    compiled = whole(lambda rows: np.array(rows) * 2, *[([*RNG.random((count, 3))],) for count in (300, 400, 500)])
    assert compiled.stats.graphs <= 2


def descent(a, steps):
    w = np.zeros(3)
    history = [w]
    for _ in range(steps):
        w = w - 0.01 * (a * w - 1)
        history.append(w)
    return w, history


@pytest.mark.parametrize("steps", [0, 1, 300])
def test_the_last_array_of_a_history_is_the_one_that_the_loop_ends_with(steps):
    compiled = whole(descent, (np.ones(3), 400), (np.ones(3), 500), (np.ones(3), steps))
    w, history = compiled(np.ones(3), steps)
    assert [each is w for each in history] == [False] * steps + [True]


def test_an_earlier_array_of_a_history_keeps_its_identity():
    def function(a):
        w = best = np.zeros(3)
        history = []
        for step in range(40):
            w = w + a
            history.append(w)
            if step == 7:
                best = w
        return w, best, history

    w, best, history = sw.compile(function)(np.ones(3))
    assert history[-1] is w
    assert history[7] is best


def test_rows_may_have_a_shape_that_an_outer_loop_changes():
    def function(x):
        out = np.zeros(40)
        for n in range(2, 42):
            out[n - 2] = np.array([x[i : i + n] for i in range(len(x) - n)]).max(axis=1).sum()
        return out

    whole(function, (RNG.integers(0, 99, 500),))


def test_rows_of_different_shapes_are_kept_apart():
    agree(lambda x: [x[:n] * 2 for n in range(50)], lambda: (np.arange(60),))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32, np.float64, np.complex128])
def test_tolist_of_a_long_vector(dtype):
    whole(lambda x: (x + x).tolist(), (RNG.integers(0, 99, 300).astype(dtype),))


def test_a_choice_from_a_list_of_run_time_length():
    def function(rows, rng):
        total = 0
        for row in rows:
            total += rng.choice([k for k, value in enumerate(row) if value >= row[0]])
        return total

    rows, compiled = RNG.random((50, 6)), sw.compile(function)
    assert compiled(rows, np.random.default_rng(3)) == function(rows, np.random.default_rng(3))
    assert counts(compiled) == (1, 0)


@pytest.mark.parametrize("make", [list, collections.deque, set, collections.Counter])
def test_a_container_that_only_one_path_returns(make):
    def function(x):
        if x[0] > 0:
            return 0.0
        made = make()
        for value in x:
            made.update((value % 7,)) if make in (set, collections.Counter) else made.append(value % 7)
        return made

    whole(function, (np.arange(1, 41),), (-np.arange(1, 41),))


def test_a_reason_names_the_method_that_is_not_compiled():
    def function(x):
        kept = []
        for value in x:
            kept.insert(0, value)
        return kept < [3]

    reasons = [each.reason for each in sw.explain(function, np.arange(40) + 5).breaks]
    assert reasons[0].startswith("list.__lt__ cannot be captured")


def after_adds():
    made = set()
    for k in range(4):
        made.add(k * 33)
    made.add(132)
    made.add(165)
    return made


def after_a_removal():
    made = set(range(0, 64, 8))
    made.discard(16)
    return made


def after_a_union():
    made = after_a_removal() | {k * 7 for k in range(3)}
    made |= {5, 500}
    return made.copy().union([9])


@pytest.mark.parametrize("make", [after_adds, after_a_removal, after_a_union])
def test_a_set_of_constants_keeps_its_order_when_python_changes_it(make):
    def function(x):
        return make(), x + 1

    for ours in (whole(function, (np.ones(3),))(np.ones(3))[0] for _ in range(2)):
        theirs = make()
        for k in range(60):
            ours.add(k * 33), theirs.add(k * 33)
            assert list(ours) == list(theirs)


@pytest.mark.parametrize("length", [3, 40])
def test_a_list_from_outside_is_assigned_to_and_then_grows(length):
    def function(log, x):
        log[1] = x[0]
        for value in x:
            if value % 2:
                log.append(value)

    assert counts(agree(function, lambda: ([*range(length)], np.arange(5, 99)))) == (1, 0)
