"""The table at the start of `__DATA,__time_state`: which functions of a timed image are wrapped.

0  u64 the number of entries
8  entries of 24 bytes: a pointer to the function, a pointer to its wrapper, and its u64 number in the trace
"""

import numpy as np

from ..support.columns import ints
from .model import Image

TIME_SECTION = "__time_state"
FIRST_ENTRY, ENTRY_SIZE, WRAPPER, NUMBER = 8, 24, 8, 16


def is_timed(image: Image) -> bool:
    return bool(image.section(TIME_SECTION))


def wrapped_functions(image: Image) -> dict[int, int]:
    """By the address of the wrapper. Imported functions are left out."""
    if not (section := image.section(TIME_SECTION)):
        return {}
    count = min(int(image.read(ints([section.addr]), "<u4")[0]), section.size // ENTRY_SIZE)
    entries, rebases = section.addr + FIRST_ENTRY + ENTRY_SIZE * np.arange(count), image.fixups[image.fixups.is_rebase]
    pairs = zip(rebases.values_at(entries + WRAPPER).tolist(), rebases.values_at(entries).tolist())
    return {wrapper: function for wrapper, function in pairs if function}
