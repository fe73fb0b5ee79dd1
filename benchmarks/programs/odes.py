"""Ordinary differential equations."""

import numpy as np

from ..catalog import benchmark


def rk4_step(f, t, y, h):
    k1 = f(t, y)
    k2 = f(t + h / 2, y + h / 2 * k1)
    k3 = f(t + h / 2, y + h / 2 * k2)
    k4 = f(t + h, y + h * k3)
    return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


@benchmark(lambda rng, n: (np.linspace(0, 730, n), 0.35, 0.2, 0.1), race_size=5000, test_size=300)
def epidemic(times, beta, sigma, gamma):
    """A seasonal SEIR model by Runge-Kutta: the trajectory, and the day of the peak."""

    def rates(t, y):
        s, e, i, r = y
        infections = beta * (1 + 0.2 * np.cos(2 * np.pi * t / 365)) * s * i
        waning = r / 200
        return np.array([waning - infections, infections - sigma * e, sigma * e - gamma * i, gamma * i - waning])

    y = np.zeros((len(times), 4))
    y[0] = [0.999, 0.0, 0.001, 0.0]
    for n, h in enumerate(np.diff(times)):
        y[n + 1] = rk4_step(rates, times[n], y[n], h)
    return y, times[y[:, 2].argmax()]
