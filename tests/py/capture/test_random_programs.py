"""Generated programs with breaks, object state and exceptions at random places agree with plain Python."""

import os
import textwrap
import types
import warnings

import numpy as np
from harness import observe
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from promise import assert_equal

import stepwell as sw

NUMBERS = ["s", "n", "1", "0.5", "x[0]", "x[n % 4]", "box.count", "len(items)", "table['k']", "cell()", "x.sum()"]
CONDITIONS = ["x[0] > 2", "s < x[1]", "n % 2", "box.count > 1", "flag", "'extra' in table", "0 < x[2] < 5"]
SIMPLE = [
    *("x = x * 0.5 + {0}", "x[1] = {0}", "x += {0}", "s = {0} - {1}", "n += 1", "x, box.array = box.array, x"),
    *("box.count += 1", "box.array = x + {0}", "table['k'] = {0}", "table['extra'] = 1", "table.pop('extra', None)"),
    *("items.append({0})", "items[0] = {0}", "s = bump({0})", "s = helper(x, box, {0})", "s = sum(v * {0} for v in x)"),
    *(
        "print({0})",
        "print(f'{{{0}:.3f}}', n)",
        "sw.graph_break()",
        "s = hidden({0})",
        "s = max([{0} + k for k in (1, 2)])",
    ),
    *(
        "s = x[n]",
        "s = 1 / n",
        "s = items[n]",
        "assert {2}, 'no'",
        "if {2}: raise KeyError('k')",
        "if {2}: return s, {0}",
    ),
    *("s = {0} if {2} else {1}", "s = ({2}) and {0}", "for value in numbers(box): s += value"),
    *("box.kept = iter(items)", "s = next(box.kept, s)", "table = dict(table)", "items = items[:2]", "items.reverse()"),
    *("x = x[::-1]", "box.array[0] = {0}", "s = (lambda a=s: a + {0})()", "s = getattr(box, 'spare', {0})"),
    *("box.spare = {0}", "s = hasattr(s, 'sum') + isinstance(s, float)", "s, n = n, 1", "print(x is box.array)"),
]
COMPOUND = [
    *("if {2}:\n{3}", "if {2}:\n{3}\nelse:\n{4}", "with Scope(items):\n{3}"),
    *("try:\n{3}\nexcept (LookupError, ZeroDivisionError) as error:\n    print(type(error))\n{4}",),
    *("try:\n{3}\nexcept AssertionError:\n{4}", "try:\n{3}\nfinally:\n    box.count += 1"),
]
LOOPS = [
    *("for i, s in zip(range(3), items):\n{3}", "for s in numbers(box):\n{3}", "for s in list(table.values()):\n{3}"),
    *("for i in range(2):\n{3}", "for i in range(6):\n{3}", "for s in x:\n{3}\nelse:\n    n = 0"),
    *(
        "for i, s in enumerate([1.0, 2.0, 3.0]):\n{3}",
        "while n < 5 and ({2}):\n    n += 1\n    fuel -= 1\n    if fuel < 0: break\n{3}",
    ),
]
FRAME = """
class Scope:
    def __init__(self, items): self.items = items
    def __enter__(self): self.items[0] += 1
    def __exit__(self, kind, *_):
        self.items[0] *= 2
        return kind is KeyError
hidden = sw.disable(lambda value: value + 1)
def numbers(box):
    yield 1.0
    box.count += 1
    yield 2.0
def helper(x, box, s):
    if box.count > 2:
        print("helper")
    return s + x[3] if x[3] > s else s
def program(x, box, items, table, flag):
    s, n, total, fuel = 1.0, 0, 0.0, 9
    def cell(): return total
    def bump(by):
        nonlocal total
        total += by
        return total
{}
    return x, s, n, total
"""

conditions = st.recursive(
    st.sampled_from(CONDITIONS),
    lambda inner: st.builds(str.format, st.sampled_from(["{} and {}", "{} or {}", "not ({}) or {}"]), inner, inner),
    max_leaves=3,
)


@st.composite
def blocks(draw, depth, in_loop=False):
    def statement():
        choices = SIMPLE + ["if {2}: break", "if {2}: continue"] * 3 * in_loop
        template = draw(st.sampled_from(COMPOUND + LOOPS if depth and draw(st.booleans()) else choices))
        inner = [
            draw(blocks(depth - 1, in_loop or template in LOOPS)) if f"{{{k}}}" in template else "" for k in (3, 4)
        ]
        numbers = [draw(st.sampled_from(NUMBERS)) for _ in range(2)]
        if "print(f" in template:
            numbers[0] = numbers[0].replace("'", '"')
        return template.format(*numbers, draw(conditions), *inner)

    return textwrap.indent("\n".join(statement() for _ in range(draw(st.integers(1, 3)))), "    ")


def outcome(function, start, flag):
    box = types.SimpleNamespace(count=start, array=np.ones(4), kept=iter([]))
    args = np.arange(4.0) * (start - 1) + start, box, [1.0, 2.0], {"k": 0.25}, flag
    return observe(function, *args), args[0], {**vars(box), "kept": list(box.kept)}, args[2:]


@settings(
    max_examples=int(os.environ.get("CAPTURE_EXAMPLES", 40)),
    derandomize="CAPTURE_EXAMPLES" not in os.environ,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(blocks(3), st.sampled_from([None, True]))
def test_a_random_program_agrees_with_python(body, dynamic):
    namespace = {"sw": sw}
    exec(FRAME.format(body), namespace)
    compiled = sw.compile(namespace["program"], dynamic=dynamic)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*(keeps breaking|was compiled)", sw.StepwellWarning)
        for start, flag in ((0, True), (3, True), (2, False)):
            assert_equal(outcome(compiled, start, flag), outcome(namespace["program"], start, flag))
