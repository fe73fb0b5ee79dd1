"""Generated simulations on grids that are large enough to be tiled. `python test_grid_programs.py 2000` runs more."""

import random
import sys

import numpy as np
import pytest
from promise import assert_same_call

import stepwell as sw

GRIDS = "abc"


class Simulation:
    """On integers, sums are exact in any order. On floats there are no sums, and every bit must be NumPy's."""

    def __init__(self, seed):
        self.is_float = seed % 3 == 2
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.shape = self.pick([(70_001,), (203, 171), (1031, 33), (41, 1100), (37, 30, 33)])
        # With few kinds of term, more programs keep to their own rows.
        self.kinds = self.random.sample(range(9), self.pick([1, 2, 4]))

    def axis(self):
        return self.random.randrange(len(self.shape))

    def window(self, cuts):
        starts = [self.random.randint(0, cut) for cut in cuts]
        return ", ".join(f"{start}:{start - cut or ''}" for start, cut in zip(starts, cuts, strict=True))

    def bounded(self, source, mask):
        return f"({source}) * 0.3 + 0.1" if self.is_float else f"({source}) & {mask}"

    def whole(self):
        total, running = ("min", "np.maximum.accumulate") if self.is_float else ("sum", "np.cumsum")
        grid, mode = self.pick(GRIDS), self.pick(["constant", "edge", "wrap", "reflect", "symmetric"])
        terms = [
            f"{grid} * iteration",
            f"{grid} + total",
            f"np.roll({grid}, {self.pick([1, -1, 2, 40, 'iteration'])}, {self.axis()})",
            f"np.pad({grid}, 1, {mode!r})[{self.window([2] * len(self.shape))}]",
            f"{grid}.{self.pick([total, 'max'])}({self.pick([-1, self.axis()])}, keepdims=True)",
            f"{running}({grid}, {self.pick([-1, self.axis()])})",
            f"np.flip({grid}, {self.axis()})",
            f"{grid}[:1]",
            f"np.sqrt(abs({grid})) / 3" if self.is_float else f"np.maximum({grid}, 3) // 2",
        ]
        return self.pick([grid, terms[self.pick(self.kinds)]])

    def statement(self):
        target, other = self.random.sample(GRIDS, 2)
        cuts = [self.pick([0, 1, 2, 2, 3]) for _ in self.shape]
        neighbours = " + ".join(f"{self.pick([target, *GRIDS])}[{self.window(cuts)}]" for _ in range(3))
        value = self.bounded(f"{target} + {self.whole()} - {self.whole()}", 15)
        update, total = ("-=", "max") if self.is_float else ("^=", "sum")
        return self.pick(
            [
                *[f"{target} = {value}"] * 3,
                *[f"{target}[{self.window(cuts)}] {self.pick(['=', update])} {self.bounded(neighbours, 15)}"] * 3,
                f"{target}[...] = {value}",
                f"{target}, {other} = {value}, {self.bounded(f'{other} - {target}', 7)}",
                f"{target}, {other} = {other}, {target}",
                f"{target}[{self.pick(['0', '-1', '..., 0'])}] = iteration",
                "total = " + self.bounded(f"total + ({target} * {self.whole()}).{total}() + {other}.min()", 7),
            ]
        )

    def source(self):
        before = self.pick([[], ["a = a + 1"], ["b = c = np.zeros_like(a)"], ["a, b = a.copy(), b * 2"]])
        body = [f"    {self.statement()}" for _ in range(self.pick([1, 1, 2, 2, 3, 5]))]
        after = self.pick([[], ["a += 1"]])
        lines = [
            "total = np.float64(1)" if self.is_float else "total = np.int64(1)",
            *before,
            "for iteration in range(iterations):",
            *body,
            *after,
            "return a, b, c, total",
        ]
        return "\n    ".join(["def simulate(a, b, c, iterations):", *lines])


def check(seed):
    simulation, names = Simulation(seed), {"np": np}
    exec(source := simulation.source(), names)
    dynamic, is_aliased, iterations = simulation.pick([False, True]), seed % 7 == 0, simulation.pick([0, 1, 5, 6, 35])

    def arguments():
        rng, shape = np.random.default_rng(seed), (3, *simulation.shape)
        a, b, c = rng.random(shape) if simulation.is_float else rng.integers(0, 16, shape)
        return a.copy(), b, b if is_aliased else c.copy(), iterations

    try:
        plain = names["simulate"]
        results = assert_same_call(sw.compile(plain, fullgraph=True, dynamic=dynamic), plain, arguments)
        if simulation.is_float:
            with np.errstate(all="ignore"):
                np.testing.assert_equal(results, plain(*arguments()))
    except Exception as error:
        error.add_note(f"seed {seed}, shape {simulation.shape}, {iterations} iterations, {dynamic=}:\n{source}")
        raise


@pytest.mark.parametrize("seed", range(16))
def test_a_generated_simulation(seed):
    check(seed)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1])):
        check(seed)
