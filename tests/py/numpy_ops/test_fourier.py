"""Fourier, cosine and sine transforms, against NumPy's and SciPy's."""

import numpy as np
import pytest
import scipy.fft
import scipy.fftpack
from grad.differences import check_gradient, check_two_orders, summed
from layouts import memory_order
from promise import arrays_in, assert_same_call

import stepwell as sw
from stepwell.passes.target import TARGETS


def signal(*shape, dtype=complex):
    parts = np.random.default_rng(shape).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0] * 3).astype(dtype)


def assert_close(compiled, function, *args):
    """An FFT's error is relative to the whole spectrum, and not to each element."""
    pairs = zip(arrays_in(compiled(*args)), arrays_in(function(*args)), strict=True)
    for number, (got, want) in enumerate(pairs):
        assert (got.dtype, got.shape, memory_order(got)) == (want.dtype, want.shape, memory_order(want)), number
        assert np.linalg.norm(got - want) <= 6 * np.finfo(want.dtype).eps * np.linalg.norm(want), number


def assert_compiled(function, *args, **options):
    assert_close(compiled := sw.compile(function, fullgraph=True, **options), function, *args)
    assert compiled.stats.graphs == 1
    assert not compiled.lower.__self__.side_exits


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
def test_each_radix_and_primes(dtype):
    def f(x):
        return [np.fft.fft(x, n) for n in (1, 2, 7, 23, 29, 64, 90, 143, 1009)]

    assert_compiled(f, signal(100, dtype=dtype))


@pytest.mark.parametrize("shape", [(16, 24), (5, 3, 11), (2100, 9), (19, 1, 600), (360, 400), (0, 6)])
def test_each_axis(shape):
    def f(x):
        return [np.fft.ifft(x, axis=axis) for axis in range(x.ndim) if x.shape[axis]]

    assert_compiled(f, signal(*shape))


def test_long_lines_on_several_threads():
    assert_compiled(lambda x: (np.fft.rfft(x), np.fft.irfft(x[:20_001])), signal(300_000, dtype=float))


@pytest.mark.parametrize("n", [1, 2, 9, 12])
def test_real_transforms(n):
    def f(x, z):
        halves = np.fft.rfft(x, n), np.fft.ihfft(x.T, n, 0, "ortho"), np.fft.rfft2(x, (3, n), (0, 1), "forward")
        return halves, np.fft.irfft(z, n), np.fft.hfft(z, n, 0), np.fft.irfftn(z, (5, n), (1, 0))

    assert_compiled(f, signal(4, 10, dtype=float), signal(4, 6))


def test_a_real_signal_has_real_ends():
    ends = sw.compile(lambda x: np.fft.rfft(x)[[0, -1]], fullgraph=True)(signal(48, dtype=float))
    assert not ends.imag.any()


@pytest.mark.parametrize("dtype", [bool, np.int16, np.float32])
def test_result_types_and_orders(dtype):
    def f(x):
        return np.fft.fft2(x.T), np.fft.irfft(x), scipy.fft.rfftn(x.T), scipy.fft.dct(x.T), np.fft.fft([1, 2.5])

    assert_compiled(f, signal(3, 4, dtype=dtype))


def test_scipys_names():
    def f(x):
        hermitian = scipy.fft.hfft2(x), scipy.fft.ihfftn(x.real, (3, 5)), scipy.fft.ifft(x, workers=2, norm="forward")
        old = scipy.fftpack.ifft2(x, (2, 2)), scipy.fftpack.idct(x.real), scipy.fftpack.dst(x.real, norm="ortho")
        return hermitian, old, scipy.fft.idctn(x), scipy.fft.dstn(x.real, 3, (2, 7), orthogonalize=True)

    assert_compiled(f, signal(4, 6))


@pytest.mark.parametrize("type_", [1, 2, 3, 4])
@pytest.mark.parametrize("family", ["dct", "dst"])
def test_cosine_and_sine_transforms(family, type_):
    forward, inverse = getattr(scipy.fft, family), getattr(scipy.fft, f"i{family}")

    def f(x):
        shortest = forward(x, type_, 2 if type_ == 1 else 1)
        return shortest, forward(x, type_, norm="ortho"), inverse(x, type_, axis=0), inverse(x, type_, 3, norm="ortho")

    assert_compiled(f, signal(7, 10, dtype=float))


