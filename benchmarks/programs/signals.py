"""Signal processing."""

import numpy as np

from ..catalog import benchmark


def echoed_signal(rng, n):
    far = rng.normal(size=n)
    room = rng.normal(size=40) * np.exp(-np.arange(40) / 8)
    return far, np.convolve(far, room)[:n] + 0.01 * rng.normal(size=n)


@benchmark(echoed_signal, race_size=20_000, test_size=400)
def cancel_echo(far, mic, taps=64, mu=0.5):
    """A normalised least-mean-squares filter: its weights, what is left, and the echo removed in dB."""
    far = far - np.mean(far)
    w = np.zeros(taps)
    error = np.zeros_like(mic)
    for n in range(taps, len(far)):
        recent = far[n - taps + 1 : n + 1][::-1]
        error[n] = mic[n] - w @ recent
        w += mu * error[n] * recent / (recent @ recent + 1e-8)

    smoothing = np.hanning(101)
    smoothing /= smoothing.sum()
    before = np.convolve(mic**2, smoothing, mode="same")
    after = np.convolve(error**2, smoothing, mode="same")
    return w, error, 10 * np.log10(before[taps:] / after[taps:])
