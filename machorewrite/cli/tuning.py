"""Settings for a short process with large tables. A library may not impose them, so only the command line does."""

import atexit
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def tune_process() -> None:
    # NumPy's BLAS is never used, and starting its threads takes as long as a small job.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # There are many long-lived objects, and few cycles.
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)
    if sys.platform == "linux":
        import ctypes

        # glibc would hand each freed column back to the kernel, and fault it in again for the next.
        mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        mallopt(_M_ARENA_MAX, 1)


def _skip_last_collection() -> None:
    # LIEF would report its uncollected objects as leaks.
    if "lief" not in sys.modules:
        gc.freeze()
