"""Trace files, little-endian. Format 1 has functions, and format 2 has blocks.

8 bytes    "MRTRACE" and a NUL
u32, u32   the format, and the number of entries
16 bytes   the UUID of the binary before it was instrumented
entries    u32 image offset of a function or block in that binary, u32 sequence number of its first run or 0
sizes      in format 2, a u32 for each entry: 0 for a whole function, or a block's bytes, plus 1 if it has no hook
"""

import struct
from dataclasses import dataclass
from typing import Self
from uuid import UUID

import numpy as np

from ..support import RewriteError
from ..support.columns import Ints, ints

MAGIC, FUNCTIONS, BLOCKS = b"MRTRACE\0", 1, 2
FORMAT = BLOCKS
HEADER = struct.Struct("<8s2I16s")
ENTRY_SIZE, SEQUENCE = 8, 4
HAS_NO_HOOK = 1
_SIZE_SIZE = 4


@dataclass(frozen=True)
class Trace:
    source: str
    uuid: UUID | None
    offsets: Ints
    """Of the functions and blocks that ran, in the order of their first runs."""
    sizes: Ints
    """0 for a function."""
    unhooked: tuple[Ints, Ints]
    """The offsets and sizes of the blocks that count as run if their function did."""

    @classmethod
    def parse(cls, data: bytes, source: str) -> Self:
        _, version, count, uuid = HEADER.unpack_from(data.ljust(HEADER.size, b"\0"))
        if version > FORMAT:
            raise RewriteError(
                f"{source} is a format {version} trace, and {FORMAT} is the newest known. Upgrade machorewrite."
            )
        if len(data) != HEADER.size + (ENTRY_SIZE + _SIZE_SIZE * (version == BLOCKS)) * count or not version:
            raise RewriteError(f"{source} is not a whole trace. Copy it again, or check the device's free space.")
        numbers = ints(np.frombuffer(data, "<u4", offset=HEADER.size))
        offset, sequence = numbers[: 2 * count].reshape(-1, 2).T
        size = numbers[2 * count :] if version == BLOCKS else np.zeros_like(offset)
        is_unhooked, size = size & HAS_NO_HOOK != 0, size & ~HAS_NO_HOOK
        ran = np.flatnonzero(sequence)
        ran = ran[np.argsort(sequence[ran], kind="stable")]
        build = UUID(bytes=uuid) if any(uuid) else None
        return cls(source, build, offset[ran], size[ran], (offset[is_unhooked], size[is_unhooked]))


def is_of_another_build(data: bytes, builds: list[UUID | None]) -> bool:
    """Going by the header alone, so that the rest need not be whole."""
    if len(data) < HEADER.size:
        return False
    magic, version, _, uuid = HEADER.unpack_from(data)
    return magic == MAGIC and 0 < version <= FORMAT and (UUID(bytes=uuid) if any(uuid) else None) not in builds


def blank_trace(uuid: UUID | None, offsets: Ints, sizes: Ints | None = None) -> bytes:
    entries = np.column_stack([offsets, np.zeros_like(offsets)]).astype("<u4")
    header = HEADER.pack(MAGIC, FUNCTIONS if sizes is None else BLOCKS, len(offsets), uuid.bytes if uuid else b"")
    return header + entries.tobytes() + (b"" if sizes is None else sizes.astype("<u4").tobytes())
