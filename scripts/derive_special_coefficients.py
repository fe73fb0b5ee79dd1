"""Derives the polynomials of the special functions, and writes frontend/numpy_ops/ufunc/special_coefficients.py."""

from collections.abc import Callable
from pathlib import Path

from mpmath import mp, mpf

OUTPUT = Path(__file__).resolve().parents[1] / "frontend" / "numpy_ops" / "ufunc" / "special_coefficients.py"
WORKING_PRECISION = 160


def interpolated(function: Callable[[mpf], mpf], low: float, high: float, terms: int) -> list[mpf]:
    """Through Chebyshev's points, which is within a bit or two of the best polynomial. An even count avoids 0."""
    points = [(low + high + (high - low) * mp.cospi(mpf(2 * k + 1) / (2 * terms))) / 2 for k in range(terms)]
    return list(mp.lu_solve([[t**n for n in range(terms)] for t in points], [function(t) for t in points]))


def stirling_rest(z: mpf) -> mpf:
    x = 1 / mp.sqrt(z)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def digamma_rest(z: mpf) -> mpf:
    x = 1 / mp.sqrt(z)
    return (mp.log(x) - 1 / (2 * x) - mp.digamma(x)) / z


def quantile_ratio(w: mpf) -> mpf:
    """ndtri(p) / (2 p - 1), where w = -log(4 p (1 - p))."""
    y = mp.sqrt(-mp.expm1(-w))
    log_tails = -w - mp.log(1 + y)
    return mp.sqrt(2) * mp.findroot(lambda x: mp.log(mp.erfc(x)) - log_tails, mp.sqrt(w) * 0.9) / y


def scaled_erfc(t: mpf) -> mpf:
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.erfc(x) * mp.exp(x * x)


def bessel_tables(order: int) -> dict[str, tuple[str, list[mpf]]]:
    power = ("", "x ")[order]

    def scaled_i(t: mpf) -> mpf:
        x = 16 / (t + 1)
        return mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x)

    def small_j(t: mpf) -> mpf:
        x = mp.sqrt(32 * (t + 1))
        return (mp.besselj(order, x) / (x / 2) ** order - 1) / x**2

    def small_y(t: mpf) -> mpf:
        x = mp.sqrt(32 * (t + 1))
        return (mp.bessely(order, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(order, x) - order / x)) / x**order

    def hankel(t: mpf) -> tuple[mpf, mpf]:
        """P and x Q, where j0(x) = (P cos(x - pi/4) - Q sin(x - pi/4)) sqrt(2 / (pi x)). Order 1 lags by pi/2."""
        x = mp.sqrt(128 / (t + 1))
        both = mp.hankel1(order, x) * mp.expj(mp.pi * (1 + 2 * order) / 4 - x) * mp.sqrt(mp.pi * x / 2)
        return both.real, both.imag * x

    def small_k(square: mpf) -> mpf:
        x = mp.sqrt(square)
        return (mp.besselk(order, x) + (-1) ** order * mp.log(x) * mp.besseli(order, x)) * x**order

    def scaled_k(t: mpf) -> mpf:
        x = 4 / (t + 1)
        return mp.besselk(order, x) * mp.exp(x) * mp.sqrt(x)

    fits = {
        "I#": ("i#(x) = exp(x) / sqrt(x) P(16 / x - 1), from 8", scaled_i, -1, 1, 24),
        "J#": ("j#(x) / (x / 2)^# = 1 + x^2 P(x^2 / 32 - 1), up to 8", small_j, -1, 1, 16),
        "J#_P": ("Hankel's P for j# and y#, in 128 / x^2 - 1, from 8", lambda t: hankel(t)[0], -1, 1, 14),
        "J#_Q": ("likewise x Q", lambda t: hankel(t)[1], -1, 1, 14),
        "Y#": (f"y#(x) = 2 / pi (log(x) j#(x) - # / x) + {power}P(x^2 / 32 - 1), up to 8", small_y, -1, 1, 18),
        "K#": (f"{power}(k#(x) {'+-'[order]} log(x) i#(x)) = P(x^2), up to 2", small_k, 0, 4, 12),
        "K#_TAIL": ("k#(x) = exp(-x) / sqrt(x) P(4 / x - 1), from 2", scaled_k, -1, 1, 24),
    }
    return {
        name.replace("#", str(order)): (meaning.replace("#", str(order)), interpolated(*fit))  # type: ignore[arg-type]
        for name, (meaning, *fit) in fits.items()
    }


def tables() -> dict[str, tuple[str, list[mpf]]]:
    root = mp.findroot(mp.digamma, 1.5)
    return {
        "LGAMMA": ("lgamma(2 + t) = t P(t), up to 1/2", interpolated(lambda t: mp.loggamma(2 + t) / t, -0.5, 0.5, 20)),
        "STIRLING": (
            "the rest of Stirling's series is P(1 / x^2) / x, from 9.5",
            interpolated(stirling_rest, 0, 0.0111, 6),
        ),
        "DIGAMMA_ROOT": ("digamma's positive root, as a sum", [root, root - float(root)]),
        "DIGAMMA": (
            "digamma(x) = (x - root) P(x - 3/2), from 1 to 2",
            interpolated(lambda t: mp.digamma(1.5 + t) / (1.5 + t - root), -0.5, 0.5, 22),
        ),
        "DIGAMMA_TAIL": (
            "log(x) - 1 / 2x - digamma(x) = P(1 / x^2) / x^2, from 10",
            interpolated(digamma_rest, 0, 0.01, 6),
        ),
        "NDTRI": (
            "ndtri(p) = (2 p - 1) P(w - 3.125), for w = -log(4 p (1 - p)) up to 6.25",
            interpolated(lambda t: quantile_ratio(t + 3.125), -3.125, 3.125, 26),
        ),
        "NDTRI_MIDDLE": (
            "likewise P(sqrt(w) - 3.25), up to w = 16",
            interpolated(lambda t: quantile_ratio((t + 3.25) ** 2), -0.75, 0.75, 22),
        ),
        "NDTRI_TAIL": (
            "likewise sqrt(w) P(log(w) - 4.75), beyond",
            interpolated(lambda t: quantile_ratio(mp.exp(t + 4.75)) / mp.exp((t + 4.75) / 2), -1.98, 1.87, 32),
        ),
        "ERFCX": ("(1 + 2 x) erfcx(x) = P((x - 4) / (x + 4)), from 0", interpolated(scaled_erfc, -1, 1, 26)),
        **bessel_tables(0),
        **bessel_tables(1),
    }


def module_text() -> str:
    with mp.workprec(WORKING_PRECISION):
        derived = tables()
    lines = ['"""Generated by scripts/derive_special_coefficients.py. The lowest power comes first."""']
    for name, (meaning, values) in derived.items():
        lines += ["", f"# {meaning}", f"{name} = (", *(f"    {float(value)!r}," for value in values), ")"]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    OUTPUT.write_text(module_text())
