"""Finds the references in x86_64 code, by decoding each function from its start."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import capstone
import numpy as np

from ..readers import Column, among, at_every_byte, column, distinct, joined
from ..readers.arrays import runs
from .references import NO_TURN, Batch, Branches, Decoded, Kind, Turn, Turns
from .x86_lengths import LONGEST, LOOKAHEAD, NOTABLE, ORDINARY, Parsed, operations, padded, parse, sweep
from .x86_sweep import IS_COMPILED

JMP, JMP_SIZE, CALL, INT3, NOP, LEA = 0xE9, 5, 0xE8, 0xCC, 0x90, 0x8D
INDIRECT, INDIRECT_CALL, INDIRECT_JUMP = 0xFF, 2, 4
SHORT_BRANCH, LONG_BRANCH = operations("70-7f e0-e3 eb"), operations("e8 e9", "80-8f")
_JUMP, _RETURN, _TRAP = operations("e9 eb"), operations("c2 c3 ca cb cf"), operations("cc f4", "0b b9 ff")
_PADDING = operations("90 cc", "1f")
_XBEGIN, _XBEGIN_MODRM = 0xC7, 0xF8
_MAY_PAD = NOTABLE + 1
_MARK_OF = np.select(
    [_PADDING | operations("00"), SHORT_BRANCH | LONG_BRANCH | _RETURN | _TRAP | operations("c7 ff")],
    [_MAY_PAD, NOTABLE],
    ORDINARY,
)
_BATCH = 1 << 19
_NEXT_ENTRIES = 4 * np.arange(64)
_FILLERS = b"\x00\x90\xcc"
_START_OF_A_NOP = re.compile(rb"[\x66\x2e]*(\x0f(\x1f.*)?)?", re.DOTALL)


@cache
def disassembler(detail: bool = False) -> Any:
    engine = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    engine.detail, engine.skipdata = detail, not detail
    return engine


def decode(data: bytes | memoryview, address: int, starts: Column, marked: list[tuple[int, int]]) -> Iterator[Batch]:
    """`marked` is the ranges that are known to be data."""
    ranges = np.array(marked, np.int64).reshape(-1, 2) - address
    ranges = ranges[(ranges[:, 0] >= starts[0] - address) & (ranges[:, 0] < len(data))]
    firsts, (lows, highs) = starts - address, ranges.T
    # Batches of functions keep the memory low. Uncompiled, a sweep needs many functions abreast to be quick.
    edges = firsts[1:][np.diff(firsts // _BATCH) > 0].tolist() if IS_COMPILED else []
    for low, high in pairwise([0, *edges, len(data)]):
        here, own = (lows < high) & ((lows >= low) | (highs > low)), firsts[(firsts >= low) & (firsts < high)]
        code = padded(data[low : high + LOOKAHEAD])
        decoder = _Decoder(code, high - low, own - low, *(ranges[here].clip(low, high) - low).T)
        yield Batch(address + low, address + own, decoder.decoded(address + low))


class _Decoder:
    """Positions count from the start of the batch. Only the instructions that may matter have rows."""

    def __init__(self, code: Column, size: int, first: Column, data_starts: Column, data_ends: Column) -> None:
        self.data, self.code = code[:size].tobytes(), code
        self.first, self.limit = first, np.append(first[1:], size)
        self.numbers = at_every_byte(self.code.data, "<i4")
        self.marks, self.is_data = np.zeros(size, np.uint8), np.zeros(size + 1, bool)
        self.cuts = np.append(first, size)
        self._set_apart(data_starts, data_ends)
        self._sweep(np.arange(len(first)))
        tables, table_ends = self._tables()
        resumed = self._past_data()
        if len(changed := joined([tables, resumed])):
            self._set_apart(tables, table_ends)
            self.cuts = distinct(self.cuts, resumed)
            functions = distinct(self._owner(changed))
            for start, limit in zip(self.first[functions].tolist(), self.limit[functions].tolist()):
                self.marks[start:limit] = 0
            self._sweep(functions)

    def _owner(self, at: Column) -> Column:
        return np.searchsorted(self.first, at, "right") - 1

    def _set_apart(self, starts: Column, ends: Column) -> None:
        self.is_data[runs(starts, ends - starts)] = True
        self.cuts = distinct(self.cuts, starts, ends)

    def _sweep(self, functions: Column) -> None:
        starts, limits = self.cuts[:-1], self.cuts[1:]
        chosen = among(self._owner(starts), functions) & ~self.is_data[starts]
        sweep(self.code, starts[chosen], limits[chosen], self.marks, _MARK_OF)
        # Any instruction may be the last of a body, before padding or before one that is cut short.
        final = self._before(limits[~self.is_data[starts]])
        is_kept = self.marks >= NOTABLE
        is_kept[final] = is_kept[self._before(joined([final, np.flatnonzero(self.marks == _MAY_PAD)]))] = True
        self.at = np.flatnonzero(is_kept)
        self.parsed = parsed = parse(self.code, self.at)
        self.end = self.at + parsed.size
        last = np.searchsorted(self.at, limits[~self.is_data[starts]]) - 1
        self.cut_short = last[self.end[last] > limits[~self.is_data[starts]]]
        self.end[last] = np.minimum(self.end[last], limits[~self.is_data[starts]])
        parsed.is_undefined[self.cut_short] = True
        self.turn = turns_of(parsed)

    def _before(self, at: Column) -> Column:
        """The starts of the instructions that come just before these places, where there are any."""
        found = []
        for _ in range(LONGEST):
            at = at[at > 0] - 1
            found.append(at[self.marks[at] != 0])
            at = at[self.marks[at] == 0]
        return joined(found)

    def _branches(self) -> tuple[Column, Column, Column]:
        """Rows, targets, and the widths of their offsets."""
        operation = self.parsed.operation
        is_long = LONG_BRANCH[operation] | ((operation == _XBEGIN) & (self.parsed.modrm == _XBEGIN_MODRM))
        rows = np.flatnonzero((is_long | SHORT_BRANCH[operation]) & ~self.parsed.is_undefined)
        end, is_long = self.end[rows], is_long[rows]
        offsets = np.where(is_long, self.numbers[end - 4], self.code[end - 1].view(np.int8))
        return rows, end + offsets, np.where(is_long, 4, 1)

    def _displacements(self) -> tuple[Column, Column, Column]:
        """Rows, targets, and where their fields are."""
        rows = np.flatnonzero(self.parsed.is_rip_relative)
        fields = self.at[rows] + self.parsed.operands[rows] + 1
        return rows, self.end[rows] + self.numbers[fields], fields

    def _tables(self) -> tuple[Column, Column]:
        """A function's own jump tables. Entries count from the table, and lead back into the function."""
        rows, targets, _ = self._displacements()
        is_own = (targets >= self.end[rows]) & (targets < self.limit[self._owner(self.at[rows])])
        tables = distinct(targets[is_own & (self.parsed.operation[rows] == LEA)])
        owner, ends, rows = self._owner(tables), tables.copy(), np.arange(len(tables))
        while len(rows):
            places, own = ends[rows, None] + _NEXT_ENTRIES, owner[rows, None]
            entries = self.numbers[np.minimum(places, len(self.data))]
            fits = (places + 4 <= self.limit[own]) & (entries <= 0) & (tables[rows, None] + entries >= self.first[own])
            ends[rows] += 4 * np.logical_and.accumulate(fits, axis=1).sum(axis=1)
            rows = rows[fits.all(axis=1)]
        is_new = (ends > tables) & ~self.is_data[tables]
        return tables[is_new], ends[is_new]

    def _past_data(self) -> Column:
        """Where a function's opening instructions branch over bytes that threw the decoding out of step."""
        rows, targets, _ = self._branches()
        is_astray = (targets > self.at[rows]) & (self.marks.take(targets, mode="clip") == 0)
        rows, targets = rows[is_astray], targets[is_astray]
        is_own = targets < self.limit[self._owner(self.at[rows])]
        rows, targets = rows[is_own], targets[is_own]
        turns = self.at[self.turn != NO_TURN]
        opening, here, there = (
            np.searchsorted(turns, at) for at in (self.first[self._owner(targets)], self.at[rows], targets)
        )
        return targets[(opening == here) & (here < there)]

    def _body_ends(self, data_ends: Column) -> tuple[Column, Column]:
        """Where each function's padding starts, and the row of the last instruction before it."""
        operation, bounds = self.parsed.operation, zip(self.first.tolist(), self.limit.tolist())
        filler = self.first + column(len(self.data[first:limit].rstrip(_FILLERS)) for first, limit in bounds)
        is_padding = _PADDING[operation]
        # Padding may be trimmed at any byte, which leaves the front of a long NOP.
        for row in self.cut_short.tolist():
            is_padding[row] = bool(_START_OF_A_NOP.fullmatch(self.data[self.at[row] : self.end[row]].rstrip(_FILLERS)))
        rows = np.append(-1, np.flatnonzero(~is_padding))
        at, end = np.append(self.at, -1), np.append(self.end, -1)
        last = rows[np.searchsorted(at[rows], filler) - 1]
        ends = np.where(at[last] >= self.first, end[last], self.first)
        np.maximum.at(ends, self._owner(data_ends - 1), data_ends)
        return ends, np.where((end[last] == ends) & (ends > self.first), last, -1)

    def _turns(self, data_starts: Column, data_ends: Column, address: int) -> Turns:
        """A table counts as one undefined instruction."""
        rows = np.flatnonzero(self.turn != NO_TURN)
        places = np.searchsorted(self.at[rows], data_starts)
        return Turns(
            address + np.insert(self.at[rows], places, data_starts),
            address + np.insert(self.end[rows], places, data_ends),
            np.insert(self.turn[rows], places, Turn.UNDEFINED),
        )

    def decoded(self, address: int) -> Decoded:
        starts, limits = self.cuts[:-1], self.cuts[1:]
        data_starts, data_ends = starts[self.is_data[starts]], limits[self.is_data[starts]]
        ends, last = self._body_ends(data_ends)
        blanked = self.code[: len(self.data)].copy()
        rows, targets, widths = self._branches()
        sites, owner = self.at[rows], self._owner(self.at[rows])
        in_body = sites < ends[owner]
        is_inner = (targets >= self.first[owner]) & (targets < ends[owner])
        out = in_body & ~is_inner
        blanked[runs((self.end[rows] - widths)[out], widths[out])] = 0

        rows, reached, fields = self._displacements()
        keep = self.at[rows] < ends[self._owner(self.at[rows])]
        rows, reached, fields = rows[keep], reached[keep], fields[keep]
        blanked[runs(fields, np.full(len(fields), 4))] = 0
        kinds = np.where(self.parsed.operation[rows] == LEA, Kind.ADDRESS, Kind.LOAD)

        # A final call is taken not to return.
        falls = (last >= 0) & (np.append(self.turn, 0)[last] == NO_TURN)
        falls |= (ends == self.first) & ~np.isin(self.code[self.first], (0, INT3))
        return Decoded(
            blanked.tobytes(),
            address + ends,
            address + joined([sites[out], self.at[rows], np.maximum(ends - 1, self.first)[falls]]),
            address + joined([targets[out], reached, self.limit[falls]]),
            joined([np.full(out.sum(), Kind.BRANCH), kinds, np.full(falls.sum(), Kind.FALL_THROUGH)]).astype(np.int8),
            Branches(address + sites[in_body & is_inner], address + targets[in_body & is_inner]),
            self._turns(data_starts, data_ends, address),
            np.packbits(self.marks, bitorder="little"),
        )


_TURN_OF = np.select(
    [operations("e8"), _JUMP, _RETURN, _TRAP], [Turn.CALL, Turn.JUMP, Turn.RETURN, Turn.TRAP], NO_TURN
).astype(np.int8)


def turns_of(parsed: Parsed) -> Column:
    turns, is_indirect = _TURN_OF[parsed.operation], parsed.operation == INDIRECT
    # The far form of each has the next number.
    turns[is_indirect & (parsed.extension >> 1 == INDIRECT_CALL >> 1)] = Turn.CALL
    turns[is_indirect & (parsed.extension >> 1 == INDIRECT_JUMP >> 1)] = Turn.INDIRECT_JUMP
    # Two zeros are an ADD that no program has.
    turns[parsed.is_undefined | ((parsed.operation == 0) & (parsed.modrm == 0))] = Turn.UNDEFINED
    return turns
