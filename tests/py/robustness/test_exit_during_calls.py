"""The process exits while daemon threads are in native calls."""

from scripted import run_script

# A C exit handler keeps the process alive after the interpreter has gone, as a large library's destructors do.
SCRIPT = """
    import ctypes, gc, threading, time
    import numpy as np, stepwell as sw
    from stepwell.runtime.context import Context

    @sw.compile(dynamic=True)
    def draws(gate, count):
        gate[1], total = 1, 0.0
        for _ in range(count):
            total += np.random.standard_normal()
        return total

    @sw.compile(dynamic=True)
    def calls_back(gate, count):
        gate[1], total = 1, 0.0
        for _ in range(count):
            # The other thread's write is not promised to be seen, so the wait is bounded.
            for step in range(count):
                total = total * 0.5 + gate[step % 2]
                if gate[step % 2 * 2]:
                    break
            total += np.linalg.eigvalsh(np.eye(2) * total)[0]
        return total

    libc = ctypes.CDLL(None)
    at_c_exit = getattr(libc, "__cxa_atexit")
    at_c_exit(libc.usleep, ctypes.c_void_p(300_000), None)
    for function in (draws, calls_back):
        gate = np.zeros(3, np.int64)
        function(gate, 20)
        assert function.stats.graphs == 1 and not function.stats.breaks
        gate[:] = 0
        threading.Thread(target=function, args=(gate, 2**31 - 1), daemon=True).start()
        while not gate[1]:
            time.sleep(0.01)
    # A poll while the interpreter is still finalising would end its thread harmlessly.
    for each in gc.get_referrers(Context):
        if type(each) is Context:
            each.fields.next_visit = 2**62
    # `time` stores into the gate, which makes the loop call Python.
    at_c_exit(libc.time, ctypes.c_void_p(gate.ctypes.data), None)
"""


def test_helper_code_stays_mapped_and_no_callback_enters_a_finalised_python(tmp_path):
    run_script(tmp_path, SCRIPT)
