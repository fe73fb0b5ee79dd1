"""Image filters."""

import numpy as np

from ..catalog import benchmark


def correlate(image, kernel):
    kh, kw = kernel.shape
    h, w = image.shape
    padded = np.pad(image, ((kh // 2, kh // 2), (kw // 2, kw // 2)), mode="reflect")
    out = np.zeros_like(image)
    for i in range(kh):
        for j in range(kw):
            out += kernel[i, j] * padded[i : i + h, j : j + w]
    return out


@benchmark(lambda rng, n: (rng.integers(0, 256, (n, n + 40, 3), dtype=np.uint8),), race_size=700, test_size=30)
def harris_corners(rgb, sigma=1.0, k=0.05):
    """The corner response of a colour image, and where it has strong local maxima."""
    gray = rgb @ np.array([0.299, 0.587, 0.114]) / 255
    sobel = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    ix, iy = correlate(gray, sobel), correlate(gray, sobel.T)

    x = np.arange(-2, 3)
    g = np.exp(-(x**2) / (2 * sigma**2))
    window = np.outer(g, g)
    window /= window.sum()
    sxx, syy, sxy = (correlate(a, window) for a in (ix * ix, iy * iy, ix * iy))
    response = sxx * syy - sxy**2 - k * (sxx + syy) ** 2

    peaks = response > 0.1 * response.max()
    for shift in [(0, 1), (0, -1), (1, 0), (-1, 0)]:
        peaks &= response > np.roll(response, shift, axis=(0, 1))
    rows, cols = np.nonzero(peaks)
    return response, rows, cols
