import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from native import call_entry, new_context

from stepwell.passes.native_runtime import pool
from stepwell.runtime import threads

# Arguments: rounds, tasks, delay, runs, runners, inside. Each task counts its run and notes its worker.
# `inside[worker]` counts the threads that are in a task under that number: a second one spoils the count of runs.
KERNEL = """
define internal void @body(ptr %arguments, i64 %task, i64 %worker) {
start:
  %all = load {i64, i64, i64, ptr, ptr, ptr}, ptr %arguments
  %delay = extractvalue {i64, i64, i64, ptr, ptr, ptr} %all, 2
  %runs = extractvalue {i64, i64, i64, ptr, ptr, ptr} %all, 3
  %runners = extractvalue {i64, i64, i64, ptr, ptr, ptr} %all, 4
  %inside = extractvalue {i64, i64, i64, ptr, ptr, ptr} %all, 5
  %mine = getelementptr i64, ptr %inside, i64 %worker
  %others = atomicrmw add ptr %mine, i64 1 seq_cst
  br label %wait
wait:
  %i = phi i64 [0, %start], [%next, %wait]
  %ignored = load volatile i64, ptr %arguments
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %delay
  br i1 %more, label %wait, label %end
end:
  %run = getelementptr i64, ptr %runs, i64 %task
  %amount = add i64 %others, 1
  atomicrmw add ptr %run, i64 %amount seq_cst
  %runner = getelementptr i64, ptr %runners, i64 %task
  store i64 %worker, ptr %runner
  atomicrmw sub ptr %mine, i64 1 seq_cst
  ret void
}

define i32 @entry(ptr %context, ptr %arguments, ptr %results) {
start:
  %parallel_for = load ptr, ptr %context
  %counts = load {i64, i64}, ptr %arguments
  %rounds = extractvalue {i64, i64} %counts, 0
  %tasks = extractvalue {i64, i64} %counts, 1
  br label %round
round:
  %i = phi i64 [0, %start], [%next, %round]
  call void %parallel_for(ptr %context, ptr @body, ptr %arguments, i64 %tasks)
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %rounds
  br i1 %more, label %round, label %end
end:
  ret i32 0
}
"""


def run_tasks(context, tasks, rounds=1, delay=0):
    """Checks that each task ran once in each round. Returns the workers of the last round."""
    runs, runners = np.zeros((2, max(tasks, 0) + 1), np.int64)
    inside = np.zeros(pool.MAX_WORKERS, np.int64)
    assert call_entry(KERNEL, context, rounds, tasks, delay, *(a.ctypes.data for a in (runs, runners, inside))) == 0
    assert runs.tolist() == [rounds] * tasks + [0]
    assert runners.max() < context.fields.workers
    return runners[:-1]


def is_helped(context):
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        if run_tasks(context, 64, delay=200_000).any():
            return True
    return False


@pytest.mark.parametrize("workers", [5, 1, 2, 3])
@pytest.mark.parametrize("tasks", [-1, 0, 1, 2, 7, 30_001])
def test_each_task_runs_once(workers, tasks):
    run_tasks(new_context(workers), tasks, rounds=3)


def test_rapid_dispatches_lose_nothing():
    run_tasks(new_context(3), 5, rounds=100_000, delay=20)


def test_shares_are_contiguous():
    context = new_context(2)
    for _ in range(20):
        runners = run_tasks(context, 200, delay=20_000)
        # An owner works forward and a thief backward, so each share changes hands at most once.
        assert (np.diff(runners[:100]) >= 0).all() and (np.diff(runners[100:]) <= 0).all()


def test_workers_sleep_and_wake():
    context = new_context(2)
    assert is_helped(context)
    time.sleep(0.05)
    before = time.process_time() - time.thread_time()
    time.sleep(0.2)
    assert time.process_time() - time.thread_time() - before < 0.1
    assert is_helped(context)


def test_many_callers_at_once():
    contexts = [new_context(2 + n % 3) for n in range(8)]
    with ThreadPoolExecutor(len(contexts)) as executor:
        list(executor.map(lambda context: run_tasks(context, 40, rounds=200, delay=1000), contexts))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_a_call_has_its_own_workers():
    context, stop = new_context(2), threading.Event()
    run_tasks(context, 2)

    def keep_busy():
        while not stop.is_set():
            run_tasks(new_context(2), 100, delay=1_000_000)

    busy = threading.Thread(target=keep_busy)
    busy.start()
    time.sleep(0.02)
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(30)
            status = int(not is_helped(context))
        finally:
            os._exit(status)
    stop.set()
    busy.join()
    assert os.waitpid(child, 0)[1] == 0


def test_workers_start_lazily_block_signals_and_let_the_process_exit():
    script = """
import os, pathlib, re, signal, test_pool
context = test_pool.new_context(4)
before = set(os.listdir("/proc/self/task"))
test_pool.run_tasks(context, 64, delay=1_000_000)
workers = set(os.listdir("/proc/self/task")) - before
statuses = [pathlib.Path(f"/proc/self/task/{worker}/status").read_text() for worker in workers]
print([int(re.search(r"SigBlk:\\s*(\\w+)", status)[1], 16) >> signal.SIGINT - 1 & 1 for status in statuses])
print(signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, []))
test_pool.run_tasks(context, 64)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"[1, 1, 1]\nFalse\n", b"")


def test_thread_count(monkeypatch):
    monkeypatch.setenv("STEPWELL_NUM_THREADS", "7")
    assert threads.thread_count() == 7
    monkeypatch.setenv("STEPWELL_NUM_THREADS", "99999")
    assert threads.thread_count() == pool.MAX_WORKERS
    monkeypatch.delenv("STEPWELL_NUM_THREADS")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 2, 4, 6})
    for quota, count in [(np.inf, 4), (2.5, 3), (0.1, 1)]:
        monkeypatch.setattr(threads, "cpu_quota", lambda quota=quota: quota)
        assert threads.thread_count() == count


@pytest.mark.parametrize("setting", ["0", "-2", "many", "1.5"])
def test_a_bad_thread_count_is_refused(monkeypatch, setting):
    monkeypatch.setenv("STEPWELL_NUM_THREADS", setting)
    with pytest.raises(ValueError, match="STEPWELL_NUM_THREADS must be a positive integer"):
        threads.thread_count()


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000", "cpu.max": "400000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, np.inf),
        ("2:memory:/x\n1:cpu:/unmounted", {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3),
        ("1:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100"}, np.inf),
    ],
)
def test_cpu_quota(tmp_path, membership, files, quota):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert threads.cpu_quota(tmp_path / "membership", tmp_path) == quota
