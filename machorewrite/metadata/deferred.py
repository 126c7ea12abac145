"""`__DATA,__startup_loads` (format 1), which the code that defers `+load` methods works from.

    0 u32 format   4 u32 count   8 pointers to the four `IMPORTS`   40 a recursive pthread_mutex_t   104 the entries

Every `+load` has an entry, in the runtime's order, so the section never grows. Only a deferred one is filled in.

    0 state: 0 at first, the selector while a call is held, and 1 once the stage has run
    8 the class   16 the method   24 the stage's name, one pointer for each stage   32 the task that makes the call
"""

import struct
from typing import NamedTuple

import numpy as np

from ..image.model import Image
from ..support import RewriteError
from .loads import Load, loads
from .objc import Classes

SECTION, FORMAT = ("__DATA", "__startup_loads"), 1
HEADER = struct.Struct("<2I32xQ56x")
IMPORTS = (b"_pthread_mutex_lock", b"_pthread_mutex_unlock", b"_objc_autoreleasePoolPush", b"_objc_autoreleasePoolPop")
ENTRY_SIZE, OWNER, METHOD, STAGE, TASK = 40, 8, 16, 24, 32


class Deferred(NamedTuple):
    load: Load
    """Its implementation is now the gate."""
    method: int
    stage: bytes
    stage_address: int
    task: int


def table_size(count: int) -> int:
    return HEADER.size + ENTRY_SIZE * count


def deferred_loads(image: Image) -> dict[int, Deferred]:
    """By position among the image's `+load` methods."""
    if not (section := image.section(SECTION[1], SECTION[0])):
        return {}
    methods, content = loads(image), image.contents(section)
    if len(content) != table_size(len(methods)) or HEADER.unpack_from(content.data)[:2] != (FORMAT, len(methods)):
        raise RewriteError(f"{section.label} is damaged, or is from a later machorewrite. Upgrade, or link it again.")
    entries, follow = np.arange(section.addr + HEADER.size, section.end, ENTRY_SIZE), Classes(image).follow
    rows = enumerate(zip(methods, *(follow(entries + field).tolist() for field in (METHOD, STAGE, TASK))))
    return {
        row: Deferred(load, method, image.string_at(stage), stage, task)
        for row, (load, method, stage, task) in rows
        if method
    }
