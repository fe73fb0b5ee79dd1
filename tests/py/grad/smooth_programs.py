"""Generated programs with views, writes, branches and loops, whose derivatives are held against finite differences.

Run this file for a long campaign: `python tests/py/grad/smooth_programs.py --count 5000 --seed 1`.
"""

import argparse
import copy
import math
import string
import textwrap
from typing import NamedTuple

import hypothesis
import numpy as np
from differences import STEP, TOLERANCE, along_gradient, assert_close, moved, slope, uniform, weighted_sum
from hypothesis import strategies as st

import stepwell as sw

# In a template, a capital letter stands for an expression or statement of that sort, drawn anew each time. The vectors
# u, v, w and c have one length, which is that of both axes of m. c and the integers p and n are not differentiated.
LEAVES = {
    "V": ["u", "v", "w", "c", "m[{I}]", "m[:, {I}]", "u[::-1]", "v[p]", "w[::-1]"],
    "S": ["s", "t", "u[{I}]", "v[{I}]", "w[{I}]", "m[{I}, {I}]", "0.75"],
    "M": ["m", "m.T", "m[::-1]"],
}
COMPOUNDS = {
    "V": [
        *("({V} + {V})", "({V} - {S})", "({V} * {V})", "({S} * {V})", "({V} / (2 + damp({V})))", "(-{V})"),
        *("np.sin({V})", "np.tanh({V})", "np.exp(damp({V}))", "np.sqrt(1 + {V} ** 2)", "np.abs({V} - 0.013)"),
        *("np.maximum({V}, {V} + 0.017)", "np.where({V} > 0.137, {V}, {V})", "np.clip({V}, -0.61, 0.59)"),
        *(
            "({M} @ {V})",
            "({V} @ {M})",
            "{M}.sum(axis=0)",
            "{M}.max(axis=1)",
            "{M}.prod(axis=0)",
            "np.diag({M}).copy()",
        ),
        *("np.cumsum({V})", "np.cumprod(damp({V}))", "np.maximum.accumulate({V})", "np.sort({V})", "{V}.copy()"),
        *("np.roll({V}, {I})", "np.concatenate([{V}[2:], {V}[:2]])", "np.full(len(c), {S})", "{V}[p]", "{V}[::-1]"),
        *("({V} if {B} else {V})", "np.logaddexp({V}, {V})", "np.convolve({V}, {V}[:3], 'same')"),
    ],
    "S": [
        *("({S} + {S})", "({S} * {S})", "({S} / (1 + {S} ** 2))", "math.sin({S})", "np.tanh({S})", "float({S})"),
        *("{V}.sum()", "{V}.mean()", "{V}.max()", "{V}.prod()", "({V} @ {V})", "{V}[{I}]", "{V}[:{I}].sum()"),
        *("{M}.min()", "np.trace({M})", "max({S}, {S} + 0.019)", "({S} if {B} else {S})", "{V}[c > 0].sum()"),
        *("({V}[{I}:] ** 2).sum()", "{V}.var()"),
    ],
    "M": ["np.outer({V}, {V})", "({M} * {V})", "({M} + {M})", "damp({M} @ {M})", "{M}[p]", "{M}[:, p]"],
}
SIMPLE = [
    *("{N} = {V}", "{N} = damp({V})", "u, v = v, u", "u, v, w = v, w, u", "{N} = {N}[::-1]", "m = damp({M})"),
    *("{T} = damp({S})", "{T} = {T} + damp({S})", "m = m.T", "{N} = np.zeros(len(c))"),
    *("{N}[:] = damp({V})", "{N} += damp({V})", "{N} *= 1 - damp({V})", "{N}[1:] = {V}[:-1]", "{N}[::2] = {S}"),
    *("{N}[1:-1] += 0.3 * damp({V}[2:] - {V}[:-2])", "{N}[{I}] = damp({S})", "{N}[{I}] *= 1 - damp({S})"),
    *("{N}[:{I}] *= 1 - damp({S})", "{N}[{I}:] = damp({S})", "{N}[p] = damp({V})", "{N}[p] += damp({V})"),
    *("np.add.at({N}, p, damp({V}))", "np.multiply.at({N}, p, 1 - damp({V}))", "{N}[{V} > 0.137] = damp({S})"),
    *("m[{I}] = damp({V})", "m[:, {I}] += damp({V})", "m[{I}, {I}] = damp({S})", "m[1:, 1:] = m[:-1, :-1]"),
    *("np.tanh({V}, out={N})", "m *= 1 - damp({V})", "{N}.sort()"),
]
FIXED = {
    "N": ["u", "v", "w"],
    "T": ["s", "t"],
    "B": ["{S} > 0.137", "{S} < -0.071", "{I} % 2 == 0", "n > 2", "({V} > 0.437).any()"],
}
RANGES = ["range(n)", "range(2)", "range(len(c))", "range({I})", "range(n - 1, -1, -1)", "range(1, len(c), 2)"]
RESULT = "return weighted_sum((u, v, w, m, s, t))"
ARGNUMS = (0, 1, 2, 3)
SETTINGS = hypothesis.settings(deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck))


def damp(x):
    """Keeps values small, and compiles faster than a sine."""
    return 2 * x / (1 + x * x)


