"""Timing traces (format 1), little-endian. Times are nanoseconds on the clock that all of a machine's processes share.

8 bytes    "MRTIMES" and a NUL
u32, u32   the format, and the number of functions
16 bytes   the UUID of the binary before it was instrumented
u32, u32   the process, and the number of events that there is room for
u64        the number of calls, which may be more
events     u64 each: the function's number, the thread, the start, and the end or 0. Without a start, one is unused
functions  u32 each: the kind, and the image offsets of what names it and of the function itself, or 0; then 0
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self
from uuid import UUID

from ..support import RewriteError

MAGIC, FORMAT = b"MRTIMES\0", 1
_HEADER, _EVENT, _FUNCTION = struct.Struct("<8s2I16s2IQ"), struct.Struct("<4Q"), struct.Struct("<3I4x")
_SPARE_EVENTS = 1024
"""For stages that run more than once."""


class Role(IntEnum):
    LOAD = 1
    INITIALIZER = 2
    TASK = 3
    MAIN = 4


class Timed(NamedTuple):
    role: Role
    site: int
    function: int


class Event(NamedTuple):
    number: int
    thread: int
    start: int
    end: int


@dataclass(frozen=True)
class Timings:
    source: str
    uuid: UUID | None
    process: int
    functions: list[Timed]
    events: list[Event]
    dropped: int

    @classmethod
    def parse(cls, data: bytes, source: str) -> Self:
        _, version, count, uuid, process, room, calls = _HEADER.unpack_from(data.ljust(_HEADER.size, b"\0"))
        if version > FORMAT:
            raise RewriteError(
                f"{source} is a format {version} timing trace, and {FORMAT} is the newest known. Upgrade machorewrite."
            )
        table = _HEADER.size + _EVENT.size * room
        if len(data) != table + _FUNCTION.size * count or not version:
            raise RewriteError(f"{source} is not a whole trace. Copy it again, or check the device's free space.")
        rows = list(_FUNCTION.iter_unpack(data[table:]))
        events = [event for event in map(Event._make, _EVENT.iter_unpack(data[_HEADER.size : table])) if event.start]
        is_sound = all(event.number < count and not 0 < event.end < event.start for event in events)
        if not is_sound or not {row[0] for row in rows} <= set(Role):
            raise RewriteError(f"{source} is damaged. Leave it out, or record it again.")
        functions = [Timed(Role(role), site, function) for role, site, function in rows]
        return cls(source, _build(uuid), process, functions, events, max(calls - room, 0))


def is_of_another_build(data: bytes, builds: Sequence[UUID | None]) -> bool:
    """Going by the header alone, so that the rest need not be whole."""
    magic, version, _, uuid, *_ = _HEADER.unpack_from(data.ljust(_HEADER.size, b"\0"))
    return len(data) >= _HEADER.size and (magic, version) == (MAGIC, FORMAT) and _build(uuid) not in builds


def blank_timings(uuid: UUID | None, functions: Sequence[Timed]) -> bytes:
    room = len(functions) + _SPARE_EVENTS
    header = _HEADER.pack(MAGIC, FORMAT, len(functions), uuid.bytes if uuid else b"", 0, room, 0)
    return header + bytes(_EVENT.size * room) + b"".join(_FUNCTION.pack(*each) for each in functions)


def _build(uuid: bytes) -> UUID | None:
    return UUID(bytes=uuid) if any(uuid) else None
