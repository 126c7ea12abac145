"""The one table that opcodes and chains both decode to and encode from."""

from dataclasses import field, replace
from enum import IntEnum
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ...support import MalformedError, RewriteError
from ...support.columns import Column, Ints, Mask, Octets, at_every_byte, blockwise, covering, find, ints, run_starts
from ...support.records import record
from ..commands import Segment
from ..walks import follow_chains

POINTER_SIZE = 8
ORDINAL_MAIN, ORDINAL_FLAT, ORDINAL_WEAK = -1, -2, -3
TOP_BYTE_SHIFT = 56
# The `auth` column: this flag, over key:2 addrDiv:1 diversity:16 in the order that a chained pointer has them.
AUTHENTICATED = 1 << 19


def untagged(pointers: Ints) -> Ints:
    return pointers & (1 << TOP_BYTE_SHIFT) - 1


class Kind(IntEnum):
    """In the order that dyld applies them. The last one on a slot wins."""

    REBASE = 0
    BIND = 1
    LAZY = 2
    WEAK = 3


class Import(NamedTuple):
    name: bytes
    ordinal: int
    weak: bool = False


class UnencodableError(RewriteError):
    """A pointer that the chosen form cannot hold. The caller knows how to name its address."""

    def __init__(self, address: int, reason: str) -> None:
        super().__init__(reason)
        self.address = address


_COLUMNS = ("address", "kind", "value", "symbol", "top_byte", "auth")


