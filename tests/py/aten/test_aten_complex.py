"""Complex tensors and `torch.fft`."""

import numpy as np
import pytest
import torch
from eager import agrees, native
from torch.testing import assert_close

import stepwell as sw
from stepwell.frontend.aten.backend import stats

COMPLEX = torch.complex128


def numbers(*shape, dtype=COMPLEX):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("shape", [(3, 16), (7, 13), (6, 1)], ids=str)
def test_transforms_and_their_gradients(shape, norm):
    def function(z, x):
        fft = torch.fft
        spectra = fft.fft(z, norm=norm), fft.ifft2(z, norm=norm), fft.rfft2(x, norm=norm), fft.fft(x, 9, 0, norm)
        signals = fft.irfft(z, 11, norm=norm), fft.irfft2(z, (4, 10), norm=norm), fft.hfft(z, 6, norm=norm)
        return [each.contiguous() for each in (*spectra, *signals)]

    agrees(function, numbers(*shape), numbers(*shape, dtype=torch.float64))


def test_a_spectral_filter_is_one_graph():
    def function(x, response):
        return torch.fft.irfft(torch.fft.rfft(x) * torch.exp(-1j * response) / (1 + response), x.shape[-1]).relu()

    graphs = stats.graphs
    agrees(function, torch.randn(5, 64), torch.rand(33))
    assert stats.graphs == graphs + 1


def test_a_symbolic_length_is_left_to_aten():
    def function(x):
        return torch.fft.rfft(x).abs().contiguous()

    compiled, fallbacks = native(function, fallback=True, dynamic=True), stats.fallbacks
    for shape in [(3, 8), (4, 11)]:
        agrees(function, torch.randn(shape), compiled=compiled)
    assert stats.fallbacks == fallbacks + 1


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_arithmetic_on_strided_operands(dynamic):
    def function(z, w):
        z, pairs = z[1:, ::2], torch.view_as_real(w)
        turned = torch.polar(z.abs(), z.angle() + 1) * w.conj()[0] - 2j
        return turned, (z @ z.mH).sum(0), torch.view_as_complex(pairs * 2), z.real * z.imag, z.mean() == 0, z.norm()

    with torch.no_grad():
        agrees(
            function,
            numbers(5, 8).detach(),
            numbers(4, 3).detach().T.contiguous(),
            compiled=native(function, dynamic=dynamic),
        )


def test_lazy_conjugates_as_arguments_results_and_gradients():
    def function(z):
        return (z * 3j).conj()

    compiled, z = native(function, fallback=True), numbers(6)
    for given in (z, z.conj()):
        got, want, seed = compiled(given), function(given), torch.randn(6, dtype=COMPLEX).conj()
        assert got.is_conj()
        assert_close((got, *torch.autograd.grad(got, z, seed)), (want, *torch.autograd.grad(want, z, seed)))


def test_writes_in_place():
    def function(z, x):
        z.real.add_(x)
        z[1:] *= 1j
        z.conj()[:2].add_(2j)
        torch.view_as_complex(x.view(3, 2)).mul_(z[0])
        return z * 2 + x

    agrees(function, numbers(6).detach(), torch.randn(6, dtype=torch.float64), compiled=native(function, fallback=True))


def test_istft_of_a_batch():
    def function(z):
        return torch.istft(z, n_fft=10, center=False, window=torch.ones(10, dtype=torch.float64))

    agrees(function, numbers(3, 6, 5).detach())


def test_a_spectrogram_is_exported():
    class Spectrogram(torch.nn.Module):
        def forward(self, x):
            return torch.stft(x, 40, 16, window=torch.hann_window(40), return_complex=True)

    x = torch.randn(400)
    program = sw.from_torch(torch.export.export(Spectrogram(), (x,)))
    np.testing.assert_allclose(program(x.numpy()), Spectrogram()(x).numpy(), atol=1e-5, strict=True)
