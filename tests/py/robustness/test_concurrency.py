"""Threads that call and compile at once, and forks at bad moments."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from promise import assert_equal
from scripted import run_script

import stepwell as sw


def test_sixteen_threads_call_and_compile():
    def common(x, iterations):
        total = np.zeros_like(x)
        for _ in range(iterations):
            total = total * 0.5 + np.sort(x)
        sw.graph_break()
        return total + np.i0(x[:1])

    shared, start = sw.compile(common), threading.Barrier(16)

    def work(number):
        def own(x):
            return np.exp(x) * (number % 8) + x.max()

        compiled, data = sw.compile(own, fullgraph=True), np.random.default_rng(number)
        start.wait()
        for iteration in range(30):
            x = data.random(100_000 if iteration % 10 == 9 else 20 + number).astype(["f8", "f4"][number % 2])
            assert_equal(shared(x, 6), common(x, 6))
            assert_equal(compiled(y := data.random(50_000)), own(y))
        return compiled.stats.graphs

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(work, range(16))) == [1] * 16
    assert 4 <= shared.stats.graphs <= 12


def test_fork_while_other_threads_call_and_compile(tmp_path, two_threads):
    source = """
        import faulthandler, os, threading, time
        import numpy as np, stepwell as sw

        wide, x = sw.compile(lambda x: np.sin(x).sum(), fullgraph=True), np.ones(300_000)
        expected, done = wide(x), threading.Event()

        def call():
            while not done.is_set():
                assert wide(x) == expected

        def compile_():
            for k in range(10**6):
                if done.is_set():
                    break
                sw.compile(lambda x: x * k + x.max(), fullgraph=True)(x[:9])

        others = [threading.Thread(target=target) for target in (call, compile_)]
        for thread in others:
            thread.start()
        statuses = []
        for k in range(8):
            time.sleep(0.03 * k)
            if (child := os.fork()) == 0:
                faulthandler.dump_traceback_later(60, exit=True)
                fresh = sw.compile(lambda x: (x + k).sum(), fullgraph=True)
                os._exit(int(wide(x) != expected or fresh(x) != (1 + k) * x.size))
            statuses.append(os.waitpid(child, 0)[1])
        done.set()
        for thread in others:
            thread.join()
        print(statuses)
    """
    assert run_script(tmp_path, source) == f"{[0] * 8}\n"
