"""The symbol table: 16-byte `nlist_64` records, whose names are offsets into the string table."""

from collections.abc import Set
from functools import cached_property

import numpy as np

from ..support import check_reuse
from ..support.columns import (
    Buffer,
    Ints,
    Mask,
    among,
    at_every_byte,
    blocks,
    covering,
    ints,
    joined,
    octets,
    offsets_of,
)

NLIST = np.dtype([("n_strx", "<u4"), ("n_type", "u1"), ("n_sect", "u1"), ("n_desc", "<u2"), ("n_value", "<i8")])
N_STAB, N_TYPE, N_EXT = 0xE0, 0x0E, 0x01
N_UNDF, N_INDR, N_SECT = 0x0, 0xA, 0xE
N_FUN, N_STSYM, N_LCSYM, N_BNSYM, N_ENSYM, N_OSO = 0x24, 0x26, 0x28, 0x2E, 0x4E, 0x66
N_WEAK_REF = 0x40
DYNAMIC_LOOKUP_ORDINAL, EXECUTABLE_ORDINAL = 0xFE, 0xFF
_KEY_MULTIPLIER = 0x2545F4914F6CDD1D


class Symbols:
    def __init__(self, table: Buffer, strings: Buffer, earlier: "Symbols | None" = None) -> None:
        """It shares the copy of the strings that `earlier` has, if they are the same."""
        self.records = np.frombuffer(table, NLIST)
        self._strings = strings
        self._mentions: dict[bytes, bool] = {}
        if earlier and earlier._strings is strings and "strings" in vars(earlier):
            self.strings = earlier.strings

    def __len__(self) -> int:
        return len(self.records)

    @cached_property
    def strings(self) -> bytes:
        """With a terminator for a last name that lacks one."""
        return b"".join([self._strings, b"\0"])

    def mentions(self, text: bytes) -> bool:
        if text not in self._mentions:
            self._mentions[text] = text in self.strings
        return self._mentions[text]

    @cached_property
    def address(self) -> Ints:
        return self.records["n_value"].copy()

    @cached_property
    def defined(self) -> Ints:
        """The rows that name an address in a section, sorted by address."""
        return self._by_address(self._definitions)

    @cached_property
    def _definitions(self) -> Ints:
        return np.flatnonzero(self.records["n_type"] & (N_STAB | N_TYPE) == N_SECT)

    def _by_address(self, rows: Ints) -> Ints:
        return rows[np.argsort(self.address[rows], kind="stable")]

    @property
    def undefined(self) -> Ints:
        return np.flatnonzero(self.records["n_type"] & (N_STAB | N_TYPE) == N_UNDF)

    def names(self, rows: Ints) -> list[bytes]:
        strings, (starts, ends) = self.strings, self._name_bounds(rows)
        return [strings[start:end] for start, end in zip(starts.tolist(), ends.tolist())]

    def _name_bounds(self, rows: Ints) -> tuple[Ints, Ints]:
        strings, starts = self.strings, ints(self.records["n_strx"][rows])
        if len(rows) < len(strings) // 1024:
            ends = ints([strings.find(0, start) for start in starts.tolist()])
        else:
            ends = joined([at.start + np.flatnonzero(octets(strings)[at] == 0) for at in blocks(len(strings))])
            ends = ends[np.minimum(covering(ends, starts - 1) + 1, len(ends) - 1)]
        check_reuse("symbol table", int(np.maximum(ends - starts, 0).sum()), len(strings) + self.records.nbytes)
        return starts, ends

    def definitions_of(self, names: Set[bytes]) -> list[tuple[bytes, int]]:
        """Names with their addresses, ascending. Static symbols of several objects can share a name."""
        sizes = ints(list(map(len, names)))
        keys = np.sort(_keys(b"".join(names), offsets_of(sizes), offsets_of(sizes) + sizes))
        rows = self._by_address(self._definitions[among(self._definition_keys, keys)])
        return [pair for pair in zip(self.names(rows), self.address[rows].tolist()) if pair[0] in names]

    @cached_property
    def _definition_keys(self) -> Ints:
        """In table order, which is mostly that of the strings."""
        return _keys(self.strings, *self._name_bounds(self._definitions))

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


def _keys(text: bytes, starts: Ints, ends: Ints) -> Ints:
    """A rough hash of each name, from its length and a few words, which spares making an object of every name."""
    keys, words = np.maximum(ends - starts, 0), at_every_byte(octets(text), "<i8")
    rows = np.flatnonzero(keys >= 8)
    start, span, mixed = starts[rows], keys[rows] - 8, keys[rows]
    for quarter in range(5):
        mixed = (mixed + words[start + (span * quarter >> 2)]) * _KEY_MULTIPLIER
    keys[rows] = mixed >> 4
    return keys
