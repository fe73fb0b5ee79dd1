"""Judges `vmap` of generated programs against a Python loop. `python -m vmap.generated`, in tests/py, is a long run."""

import argparse
import collections
import faulthandler
import random
import re
import signal
import sys
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import numpy as np
from fuzzing import generator
from fuzzing.exactness import Ambiguous
from fuzzing.reference import Reference

import stepwell as sw

from .branching import branching_program, load
from .mapping import RanInPython, looped, native, numbers

AGREES, RAISES, IN_PYTHON, REFUSED, AMBIGUOUS = "agree", "raise alike", "left to Python", "refused", "ambiguous"
WRONG, CRASHED = "wrong", "crashed"

_MAX_SECONDS = 60

# The limits that docs/vmap.md lists. Any other refusal is a fault.
_LIMITS = ("size depend on the element", "depends on the path taken", "on some paths only", "a loop that cannot be in")


def judge_branching(choices):
    source = branching_program(choices)
    in_axes, depth = choices.choice([(0, 0, None), (0, None, None), (0, 0, 0)]), choices.choice([1, 1, 1, 2])
    dynamic, seed = choices.random() < 0.25, choices.randrange(1000)
    batch = (2, 3) if depth == 2 else (choices.choice([7, 2, 19, 1]),)
    args = [numbers(*batch * (axis == 0), 5, seed=seed + k) for k, axis in enumerate(in_axes)]
    mapped = plain = load(source)
    for _ in range(depth):
        mapped, plain = sw.vmap(mapped, in_axes), looped(plain, in_axes)
    return _judge(native(mapped, dynamic), plain, args, f"{source}\n{in_axes=} {batch=} {dynamic=} {seed=}")


def judge_gradient(choices):
    """Either order of `vmap` and `grad`, against a loop over `grad`."""
    source, seed, is_grad_inside = branching_program(choices), choices.randrange(1000), choices.random() < 0.5
    function, in_axes = load(source), (0, 0, None)

    def loss(a, b, w):
        array, scalar = function(a, b, w)
        return array @ np.arange(5.0) + scalar

    def total(*args):
        return sw.vmap(loss, in_axes)(*args).sum()

    def plain(*args):
        by_a, by_w = looped(sw.grad(loss, (0, 2)), in_axes)(*args)
        return by_a, by_w if is_grad_inside else by_w.sum(0)

    mapped = sw.vmap(sw.grad(loss, (0, 2)), in_axes) if is_grad_inside else sw.grad(total, (0, 2))
    args = [numbers(7, 5, seed=seed), numbers(7, 5, seed=seed + 1), numbers(5, seed=seed)]
    return _judge(native(mapped), plain, args, f"{source}\n{is_grad_inside=} {seed=}")


def judge_numpy(choices):
    """A program of the general fuzzer, which ranges over NumPy's functions, dtypes, views and writes."""
    program = generator.generate(choices)
    (function, arguments), (seed, *sizes) = program.load(), program.calls[0]
    columns = list(zip(*(arguments(seed + 8 * k, *sizes) for k in range(3)), strict=True))
    in_axes = (0, *(0 if np.ndim(column[0]) and choices.random() < 0.6 else None for column in columns[1:]))
    args = [column[0] if axis is None else np.stack(column) for column, axis in zip(columns, in_axes, strict=True)]
    reference = Reference()
    reference.run(program.function)
    plain = looped(_with_arguments(reference.variables["f"]), in_axes)
    compiled = native(sw.vmap(_with_arguments(function), in_axes), bool(program.dynamic))
    return _judge(compiled, plain, args, f"{program.function}\n{program.arguments}\n{in_axes=} {program.calls[0]}")


def _with_arguments(function):
    """So that writes show."""

    def call(*args):
        results = function(*args)
        return *(results if type(results) is tuple else [results]), *args

    return call


def _outcome(function, args):
    try:
        return Reference.call_quietly(function, *args), None
    except Exception as error:
        return None, error


def _judge(compiled, plain, args, description):
    want, expected = _outcome(plain, args)
    # An object array holds an int that is too large, or None.
    if isinstance(expected, Ambiguous | NameError | MemoryError) or any(x.dtype == object for x in want or ()):
        return AMBIGUOUS
    got, error = _outcome(compiled, args)
    if isinstance(error, sw.GraphBreakError) and (expected or any(limit in str(error) for limit in _LIMITS)):
        return REFUSED
    if isinstance(error, RanInPython):
        return IN_PYTHON
    assert type(error) is type(expected), f"{error!r} instead of {expected!r}\n{description}"
    for ours, theirs in zip(got or (), want or (), strict=True):
        # Where the dtype depends on the path, the batch has one for all paths, taken or not.
        if re.search(r"^ +(if|for|while) ", description, re.MULTILINE) and ours.dtype != theirs.dtype:
            theirs = theirs.astype(ours.dtype)
        np.testing.assert_array_equal(ours, theirs, err_msg=description, strict=True)
    return RAISES if expected else AGREES


JUDGES = {"branching": judge_branching, "gradient": judge_gradient, "numpy": judge_numpy}


def _verdict(kind, seed):
    signal.alarm(_MAX_SECONDS)
    try:
        return JUDGES[kind](random.Random(seed))
    except AssertionError as error:
        print(error, flush=True)
        return WRONG


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=JUDGES)
    parser.add_argument("--count", type=int, default=2000, help="programs to run (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="of the first program (default: %(default)s)")
    options, counts = parser.parse_args(), collections.Counter()
    faulthandler.enable()
    child = ProcessPoolExecutor(1)
    for seed in range(options.seed, options.seed + options.count):
        try:
            verdict = child.submit(_verdict, options.kind, seed).result()
        except BrokenProcessPool:
            verdict, child = CRASHED, ProcessPoolExecutor(1)
        counts[verdict] += 1
        print(f"seed {seed}: {verdict}", flush=True)
    print(dict(counts))
    return int(WRONG in counts or CRASHED in counts)


if __name__ == "__main__":
    sys.exit(main())
