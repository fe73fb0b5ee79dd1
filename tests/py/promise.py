"""The promise as a check: a compiled function does what the plain one does."""

import copy
import warnings

import numpy as np

import stepwell as sw


def assert_equal(got, want, where="result"):
    """Equal types, dtypes and shapes, and values within rounding."""
    assert type(got) is type(want), f"{where}: {type(got).__name__} instead of {type(want).__name__}"
    if isinstance(want, tuple | list):
        assert len(got) == len(want), where
        for position, pair in enumerate(zip(got, want, strict=True)):
            assert_equal(*pair, f"{where}[{position}]")
    elif isinstance(want, dict):
        assert_equal(list(got.items()), list(want.items()), where)
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        _assert_equal_elements(np.asarray(got), np.asarray(want), where)
    else:
        assert got == want, f"{where}: {got!r} instead of {want!r}"


def _assert_equal_elements(got, want, where):
    if want.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, want, err_msg=where, strict=True)
        return
    limits = np.finfo(want.dtype)
    tolerance = {"rtol": 32 * float(limits.eps), "atol": 4 * float(limits.smallest_subnormal)}
    np.testing.assert_allclose(got, want, **tolerance, err_msg=where, strict=True)
    zero = want == 0
    assert np.array_equal(np.signbit(got.real) & zero, np.signbit(want.real) & zero), f"{where}: sign of zero"


def arrays_in(tree):
    if isinstance(tree, tuple | list):
        return [array for item in tree for array in arrays_in(item)]
    return [tree] if isinstance(tree, np.ndarray) else []


def _sharing(arrays):
    return [[np.shares_memory(a, b) for b in arrays[:k]] for k, a in enumerate(arrays)]


def assert_same_memory(got, want):
    """The same arrays share memory, and the same are writeable."""
    ours, theirs = arrays_in(got), arrays_in(want)
    assert _sharing(ours) == _sharing(theirs), "what shares memory"
    assert [a.flags.writeable for a in ours] == [a.flags.writeable for a in theirs], "writeable"


def _outcome(function, args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            return function(*args), None
        except (sw.GraphBreakError, sw.CompileError):
            raise
        except Exception as error:
            return None, error


def _side_exits(compiled):
    """The calls that graphs have left to Python since this was last asked."""
    session = getattr(getattr(compiled, "lower", None), "__self__", None)
    found = list(session.side_exits if session else ())
    if found:
        session.side_exits.clear()
    return found


def assert_same_call(compiled, plain, *args, may_exit=False):
    """Compare results, errors, arguments afterwards and what shares memory. A lone callable makes the arguments.

    Unless the call `may_exit`, its result must be the graph's, not that of Python after the graph gave up.
    """
    make = args[0] if len(args) == 1 and callable(args[0]) else lambda: copy.deepcopy(args)
    ours, theirs = make(), make()
    _side_exits(compiled)
    (got, error), (want, expected) = _outcome(compiled, ours), _outcome(plain, theirs)
    if error is not None and expected is None:
        raise error
    assert type(error) is type(expected), f"raised {error!r} instead of {expected!r}"
    assert_equal(got, want)
    assert_equal(ours, theirs, "argument")
    assert_same_memory([ours, got], [theirs, want])
    assert may_exit or not (found := _side_exits(compiled)), found
    return got


def assert_same(function, *args, dynamic=None, may_exit=False):
    """`function` compiles whole, and keeps the promise on these arguments. Returns what it returned."""
    return assert_same_call(sw.compile(function, fullgraph=True, dynamic=dynamic), function, *args, may_exit=may_exit)
