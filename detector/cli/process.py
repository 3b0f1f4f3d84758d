"""What a command that scores flows sets up for its process."""

import atexit
import ctypes
import gc
import os
import platform
import signal
import sys

from detector.cores import cores

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # glibc's malloc.h


def prepare() -> None:
    """Call it before the heavy imports."""
    # Those leave a great many objects and no garbage, which the collector would search again and again.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # Arrow's default pool holds on to freed memory, and in glibc's heap its buffers leave ever more gaps.
    has_jemalloc = sys.platform == "linux" and platform.machine() == "x86_64"
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc" if has_jemalloc else "system")
    keep_freed_memory()
    os.environ.setdefault("POLARS_MAX_THREADS", "1")  # the stages of a run have threads of their own
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # unused here, and its threads spin as they start

    import polars  # noqa: F401

    # polars has the system resume calls after Ctrl-C, so a wait for a silent pipe would never end.
    if hasattr(signal, "siginterrupt"):
        signal.siginterrupt(signal.SIGINT, True)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that drafts are removed


def keep_freed_memory() -> None:
    """glibc would hand each batch's buffers back to the system, which then has to clear them for the next."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 128 << 20)
        ctypes.CDLL(None).mallopt(_ARENA_MAX, 1)  # one stage frees what another has made


def compile_ahead() -> None:
    """On a first run, has another core compile the kernels that this process will come to last."""
    from stream_features.kernel_cache import is_first_run

    if cores() > 1 and is_first_run():
        from multiprocessing import get_context

        get_context("spawn").Process(target=_compile_late_kernels, daemon=True).start()


def _compile_late_kernels() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # its parent ends it
    from detector.engine.warm_up import rehearse

    rehearse()
