"""Settings for a short process with large tables. A library may not impose them, so only the command line does."""

import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def tune_process() -> None:
    # NumPy's BLAS is never used, and starting its threads takes as long as a small job.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # There are many long-lived objects, and few cycles.
    gc.set_threshold(200_000)
    if sys.platform == "linux":
        import ctypes

        # glibc would hand each freed column back to the kernel, and fault it in again for the next.
        mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        mallopt(_M_ARENA_MAX, 1)


def exit_at_once(status: int) -> NoReturn:
    """Every file is closed by now. Taking the interpreter apart would only cost time."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    os._exit(status)
