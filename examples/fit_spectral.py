"""Recovers the viscosity in Burgers' equation through a spectral solver, and ships the solver as a `.swp` file."""

import tempfile
from pathlib import Path

import numpy as np

import stepwell as sw

VISCOSITY = 0.07
POINTS, STEPS, TIME_STEP = 128, 400, 0.002


def solve(viscosity: float, start: np.ndarray) -> np.ndarray:
    """Diffusion is exact in Fourier space. Advection takes an Euler step."""
    k = np.fft.rfftfreq(POINTS, 1 / POINTS)
    decay, spectrum = np.exp(-viscosity * k**2 * TIME_STEP), np.fft.rfft(start)
    for _ in range(STEPS):
        flux = np.fft.rfft(np.fft.irfft(spectrum) ** 2 / 2)
        spectrum = decay * (spectrum - TIME_STEP * 1j * k * flux)
    return np.fft.irfft(spectrum)


def misfit(viscosity: float, start: np.ndarray, measured: np.ndarray) -> np.floating:
    return np.mean((solve(viscosity, start) - measured) ** 2)


@sw.compile(fullgraph=True)
def gauss_newton_step(viscosity: float, start: np.ndarray, measured: np.ndarray) -> float:
    predicted, sensitivity = sw.jvp(lambda nu: solve(nu, start), (viscosity,), (1.0,))
    return viscosity + sensitivity @ (measured - predicted) / (sensitivity @ sensitivity)


def main() -> float:
    """Returns the fitted viscosity."""
    start = np.sin(np.linspace(0, 2 * np.pi, POINTS, endpoint=False))
    measured = solve(VISCOSITY, start) + np.random.default_rng(0).normal(0, 0.001, POINTS)
    guess = np.float64(0.3)
    for step in range(5):
        guess = gauss_newton_step(guess, start, measured)
        print(f"step {step}: viscosity {guess:.5f}")
    print(
        f"the data were made with {VISCOSITY}; the misfit's slope is now {sw.grad(misfit)(guess, start, measured):.0e}"
    )

    with tempfile.TemporaryDirectory() as folder:
        sw.export(solve, (np.asarray(guess), start)).save(path := Path(folder, "burgers.swp"))
        np.testing.assert_allclose(sw.load(path)(np.asarray(guess), start), solve(guess, start), atol=1e-12)
    return float(guess)


if __name__ == "__main__":
    main()
