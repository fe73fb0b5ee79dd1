"""Finance."""

import math

import numpy as np

from ..catalog import benchmark


@benchmark(lambda rng, n: (100.0, 105.0, 1.0, 0.05, 0.25, n), race_size=3000, test_size=50)
def american_option(spot, strike, years, rate, vol, steps, kind="put"):
    """The price on a Cox-Ross-Rubinstein binomial tree."""
    dt = years / steps
    up = math.exp(vol * math.sqrt(dt))
    down = 1 / up
    p = (math.exp(rate * dt) - down) / (up - down)
    discount = math.exp(-rate * dt)
    sign = 1 if kind == "call" else -1

    j = np.arange(steps + 1)
    prices = spot * up**j * down ** (steps - j)
    values = np.maximum(sign * (prices - strike), 0)
    for _ in range(steps):
        prices = prices[:-1] * up
        values = discount * (p * values[1:] + (1 - p) * values[:-1])
        values = np.maximum(values, sign * (prices - strike))
    return float(values[0])