def test_frequencies_and_shifts():
    def f(x):
        return np.fft.fftshift(x), scipy.fft.ifftshift(x, 1), np.fft.fftfreq(len(x), 0.1), np.fft.rfftfreq(len(x))

    compiled = sw.compile(f, fullgraph=True, dynamic=True)
    for shape in ((3, 8), (4, 7)):
        assert_same_call(compiled, f, signal(*shape))


def test_errors_are_numpys():
    def f(x, n, norm):
        return np.fft.rfft(x, n, norm=norm)

    for args in [(np.ones(0), None, None), (np.ones(4), 0, None), (np.ones(4), 4, "?"), (np.ones(4) + 0j, 4, None)]:
        with pytest.raises((ValueError, TypeError)):
            f(*args)
        assert_same_call(sw.compile(f), f, *args, may_exit=True)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_not_finite_spreads_along_its_line_alone(bad):
    x = signal(3, 20)
    x[1, 4] = bad
    got = sw.compile(lambda x: np.fft.fft(x), fullgraph=True)(x)
    assert np.isfinite(got).tolist() == [[True] * 20, [False] * 20, [True] * 20]


def test_only_the_length_is_specialized():
    def f(x):
        return np.fft.fft(x, axis=1), np.fft.irfft(np.fft.rfft(x.real.T, axis=1).T, axis=1)

    compiled = sw.compile(f, fullgraph=True, dynamic=True)
    for rows, columns in [(3, 5), (20, 17), (9, 2)]:
        assert_close(compiled, f, signal(rows, 12, columns))
    assert compiled.stats.graphs == 1


def test_a_length_that_keeps_changing_goes_to_numpy():
    def f(x):
        return np.fft.rfft(x * 2), np.fft.irfft(x)

    compiled = sw.compile(f)
    for n in range(2, 30):
        assert_close(compiled, f, signal(n, dtype=float))
    assert (compiled.stats.graphs, compiled.stats.fallbacks) == (9, 2)


def test_a_length_that_depends_on_the_data():
    def f(x):
        return np.fft.fft(x[x > 0])

    assert_close(compiled := sw.compile(f), f, signal(40, dtype=float))
    assert (compiled.stats.breaks, compiled.stats.fallbacks) == (0, 1)


@pytest.mark.parametrize("cpu", [name for name in ("x86-64-v2", "x86-64-v3") if TARGETS[name].runs_here])
def test_narrower_vectors(cpu, monkeypatch):
    monkeypatch.setenv("STEPWELL_CPU", cpu)
    assert_compiled(lambda x: (np.fft.fft2(x), np.fft.fft(x.ravel())), signal(15, 42, dtype=np.complex64))


def test_on_the_gpu_simulator():
    assert_compiled(lambda x: (np.fft.fft2(x), np.fft.rfft(x.real, 58)), signal(3, 100), backend="cuda-sim")


def test_derivatives():
    def filtered(x):
        return abs(np.fft.irfft(np.fft.rfft(x) * 1j + 2, 6)) ** 3, scipy.fft.dct(x) ** 2

    check_two_orders(summed(filtered), signal(2, 6, dtype=float) / 3)
    check_gradient(summed(lambda z: np.fft.ifft2(z, (3, 29), (0, 1)) ** 2), signal(2, 3))


def test_an_unused_line_adds_nothing_to_a_gradient():
    gradient = sw.grad(lambda x: np.fft.fft(np.sqrt(x))[0, 0].real)(np.array([[1.0, 4.0], [0.0, -1.0]]))
    assert gradient.tolist() == [[0.5, 0.25], [0, 0]]


def test_under_vmap():
    def f(x):
        return np.fft.rfft(x, axis=0)

    assert_close(sw.vmap(f), lambda xs: np.stack([f(x) for x in xs]), signal(5, 8, 3, dtype=float))


def test_in_a_saved_program(tmp_path):
    def f(x):
        return np.fft.ifft(np.fft.fft(x) ** 2)

    sw.export(f, (signal(48),)).save(tmp_path / "square.swp")
    assert_close(sw.load(tmp_path / "square.swp"), f, signal(48))
