"""Races loop nests, unchanged, against ports to BLAS or Numba. Run it as `python -m benchmarks.nests`."""

import statistics

import numba
import numpy as np
import scipy.linalg

from .measuring import describe_machine, in_child, steady_seconds, table_row, with_progress

parallel = numba.njit(parallel=True, fastmath=True)


def pairwise_dots(a, b):
    table = np.empty((len(a), len(b)))
    for i in range(len(a)):
        for j in range(len(b)):
            table[i, j] = np.dot(a[i], b[j])
    return table


def substitution(lower, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


def upper_moments(x):
    moments = np.zeros((x.shape[1], x.shape[1]))
    for j in range(len(moments)):
        moments[j, j:] = x[:, j] @ x[:, j:]
    return moments


def summed_outer_products(a):
    total = np.zeros((len(a), len(a)))
    for i in range(len(a)):
        for k in range(a.shape[1]):
            total[i, : i + 1] += a[i, k] * a[: i + 1, k]
    return total


def group_peaks(ends, values):
    peaks = np.empty(len(ends) - 1)
    for group in range(len(peaks)):
        peaks[group] = np.abs(values[ends[group] : ends[group + 1]]).max()
    return peaks


@parallel
def group_peaks_port(ends, values):
    peaks = np.zeros(len(ends) - 1)
    for group in numba.prange(len(peaks)):
        for k in range(ends[group], ends[group + 1]):
            peaks[group] = max(peaks[group], abs(values[k]))
    return peaks


def closure(distances):
    distances = distances.copy()
    for k in range(len(distances)):
        np.minimum(distances, distances[:, k, None] + distances[k], out=distances)
    return distances


@parallel
def closure_port(distances):
    distances = distances.copy()
    for k in range(len(distances)):
        onward = distances[k].copy()
        for i in numba.prange(len(distances)):
            there = distances[i, k]
            for j in range(len(distances)):
                distances[i, j] = min(distances[i, j], there + onward[j])
    return distances


def spread_of_outliers(x):
    return x[np.abs(x - 0.5) > 0.3].var()


@parallel
def spread_of_outliers_port(x):
    count = total = squares = 0.0
    for k in numba.prange(len(x)):
        is_chosen = abs(x[k] - 0.5) > 0.3
        count += is_chosen
        total += x[k] * is_chosen
    for k in numba.prange(len(x)):
        squares += (x[k] - total / count) ** 2 * (abs(x[k] - 0.5) > 0.3)
    return squares / count


def cases(rng):
    """Each program, with its port and its arguments."""
    ends, lower = np.cumsum([0, *rng.integers(1, 20, 50_000)]), rng.random((2500, 2500)) + 2500 * np.eye(2500)
    return [
        (pairwise_dots, lambda a, b: a @ b.T, (rng.random((500, 300)), rng.random((400, 300)))),
        (
            substitution,
            lambda a, b: scipy.linalg.solve_triangular(a, b, lower=True, check_finite=False),
            (lower, rng.random(2500)),
        ),
        (upper_moments, lambda x: np.triu(x.T @ x), (rng.random((1200, 800)),)),
        (summed_outer_products, lambda a: np.tril(a @ a.T), (rng.random((400, 350)),)),
        (group_peaks, group_peaks_port, (ends, rng.standard_normal(ends[-1]))),
        (closure, closure_port, (rng.random((350, 350)),)),
        (spread_of_outliers, spread_of_outliers_port, (rng.random(2_000_000),)),
    ]


def seconds(contender):
    import stepwell

    times = {}
    for plain, port, arguments in cases(np.random.default_rng(0)):
        function = {"NumPy": plain, "port": port, "Stepwell": stepwell.compile(plain, fullgraph=True)}[contender]
        times[plain.__name__] = steady_seconds(function, arguments), function(*arguments)
    return times


def main():
    print(describe_machine(["stepwell", "numpy", "numba"]))
    contenders = ["NumPy", "Stepwell", "port"]
    results = [in_child(seconds, who) for who in with_progress(contenders, "contenders")]
    print(table_row("milliseconds", contenders))
    for name, (_, wanted) in results[0].items():
        for each in results[1:]:
            np.testing.assert_allclose(each[name][1], wanted, rtol=1e-9, atol=1e-12)
        print(table_row(name, (f"{1e3 * each[name][0]:.2f}" for each in results)))
    leads = [results[2][name][0] / time for name, (time, _) in results[1].items()]
    print(f"{statistics.geometric_mean(leads):.2f} times as fast as the ports, and {min(leads):.2f} at worst")


if __name__ == "__main__":
    main()
