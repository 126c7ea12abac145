"""Trace files (format 1), little-endian.

8 bytes    "MRTRACE" and a NUL
u32, u32   the format, and the number of entries
16 bytes   the UUID of the binary before it was instrumented
entries    u32 image offset of a function in that binary, u32 sequence number of its first call or 0
"""

import struct
from dataclasses import dataclass
from typing import Self
from uuid import UUID

import numpy as np

from ..support import RewriteError
from ..support.columns import Ints, ints

MAGIC, FORMAT = b"MRTRACE\0", 1
HEADER = struct.Struct("<8s2I16s")
ENTRY_SIZE, SEQUENCE = 8, 4


@dataclass(frozen=True)
class Trace:
    source: str
    uuid: UUID | None
    offsets: Ints
    """Of the functions that ran, in the order of their first calls."""

    @classmethod
    def parse(cls, data: bytes, source: str) -> Self:
        _, version, count, uuid = HEADER.unpack_from(data.ljust(HEADER.size, b"\0"))
        if version > FORMAT:
            raise RewriteError(
                f"{source} is a format {version} trace, and {FORMAT} is the newest known. Upgrade machorewrite."
            )
        if len(data) != HEADER.size + ENTRY_SIZE * count or not version:
            raise RewriteError(f"{source} is not a whole trace. Copy it again, or check the device's free space.")
        offset, sequence = np.frombuffer(data, "<u4", offset=HEADER.size).reshape(-1, 2).T
        called = np.flatnonzero(sequence)
        return cls(
            source,
            UUID(bytes=uuid) if any(uuid) else None,
            ints(offset[called[np.argsort(sequence[called], kind="stable")]]),
        )


def is_of_another_build(data: bytes, builds: list[UUID | None]) -> bool:
    """Going by the header alone, so that the rest need not be whole."""
    if len(data) < HEADER.size:
        return False
    magic, version, _, uuid = HEADER.unpack_from(data)
    return (magic, version) == (MAGIC, FORMAT) and (UUID(bytes=uuid) if any(uuid) else None) not in builds


def blank_trace(uuid: UUID | None, offsets: Ints) -> bytes:
    entries = np.column_stack([offsets, np.zeros_like(offsets)]).astype("<u4")
    return HEADER.pack(MAGIC, FORMAT, len(offsets), uuid.bytes if uuid else b"") + entries.tobytes()
