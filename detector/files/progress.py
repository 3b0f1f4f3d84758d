"""Progress on standard error, when that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numba.core import event
from rich.console import Console
from rich.progress import Progress

Advance = Callable[[int, int], None]  # bytes read since the last call, flows so far
Start = Callable[[int | None], Advance]  # takes the input's size in bytes, where that is known


def silent(size: int | None) -> Advance:
    return lambda bytes_read, flows: None


@contextmanager
def progress_bar(hidden: bool = False) -> Iterator[Start]:
    """One line for the input, and another whenever a kernel that is not cached has to be compiled."""
    if hidden or not sys.stderr.isatty():
        yield silent
        return
    with (
        Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar,
        event.install_listener("numba:compile", _Compiling(bar)),
    ):
        task = bar.add_task("Reading", total=None)

        def start(size: int | None) -> Advance:
            bar.update(task, total=size)
            return lambda read, flows: bar.update(task, advance=read, description=f"{flows:,} flows")

        yield start


class _Compiling(event.Listener):
    def __init__(self, bar: Progress) -> None:
        self._bar, self._task = bar, bar.add_task("", total=None, visible=False)
        self._depth = self._done = 0  # a kernel's helpers compile inside it

    def on_start(self, _: event.Event) -> None:
        self._depth += 1
        words = f"Compiling kernel {self._done + 1} (on the first run only)"
        self._bar.update(self._task, description=words, visible=True)

    def on_end(self, _: event.Event) -> None:
        self._depth -= 1
        self._done += not self._depth
        self._bar.update(self._task, visible=self._depth > 0)
