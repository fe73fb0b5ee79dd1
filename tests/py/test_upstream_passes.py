"""Upstream's `cse` and `canonicalize` between any two of our passes leave the result right and the code vectorised."""

import re
from dataclasses import dataclass

import numpy as np
import pytest
from promise import assert_same_call

import stepwell as sw
from stepwell.frontend import caching
from stepwell.frontend.tracing.finished.captured import CapturedGraph
from stepwell.passes import pipelines
from stepwell.passes.base import Pass, run_upstream
from stepwell.passes.importing import Normalize
from stepwell.passes.llvm import codegen
from stepwell.passes.target import find_target


def variance(x):
    return ((x - x.sum(1, keepdims=True)) ** 2).sum(1), x.sum(1), x.copy()


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def layers(x):
    w = x[:72]
    for _ in range(2):
        x = np.tanh(x[:80] @ w / 72) + 1
    return x, x.T @ x


def heat(x):
    old, new = x.copy(), x.copy()
    for _ in range(20):
        new[1:-1, 1:-1] = (old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:]) / 4
        old, new = new, old
    return old


def choice(x):
    a, b = x + 1, x * 2
    c = a if x[0, 0] > 0 else b
    c[3] = 7
    return a, b, c.sum(0)


def elements(x):
    total = 0
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            x[i, j] = x[i, j] * 2 + i
            total += i ^ j
    return total


def ranks(x):
    return np.sort(x, axis=1)[:, :5], np.argmax(x, axis=0), np.cumsum(x, axis=0)


def tables(x):
    bins = (np.abs(x) * 3).astype(np.int32) % 4
    return np.array([1.5, 2.5, 3.5, 4.5], x.dtype)[bins] * x, np.bincount(bins.ravel(), minlength=4)


def masks(x):
    none = np.zeros(x.shape, int)
    return (
        (none * x.astype(int)).sum(axis=1),
        (none & x.astype(int)).all(),
        x - 0.0,
        x[x > 1].sum(),
        np.where(x > 0, x, 0).astype(np.float16),
        (x > 3).any(axis=1),
    )


def borders(x):
    return np.roll(x, 1, axis=1) - np.pad(x, ((1, 0), (0, 0)))[:-1], np.concatenate([x, x + 1]) * 2


def converge(x):
    while np.abs(x).max() > 0.5:
        x = x * 0.75
    return x


def spectrum(x):
    return np.abs(np.fft.rfft(x[:, :64], axis=1)) ** 2


PROGRAMS = [variance, softmax, layers, heat, choice, elements, ranks, tables, masks, borders, converge, spectrum]


@dataclass(frozen=True)
class Upstream(Pass):
    name = "upstream"
    pipeline: str

    def run(self, module):
        run_upstream(module, self.pipeline)


def arguments():
    return (np.random.default_rng(0).standard_normal((300, 72)),)


def width(llvm_ir, backend):
    """How much of the code works on many elements at once."""
    return len(
        re.findall(
            r"= (?:load|call|fadd|fmul) .*<(?:[2-9]|\d\d+) x " if backend == "cpu" else "stepwell_kernel", llvm_ir
        )
    )


def insertions(text, steps):
    """One of upstream's passes at each position where that changes the IR, and then at all.

    Yields a label, the IR at that position, and the passes from there on.
    """
    yield "everywhere", text, [each for step in steps for each in (Upstream("canonicalize,cse"), Normalize(), step)]
    seen = {text}
    for position, step in enumerate(steps):
        for name in ("cse", "canonicalize"):
            if (changed := pipelines.lowered(text, [Upstream(name)], str)) not in seen:
                seen.add(changed)
                yield f"{name} before {step.name}", changed, [Normalize(), *steps[position:]]
        seen.add(text := pipelines.lowered(text, [step], str))


@pytest.mark.parametrize("backend", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_every_position(program, backend, monkeypatch):
    texts, usual = [], CapturedGraph.object_code
    monkeypatch.setattr(CapturedGraph, "object_code", lambda graph: texts.append(graph.simplify()) or usual(graph))
    sw.compile(program, backend=backend, fullgraph=True)(*arguments())
    text, steps = texts[0].nameless_text, pipelines.steps_to("llvm", backend=backend)
    checked, usual_width = set(), width(pipelines.lowered(text, steps, codegen.llvm_ir), backend)
    for label, changed, rest in insertions(text, steps):
        if (llvm_ir := pipelines.lowered(changed, rest, codegen.llvm_ir)) in checked:
            continue
        checked.add(llvm_ir)
        assert width(llvm_ir, backend) >= 0.6 * usual_width > 0, label
        code = caching.Code(codegen.object_code(llvm_ir, find_target()), False)
        monkeypatch.setattr(CapturedGraph, "object_code", lambda graph, code=code: code)
        given, own = arguments(), arguments()
        got, want = sw.compile(program, backend=backend, fullgraph=True)(*given), program(*own)
        for a, b in zip(sw.tree.flatten((got, given))[0], sw.tree.flatten((want, own))[0], strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-11, atol=1e-11, strict=True, err_msg=label)


@pytest.mark.parametrize("stage", ["sw", "linalg", "vector", "llvm"])
@pytest.mark.parametrize("program", [variance, choice])
def test_as_a_users_pass(program, stage):
    step = type("AtStage", (Upstream,), {"stage": stage})("canonicalize,cse")
    fast = sw.compile(program, passes=[step], fullgraph=True)
    assert_same_call(fast, program, lambda: (np.round(arguments()[0] * 8),))
    assert "vector<" in fast.lower(*arguments()).ir("vector")
