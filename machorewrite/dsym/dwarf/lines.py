"""Line tables. A sequence can run through many functions, so it is decoded, cut where they part, and encoded."""

import re
import struct
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ...edit.composed_map import ComposedMap, bounded
from ...support.columns import (
    Buffer,
    Column,
    Ints,
    Octets,
    covering,
    distinct,
    expand,
    find,
    ints,
    joined,
    octets,
    offsets_of,
    run_starts,
)
from .common import U32, contributions
from .records import Records, in_groups
from .scans import LineScan

DW_LNS_copy, DW_LNS_advance_pc, DW_LNS_advance_line, DW_LNS_set_file, DW_LNS_set_column, DW_LNS_negate_stmt = range(
    1, 7
)
_SET_ADDRESS, _END_SEQUENCE = (int.from_bytes(opcode, "little") for opcode in (b"\0\x09\x02", b"\0\x01\x01"))
_LAST_OPCODE = 255
_DISCRIMINATOR = re.compile(rb"\x00[\x02-\x0b]\x04[\x80-\xff]*[\x00-\x7f]")
_BATCH = 1 << 18
"""Bytes of tables to work on at once. Their columns are many times larger."""


class _Table(NamedTuple):
    start: int
    program: int
    end: int
    operand_counts: int
    parameters: tuple[int, int, int, int, int]
    """The address step, whether rows start as statements, the line base and range, and the first special opcode."""


class _Parts(NamedTuple):
    """Sequences to write, and their rows, which ascend by part."""

    sequence: Ints
    end: Ints
    distance: Ints
    part: Ints
    source: Ints
    """The old row that each takes its line from."""
    address: Ints
    marks_start: Ints
    marks_size: Ints


