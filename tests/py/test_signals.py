"""Errors of signal handlers are told from all others."""

import functools
import signal
import sys

import pytest

from stepwell.runtime.signals import raised_by_signal_handler


def fail(*_):
    raise TimeoutError


def removes_itself(number, frame):
    signal.signal(number, signal.SIG_IGN)
    fail()


def drops_its_arguments(number, frame):
    del number, frame
    raise TimeoutError


class Watchdog:
    def __call__(self, number, frame):
        del number, frame
        raise TimeoutError

    def expire(self, reason, number, frame):
        raise TimeoutError(reason)


HANDLERS = [
    fail,
    removes_itself,
    drops_its_arguments,
    Watchdog(),
    functools.partial(Watchdog().expire, "late"),
    lambda *_: sys.exit(3),
    signal.default_int_handler,
]


@pytest.mark.parametrize("handler", HANDLERS)
def test_every_kind_of_handler(handler):
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises((TimeoutError, SystemExit, KeyboardInterrupt)) as raised:
            signal.raise_signal(signal.SIGUSR1)
        assert raised_by_signal_handler(raised.value)
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_other_errors():
    assert not raised_by_signal_handler(TimeoutError())
    for call in (lambda: fail(2, None), lambda: sys.exit(1), lambda: 1 / 0):
        with pytest.raises((TimeoutError, SystemExit, ZeroDivisionError)) as raised:
            call()
        assert not raised_by_signal_handler(raised.value)
