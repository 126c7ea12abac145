"""What every DWARF section shares."""

import struct
from collections.abc import Iterator

from ...support import MalformedError, RewriteError
from ...support.columns import Buffer

U32, U64, U64_PAIR = struct.Struct("<I"), struct.Struct("<Q"), struct.Struct("<2Q")
ADDRESS_SIZE = 8
_DWARF64 = 0xFFFFFFFF


def contributions(data: Buffer, name: str) -> Iterator[tuple[int, int]]:
    """The start and end of each length-prefixed part of a section."""
    start = 0
    while start + 4 <= len(data):
        [length] = U32.unpack_from(data, start)
        if length == _DWARF64:
            raise RewriteError(f"{name} is 64-bit DWARF, which is not supported. Build without -gdwarf64.")
        if start + 4 + length > len(data):
            raise MalformedError(f"{name}: the unit at {start:#x} runs past the section")
        if length:
            yield start, start + 4 + length
        start += 4 + length


def with_length(body: bytes | bytearray) -> bytes:
    return U32.pack(len(body)) + body
