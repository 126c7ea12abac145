"""The symbol table: 16-byte `nlist_64` records, whose names are offsets into the string table."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from ..columns import Buffer, Ints, Mask, covering, ints, octets
from ..errors import check_reuse

NLIST = np.dtype([("n_strx", "<u4"), ("n_type", "u1"), ("n_sect", "u1"), ("n_desc", "<u2"), ("n_value", "<i8")])
N_STAB, N_TYPE, N_EXT = 0xE0, 0x0E, 0x01
N_UNDF, N_INDR, N_SECT = 0x0, 0xA, 0xE
N_FUN, N_STSYM, N_LCSYM, N_BNSYM, N_ENSYM, N_OSO = 0x24, 0x26, 0x28, 0x2E, 0x4E, 0x66
N_WEAK_REF = 0x40
DYNAMIC_LOOKUP_ORDINAL, EXECUTABLE_ORDINAL = 0xFE, 0xFF


class Symbols:
    def __init__(self, table: Buffer, strings: Buffer) -> None:
        self.records = np.frombuffer(table, NLIST)
        self._strings = strings

    def __len__(self) -> int:
        return len(self.records)

    @cached_property
    def strings(self) -> bytes:
        """With a terminator for a last name that lacks one."""
        return b"".join([self._strings, b"\0"])

    @cached_property
    def address(self) -> Ints:
        return ints(self.records["n_value"]).copy()

    @cached_property
    def defined(self) -> Ints:
        """The rows that name an address in a section, sorted by address."""
        rows = np.flatnonzero(self.records["n_type"] & (N_STAB | N_TYPE) == N_SECT)
        return rows[np.argsort(self.address[rows], kind="stable")]

    @property
    def undefined(self) -> Ints:
        return np.flatnonzero(self.records["n_type"] & (N_STAB | N_TYPE) == N_UNDF)

    def names(self, rows: Ints) -> list[bytes]:
        strings, starts = self.strings, ints(self.records["n_strx"][rows])
        if len(rows) < len(strings) // 1024:
            ends = ints([strings.find(0, start) for start in starts.tolist()])
        else:
            ends = np.flatnonzero(octets(strings) == 0)
            ends = ends[np.minimum(covering(ends, starts - 1) + 1, len(ends) - 1)]
        check_reuse("symbol table", int(np.maximum(ends - starts, 0).sum()), len(strings) + self.records.nbytes)
        return [strings[start:end] for start, end in zip(starts.tolist(), ends.tolist())]

    def addresses_of(self, wanted: Iterable[bytes]) -> dict[bytes, list[int]]:
        """The definitions of each name that has any. Static symbols of several objects can share a name."""
        names = set(wanted)
        found: dict[bytes, list[int]] = {}
        for name, address in zip(self.names(self.defined), self.address[self.defined].tolist()):
            if name in names and address not in found.setdefault(name, []):
                found[name].append(address)
        return found

    def nearest(self, address: int) -> tuple[bytes, int] | None:
        """The last name at or below an address, and its own address."""
        position = int(np.searchsorted(self._sorted_addresses, address, "right")) - 1
        if position < 0:
            return None
        return self.names(self.defined[position : position + 1])[0], int(self._sorted_addresses[position])

    @cached_property
    def _sorted_addresses(self) -> Ints:
        return self.address[self.defined]

    def holds_address(self) -> Mask:
        """The rows whose `n_value` is an address. In other debug records it is a size, a time or nothing."""
        kind, value = self.records["n_type"], self.address
        result = (kind & (N_STAB | N_TYPE) == N_SECT) | (kind == N_STSYM) | (kind == N_LCSYM)
        # A function is N_BNSYM, N_FUN with its address, N_FUN with its size, N_ENSYM.
        functions = np.flatnonzero((kind == N_FUN) & (self.records["n_sect"] != 0))
        result[functions] = True
        for distance, bracket in ((-1, N_BNSYM), (2, N_ENSYM)):
            rows = np.clip(functions + distance, 0, len(kind) - 1)
            result[rows[(kind[rows] == bracket) & (value[rows] == value[functions])]] = True
        return result

    def used_string_bytes(self) -> int:
        """Where the last name that any record uses ends."""
        aliases = self.address[self.records["n_type"] & (N_STAB | N_TYPE) == N_INDR]
        last = min(max(int(self.records["n_strx"].max(initial=0)), int(aliases.max(initial=0))), len(self._strings))
        return last + (bytes(self._strings[last:]) + b"\0").index(0) + 1
