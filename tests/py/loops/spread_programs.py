"""Loops that go across lanes. Each reads `x` and `q`, writes `out`, and is exact on any target."""

import math

import numpy as np


def arguments(rows=75, columns=37):
    random = np.random.default_rng(0)
    return random.normal(size=(rows, columns)), random.integers(1, 60, rows), np.zeros((rows, columns))


def escaping(x, q, out):
    for i in range(len(x)):
        for j in range(x.shape[1]):
            z, n = x[i, j], 0
            while n < q[i] and abs(z) < 2:
                z = z * z - 1.2
                n += 1
            out[i, j] = n + z


def product(x, q, out):
    for i in range(len(x)):
        for j in range(x.shape[1]):
            for k in range(x.shape[1]):
                if k != j:
                    out[i, j] += x[i, k] * x[k, j]


def periodic(x, q, out):
    rows, columns = x.shape
    for i in range(rows):
        for j in range(columns):
            out[i, j] = x[i - 1, j - 1] / x[(i + 1) % rows, (j + 1) % columns] + x[i, max(j - 2, 0)] - x[i, -1 - j]


def ragged(x, q, out):
    for i in range(len(x)):
        total = 0.0
        for j in range(q[i] % 7, q[i]):
            total = total / 3 + math.sqrt(j)
        for j in range(i + 1, len(x)):
            total += x[i, 0] / x[j, 1]
        out[i, 0] = total


def divisors(x, q, out):
    for i in range(len(x)):
        a, b, c = q[i] * 720, np.int64(i), np.float64(1)
        while b != 0:
            a, b, c = b, a % b, math.sqrt(c + a) / 3 + math.sqrt(c + b) / 7
        out[i, 0] = a + c


def totals(x, q, out):
    count, largest, total, place = 0, np.float64(-9), np.float64(0), 0
    for i in range(len(x)):
        for j in range(x.shape[1]):
            root = np.sqrt(np.sqrt(abs(x[i, j])) / 3) / x[i, 0]
            count += j if root > 0.5 else -1
            total += root
            if root > largest:
                largest, place = root, j
    out[0, 0], out[0, 1], out[0, 2], out[0, 3] = count, largest, total, place


def knapsack(x, q, out):
    for i in range(len(q)):
        for j in range(x.shape[1] - 1, q[i] - 1, -1):
            out[0, j] = max(out[0, j], out[0, j - q[i]] + np.sqrt(abs(x[i, j])) / 3)
        for j in range(q[i], x.shape[1]):
            out[1, j] = max(out[1, j], out[1, j - q[i]] + np.sqrt(abs(x[i, j])) / 3)


def through_one_element(x, q, out):
    for k in range(x.shape[1]):
        for j in range(x.shape[1]):
            out[0, j] = np.sqrt(abs(out[0, k] + x[k, j])) / 3


def opposite_forces(x, q, out):
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            force = 1 / np.sqrt(np.sqrt(np.sqrt(abs(x[i, 0] - x[j, 0])) / 3) / 3)
            if force < 2:
                out[i, 0] += force
                out[j, 0] -= force


def histogram(x, q, out):
    level = np.float64(0)
    for i in range(len(x)):
        root = np.sqrt(np.sqrt(abs(x[i, 0])) / 3 + np.sqrt(q[i]) / 7)
        level = level / 2 + root
        out[int(root * 9), 0] += level


PROGRAMS = [
    escaping,
    product,
    periodic,
    ragged,
    divisors,
    totals,
    knapsack,
    through_one_element,
    opposite_forces,
    histogram,
]