@record
class Fixups:
    """One row per fixup, sorted by address and then kind. Opcodes may put several rows on one slot."""

    address: Ints
    kind: Ints
    value: Ints
    """A rebase's unslid target, without its top byte; a bind's addend."""
    symbol: Ints
    """A position in `imports`; -1 in a rebase."""
    top_byte: Ints
    auth: Ints
    imports: list[Import] = field(default_factory=list)
    overrides: list[bytes] = field(default_factory=list)
    """Names whose strong definition here beats weak ones elsewhere. Only opcodes record them."""
    offered: list[bytes] = field(default_factory=list)
    """Weak definitions that the weak bind stream names without binding any slot."""

    @classmethod
    def rows(cls, address: Ints, kind: Ints | int, value: Ints | int, symbol: Ints | int = -1,
             top_byte: Ints | int = 0, auth: Ints | int = 0, imports: list[Import] | None = None) -> Self:  # fmt: skip
        """Rows in the order given. A single number fills its column."""
        columns = [ints(np.broadcast_to(column, len(address))) for column in (kind, value, symbol, top_byte, auth)]
        return cls(address, columns[0], columns[1], columns[2], columns[3], columns[4], imports or [])

    @classmethod
    def rebases(cls, address: Ints, pointer: Ints, auth: Ints | int = 0) -> Self:
        """From whole pointers, which may have a tag in their top byte."""
        return cls.rows(address, Kind.REBASE, untagged(pointer), top_byte=pointer >> TOP_BYTE_SHIFT & 0xFF, auth=auth)

    @classmethod
    def merged(cls, *tables: "Fixups") -> "Fixups":
        """All the rows, sorted. Of two with the same slot and kind, the later argument's comes later."""
        imports: dict[Import, int] = {}
        parts = [cls.rows(ints(), 0, 0)]
        for table in tables:
            numbers = ints([*(imports.setdefault(entry, len(imports)) for entry in table.imports), -1])
            parts.append(replace(table, symbol=numbers[table.symbol]))
        address, kind, value, symbol, top_byte, auth = (
            np.concatenate([getattr(part, name) for part in parts]) for name in _COLUMNS
        )
        overrides = [name for table in tables for name in table.overrides]
        offered = [name for table in tables for name in table.offered]
        whole = cls(address, kind, value, symbol, top_byte, auth, list(imports), overrides, offered)
        key = address * len(Kind) + kind
        return whole if (key[1:] >= key[:-1]).all() else whole[np.argsort(key, kind="stable")]

    def __len__(self) -> int:
        return len(self.address)

    def __getitem__(self, rows: Column) -> Self:
        if rows.dtype == bool:
            rows = np.flatnonzero(rows)
        return replace(self, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    @property
    def is_rebase(self) -> Mask:
        return self.kind == Kind.REBASE

    def values_at(self, slots: Ints) -> Ints:
        """0 where there is no row."""
        return np.append(self.value, 0)[find(self.address, slots)]

    def names_at(self, slots: Ints) -> list[bytes]:
        """What each slot is bound to; empty where it is not."""
        last = self.winners()
        rows = np.append(last.symbol, -1)[find(last.address, slots)]
        return [self.imports[row].name if row >= 0 else b"" for row in rows.tolist()]

    def auth_at(self, slots: Ints) -> Ints:
        """A weak bind opcode does not say how its pointer is signed. The fixup under it does."""
        plain = self[self.kind != Kind.WEAK].winners()
        return np.append(plain.auth, 0)[find(plain.address, slots)]

    def winners(self) -> Self:
        """One row per slot: the one that decides its value."""
        is_last = np.roll(run_starts(self.address), -1)
        return self if is_last.all() else self[is_last]

    def without_repeated_binds(self) -> Self:
        """A stream may bind one slot twice. Only the last counts, and a stream that is written again has only that."""
        is_kept = np.roll(run_starts(self.address, self.kind), -1) | self.is_rebase
        return self if is_kept.all() else self[is_kept]

    def binds_to(self, wanted: list[bool]) -> Mask:
        """The rows that bind one of the imports marked in `wanted`."""
        return np.array([*wanted, False])[self.symbol]

    def differences(self, other: "Fixups") -> Ints:
        """The addresses at which two tables disagree, however they number their imports."""
        if not np.array_equal(self.address, other.address):
            slots = np.concatenate([self.address, other.address])
            missing = np.setxor1d(self.address, other.address)
            return missing if len(missing) else slots[:1]
        numbers = {entry: number for number, entry in enumerate(self.imports)}
        ours, theirs = (ints([*(numbers.get(entry, -2) for entry in table.imports), -1]) for table in (self, other))
        differs = ours[self.symbol] != theirs[other.symbol]
        for name in ("kind", "value", "top_byte", "auth"):
            differs |= getattr(self, name) != getattr(other, name)
        return self.address[differs]


class Slots:
    """The pointer-sized slots of an image's segments, by address."""

    def __init__(self, data: Octets, segments: list[Segment], base: int) -> None:
        self.segments, self.base = segments, base
        self._data, self._words = data, at_every_byte(data, "<i8")
        self.vmaddr = ints([segment.vmaddr for segment in segments])
        self._fileoff = ints([segment.fileoff for segment in segments])
        self._filesize = ints([segment.filesize for segment in segments])
        self._by_address = np.lexsort((self._filesize, self.vmaddr))

    @property
    def capacity(self) -> int:
        """More fixups than this cannot be genuine."""
        return len(self._words) // 4 + 1

    def segment_of(self, addresses: Ints) -> Ints:
        return self._by_address[covering(self.vmaddr[self._by_address], addresses)]

    def file_offsets(self, addresses: Ints) -> Ints:
        def offsets_of(block: Ints) -> Ints:
            ends = self.segment_of(ints([block.min(), block.max()]))
            segment = ends[0] if ends[0] == ends[1] else self.segment_of(block)
            inside = block - self.vmaddr[segment]
            offsets = self._fileoff[segment] + inside
            outside = (inside < 0) | (inside > self._filesize[segment] - POINTER_SIZE) | (offsets >= len(self._words))
            if outside.any():
                raise MalformedError(f"fixups: the slot at {block[outside][0]:#x} is not in a segment's file contents")
            return offsets

        return blockwise(offsets_of, addresses) if len(addresses) else addresses

    def read(self, addresses: Ints) -> Ints:
        return self._words[self.file_offsets(addresses)]

    def write(self, addresses: Ints, values: Ints) -> None:
        self._words[self.file_offsets(addresses)] = values

    def follow(self, firsts: Ints, next_shift: int, next_mask: int, stride: int) -> tuple[Ints, Ints]:
        """Returns each slot's address and the number of its chain, sorted by address."""
        starts, lengths, offsets = self.file_offsets(firsts), np.empty(len(firsts), np.int64), ints()
        follow = partial(follow_chains, self._data.data, starts.data, next_shift, next_mask, stride)
        if (count := follow(offsets.data, lengths.data)) >= self.capacity:
            raise MalformedError("fixups: chains overlap")
        follow((offsets := np.empty(count, np.int64)).data, lengths.data)
        chain = np.repeat(np.arange(len(firsts)), lengths)
        addresses = offsets + (firsts - starts)[chain]
        order = np.argsort(addresses, kind="stable")
        return addresses[order], chain[order]
