"""Estimates the two noise levels of a tracking model, by maximizing a Kalman filter's likelihood."""

import numpy as np
import scipy.optimize

import stepwell as sw

ACCELERATION_NOISE, MEASUREMENT_NOISE = 0.3, 2.0
# The state is a position in the plane and its velocity. Only the position is measured.
MOTION, SENSOR, PUSH = np.eye(4) + np.eye(4, k=2), np.eye(2, 4), np.vstack([np.eye(2) / 2, np.eye(2)])


def negative_log_likelihood(log_noises: np.ndarray, track: np.ndarray) -> np.floating:
    process, measurement = np.exp(2 * log_noises)
    state, covariance, total = np.zeros(4), np.eye(4), np.float64(0)
    for position in track:
        state, covariance = MOTION @ state, MOTION @ covariance @ MOTION.T + process * PUSH @ PUSH.T
        surprise, spread = position - SENSOR @ state, SENSOR @ covariance @ SENSOR.T + measurement * np.eye(2)
        total += (np.linalg.slogdet(spread)[1] + surprise @ np.linalg.solve(spread, surprise)) / 2
        gain = np.linalg.solve(spread, SENSOR @ covariance).T
        state, covariance = state + gain @ surprise, covariance - gain @ spread @ gain.T
    return total / len(track)


def simulate(steps: int) -> np.ndarray:
    rng, state, track = np.random.default_rng(0), np.zeros(4), []
    for _ in range(steps):
        state = MOTION @ state + PUSH @ rng.normal(0, ACCELERATION_NOISE, 2)
        track.append(SENSOR @ state + rng.normal(0, MEASUREMENT_NOISE, 2))
    return np.array(track)


def main() -> np.ndarray:
    """Returns the fitted noise levels."""
    objective = sw.value_and_grad(negative_log_likelihood)
    fit = scipy.optimize.minimize(objective, np.zeros(2), args=(simulate(5000),), jac=True)
    print(f"fitted {np.exp(fit.x).round(3)}; the data were made with {ACCELERATION_NOISE} and {MEASUREMENT_NOISE}")
    return np.exp(fit.x)


if __name__ == "__main__":
    main()
