"""Compiles a softmax, checks it against NumPy, shows each stage on the way down, and times the two."""

import inspect
import re
import textwrap
import time
import timeit

import numpy as np

import stepwell as sw

WIDTH = 116


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


# For each stage: what it shows, where its excerpt begins, and how many lines that has.
EXCERPTS = {
    "sw": ("the captured graph", r"func\.func", 12),
    "linalg": ("subtraction, exponential and sum have fused into one loop nest", r":2 = linalg\.generic", 7),
    "vector": ("a kernel that threads share, on this CPU's vectors", r"math\.exp", 8),
    "llvm": ("the exponential is an inline polynomial", r"llvm\.intr\.fma|llvm\.call @exp", 8),
    "asm": ("the machine code", r"vfmadd|fmla|call.*exp", 12),
}


def excerpt(text: str, start: str, length: int) -> str:
    lines = text.expandtabs().splitlines()
    first = next((number for number, line in enumerate(lines) if re.search(start, line)), 0)
    shown = textwrap.dedent("\n".join(lines[first : first + length])).splitlines()
    return "\n".join(f"    {line if len(line) <= WIDTH else line[: WIDTH - 3] + '...'}" for line in shown)


def best_seconds(function, x: np.ndarray) -> float:
    return min(timeit.repeat(lambda: function(x), number=1, repeat=20))


def main() -> None:
    x = np.random.default_rng(0).standard_normal((4096, 1000), dtype=np.float32)
    compiled = sw.compile(softmax, fullgraph=True)
    start = time.perf_counter()
    got = compiled(x)
    first_call = time.perf_counter() - start
    want = softmax(x)
    np.testing.assert_allclose(got, want, rtol=1e-5, strict=True)
    plain, fast = best_seconds(softmax, x), best_seconds(compiled, x)

    print(f"Python\n{textwrap.indent(inspect.getsource(softmax), '    ')}")
    lowered = compiled.lower(x)
    for stage, (caption, pattern, length) in EXCERPTS.items():
        text = lowered.ir(stage)
        print(f'.ir("{stage}"), {len(text.splitlines())} lines: {caption}\n{excerpt(text, pattern, length)}\n')
    print(f"Agrees with NumPy on {x.shape} {x.dtype}: the largest relative error is {np.abs(got / want - 1).max():.1e}")
    print(f"NumPy     {plain * 1e3:7.2f} ms")
    print(f"Stepwell  {fast * 1e3:7.2f} ms, {plain / fast:.1f} times as fast, after a first call of {first_call:.2f} s")


if __name__ == "__main__":
    main()