class LineTables:
    def __init__(self, data: Buffer, move: ComposedMap) -> None:
        self.out, old, new = bytearray(), [], []
        tables = (_read_header(data, start, end) for start, end in contributions(data, "__debug_line"))
        for _, batch in groupby(tables, lambda table: table.start // _BATCH):
            content, old_offsets, new_offsets = _Batch(data, list(batch)).moved(move)
            old.append(old_offsets)
            new.append(new_offsets + len(self.out))
            self.out += content.data
        order = np.argsort(joined(old), kind="stable")
        self._old, self._new = joined(old)[order], joined(new)[order]

    def moved_offsets(self, offsets: Ints) -> Ints:
        """For tables and sequences."""
        row = find(self._old, offsets)
        return np.where(row < 0, offsets, np.append(self._new, 0)[row])


def _read_header(data: Buffer, start: int, end: int) -> _Table:
    [version] = struct.unpack_from("<H", data, start + 4)
    position = start + (8 if version >= 5 else 6)
    program = position + U32.size + U32.unpack_from(data, position)[0]
    step, position = data[position + U32.size], position + U32.size + (2 if version >= 4 else 1)
    is_statement, line_base, line_range, first_special = struct.unpack_from("<?bBB", data, position)
    parameters = max(step, 1), int(is_statement), line_base, max(line_range, 1), first_special
    return _Table(start, min(program, end), end, position + 3, parameters)


class _Batch:
    def __init__(self, data: Buffer, tables: list[_Table]) -> None:
        self._data, self._tables = octets(data), tables
        scan = LineScan(data, tables[-1].end - tables[0].start)
        for number, table in enumerate(tables):
            scan.read(number, table.program, table.end, table.operand_counts, *table.parameters)
        rows, sequences, self._marks = scan.found()
        self._address, self._line, self._file, self._column, self._is_statement, marks_end = rows
        self._marks_size = np.diff(marks_end, prepend=0)
        self._marks_start = marks_end - self._marks_size
        self._table, self._offset, self._first, self._after, self._stop = sequences
        self._sequence = np.repeat(np.arange(len(self._first)), self._after - self._first)

    def moved(self, move: ComposedMap) -> tuple[Octets, Ints, Ints]:
        """The new tables, and the old and new offsets of each table and sequence."""
        parts = self._parts(move)
        if move.copies:
            parts = _merged(parts, self._copied_parts(move))
        records, part = self._encoded(parts)
        starts, programs = ints([(table.start, table.program) for table in self._tables]).T
        positions, new_starts, sizes = in_groups(records.sizes, self._table[parts.sequence][part], programs - starts, 0)
        out = np.empty(sizes.sum(), np.uint8)
        records.write(out, positions)
        headers, every = Records(len(starts)), np.arange(len(starts))
        headers.fixed(every, sizes - U32.size, U32.size)
        headers.copy(every, self._data, starts + U32.size, programs - starts - U32.size)
        headers.write(out, new_starts)
        first_records = np.searchsorted(part, np.flatnonzero(run_starts(parts.sequence)))
        return out, joined([starts, self._offset]), joined([new_starts, positions[first_records]])

    def _parts(self, move: ComposedMap) -> _Parts:
        """The rows of each piece that a sequence touches."""
        lowest = move.pieces(self._address[self._first])
        counts = np.maximum(move.pieces(bounded(self._stop).clip(1) - 1) - lowest, 0) + 1
        sequence, index = expand(counts)
        piece, first_part = lowest[sequence] + index, offsets_of(counts)
        # A row that goes backwards stays with the one before it.
        own = (move.pieces(self._address) - lowest[self._sequence]).clip(0, counts[self._sequence] - 1)
        part = np.maximum.accumulate(first_part[self._sequence] + own)

        # The row before a cut goes on describing the bytes after it.
        at, cut = np.searchsorted(part, np.arange(len(piece))), move.start[piece]
        is_bare = (at == self._after[sequence]) | (self._address.take(at, mode="clip") != cut)
        bare = np.flatnonzero(is_bare & (index > 0))
        part, address = np.insert(part, at[bare], bare), np.insert(self._address, at[bare], cut[bare])
        source = np.insert(np.arange(len(self._address)), at[bare], at[bare] - 1)
        marks_size = np.insert(self._marks_size, at[bare], 0)

        opening, is_last = address[np.searchsorted(part, np.arange(len(piece)))], index == counts[sequence] - 1
        last_end = np.maximum(np.minimum(bounded(self._stop)[sequence], move.kept_end[piece]), opening)
        end = np.where(is_last, np.where(opening < 0, opening, last_end), move.kept_end[piece])
        kept = np.flatnonzero(address <= (end - ~is_last)[part])
        part, source = part[kept], source[kept]
        used = distinct(part)
        return _Parts(sequence[used], end[used], move.distance[piece[used]], np.cumsum(run_starts(part)) - 1, source,
                      address[kept], self._marks_start[source], marks_size[kept])  # fmt: skip

    def _copied_parts(self, move: ComposedMap) -> _Parts:
        """Likewise for each stretch of copied code, whose rows have their new addresses."""
        low = bounded(self._address[self._first])
        high = np.maximum(bounded(self._stop), low)
        sequence, runs = move.copied(low, high)
        # Laid end to end, all the sequences can be searched at once.
        origin = offsets_of(np.where(np.bincount(sequence, minlength=len(low)), high - low, 0) + 1)
        room = np.append(np.diff(origin) - 1, (high - low)[-1:])[self._sequence]
        places = np.maximum.accumulate(origin[self._sequence] + (self._address - low[self._sequence]).clip(0, room))
        runs = replace(runs, old=runs.old + (origin - low)[sequence]).cut_at(distinct(places))
        source = covering(places, runs.old)
        sequence, end = self._sequence[source], runs.new + runs.size
        is_first = run_starts(sequence) | (runs.new != np.roll(end, 1))

        # What marks an instruction, such as the end of the prologue, is not for those after it.
        start, size = self._marks_start[source], self._marks_size[source]
        later = np.flatnonzero(((places[source] != runs.old) | runs.is_added) & (size > 0))
        kept = [b"".join(_DISCRIMINATOR.findall(self._marks, at, at + n)) for at, n in zip(start[later], size[later])]
        size[later] = list(map(len, kept))
        start[later] = len(self._marks) + offsets_of(size[later])
        self._marks += b"".join(kept)
        end = end[np.roll(is_first, -1)]
        return _Parts(
            sequence[is_first], end, np.zeros_like(end), np.cumsum(is_first) - 1, source, runs.new, start, size
        )

    def _encoded(self, parts: _Parts) -> tuple[Records, Ints]:
        """A record for each row and for each part's end, and the part that it is in."""
        counts = np.bincount(parts.part, minlength=len(parts.end)) + 1
        firsts, part = offsets_of(counts), np.repeat(np.arange(len(counts)), counts)
        lasts, rows = firsts + counts - 1, np.arange(len(parts.part)) + parts.part
        source, address = np.empty((2, len(part)), np.int64)
        source[rows], address[rows] = parts.source, parts.address
        source[lasts], address[lasts] = source[lasts - 1], parts.end
        parameters = ints([table.parameters for table in self._tables])[self._table[parts.sequence]].T
        step, line_base, line_range, first_special = (np.repeat(parameters[at], counts) for at in (0, 2, 3, 4))
        records = Records(len(part))

        def change_in(column: Ints, initial: Ints | int) -> Ints:
            change = column - np.roll(column, 1)
            change[firsts] = column[firsts] - initial
            return change

        def emit(opcode: int, where: Column, size: int = 1) -> Ints:
            chosen = np.flatnonzero(where)
            records.fixed(chosen, opcode, size)
            return chosen

        advance, rest = np.divmod(change_in(address, 0), step)
        advance[firsts] = -1
        chosen = emit(_SET_ADDRESS, (advance < 0) | (rest != 0), 3)
        records.fixed(chosen, address[chosen] + parts.distance[part[chosen]], 8)
        advance[chosen] = 0
        for opcode, column, initial in (DW_LNS_set_file, self._file, 1), (DW_LNS_set_column, self._column, 0):
            chosen = emit(opcode, change_in(column[source], initial) != 0)
            records.uleb(chosen, column[source[chosen]])
        emit(DW_LNS_negate_stmt, change_in(self._is_statement[source], parameters[1]) != 0)
        chosen = np.flatnonzero(parts.marks_size)
        records.copy(rows[chosen], octets(self._marks), parts.marks_start[chosen], parts.marks_size[chosen])

        change = change_in(self._line[source], 1)
        chosen = emit(DW_LNS_advance_line, (change < line_base) | (change >= line_base + line_range))
        records.sleb(chosen, change[chosen])
        change[chosen] = 0
        special = first_special + change - line_base + line_range * advance.clip(None, _LAST_OPCODE + 1)
        is_plain = (change < line_base) | (change >= line_base + line_range) | (special > _LAST_OPCODE)
        is_plain |= address >= parts.end[part]
        chosen = emit(DW_LNS_advance_line, is_plain & (change != 0))
        records.sleb(chosen, change[chosen])
        chosen = emit(DW_LNS_advance_pc, is_plain & (advance != 0))
        records.uleb(chosen, advance[chosen])
        records.fixed(rows, np.where(is_plain, DW_LNS_copy, special)[rows])
        records.fixed(lasts, _END_SEQUENCE, 3)
        return records, part


def _merged(bodies: _Parts, copies: _Parts) -> _Parts:
    """A sequence's copies come after its own parts."""
    both = _Parts(*map(np.append, bodies, copies._replace(part=copies.part + len(bodies.end))))
    order = np.argsort(both.sequence, kind="stable")
    part = np.argsort(order)[both.part]
    rows = np.argsort(part, kind="stable")
    return _Parts._make([*(column[order] for column in both[:3]), part[rows], *(column[rows] for column in both[4:])])
