"""Ctrl-C and SIGTERM, for a run that has something to keep."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


def interrupt_on_sigterm() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's background jobs start deaf to it
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))


@contextmanager
def stoppable(stop: Callable[[int], None], is_ready: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """The first signal only calls `stop`. A second one, or one that comes too early, ends the run."""
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def handle(number: int, _: FrameType | None) -> None:
        restore()
        stop(number) if is_ready() else signal.raise_signal(number)

    for number in before:
        signal.signal(number, handle)
    try:
        yield
    finally:
        restore()
