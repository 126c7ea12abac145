"""The command line, and the only code that prints. A pass's command comes from its declaration.

It may import `api`, and the declarations and results of the layers below.
"""

import gc
import os


def main() -> None:
    # NumPy's BLAS is never used, and starting its threads takes as long as a small job.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # There are many long-lived objects, and few cycles.
    gc.set_threshold(200_000)
    from .group import commands

    try:
        commands(prog_name="machorewrite")
    finally:
        gc.freeze()  # Or the interpreter searches them all for cycles, several times, on its way out.
