"""Sequential reading of little-endian and LEB128 values."""

import struct

from .errors import BadImage

MASK64 = (1 << 64) - 1


def signed(value: int, bits: int) -> int:
    value &= (1 << bits) - 1
    return value - (1 << bits) if value >> (bits - 1) else value


class Cursor:
    def __init__(self, data: bytes, position: int = 0, address: int = 0) -> None:
        """`address` is where `data` starts in memory, for tables that hold pc-relative values."""
        self.data = data
        self.position = position
        self._start_address = address

    @property
    def address(self) -> int:
        return self._start_address + self.position

    @property
    def at_end(self) -> bool:
        return self.position >= len(self.data)

    def take(self, size: int) -> bytes:
        if not 0 <= self.position <= len(self.data) - size:
            raise BadImage(f"a read of {size} bytes at {self.position:#x} leaves a table of {len(self.data):#x} bytes")
        self.position += size
        return self.data[self.position - size : self.position]

    def unpack(self, layout: str) -> tuple:
        return struct.unpack("<" + layout, self.take(struct.calcsize("<" + layout)))

    def integer(self, layout: str) -> int:
        return int(self.unpack(layout)[0])

    def byte(self) -> int:
        return self.take(1)[0]

    def uleb(self) -> int:
        value = shift = 0
        while True:
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value

    def sleb(self) -> int:
        start = self.position
        value = self.uleb()
        return signed(value, 7 * (self.position - start))

    def string(self) -> str:
        end = self.data.find(b"\0", self.position)
        if end < 0:
            raise BadImage(f"the string at {self.position:#x} has no terminator")
        return self.take(end + 1 - self.position)[:-1].decode(errors="replace")
