"""Lets the stages of a run work at the same time, in order and with bounded memory."""

import queue
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

Item = TypeVar("Item")
_END = object()


@contextmanager
def ahead(items: Iterable[Item], depth: int = 2, patience: float | None = None) -> Iterator[Iterator[Item]]:
    """The same items and errors, made on another thread up to `depth` before they are asked for.

    Leaving early waits for the item that is being made, for at most `patience` seconds.
    """
    ready: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(depth)
    stopped = threading.Event()

    def produce() -> None:
        failure = None
        try:
            for item in items:
                ready.put((item, None))
                if stopped.is_set():
                    return
        except BaseException as error:
            failure = error
        ready.put((_END, failure))

    def consume() -> Iterator[Item]:
        while True:
            item, failure = ready.get()
            if failure:
                raise failure
            if item is _END:
                return
            yield item

    # A daemon, as it may be waiting on a silent pipe when the user gives up.
    thread = threading.Thread(target=produce, daemon=True)
    thread.start()
    try:
        yield consume()
    finally:
        stopped.set()
        with suppress(queue.Empty):
            while True:
                ready.get_nowait()
        thread.join(patience)
