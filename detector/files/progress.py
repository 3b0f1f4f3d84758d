"""Progress on standard error, when that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from detector.engine import warm_up
from stream_features import formats

Advance = Callable[[int, int], None]  # bytes read since the last call, flows so far


@contextmanager
def silent(size: int | None) -> Iterator[Advance]:
    yield lambda bytes_read, flows: None


@contextmanager
def progress_bar(size: int | None) -> Iterator[Advance]:
    """First the kernels, then `size` bytes of input; None where the size is unknown."""
    if not sys.stderr.isatty():
        with silent(size) as advance:
            yield advance
        return

    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Preparing the kernels (slow only on the first run)", total=None)
        formats.warm_up()
        warm_up(lambda done, total: bar.update(task, completed=done, total=total))
        bar.remove_task(task)
        task = bar.add_task("Reading", total=size)
        yield lambda bytes_read, flows: bar.update(task, advance=bytes_read, description=f"{flows:,} flows")
