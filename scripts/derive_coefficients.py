"""Derives the polynomials and constants of the vector math, and writes passes/vector_math/coefficients.py."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from mpmath import mp, mpf

OUTPUT = Path(__file__).resolve().parents[1] / "passes" / "vector_math" / "coefficients.py"
PRECISION = {32: 24, 64: 53}
WORKING_PRECISION = 256
POINTS_PER_TERM = 16

Function = Callable[[mpf], mpf]


@dataclass(frozen=True)
class Fit:
    """Asks for the P of `terms` coefficients that minimises the greatest `|weight * (P - target)|` on an interval."""

    terms: int
    low: mpf
    high: mpf
    target: Function
    weight: Function


def remez(powers: Sequence[Sequence[mpf]], targets: Sequence[mpf], weights: Sequence[mpf]) -> list[mpf]:
    """The exchange algorithm on a grid. `powers` has the value of each basis function at each point."""
    terms = len(powers[0])
    reference = [(4 * i + 1) * len(powers) // (4 * terms + 4) for i in range(terms + 1)]
    while True:
        system = [[*powers[point], (-1) ** i / weights[point]] for i, point in enumerate(reference)]
        *solution, level = mp.lu_solve(system, [targets[point] for point in reference])
        errors = [w * (mp.fdot(row, solution) - t) for row, t, w in zip(powers, targets, weights, strict=True)]
        sizes = [abs(error) for error in errors]
        if max(sizes) < 1.01 * abs(level):
            return solution
        peaks = [(errors[point] > 0, size, point) for point, size in enumerate(sizes) if size > 0.999 * abs(level)]
        reference = [max(run)[2] for _, run in groupby(peaks, lambda peak: peak[0])]
        while len(reference) > terms + 1:
            reference.pop(0 if sizes[reference[0]] < sizes[reference[-1]] else -1)


def rounded(value: mpf, bits: int, rounding: str = "n") -> float:
    return float(mp.fadd(value, 0, prec=PRECISION[bits], rounding=rounding))


def solve(fit: Fit, bits: int) -> list[float]:
    """The lowest coefficient is rounded first and the others fitted again, so that they make up for its rounding."""
    count = POINTS_PER_TERM * (fit.terms + 1)
    points = [fit.low + (fit.high - fit.low) * mp.sinpi(mpf(2 * i + 1) / (4 * count)) ** 2 for i in range(count)]
    powers = [[point**n for n in range(fit.terms)] for point in points]
    targets, weights = [fit.target(point) for point in points], [abs(fit.weight(point)) for point in points]
    lowest = rounded(remez(powers, targets, weights)[0], bits)
    reweighted = [weight * abs(point) for weight, point in zip(weights, points, strict=True)]
    remainders = [(target - lowest) / point for target, point in zip(targets, points, strict=True)]
    others = remez([row[:-1] for row in powers], remainders, reweighted)
    return [lowest, *(rounded(value, bits) for value in others)]


def series(function: Function, known: Sequence[mpf], terms: int, low: mpf, high: mpf) -> Fit:
    """The terms of `function` that follow its `known` first ones, for the least relative error."""
    return Fit(
        terms,
        low,
        high,
        lambda x: (function(x) - sum(value * x**n for n, value in enumerate(known))) / x ** len(known),
        lambda x: x ** len(known) / function(x),
    )


def odd_series(function: Function, known: Sequence[mpf], terms: int, high: mpf) -> Fit:
    """As `series`, for `function(x) / x` in powers of x squared."""
    return series(lambda z: function(mp.sqrt(z)) / mp.sqrt(z), known, terms, mpf(0), high**2)


def fits(bits: int) -> dict[str, tuple[str, Fit]]:
    def pick(single: int, double: int) -> int:
        return single if bits == 32 else double

    # A quotient that is rounded in working precision leaves a remainder slightly beyond half of the divisor.
    exp_reach = mp.ln2 / 2 * 1.0001
    quarter_turn = mp.pi / 2 + (0.006 if bits == 32 else 0.0001)
    eighth_turn = quarter_turn - mp.pi / 4
    log_reach = (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)
    half = mpf(1) / 2

    def log_ratio(s: mpf) -> mpf:
        return 2 * mp.atanh(s)

    def erf_weight(a: mpf) -> mpf:
        # The floor holds the fit close enough, where erf rounds to 1, for the result to be exactly 1.
        return a * (mp.erfc(a) + mp.ldexp(8, -PRECISION[bits])) / mp.erf(a)

    def erfc_ratio(q: mpf) -> mpf:
        a = 3 * (1 + q) / (1 - q)
        return mp.erfc(a) * mp.exp(a * a) * (1 + 2 * a)

    erfc_reach = mpf(pick(11, 28))

    return {
        "EXP": ("exp(r) = 1 + r P(r)", series(mp.exp, [1], pick(5, 11), -exp_reach, exp_reach)),
        "EXP2": ("2^r = 1 + r P(r)", series(lambda r: 2**r, [1], pick(5, 11), -half, half)),
        "EXP_PRECISE": ("exp(r) = 1 + r + r^2 P(r)", series(mp.exp, [1, 1], pick(5, 10), -exp_reach, exp_reach)),
        "COTH": (
            "r coth(r) = 1 + r^2 P(r^2)",
            odd_series(lambda r: r * r * mp.coth(r), [1], pick(2, 5), exp_reach / 2),
        ),
        "LOG": ("log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)", odd_series(log_ratio, [2], pick(3, 7), log_reach)),
        "LOG_PRECISE": (
            "log((1 + s) / (1 - s)) = 2 s + 2/3 s^3 + s^5 P(s^2)",
            odd_series(log_ratio, [2, mpf(2) / 3], pick(3, 7), log_reach),
        ),
        "SIN_WIDE": ("sin(r) = r + r^3 P(r^2), up to pi/2", odd_series(mp.sin, [1], pick(4, 8), quarter_turn)),
        "SIN": ("sin(r) = r + r^3 P(r^2), up to pi/4", odd_series(mp.sin, [1], pick(3, 6), eighth_turn)),
        "COS": (
            "cos(r) = 1 + r^2 P(r^2), up to pi/4",
            odd_series(lambda r: r * mp.cos(r), [1], pick(4, 7), eighth_turn),
        ),
        "ASIN": ("asin(s) = s + s^3 P(s^2), up to 1/2", odd_series(mp.asin, [1], pick(5, 12), half)),
        "ATAN": ("atan(t) = t + t^3 P(t^2), up to 1", odd_series(mp.atan, [1], pick(8, 20), mpf(1))),
        "ERF": (
            "-log(erfc(a)) = a + a P(a), up to where erf rounds to 1",
            Fit(pick(9, 24), mpf(0), mpf(pick(4, 6)), lambda a: -mp.log(mp.erfc(a)) / a - 1, erf_weight),
        ),
        "ERFC": (
            "erfc(a) exp(a^2) (1 + 2 a) = 1 + t P(2 t - 1), for t = a / (a + 3), up to where erfc rounds to 0",
            Fit(
                pick(10, 23),
                mpf(-1),
                (erfc_reach - 3) / (erfc_reach + 3),
                lambda q: (erfc_ratio(q) - 1) / ((1 + q) / 2),
                lambda q: (1 + q) / erfc_ratio(q),
            ),
        ),
    }


def pieces(value: mpf, count: int, bits: int, rounding: str = "n") -> list[float]:
    """Floats whose sum is `value`, each as much of the rest as it can hold."""
    found: list[float] = []
    for _ in range(count):
        found.append(rounded(value - mp.fsum(found), bits, rounding))
    return found


def tables(bits: int) -> dict[str, tuple[str, list[float]]]:
    return {
        "LN2": ("log(2), as a sum", pieces(mp.ln2, 2, bits)),
        "TWO_THIRDS": ("2/3, as a sum", pieces(mpf(2) / 3, 2, bits)),
        "LOG10_2": ("log10(2), as a sum of positive terms", pieces(mp.log10(2), 2, bits, "d")),
        "PI": ("pi, as a sum of positive terms", pieces(mp.pi, 3, bits, "d")),
        **{name: (meaning, solve(fit, bits)) for name, (meaning, fit) in fits(bits).items()},
    }


def module_text() -> str:
    with mp.workprec(WORKING_PRECISION):
        by_width = {bits: tables(bits) for bits in PRECISION}
    lines = [
        '"""Generated by scripts/derive_coefficients.py. Keys are widths in bits; the lowest power comes first."""'
    ]
    for name, (meaning, _) in by_width[64].items():
        lines += ["", f"# {meaning}", f"{name} = {{"]
        for bits, derived in by_width.items():
            lines += [f"    {bits}: (", *(f"        {value!r}," for value in derived[name][1]), "    ),"]
        lines.append("}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    OUTPUT.write_text(module_text())