class Writer:
    def __init__(self, draw, budget):
        """After about `budget` statements, blocks get as short as they can be."""
        self.draw, self.budget = draw, budget
        self.counters = []

    def pick(self, options):
        return self.draw(st.sampled_from(options))

    def fill(self, template, depth=2):
        pieces = string.Formatter().parse(template)
        return "".join(text + (self.expression(sort, depth) if sort else "") for text, sort, _, _ in pieces)

    def expression(self, sort, depth):
        if sort == "I":
            return self.pick([*(f"({name} % len(c))" for name in self.counters * 3), "0", "2", "(n % 3)", "p[1]"])
        if sort in FIXED:
            return self.fill(self.pick(FIXED[sort]), depth - 1)
        is_compound = depth > 0 and self.draw(st.booleans())
        return self.fill(self.pick((COMPOUNDS if is_compound else LEAVES)[sort]), depth - 1)

    def block(self, depth, least=1):
        count = self.draw(st.integers(least, least + 2))
        return "\n".join(self.statement(depth) for number in range(count) if not number or self.budget > 0)

    def suite(self, depth):
        return textwrap.indent(self.block(depth - 1), "    ")

    def statement(self, depth):
        self.budget -= 1
        kinds = (
            ["simple"] * 4
            + ["if", "for", "for", "while"] * (depth > 0 and self.budget > 0)
            + ["leave"] * bool(self.counters)
        )
        match self.pick(kinds):
            case "simple":
                return self.fill(self.pick(SIMPLE))
            case "leave":
                return self.fill("if {B}:\n    " + self.pick(["break", "continue", "return {S}"]))
            case "if":
                text = f"{self.fill('if {B}:')}\n{self.suite(depth)}"
                return f"{text}\nelse:\n{self.suite(depth)}" if self.draw(st.booleans()) else text
            case kind:
                return self.loop(kind, depth)

    def loop(self, kind, depth):
        name = "ijk"[len(self.counters)]
        if kind == "for":
            head = self.fill(f"for {name} in {self.pick(RANGES)}:")
        else:
            head = self.fill(f"{name} = 0\nwhile {name} < n and ({name} < 1 or {{B}}):\n    {name} += 1")
        self.counters.append(name)
        body = self.suite(depth)
        self.counters.pop()
        return f"{head}\n{body}"


class Program(NamedTuple):
    source: str
    length: int
    seed: int
    dynamic: bool
    transform: str

    def __repr__(self):
        return f"{self.source}\n# {self[1:]}"

    def function(self):
        names = {"np": np, "math": math, "damp": damp, "weighted_sum": weighted_sum}
        exec(self.source, names)
        return names["f"]

    def arguments(self):
        rng, n = np.random.default_rng(self.seed), self.length
        u, v, c = rng.uniform(-1, 1, (3, n))
        return u.copy(), v.copy(), rng.uniform(-1, 1, (n, n)), rng.uniform(), c, rng.integers(n, size=n), n - 1


@st.composite
def programs(draw):
    transform = draw(st.sampled_from(["grad", "grad", "grad", "vjp", "second", "jvp"]))
    statements = Writer(draw, budget=3 if transform == "second" else 6).block(depth=2, least=2)
    # c is copied, so that a name for it can be written to.
    body = f"c = c.copy()\nw = u * c\nt = s * s\n{statements}\n{RESULT}"
    source = f"def f(u, v, m, s, c, p, n):\n{textwrap.indent(body, '    ')}"
    return Program(source, draw(st.integers(4, 6)), draw(st.integers(0, 99)), draw(st.booleans()), transform)


def by_pullback(function):
    def value_and_grad(u, v, m, s, c, p, n):
        value, pullback = sw.vjp(lambda *primals: function(*primals, c, p, n), u, v, m, s)
        return value, pullback(1.0)

    return value_and_grad


def by_columns(function):
    def twice(*args):
        return (function(*args),) * 2

    return lambda *args: sw.jacfwd(twice, ARGNUMS, has_aux=True)(*args)[::-1]


def check(program):
    """Returns False if the program has no verdict: it is not smooth at its arguments, or cannot be captured whole."""
    function, args = program.function(), program.arguments()

    def compiled(function):
        return sw.compile(function, fullgraph=True, dynamic=program.dynamic)

    plain = reference = function
    if program.transform == "second":
        function = along_gradient(function, ARGNUMS)
        reference = compiled(function)
    transform = {"vjp": by_pullback, "jvp": by_columns}.get(program.transform)
    ours = compiled(transform(function) if transform else sw.value_and_grad(function, ARGNUMS))
    try:
        value, gradients = ours(*copy.deepcopy(args))
    except sw.GraphBreakError:
        if sw.explain(plain, *args).breaks:
            return False
        raise
    expected = {position: smooth_slope(reference, args, position) for position in ARGNUMS}
    if None in expected.values():
        return False
    assert_close(value, reference(*copy.deepcopy(args)), "value")
    for position, want in expected.items():
        assert_close((gradients[position] * direction(args[position])).sum(), want, f"by argument {position}")
    return True


def direction(argument):
    return uniform(*np.shape(argument), seed=7)


def smooth_slope(function, args, position):
    """The slope in a random direction, or None near a kink or a jump, where it depends on the step or the side."""

    def along(h):
        return function(*moved(args, position, h * direction(args[position])))

    coarse, fine = slope(along), slope(along, STEP / 4)
    bends = [(along(h) + along(-h) - 2 * along(0)) / h for h in (STEP, STEP / 4)]
    limit = TOLERANCE * max(1, abs(fine))
    return fine if abs(coarse - fine) < limit / 10 and abs(bends[0] - 4 * bends[1]) < limit * 10 else None


def campaign(count, seed):
    """How many distinct programs agreed, and how many were drawn. Hypothesis shrinks and raises any failure."""
    verdicts = {}

    @hypothesis.seed(seed)
    @hypothesis.settings(SETTINGS, max_examples=count)
    @hypothesis.given(programs())
    def run(program):
        verdicts[program] = check(program)

    run()
    return sum(verdicts.values()), len(verdicts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=2000, help="programs to run (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="chooses the programs (default: %(default)s)")
    print("{} of {} programs agree; the others had no verdict".format(*campaign(**vars(parser.parse_args()))))
