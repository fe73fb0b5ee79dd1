"""Special functions and orthogonal polynomials."""

import math

import pytest
import scipy.special
import torch
from eager import agrees, native
from torch import special
from torch.testing import assert_close

from stepwell.frontend.aten.backend import stats

EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 8.0, -8.0, 0.5, 1e-30, math.inf, -math.inf, math.nan]
REFERENCES = {
    **{name: name for name in ("digamma", "erfinv", "erfcx", "ndtri", "log_ndtr", "i0", "i1", "i0e", "i1e")},
    **{f"bessel_{name}": name for name in ("j0", "j1", "y0", "y1")},
    **{f"modified_bessel_{name}": name for name in ("k0", "k1")},
    **{f"scaled_modified_bessel_{name}": f"{name}e" for name in ("k0", "k1")},
}


def points(dtype=torch.float64):
    sizes = torch.cat([torch.logspace(-9, 1.8, 400, dtype=dtype), torch.linspace(0.001, 0.999, 99, dtype=dtype)])
    return torch.cat([sizes, -sizes])


def test_functions_of_one_argument():
    """Some of eager's are accurate only to float32, so SciPy is the oracle away from the edges."""

    def every(x):
        return {name: getattr(special, name)(x) for name in REFERENCES}

    x = torch.cat([torch.tensor(EDGES, dtype=torch.float64), points()])
    got, count = native(every)(x), len(EDGES)
    assert_close({k: v[:count] for k, v in got.items()}, every(x[:count]), equal_nan=True, rtol=1e-5, atol=1e-6)
    for name, reference in REFERENCES.items():
        # Near a root, only the absolute error is small.
        atol = 2e-14 if name.startswith(("bessel", "digamma")) else 1e-308
        want = torch.tensor(getattr(scipy.special, reference)(x[count:].numpy()))
        assert_close(
            got[name][count:], want, equal_nan=True, rtol=2e-12, atol=atol, msg=lambda text, name=name: name + text
        )


@pytest.mark.parametrize(
    "x", [torch.arange(1, 9), torch.arange(1, 9).bfloat16() / 3, torch.linspace(0.1, 0.9, 9, requires_grad=True)]
)
def test_other_types_and_gradients(x):
    agrees(lambda x: (special.i1(x), special.digamma(x), special.polygamma(2, x), torch.erfinv(x / 9)), x)


def test_zeta_and_the_functions_made_of_it():
    def f(s, q):
        return special.zeta(s, q), special.polygamma(2, q), special.polygamma(3, q), torch.mvlgamma(q, 3)

    s = torch.tensor([0.5, 1, 1.001, 1.5, 2, 3, 7, 40.5, 300, math.nan], dtype=torch.float64)[:, None]
    q = torch.tensor([0, -3, -0.3, -7.2, -40.9, 1e-3, 0.7, 1, 9.5, 30, 1e4, math.nan], dtype=torch.float64)
    agrees(f, s, q, rtol=1e-10, atol=0)
    x = points()[:400]
    assert_close(
        native(lambda x: special.polygamma(1, x))(x),
        torch.tensor(scipy.special.polygamma(1, x.numpy())),
        rtol=1e-13,
        atol=0,
    )


def test_spherical_bessel():
    agrees(lambda x: special.spherical_bessel_j0(x), torch.cat([torch.tensor(EDGES), points(torch.float32)]))


@pytest.mark.parametrize(
    "name",
    [f"{shifted}chebyshev_polynomial_{kind}" for shifted in ("", "shifted_") for kind in "tuvw"]
    + ["hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"],
)
def test_polynomials(name):
    x = torch.tensor([*EDGES, 0.3, -0.77, 0.999, 1.5, 1e100], dtype=torch.float64)[:, None]
    degrees = torch.tensor([-1, 0, 1, 2, 3, 6, 7.9, 8, 9, 10, 33, 100, 600, math.nan], dtype=torch.float64)
    agrees(lambda x, n: getattr(special, name)(x, n), x, degrees, rtol=1e-9, atol=1e-11)


def test_a_huge_degree_takes_no_time():
    agrees(lambda x: special.chebyshev_polynomial_t(x, 10**12), torch.tensor([1.0, -1.0, 3.0], dtype=torch.float64))


def test_a_large_tensor_is_left_to_a_faster_kernel_of_atens():
    for size, fallbacks in [(100, 0), (5000, 1)]:
        torch._dynamo.reset()
        before = stats.fallbacks
        agrees(torch.erfinv, torch.rand(size), compiled=native(lambda x: x.erfinv(), fallback=True))
        assert stats.fallbacks == before + fallbacks
    agrees(lambda x: x.erfinv(), torch.rand(5000))
