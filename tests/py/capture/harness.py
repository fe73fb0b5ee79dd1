"""Checks shared by the capture tests. A *scenario* builds its own state, so that it can run both ways."""

import contextlib
import io

import numpy as np
from promise import assert_equal, assert_same_call

import stepwell as sw


def vector(size=4):
    return np.arange(1.0, size + 1)


def counts(compiled):
    return compiled.stats.graphs, compiled.stats.breaks


def whole(function, *calls, **options):
    """`function` is one graph, and does what the plain one does on each tuple of arguments."""
    compiled = sw.compile(function, fullgraph=True, **options)
    for args in calls:
        assert_same_call(compiled, function, *args)
    assert compiled.stats.graphs >= 1
    assert compiled.stats.breaks == 0
    return compiled


def observe(function, *args):
    """The result, the error's type and arguments, and what was printed."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed):
        try:
            return function(*args), None, printed.getvalue()
        except (sw.StepwellError, sw.StepwellWarning):
            raise
        except Exception as error:
            return None, (type(error), str(error)), printed.getvalue()


def agree(function, make_args=lambda: (vector(),), repeats=2, **options):
    """The compiled function prints, raises, returns and leaves in its arguments what the plain one does."""
    compiled = sw.compile(function, **options)
    for _ in range(repeats):
        ours, theirs = make_args(), make_args()
        assert_equal(observe(compiled, *ours), observe(function, *theirs))
        assert_equal(ours, theirs, "argument")
    return compiled


def same_story(scenario, **options):
    """`scenario(wrap)` gives the same whether `wrap` compiles a function or leaves it alone."""
    made = []

    def wrap(function):
        made.append(sw.compile(function, **options))
        return made[-1]

    got, want = observe(scenario, wrap), observe(scenario, lambda function: function)
    assert want[1] is None, want[1]
    assert_equal(got, want)
    return made[0]
