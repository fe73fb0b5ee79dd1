"""Compiled functions in the hands of SciPy, xarray and Dask, and the number of threads that their workers use."""

import os

import dask.array
import joblib
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import threadpoolctl
import workloads
import xarray
from promise import assert_equal
from scripted import run_python

import stepwell as sw
from stepwell.runtime import threads

DATA = np.random.default_rng(0).random((12, 4))


def test_scipy():
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    both = sw.compile(sw.value_and_grad(rosenbrock), fullgraph=True)
    np.testing.assert_allclose(scipy.optimize.minimize(both, np.zeros(5), jac=True).x, 1, atol=1e-5)

    # `curve_fit` counts the parameters in the signature.
    model, t = sw.compile(lambda t, a, b: a * np.exp(-b * t), fullgraph=True), np.linspace(0, 2, 30)
    np.testing.assert_allclose(scipy.optimize.curve_fit(model, t, 3 * np.exp(-1.5 * t))[0], [3, 1.5])

    decay = sw.compile(lambda t, y: -y, fullgraph=True)
    assert scipy.integrate.solve_ivp(decay, (0, 1), [1.0], rtol=1e-9).y[0, -1] == pytest.approx(1 / np.e, rel=1e-5)
    assert both.stats.graphs == 1


@pytest.mark.parametrize("chunked", [False, True])
def test_xarray(chunked):
    array = xarray.DataArray(DATA, dims=("time", "x"))
    dims = {"input_core_dims": [["x"]], "output_core_dims": [["x"]]}
    compiled = sw.compile(workloads.plain, fullgraph=True)
    result = xarray.apply_ufunc(compiled, array.chunk(time=5) if chunked else array, **dims, dask="parallelized")
    assert_equal(result.values, workloads.plain(DATA))
    assert compiled.stats.graphs


def test_dask_threads_tell_functions_apart():
    blocks = dask.array.from_array(DATA, chunks=(3, 4))
    one, two = (blocks.map_blocks(sw.compile(lambda x, k=k: x * k, fullgraph=True)) for k in (1, 2))
    assert_equal((one - two).compute(scheduler="threads"), -DATA)


def test_threadpool_limits_reach_contexts_that_exist(monkeypatch):
    monkeypatch.setattr(threads, "_available", lambda: 4)
    try:
        with threadpoolctl.threadpool_limits(3, user_api="stepwell"):
            assert workloads.workers() == 3
            with threadpoolctl.threadpool_limits(1):
                assert workloads.workers() == 1
            assert [i["num_threads"] for i in threadpoolctl.threadpool_info() if i["user_api"] == "stepwell"] == [3]
        assert workloads.workers() == 4
    finally:
        monkeypatch.undo()
        threads.set_limit(threads.MAX_WORKERS)


@pytest.mark.parametrize("imports", ["threadpoolctl, stepwell", "stepwell, threadpoolctl"])
def test_threadpool_limits_start_no_thread(imports):
    source = f"""import os, numpy as np, {imports}
f, x = stepwell.compile(lambda x: np.sin(x), fullgraph=True), np.ones(10**6)
before = len(os.listdir("/proc/self/task"))
with threadpoolctl.threadpool_limits(1):
    f(x)
print(len(os.listdir("/proc/self/task")) - before)
f(x)
print(len(os.listdir("/proc/self/task")) - before)"""
    assert run_python("-c", source, STEPWELL_NUM_THREADS="3", OPENBLAS_NUM_THREADS="1") == "0\n2\n"


@pytest.mark.parametrize(("setting", "count"), [("2", 2), ("3,1", 3), ("64", 4), ("0", 4), ("", 4), ("many", 4)])
def test_a_workers_share_of_the_cores(monkeypatch, setting, count):
    monkeypatch.delenv("STEPWELL_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(4))
    monkeypatch.setattr(threads, "cpu_quota", lambda: np.inf)
    assert threads.thread_count() == count


def test_joblib_workers_share_the_cores(monkeypatch):
    for name in ("STEPWELL_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    [count] = joblib.Parallel(2)([joblib.delayed(workloads.workers)()])
    joblib.externals.loky.get_reusable_executor().shutdown()
    assert count == max(1, joblib.cpu_count() // 2)
