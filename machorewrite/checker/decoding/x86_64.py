"""Finds the references in x86_64 code, by decoding each function from its start."""

import re
from functools import cache
from typing import Any

import capstone
import numpy as np

from ..readers import Column, at_every_byte, column, joined
from ..readers.arrays import runs
from .references import NO_TURN, Branches, Decoded, Kind, Turn, Turns
from .x86_lengths import ESCAPED, Parsed, operations, padded, parse, sweep

JMP, JMP_SIZE, CALL, INT3, NOP, LEA = 0xE9, 5, 0xE8, 0xCC, 0x90, 0x8D
INDIRECT, INDIRECT_CALL, INDIRECT_JUMP = 0xFF, 2, 4
SHORT_BRANCH, LONG_BRANCH = operations("70-7f e0-e3 eb"), operations("e8 e9", "80-8f")
_JUMP, _RETURN, _TRAP = operations("e9 eb"), operations("c2 c3 ca cb cf"), operations("cc f4", "0b b9 ff")
_XBEGIN, _XBEGIN_MODRM, _LONG_NOP = 0xC7, 0xF8, ESCAPED + 0x1F
_FILLERS = b"\x00\x90\xcc"
_START_OF_A_NOP = re.compile(rb"[\x66\x2e]*(\x0f(\x1f.*)?)?", re.DOTALL)


@cache
def disassembler(detail: bool = False) -> Any:
    engine = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    engine.detail, engine.skipdata = detail, not detail
    return engine


def decode(data: bytes, address: int, starts: Column, marked: list[tuple[int, int]]) -> Decoded:
    """`marked` is the ranges that are known to be data."""
    ranges = np.array(marked, np.int64).reshape(-1, 2) - address
    ranges = ranges[(ranges[:, 0] >= starts[0] - address) & (ranges[:, 0] < len(data))]
    return _Decoder(data, starts - address, ranges[:, 0], np.minimum(ranges[:, 1], len(data))).decoded(address)


class _Decoder:
    """Positions count from the start of the section."""

    def __init__(self, data: bytes, first: Column, data_starts: Column, data_ends: Column) -> None:
        self.data, self.code = data, padded(data)
        self.first, self.limit = first, np.append(first[1:], len(data))
        self.numbers = at_every_byte(self.code.data, "<i4")
        self.is_start, self.is_data = np.zeros(len(data), bool), np.zeros(len(data) + 1, bool)
        self.cuts = np.append(first, len(data))
        self._set_apart(data_starts, data_ends)
        self._sweep(np.arange(len(first)))
        tables, table_ends = self._tables()
        resumed = self._past_data()
        if len(changed := joined([tables, resumed])):
            self._set_apart(tables, table_ends)
            self.cuts = np.union1d(self.cuts, resumed)
            self._sweep(np.unique(self._owner(changed)))

    def _owner(self, at: Column) -> Column:
        return np.searchsorted(self.first, at, "right") - 1

    def _set_apart(self, starts: Column, ends: Column) -> None:
        self.is_data[runs(starts, ends - starts)] = True
        self.cuts = np.unique(joined([self.cuts, starts, ends]))

    def _sweep(self, functions: Column) -> None:
        if len(functions) < len(self.first):
            self.is_start[runs(self.first[functions], (self.limit - self.first)[functions])] = False
        else:
            self.is_start[:] = False
        starts, limits = self.cuts[:-1], self.cuts[1:]
        chosen = np.isin(self._owner(starts), functions) & ~self.is_data[starts]
        sweep(self.code, starts[chosen], limits[chosen], self.is_start)
        self.at = np.flatnonzero(self.is_start)
        self.parsed = parsed = parse(self.code, self.at)
        self.end = self.at + parsed.size
        last = np.searchsorted(self.at, limits[~self.is_data[starts]]) - 1
        self.cut_short = last[self.end[last] > limits[~self.is_data[starts]]]
        self.end[last] = np.minimum(self.end[last], limits[~self.is_data[starts]])
        parsed.is_undefined[self.cut_short] = True
        self.turn = turns_of(parsed)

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
        tables = np.unique(targets[is_own & (self.parsed.operation[rows] == LEA)])
        owner, ends, rows = self._owner(tables), tables.copy(), np.arange(len(tables))
        while len(rows := rows[ends[rows] + 4 <= self.limit[owner[rows]]]):
            entries = self.numbers[ends[rows]]
            rows = rows[(entries <= 0) & (tables[rows] + entries >= self.first[owner[rows]])]
            ends[rows] += 4
        is_new = (ends > tables) & ~self.is_data[tables]
        return tables[is_new], ends[is_new]

    def _past_data(self) -> Column:
        """Where a function's opening instructions branch over bytes that threw the decoding out of step."""
        rows, targets, _ = self._branches()
        is_astray = (targets > self.at[rows]) & (targets < self.limit[self._owner(self.at[rows])])
        rows, targets = rows[is_astray], targets[is_astray]
        rows, targets = rows[~self.is_start[targets]], targets[~self.is_start[targets]]
        turns = self.at[self.turn != NO_TURN]
        opening, here, there = (
            np.searchsorted(turns, at) for at in (self.first[self._owner(targets)], self.at[rows], targets)
        )
        return targets[(opening == here) & (here < there)]

    def _body_ends(self, data_ends: Column) -> tuple[Column, Column]:
        """Where each function's padding starts, and the row of the last instruction before it."""
        operation, bounds = self.parsed.operation, zip(self.first.tolist(), self.limit.tolist())
        filler = self.first + column(len(self.data[first:limit].rstrip(_FILLERS)) for first, limit in bounds)
        is_padding = np.isin(operation, (NOP, _LONG_NOP, INT3))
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
            joined([np.full(out.sum(), Kind.BRANCH), kinds, np.full(falls.sum(), Kind.FALL_THROUGH)]),
            Branches(address + sites[in_body & is_inner], address + targets[in_body & is_inner]),
            self._turns(data_starts, data_ends, address),
            self.is_start,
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
