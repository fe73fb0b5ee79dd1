"""Array kernels: elementwise chains, reductions, matmuls and stencils."""

import numpy as np

from .catalog import benchmark


def floats(rng, *shapes):
    return tuple(rng.standard_normal(shape, dtype=np.float32) for shape in shapes)


@benchmark(lambda rng, n: (rng.uniform(0, 20, n), rng.uniform(0.5, 2, n)), race_size=2_000_000, test_size=1001)
def damped_wave(t, omega):
    return np.exp(-0.1 * t) * np.sin(omega * t) + np.log(1 + t) * np.tanh(omega - 1)


@benchmark(lambda rng, n: (rng.random((n, 3)), rng.random((n + 5, 3))), race_size=1200, test_size=37)
def distances(a, b):
    return np.sqrt(((a[:, None] - b) ** 2).sum(axis=-1))


@benchmark(lambda rng, n: floats(rng, (4 * n, n)), race_size=1000, test_size=37)
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@benchmark(lambda rng, n: floats(rng, (4 * n, n), n, n), race_size=1024, test_size=37)
def layer_norm(x, scale, shift):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5) * scale + shift


@benchmark(lambda rng, n: (rng.normal(5, 2, (100 * n, n)),), race_size=200, test_size=11)
def standardize_columns(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


@benchmark(lambda rng, n: (rng.random((n, n)), rng.random((n, n))), race_size=700, test_size=37)
def matmul(a, b):
    return a @ b


@benchmark(lambda rng, n: floats(rng, (n // 2, n), (n, 3 * n), 3 * n, (3 * n, n)), race_size=512, test_size=22)
def feed_forward(x, up, bias, down):
    hidden = x @ up / len(up) ** 0.5 + bias
    return x + (hidden / (1 + np.exp(-hidden))) @ down / len(down) ** 0.5


@benchmark(lambda rng, n: floats(rng, *3 * [(8, n, 64)]), race_size=512, test_size=21)
def attention(query, key, value):
    return softmax(query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5) @ value


@benchmark(lambda rng, n: (rng.random((n, n)), 50), race_size=600, test_size=21)
def diffusion(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return u
