"""The examples, the manual's code and the benchmark run, and give what they should."""

import pytest

from benchmarks import train_step
from examples import fit_kalman, fit_simulation, fit_spectral, train_mlp


def test_the_network_learns():
    assert train_mlp.main() > 0.97
    assert train_mlp.train_step.stats.graphs == 1


def test_the_simulation_is_fitted():
    assert fit_simulation.main() == pytest.approx(fit_simulation.DIFFUSIVITY, rel=0.01)


def test_the_spectral_solver_is_fitted():
    assert fit_spectral.main() == pytest.approx(fit_spectral.VISCOSITY, rel=0.01)


def test_the_filter_is_fitted():
    assert fit_kalman.main() == pytest.approx([fit_kalman.ACCELERATION_NOISE, fit_kalman.MEASUREMENT_NOISE], rel=0.05)


def test_the_benchmarks_step_agrees_with_backpropagation(monkeypatch):
    monkeypatch.setattr(train_step, "STEADY_SECONDS", 0)
    assert train_step.measure(train_step.NETWORKS["small"], "stepwell").steady > 0
