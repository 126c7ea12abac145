"""`__debug_addr`: in DWARF 5, each unit's table of the addresses that it refers to by index."""

import struct
from dataclasses import dataclass, field

from ...edit.composed_map import ComposedMap
from ...support import MalformedError
from .common import ADDRESS_SIZE, contributions, with_length

_HEADER_SIZE = 8


@dataclass
class AddressTable:
    old: list[int] = field(default_factory=list)
    new: list[int] = field(default_factory=list)

    def slot_for(self, address: int, limit: int) -> int | None:
        """None if the index would not fit in the bytes that the old one took."""
        if len(self.new) >= limit:
            return None
        self.new.append(address)
        return len(self.new) - 1


class AddressTables:
    def __init__(self, data: bytes, move: ComposedMap) -> None:
        self._data, self._tables = data, dict[int, AddressTable]()
        for start, end in contributions(data, "__debug_addr"):
            base = start + _HEADER_SIZE
            old = list(struct.unpack_from(f"<{(end - base) // ADDRESS_SIZE}Q", data, base))
            self._tables[base] = AddressTable(old, list(map(move.point, old)))

    def table(self, base: int) -> AddressTable:
        if base not in self._tables:
            raise MalformedError(f"__debug_addr: no table starts at {base:#x}")
        return self._tables[base]

    def written(self) -> tuple[bytes, dict[int, int]]:
        """The section, and where each table now starts."""
        out, bases = bytearray(), {}
        for base, table in self._tables.items():
            bases[base] = len(out) + _HEADER_SIZE
            out += with_length(self._data[base - 4 : base] + struct.pack(f"<{len(table.new)}Q", *table.new))
        return bytes(out), bases
