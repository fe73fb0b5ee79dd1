"""Capture hides the warnings of its own trial calls, and leaves other threads' warnings and filters alone."""

import pickle
import threading
import warnings

import numpy as np
import pytest

import stepwell as sw
from stepwell.frontend.numpy_ops import fallbacks, samples
from stepwell.frontend.warning_filters import on_this_thread


def on_another_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


@pytest.mark.parametrize(("module", "function"), [(samples, lambda x: np.sum(x)), (fallbacks, lambda x: np.unwrap(x))])
def test_another_thread_warns_and_adds_a_filter_during_a_trial_call(module, function, monkeypatch):
    evaluate, trials = module.evaluate, []

    def meanwhile():
        warnings.warn("theirs", UserWarning, stacklevel=1)
        warnings.filterwarnings("ignore", "added meanwhile")

    def interleaved(*args, **kwargs):
        if not trials:
            trials.append(on_another_thread(meanwhile))
            warnings.warn("ours", UserWarning, stacklevel=1)
        return evaluate(*args, **kwargs)

    monkeypatch.setattr(module, "evaluate", interleaved)
    with warnings.catch_warnings(record=True, action="always") as caught:
        before = [*warnings.filters]
        compiled = sw.compile(function)
        np.testing.assert_allclose(compiled(np.ones(3)), function(np.ones(3)))
        assert warnings.filters[0][1].pattern == "added meanwhile" and warnings.filters[1:] == before
    assert [str(each.message) for each in caught] == ["theirs"]
    assert (compiled.stats.graphs, compiled.stats.breaks) == (1, 0)


def test_a_copy_of_the_filters_pickles_and_hides_nothing_afterwards():
    with on_this_thread("ignore"):
        copy = [*warnings.filters]
        assert not pickle.loads(pickle.dumps(copy[0]))[1].match("any")
    assert not copy[0][1].match("any")


def test_a_warning_that_is_shown_once_stays_shown_once():
    with warnings.catch_warnings(record=True, action="default") as caught:
        for _ in range(2):
            warnings.warn("once", UserWarning, stacklevel=1)
            sw.compile(lambda x: np.sum(x)).lower(np.ones(3))
            sw.reset()
    assert len(caught) == 1
