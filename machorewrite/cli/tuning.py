"""Settings for a short process with large tables. A library may not impose them, so only the command line does."""

import ctypes
import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn

from ..background import Background

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_MADV_POPULATE_WRITE = 23
_KEPT_HEAP, _WARMING_STEP = 512 << 20, 4 << 20


def tune_process() -> None:
    # NumPy's BLAS is never used, and starting its threads takes as long as a small job.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # There are many long-lived objects, and few cycles.
    gc.set_threshold(200_000)
    if sys.platform == "linux":
        # glibc would hand each freed column back to the kernel, and fault it in again for the next.
        mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_HEAP)
        mallopt(_M_ARENA_MAX, 1)


def warm_heap(size: int) -> None:
    """Has the other core fault in the heap that a job will grow into. That changes no byte, whoever comes to own it."""
    size = min(size, _KEPT_HEAP // 4 * 3)
    if sys.platform != "linux" or size < 2 * _WARMING_STEP:
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    if not (start := libc.malloc(ctypes.c_size_t(size))):
        return
    libc.free(ctypes.c_void_p(start))

    def populate() -> None:
        # In steps, because each call holds up any mmap in this process.
        for address in range(start + -start % _WARMING_STEP, start + size - _WARMING_STEP, _WARMING_STEP):
            if libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(_WARMING_STEP), _MADV_POPULATE_WRITE):
                return

    Background(populate)


def exit_at_once(status: int) -> NoReturn:
    """Every file is closed by now. Taking the interpreter apart would only cost time."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    os._exit(status)
