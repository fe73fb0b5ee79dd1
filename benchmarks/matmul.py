"""Races matmuls against NumPy's BLAS and torch's. Run it as `python -m benchmarks.matmul`."""

import statistics
from typing import NamedTuple

import numpy as np

from .measuring import describe_machine, in_child, steady_seconds, table_row, with_progress


class Case(NamedTuple):
    """An `n` in `layout` is a plain operand, and a `t` a transposed one."""

    rows: int
    depth: int
    columns: int
    layout: str = "nn"

    def operands(self, dtype: str) -> tuple[np.ndarray, ...]:
        rng, shapes = np.random.default_rng(0), [(self.rows, self.depth), (self.depth, self.columns)]
        orders = ["C" if letter == "n" else "F" for letter in self.layout]
        return tuple(np.asarray(rng.random(shape), dtype, order) for shape, order in zip(shapes, orders, strict=True))

    def __str__(self) -> str:
        return f"{self.rows}x{self.depth}x{self.columns} {self.layout}"


CASES = [
    *(Case(n, n, n) for n in (256, 512, 1024, 2048)),
    *(Case(rows, 1024, 1024, layout) for rows in (1, 4, 32) for layout in ("nn", "nt")),
    *(Case(768, 768, 768, layout) for layout in ("tn", "nt", "tt")),
    Case(251, 523, 131),
    Case(1001, 333, 777),
]


def seconds(contender: str, dtype: str) -> list[float]:
    operands = (case.operands("float32" if dtype == "bfloat16" else dtype) for case in CASES)
    if contender == "numpy":
        return [steady_seconds(np.matmul, pair) for pair in operands]
    if contender == "stepwell" and dtype != "bfloat16":
        import stepwell

        return [steady_seconds(stepwell.compile(lambda a, b: a @ b, fullgraph=True), pair) for pair in operands]
    import torch

    times = []
    for pair in operands:
        torch.compiler.reset()
        multiply = torch.mm if contender == "torch" else torch.compile(lambda a, b: a @ b, backend="stepwell")
        times.append(steady_seconds(multiply, tuple(torch.from_numpy(x).to(getattr(torch, dtype)) for x in pair)))
    return times


def main() -> None:
    print(describe_machine(["stepwell", "numpy", "torch"]))
    print("Stepwell's GFLOP/s, and (its speed over that of the faster BLAS)\n")
    peers = {"float32": ["numpy", "torch"], "float64": ["numpy", "torch"], "bfloat16": ["torch"]}
    ours, speed_ups = {}, {}
    for dtype in with_progress(list(peers), "types"):
        ours[dtype] = np.array(in_child(seconds, "stepwell", dtype))
        speed_ups[dtype] = np.min([in_child(seconds, peer, dtype) for peer in peers[dtype]], axis=0) / ours[dtype]
    print(table_row("", peers))
    for k, case in enumerate(CASES):
        billions = 2e-9 * case.rows * case.depth * case.columns
        print(table_row(str(case), (f"{billions / ours[dtype][k]:.0f} ({speed_ups[dtype][k]:.2f})" for dtype in peers)))
    print(table_row("geometric mean", (f"({statistics.geometric_mean(speed_ups[dtype]):.2f})" for dtype in peers)))


if __name__ == "__main__":
    main()
