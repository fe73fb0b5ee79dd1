"""A product is left unrounded only where that cannot change a comparison or an integer."""

import numpy as np
from promise import assert_same

import stepwell as sw


def test_grey_levels_are_truncated_as_in_numpy():
    def grey(image):
        return (image[..., 0] * 0.299 + image[..., 1] * 0.587 + image[..., 2] * 0.114).astype(np.uint8)

    assert_same(grey, np.arange(256, dtype=np.uint8)[:, None].repeat(3, 1))


def test_points_on_a_circle_are_inside_as_in_numpy():
    def inside(points):
        x, y = points.T
        return x * x + y * y <= 1, np.sqrt((points * points).sum(1)) < 1, np.floor(x * x + y * y)

    angles = np.linspace(0, 6, 500)
    assert_same(inside, np.stack([np.cos(angles), np.sin(angles)], axis=1))


def test_other_products_are_fused():
    fast = sw.compile(lambda x, y: np.exp(x * y + 1) > 2, fullgraph=True)
    assert "math.fma" in fast.lower(np.ones(9), np.ones(9)).ir("linalg")
