"""`__debug_addr`: in DWARF 5, each unit's table of the addresses that it refers to by index."""

from collections import defaultdict

import numpy as np

from ...edit.composed_map import ComposedMap
from ...support import MalformedError
from ...support.columns import Buffer, Ints, at_every_byte, expand, find, ints, octets, offsets_of
from .common import ADDRESS_SIZE, contributions, with_length

_HEADER_SIZE = 8
NO_TABLE = -1


class AddressTables:
    def __init__(self, data: Buffer, move: ComposedMap) -> None:
        starts, ends = ints([*contributions(data, "__debug_addr")]).reshape(-1, 2).T
        self._data, self._bases = data, starts + _HEADER_SIZE
        self.count = np.append((ends - self._bases) // ADDRESS_SIZE, 0)
        """The last is for `NO_TABLE`."""
        self.first = offsets_of(self.count)
        table, index = expand(self.count)
        self.old = ints(at_every_byte(octets(data), "<i8")[self._bases[table] + ADDRESS_SIZE * index])
        self.new = move.points(self.old)
        self._added: dict[int, list[int]] = defaultdict(list)

    def tables_at(self, bases: Ints) -> Ints:
        tables = find(self._bases, bases)
        if (tables < 0).any():
            raise MalformedError(f"__debug_addr: no table starts at {bases[tables < 0][0]:#x}")
        return tables

    def slots(self, tables: Ints, indexes: Ints) -> Ints:
        """Rows of `old` and `new`."""
        if (indexes >= self.count[tables]).any():
            raise IndexError("an index is past its table of addresses")
        return self.first[tables] + indexes

    def add(self, table: int, address: int, limit: int) -> int:
        """Its index, or -1 if that would not be below the limit."""
        index = int(self.count[table]) + len(self._added[table])
        if index >= limit:
            return -1
        self._added[table].append(address)
        return index

    def written(self) -> tuple[bytes, Ints]:
        """The section, and where each table now starts."""
        parts = []
        for table, base in enumerate(self._bases.tolist()):
            addresses = np.append(self.new[self.first[table] : self.first[table + 1]], ints(self._added[table]))
            parts.append(with_length(bytes(self._data[base - 4 : base]) + addresses.tobytes()))
        return b"".join(parts), offsets_of(ints(list(map(len, parts)))) + _HEADER_SIZE
