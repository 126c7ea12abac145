"""`__DATA,__trace_state`, which the routines in `runtime/` work on.

 0  the functions in IMPORTS                       80  two environment variables, 24 bytes each
56  from the trace here to the mapped one, or 0   128  the folder of last resort
64  u32 first calls so far                        136  the format of the file's path
72  the trace's size                              256  the trace, as `inputs/trace.py` describes it

In `__DATA,__time_state` it follows the table of `image/timed.py` and the functions in TIMING_IMPORTS. There, 64 is the
lock on making the file, and the trace is one of `inputs/timings.py`.
"""

import re
import struct
from uuid import UUID

from ...image.identity import TRACE_SECTION
from ...image.model import Image
from ...inputs import trace
from ...support.columns import Ints

IMPORTS = (b"_getenv", b"_getpid", b"_snprintf", b"_open", b"_write", b"_mmap", b"_close")
TIMING_IMPORTS = (b"_clock_gettime_nsec_np", b"_pthread_self")
_HEAD = struct.Struct("<72xQ24s24s8s120s")
FIRST_SEQUENCE = _HEAD.size + trace.HEADER.size + trace.SEQUENCE


def initial_state(name: str, uuid: UUID | None, offsets: Ints, sizes: Ints | None = None) -> bytes:
    return state_for(name, uuid, trace.blank_trace(uuid, offsets, sizes))


def records_blocks(image: Image) -> bool:
    section = image.section(TRACE_SECTION, "__DATA")
    header = image.contents(section)[_HEAD.size :][: trace.HEADER.size].tobytes() if section else b""
    return len(header) == trace.HEADER.size and trace.HEADER.unpack(header)[1] == trace.BLOCKS


def state_for(name: str, uuid: UUID | None, blank: bytes) -> bytes:
    path = f"%s/{trace_stem(name)}-{uuid.hex[:8] if uuid else 0}-%d-%d.trace"
    return _HEAD.pack(len(blank), b"MACHOREWRITE_TRACE", b"TMPDIR", b"/tmp", path.encode()) + blank


def trace_stem(name: str) -> str:
    return re.sub(r"[^\w.+-]", "_", name, flags=re.ASCII).lstrip(".")[:64]
