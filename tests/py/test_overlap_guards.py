"""The guards against overlap grow with the number of arrays, not with the number of their pairs."""

import itertools

import numpy as np
import pytest
from promise import assert_equal, assert_same_call

import stepwell as sw
from stepwell.runtime import overlap

COUNT = 12


def random_views(rng, memory, count):
    views = []
    for _ in range(count):
        start, step = rng.integers(len(memory)), rng.choice([-2, -1, 1, 3])
        views.append(memory[start::step][: rng.integers(5), :: rng.choice([-1, 1, 2])].T)
    return views


def test_sorting_agrees_with_testing_each_pair():
    rng, memory, outcomes = np.random.default_rng(0), np.zeros((60, 3)), set()
    for count in [*range(8)] * 60:
        views, roles, index = random_views(rng, memory, count), rng.integers(4, size=count), overlap.Index()
        pairs = [(a, b) for a, b in itertools.combinations(range(count), 2) if np.may_share_memory(views[a], views[b])]
        assert sorted((a, b) for b, view in enumerate(views) for a in index.add(view, b)) == pairs
        outcomes.add(expected := not any(overlap.must_be_apart(roles[a], roles[b]) for a, b in pairs))
        assert overlap.are_apart(roles, views) == expected
    assert outcomes == {False, True}


def update(*arrays):
    for target, source in zip(arrays[:COUNT], arrays[COUNT:], strict=True):
        target += source[::-1]


def views_at(starts):
    memory = np.arange(400)
    return [memory[start : start + 4] for start in starts]


def apart(**moved):
    starts = [4 * (k * 7 % (2 * COUNT)) for k in range(2 * COUNT)]
    return [moved.get(f"x{k}", start) for k, start in enumerate(starts)]


def test_one_guard_covers_many_arrays():
    compiled = sw.compile(update, fullgraph=True)
    guards = compiled.lower(*views_at(apart())).guards([f"x{k}" for k in range(2 * COUNT)])
    assert sum("overlap" in reason for _, reason in guards) == 1
    # Arrays that are only read may overlap each other.
    for starts, graphs in [(apart(), 1), (apart(x13=300, x14=301), 1), (apart(x2=300, x14=303), 2)]:
        assert_same_call(compiled, update, lambda starts=starts: views_at(starts))
        assert compiled.stats.graphs == graphs


@pytest.mark.parametrize("moved", [{}, {"x2": 300, "x14": 303}], ids=["apart", "two overlap"])
def test_a_shortcut_takes_what_the_guards_do(moved):
    rng, arrays = np.random.default_rng(0), views_at(apart(**moved))
    graph = sw.compile(update, fullgraph=True).lower(*arrays)
    # The graph takes its inputs in the order of their first use.
    order = [k + side for k in range(COUNT) for side in (COUNT, 0)]
    shortcut, outcomes = graph.shortcut([arrays[k] for k in order]), set()
    shortcut(*(arrays[k] for k in order))
    for _ in range(200):
        starts = rng.permutation(2 * COUNT) * 4
        starts[rng.integers(2 * COUNT)] += rng.integers(5)
        pairs = [(a, b) for a, b in itertools.combinations(range(2 * COUNT), 2) if abs(starts[a] - starts[b]) < 4]
        is_allowed = all(a >= COUNT or (moved and (a, b) == (2, 14)) for a, b in pairs)
        ours, theirs = views_at(starts), views_at(starts)
        assert (shortcut(*(ours[k] for k in order)) is not None) == is_allowed
        if is_allowed:
            update(*theirs)
        assert_equal(ours, theirs)
        outcomes.add(is_allowed)
    assert outcomes == {False, True}


def test_an_exported_program_names_the_overlap():
    program = sw.export(update, tuple(each.copy() for each in views_at(apart())))
    assert_same_call(program, update, lambda: views_at(apart(x13=300, x14=301)))
    with pytest.raises(ValueError, match=r"writes to arrays\[2\], so arrays\[14\] must not overlap"):
        program(*views_at(apart(x2=300, x14=303)))
