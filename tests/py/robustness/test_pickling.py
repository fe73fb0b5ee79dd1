"""A compiled function pickles wherever the plain one does, and acts as a function."""

import copy
import functools
import inspect
import pickle

import cloudpickle
import numpy as np
import pytest
from promise import assert_equal
from scripted import run_script
from workloads import Layer, Point, decorated, picked, plain, slope, solved

import stepwell as sw

X = np.arange(4.0)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_decorated_function_pickles_by_name(protocol):
    assert pickle.loads(pickle.dumps(decorated, protocol)) is decorated
    assert_equal(pickle.loads(pickle.dumps(Layer().shifted, protocol))(X), 2 * X)


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
@pytest.mark.parametrize("target", [plain, functools.partial(plain, scale=3.0), Layer(), Layer().forward, np.sin])
def test_round_trip_after_a_call(pickler, target):
    compiled = sw.compile(target, fullgraph=True)
    compiled(X)
    loaded = pickle.loads(pickler.dumps(compiled))
    assert_equal(loaded(X), target(X))
    assert loaded.stats.graphs == 1


def test_options_travel():
    with pytest.raises(sw.GraphBreakError):
        pickle.loads(cloudpickle.dumps(sw.compile(lambda x: print(x), fullgraph=True)))(X)


def test_a_function_that_arrives_again_is_not_captured_again():
    data = pickle.dumps(sw.compile(plain, dynamic=True))
    pickle.loads(data)(X)
    assert pickle.loads(data).stats.graphs == 1
    assert pickle.loads(pickle.dumps(sw.compile(plain, dynamic=False))).stats.graphs == 0


def test_an_object_that_holds_its_compiled_method():
    loaded = pickle.loads(pickle.dumps(Layer()))
    loaded.weight = -X
    assert_equal(loaded.fast(X), -X * X)


def test_a_deep_copy_follows_the_copied_object():
    copied = copy.deepcopy(Layer())
    copied.weight = -X
    assert_equal(copied.fast(X), -X * X)
    assert copy.deepcopy(decorated) is copy.copy(decorated) is decorated


def test_closures_and_recursion_by_value():
    offset = np.ones(4)

    @sw.compile(fullgraph=True)
    def power(x, n=3):
        return offset if n == 0 else x * power(x, n - 1)

    assert_equal(pickle.loads(cloudpickle.dumps(power))(X), X**3)


def test_it_reads_as_a_function():
    compiled = sw.compile(plain)
    assert inspect.getfullargspec(compiled) == inspect.getfullargspec(plain)
    assert inspect.getsource(compiled) == inspect.getsource(plain)
    assert_equal(sw.compile(lambda layer: layer.shifted(X) + decorated(X), fullgraph=True)(Layer()), 2 * X + plain(X))


def test_transforms_pickle_as_their_functions_do():
    assert pickle.loads(pickle.dumps(slope)) is slope
    for made in (sw.vmap(plain), sw.vmap(sw.value_and_grad(np.sin)), sw.compile(sw.vmap(slope)), sw.vjp(plain, X)[1]):
        assert_equal(pickle.loads(pickle.dumps(made))(X), made(X))
    assert inspect.signature(sw.vmap(plain)) == inspect.signature(plain)


def test_a_new_transform_of_the_same_function_needs_no_new_graph():
    compiled = sw.compile(lambda function, x: function(x), fullgraph=True)
    for _ in range(2):
        assert_equal(compiled(sw.vmap(np.sin), X), np.sin(X))
    assert compiled.stats.graphs == 1


def test_exported_and_loaded_programs(tmp_path):
    weight, point = X.copy(), Point(X, np.array([3, 0]))
    exported = sw.export(lambda point: picked(point)[0] + weight[1:3], (point,))
    exported.save(tmp_path / "picked.swp")
    weight[:] = 0
    for program in (exported, exported.module(), sw.load(tmp_path / "picked.swp")):
        arrived = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(program))))
        assert type(arrived) is type(program)
        assert_equal(arrived(point), np.array([7.0, 2.0]))
        with pytest.raises(IndexError, match="index 9 is out of bounds"):
            arrived(Point(X, np.array([9, 0])))


@pytest.mark.parametrize(("function", "argument"), [(picked, Point(X, np.array([1]))), (solved, X)])
def test_a_program_keeps_its_classes_and_fallbacks(function, argument):
    assert_equal(pickle.loads(pickle.dumps(sw.export(function, (argument,))))(argument), function(argument))


def test_a_scripts_functions_in_processes_and_joblib(tmp_path, two_threads):
    source = """
        import multiprocessing
        import joblib, numpy as np, stepwell as sw

        OFFSET = 1.0

        def plain(x):
            return np.sqrt(x).sum() + OFFSET

        @sw.compile(fullgraph=True)
        def decorated(x):
            return np.sqrt(x).sum() + OFFSET

        @sw.vmap
        def mapped(x):
            return np.sqrt(x).sum() + OFFSET

        @sw.compile
        @sw.vmap
        def both(x):
            return np.sqrt(x).sum() + OFFSET

        def move():
            global OFFSET
            OFFSET = 1000.0

        if __name__ == "__main__":
            inputs = [np.full(400_000, k * k, float) for k in range(3)]
            functions = decorated, sw.compile(plain, fullgraph=True)
            for function in functions:
                function(inputs[0])
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1, move) as pool:
                    for function in functions:
                        assert pool.map(function, inputs) == [1000, 401000, 801000]
                    assert [pool.apply(f, (np.ones((1, 2)),)) for f in (mapped, both)] == [1002, 1002]
            for backend in ("loky", "threading"):
                tasks = [joblib.delayed(f)(x) for f in functions for x in inputs]
                assert joblib.Parallel(2, backend=backend)(tasks) == [1, 400001, 800001] * 2
            assert joblib.Parallel(2)(joblib.delayed(f)(np.ones((1, 2))) for f in (mapped, both)) == [3, 3]
            print("done")
    """
    assert run_script(tmp_path, source) == "done\n"
