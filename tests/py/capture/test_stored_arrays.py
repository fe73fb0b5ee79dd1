"""Containers of arrays that run-time values edit. Where a copy could be told from its original, Python runs."""

import collections
import warnings

import numpy as np
import pytest
from capture.harness import counts
from promise import assert_equal

import stepwell as sw


def recent_steps(points):
    kept = []
    x = np.zeros(3)
    for point in points:
        kept.append(point * 2)
        if len(kept) > 5:
            kept.pop(0)
        for s in reversed(kept):
            x = (x + s) % 7
    return x


def returned_window(points):
    kept = []
    for point in points:
        kept.append(point * 2)
        if len(kept) > 5:
            del kept[0]
    return kept


def hull(points):
    kept = []
    for point in points:
        while len(kept) > 1 and kept[-1][0] + kept[-2][1] < point[0] * 1.5:
            kept.pop()
        kept.append(point)
    return np.array(kept)


def best_few(points):
    kept = []
    for point in points:
        kept.append(point.astype(np.uint8) - 9)
        kept.sort(key=lambda a: a[0])
        kept = kept[:5]
    return np.array(kept)


def returned_views(points):
    kept = []
    for point in points:
        while len(kept) > 1 and kept[-1][0] < point[0]:
            kept.pop()
        kept.append(point)
    return kept


def returned_item(points):
    kept = []
    for point in points:
        while len(kept) > 1 and kept[-1][0] < point[0]:
            kept.pop()
        kept.append(point)
    return kept.pop()


def original_changes(points):
    w = np.zeros(3)
    kept = [np.ones(3), np.ones(3)]
    total = 0
    for point in points:
        w += point
        total += kept[int(point[0]) % 2][0]
        kept[int(point[1]) % 2] = w
    return total


def original_changes_in_the_next_iteration(points):
    kept = [np.ones(3), np.ones(3)]
    total = 0
    w = np.zeros(3)
    for point in points:
        w[0] = -1
        total += kept[int(point[0]) % 2][0]
        w = point * 2
        kept[int(point[1]) % 2] = w
        if total > 1e9:
            kept.pop()
    return total


def item_changes(points):
    kept = []
    total = 0
    for point in points:
        kept.append(point + 1)
        kept[0][1] += 1
        total += kept[0][1]
        if len(kept) > 3:
            kept.pop(0)
    return total


def item_changes_through_a_variable(points):
    kept = []
    total = 0
    for point in points:
        kept.append(point + 1)
        item = kept[0]
        item += 1
        total += kept[0][1]
        if len(kept) > 3:
            kept.pop(0)
    return total


def argument_changes(points):
    kept = []
    total = 0
    for point in points:
        points[0, 0] += 1
        kept.append(point)
        total += kept[0][0]
        if len(kept) > 3:
            kept.pop()
    return total


def one_array_twice(points):
    kept = []
    for point in points:
        item = point + 1
        kept.append(item)
        kept.append(item)
        if len(kept) > 4:
            kept.pop(0)
            kept.pop(0)
    return kept


def list_and_its_slice(points):
    kept = []
    for point in points:
        kept.append(point + 1)
        if len(kept) > 4:
            kept.pop(0)
    return kept, kept[1:]


def list_and_an_original(points):
    kept = []
    for point in points:
        item = point + 1
        kept.append(item)
        if len(kept) > 4:
            kept.pop(0)
    return kept, item


def found_by_identity(points):
    kept = []
    for point in points:
        item = point + 1
        kept.append(item)
        if len(kept) > 4:
            kept.remove(kept[0])
    return len(kept), kept[-1] is item


def several_shapes(points):
    kept = []
    for point in points:
        kept.append(point[: int(point[0]) % 3 + 1] * 1)
        if len(kept) > 4:
            kept.pop(0)
    return kept


def with_a_side_exit(points):
    kept = []
    n = 1
    for point in points:
        kept.append(point + 1)
        n *= 3
        if len(kept) > 4:
            kept.pop(0)
    return np.array(kept), n


def changed_after_a_break(points):
    kept = []
    for i, point in enumerate(points):
        kept.append(point + 1)
        if len(kept) > 4:
            kept.pop(0)
        if i % 100 == 0:
            sw.graph_break()
            kept[0][0] = 3
    return kept


def moving_maximum(points):
    recent, found = collections.deque(maxlen=4), np.zeros(len(points))
    for i, point in enumerate(points):
        recent.append(np.outer(point, point).astype(np.float32))
        found[i] = np.sum(recent, axis=0).max()
    return found


def beside_a_sorted_list(points):
    large, kept = [point[0] for point in points if point[0] > 9], []
    for point in points:
        kept.append(point * 2)
        if point[1] > 25:
            large.sort()
        if len(kept) > 4:
            kept.pop(0)
    return large, kept


def cluster_means(points):
    clusters = [[] for _ in range(3)]
    for point in points:
        clusters[int(point[0]) % 3].append(point)
    return [np.mean(cluster, axis=0) for cluster in clusters]


def groups(points):
    found = collections.defaultdict(list)
    for point in points:
        found[int(point[0]) % 20].append(point * 2)
    return found


def sums_by_key(points):
    sums = {}
    for point in points:
        key = int(point[0])
        sums[key] = sums.get(key, np.zeros(3)) + point
        if point[1] > 45:
            del sums[key]
    return sums


def returned_clusters(points):
    clusters = [[] for _ in range(3)]
    for point in points:
        clusters[int(point[0]) % 3].append(point)
    return clusters


def value_changes(points):
    sums = {}
    for point in points:
        item = point + 1
        sums[int(point[0])] = sums[int(point[1])] = item
        sums[int(point[0])] += 1
    return np.array([*sums.values()])


def one_value_twice(points):
    found = {}
    for point in points:
        found[int(point[0]) % 4] = found[int(point[1]) % 4] = point + 1
    return found


def arrays_in(value):
    if isinstance(value, dict):
        return arrays_in([*value.values()])
    if isinstance(value, list | tuple):
        return [array for item in value for array in arrays_in(item)]
    return [value] * isinstance(value, np.ndarray)


def outcome(function):
    points = np.random.default_rng(0).integers(0, 50, (400, 3)).astype(float)
    result = function(points), points
    some = [*arrays_in(result[0])[:40], points]
    return result, [(a is b, np.shares_memory(a, b)) for a in some for b in some]


@pytest.mark.parametrize(
    "function",
    [
        recent_steps,
        returned_window,
        hull,
        best_few,
        moving_maximum,
        with_a_side_exit,
        beside_a_sorted_list,
        cluster_means,
        groups,
        sums_by_key,
    ],
)
def test_one_graph(function):
    assert_equal(outcome(compiled := sw.compile(function)), outcome(function))
    assert counts(compiled) == (1, 0)


@pytest.mark.parametrize(
    "function",
    [
        returned_views,
        returned_item,
        original_changes,
        original_changes_in_the_next_iteration,
        item_changes,
        item_changes_through_a_variable,
        argument_changes,
        one_array_twice,
        list_and_its_slice,
        list_and_an_original,
        found_by_identity,
        several_shapes,
        changed_after_a_break,
        returned_clusters,
        value_changes,
        one_value_twice,
    ],
)
def test_a_copy_never_shows(function):
    with warnings.catch_warnings(action="ignore", category=sw.StepwellWarning):
        assert_equal(outcome(compiled := sw.compile(function)), outcome(function))
    assert compiled.stats.breaks
    assert "internal error" not in compiled.lower.__self__.warning
