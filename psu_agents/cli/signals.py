"""Turns SIGINT and SIGTERM into an exception, at a point where the agent's state is consistent."""

import _thread
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Timer
from types import FrameType
from typing import Any, NoReturn

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_POLL_SECONDS = 0.05


class StopSignal(KeyboardInterrupt):
    """The process received one of ``STOP_SIGNALS``.

    Attributes:
        exit_status: 128 plus the signal's number, as shells report it.
    """

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_status = 128 + signal_number


def raise_stop_signal(signal_number: int, _frame: FrameType | None) -> NoReturn:
    """Signal handler that stops the command immediately."""

    def exit_on_stop_signal(unraisable: Any) -> None:
        if isinstance(unraisable.exc_value, StopSignal):
            os._exit(unraisable.exc_value.exit_status)

    # Python discards an exception that is raised in a ctypes callback, and Numba has many.
    sys.unraisablehook = exit_on_stop_signal
    raise StopSignal(signal_number)


@contextmanager
def defer_stop_signals(
    can_interrupt: Callable[[list[FrameType]], bool],
) -> Iterator[Callable[[], None]]:
    """Raise ``StopSignal`` only when ``can_interrupt`` is true of the frames on the stack.

    A deferred signal is retried every ``_POLL_SECONDS``. The block should also call the yielded
    function, which raises a pending signal, wherever it is safe to stop. A second Ctrl-C raises a
    plain ``KeyboardInterrupt`` at once.
    """
    pending: list[int] = []
    timers: list[Timer] = []

    def raise_if_pending() -> None:
        if pending:
            raise StopSignal(pending[0])

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        if pending and signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        pending[:] = pending or [signal_number]
        if isinstance(sys.exception(), KeyboardInterrupt):  # already stopping
            return
        if can_interrupt([outer for outer, _ in traceback.walk_stack(frame)]):
            raise_if_pending()
        cancel_retry()
        timer = Timer(_POLL_SECONDS, _thread.interrupt_main, [signal.SIGTERM])
        timer.start()
        timers.append(timer)  # only once started: a second signal may interrupt this handler

    def cancel_retry() -> None:
        while timers:
            timer = timers.pop()
            timer.cancel()
            timer.join()

    previous_handlers = {number: signal.signal(number, handle_signal) for number in STOP_SIGNALS}
    try:
        yield raise_if_pending
        raise_if_pending()
    finally:
        cancel_retry()
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
