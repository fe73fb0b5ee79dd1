"""Recovers the diffusivity of a rod from its temperatures, through a simulation that updates an array in place.

The simulation is plain NumPy. Newton's method takes its first and second derivatives.
"""

import numpy as np

import stepwell as sw

DIFFUSIVITY = 0.21
STEPS, COOLING = 500, 0.002


def simulate(diffusivity: float, start: np.ndarray) -> np.ndarray:
    u = start.copy()
    for _ in range(STEPS):
        u[1:-1] += diffusivity * (u[2:] - 2 * u[1:-1] + u[:-2]) - COOLING * u[1:-1] ** 4
        # One end is insulated, and the other stays cold.
        u[0] = u[1]
    return u


def misfit(diffusivity: float, start: np.ndarray, measured: np.ndarray) -> np.floating:
    return np.mean((simulate(diffusivity, start) - measured) ** 2)


def main() -> float:
    """Returns the fitted diffusivity."""
    start = np.zeros(100)
    start[20:40] = 1.0
    measured = simulate(DIFFUSIVITY, start) + np.random.default_rng(0).normal(0, 0.002, len(start))
    slope_and_curvature = sw.value_and_grad(sw.grad(misfit))
    guess = np.float64(0.05)
    for step in range(8):
        slope, curvature = slope_and_curvature(guess, start, measured)
        print(f"step {step}: diffusivity {guess:.5f}, slope {slope:+.1e}")
        guess -= slope / curvature
    print(f"fitted {guess:.4f}; the data were made with {DIFFUSIVITY}")
    return float(guess)


if __name__ == "__main__":
    main()
