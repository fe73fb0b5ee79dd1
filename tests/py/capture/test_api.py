"""`compile` as a decorator, its options and backends, `explain`, and what happens when the compiler fails."""

import functools
import inspect
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import agree, counts, vector

import stepwell as sw
from stepwell.frontend import api

X = vector()


@sw.compile(fullgraph=True)
def documented(x, /, scale=2, *rest, shift=0, **more):
    """Scales."""
    return x * scale + shift, rest, more


def test_the_decorator_keeps_name_docstring_and_signature():
    assert (documented.__name__, documented.__doc__) == ("documented", "Scales.")
    assert str(inspect.signature(documented)) == "(x, /, scale=2, *rest, shift=0, **more)"
    result, rest, more = documented(X, 3, 4, shift=1, x=5, fn=6, a0=7)
    assert (result[0], rest, more) == (4.0, (4,), {"x": 5, "fn": 6, "a0": 7})
    with pytest.raises(TypeError, match=r"documented\(\) missing 1 required positional argument: 'x'"):
        documented()
    assert pickle.loads(pickle.dumps(documented)) is documented


def test_methods_and_other_callables():
    class Model:
        factor = 2

        @sw.compile(fullgraph=True)
        def apply(self, x):
            return x * self.factor

        @sw.compile(fullgraph=True)
        @classmethod
        def of_class(cls, x):
            return x * cls.factor

        def __call__(self, x):
            return x * self.factor

    model = Model()
    others = (model, model.__call__, functools.partial(np.multiply, 2))
    for compiled in (model.apply, Model.of_class, *(sw.compile(each, fullgraph=True) for each in others)):
        np.testing.assert_array_equal(compiled(X), X * 2)
        assert counts(compiled) == (1, 0)


def test_users_text_stays_text():
    key = "'\"\n{0}\\ ]; raise SystemExit #"
    agree(lambda x, table: x * getattr(table[key], "real"), lambda: (X, {key: 2, "\0": key}), fullgraph=True)  # noqa: B009


@pytest.mark.parametrize(
    ("options", "error"), [({"backend": "tpu"}, ValueError), ({"backend": 3}, ValueError), ({"dynamic": 1}, TypeError)]
)
def test_bad_options_are_refused(options, error):
    with pytest.raises(error, match=r"backend|dynamic"):
        sw.compile(abs, **options)


@pytest.mark.parametrize("decorator", [sw.compile, sw.disable, sw.nonstrict_trace, sw.explain])
def test_only_callables_are_taken(decorator):
    with pytest.raises(TypeError, match="takes a callable, not int"):
        decorator(3)


def test_a_backend_gets_the_graph_and_replaces_it():
    seen = []

    def backend(graph, example_inputs):
        seen.append((graph, example_inputs))
        return lambda *inputs: [output + 100 for output in graph(*inputs)]

    assert sw.compile(lambda x: x * 2, backend=backend)(X)[0] == 102
    ((graph, (example,)),) = seen
    assert "sw.mul" in str(graph) and graph.op_count == len(graph.inputs) == 1 and example is X


def test_lower_runs_nothing():
    log = []
    compiled = sw.compile(lambda x, k=2: log.append(1) or x * k)
    assert "sw.mul" in compiled.lower(X, k=3).ir("sw")
    assert compiled.lower(X).cache_key != compiled.lower(X, 3).cache_key
    assert not log and counts(compiled) == (0, 0)


def test_reset_forgets_compiled_code():
    counter = sw.testing.CompileCounter()
    compiled = agree(lambda x: x + 1, backend=counter)
    sw.reset()
    assert compiled(X)[0] == 2 and counter.frame_count == 2


def test_an_internal_error_runs_plain_python_with_one_warning():
    def broken(graph, example_inputs):
        raise RuntimeError("a bug")

    with pytest.warns(sw.StepwellWarning, match="a bug") as caught:
        compiled = sw.compile(lambda x: x + 1, backend=broken)
        assert [compiled(vector(size))[0] for size in (2, 3)] == [2, 2]
    assert len(caught) == 1
    with pytest.raises(sw.CompileError, match="a bug"):
        sw.compile(lambda x: x + 1, backend=broken, fullgraph=True)(X)


def test_a_newer_python_runs_the_plain_function(monkeypatch):
    monkeypatch.setattr(api, "NEWEST_PYTHON", (3, 10))
    with pytest.warns(sw.StepwellWarning, match="plain Python") as caught:
        functions = [sw.compile(lambda x: x + 1) for _ in range(2)]
    assert len(caught) == 1 and functions[0](1) == 2 and counts(functions[0]) == (0, 0)


def test_threads_share_one_compile():
    @sw.compile
    def work(x):
        y = x * 2
        sw.graph_break()
        return y + 1

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda k: work(X + k)[0], range(64)))
    assert results == [2 * k + 3 for k in range(64)]
    assert counts(work) == (2, 1)


def test_importing_and_decorating_do_not_load_mlir():
    program = "import sys, stepwell.tree, stepwell.testing; stepwell.compile(abs); assert 'mlir' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_explain(capsys):
    def mixed(x, rng):
        y = x * 2 + rng.random(4)
        print("halfway")
        return y + 1

    explanation = sw.explain(mixed, X, np.random.default_rng(0))
    assert repr(explanation) == "mixed: 2 graphs, 1 graph break, 1 fallback"
    printed = capsys.readouterr().out
    for part in (
        'print("halfway")',
        "a call of print",
        "hint: print outside",
        "rng.random(4)",
        "sw.mul",
        "x has shape (4,)",
    ):
        assert part in printed
