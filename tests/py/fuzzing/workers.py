"""Judges programs in child processes, so that a crash or a hang costs only the program that caused it."""

import faulthandler
import itertools
import multiprocessing
import os
import signal
import tempfile
from multiprocessing.connection import wait

import hypothesis

from .generator import SETTINGS, programs
from .oracle import CRASHED, Verdict, judge

_BATCH, _MAX_LOG = 500, 1500
# Processor time shows an endless loop however busy the machine is. Only the clock shows a deadlock.
_LIMITS = {signal.SIGPROF: (signal.ITIMER_PROF, 60), signal.SIGALRM: (signal.ITIMER_REAL, 600)}


class _Worker:
    """Runs `task(check)` in a child, where `check(program)` sends the program here and then its verdict."""

    def __init__(self, task, backend):
        self.backend = backend
        self.messages, sender = multiprocessing.Pipe(duplex=False)
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = multiprocessing.get_context("fork").Process(target=self._work, args=(task, sender), daemon=True)
        self.process.start()
        sender.close()
        self.program, self.has_ended = None, False

    def _work(self, task, sender):
        def check(program):
            for timer, seconds in _LIMITS.values():
                signal.setitimer(timer, seconds)
            sender.send(program)
            sender.send(judge(program, self.backend))

        os.dup2(self.log.fileno(), 2)
        faulthandler.enable(self.log, all_threads=False)
        for number in _LIMITS:
            faulthandler.register(number, self.log, chain=True)
        task(check)

    def fileno(self):
        return self.messages.fileno()

    def receive(self):
        """A verdict on `self.program`, if the next message brings one."""
        try:
            message = self.messages.recv()
        except EOFError:
            return self._end()
        if isinstance(message, Verdict):
            return message
        self.program = message
        return None

    def _end(self):
        self.process.join()
        self.has_ended, status = True, self.process.exitcode
        self.log.seek(0)
        if status > 0:
            raise RuntimeError(f"the fuzzer itself failed:\n{self.log.read()}")
        if status == 0:
            return None
        cause = f"no end after {_LIMITS[-status][1]} s" if -status in _LIMITS else signal.Signals(-status).name
        return Verdict(CRASHED, f"{cause}\n{self.log.read(_MAX_LOG)}")


def judge_apart(program, backend):
    worker = _Worker(lambda check: check(program), backend)
    while (verdict := worker.receive()) is None:
        pass
    worker.process.join()
    return verdict


def verdicts(seed, jobs, backend):
    """Distinct programs with their verdicts, for as long as they are asked for."""
    seen, batches = set(), itertools.count()

    def start():
        @hypothesis.seed(f"{seed} {next(batches)}")
        @hypothesis.settings(SETTINGS, max_examples=_BATCH, phases=[hypothesis.Phase.generate])
        @hypothesis.given(programs())
        def batch(check, program):
            if program.function not in seen:
                seen.add(program.function)
                check(program)

        return _Worker(batch, backend)

    workers = [start() for _ in range(jobs)]
    try:
        while True:
            for worker in wait(workers):
                verdict = worker.receive()
                if verdict and (worker.program.function not in seen or verdict.kind == CRASHED):
                    seen.add(worker.program.function)
                    yield worker.program, verdict
            workers = [start() if worker.has_ended else worker for worker in workers]
    finally:
        for worker in workers:
            worker.process.kill()
