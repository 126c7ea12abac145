"""Line tables. A sequence can run through many functions, so it is decoded, cut where they part, and encoded."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from ...edit.composed_map import ComposedMap
from ...image.copies import Copies
from ...macho.leb import read_sleb, read_uleb, sleb, uleb
from ...support import progress
from ...support.columns import covering, distinct, ints
from .common import U32, U64, contributions

(DW_LNS_copy, DW_LNS_advance_pc, DW_LNS_advance_line, DW_LNS_set_file, DW_LNS_set_column, DW_LNS_negate_stmt, _,
 DW_LNS_const_add_pc, DW_LNS_fixed_advance_pc) = range(1, 10)  # fmt: skip
DW_LNS_extended_op, DW_LNE_end_sequence, DW_LNE_set_address, _LAST_OPCODE = 0, 1, 2, 255
_DISCRIMINATOR = re.compile(rb"\x00[\x02-\x0b]\x04[\x80-\xff]*[\x00-\x7f]")

Row: TypeAlias = tuple[int, int, int, int, bool, bytes]
"""Address, line, file, column, whether it is a statement, and the opcodes that apply to this row alone."""


class _Parameters(NamedTuple):
    step: int
    is_statement: bool
    line_base: int
    line_range: int
    first_special: int
    operand_counts: bytes


class LineTables:
    def __init__(self, data: bytes, move: ComposedMap) -> None:
        self.out = bytearray()
        self.offsets: dict[int, int] = {}
        """The new offset of each table and each sequence."""
        for start, end in contributions(data, "__debug_line"):
            progress.report("Rewriting line tables", start, len(data))
            parameters, program = _read_header(data, start)
            self.offsets[start] = table = len(self.out)
            self.out += data[start:program]
            for offset, rows, stop in _sequences(data, program, end, parameters):
                self.offsets[offset] = len(self.out)
                is_copied = move.copied_ranges(rows[0][0], stop)
                copies = list(_copied_parts(rows, move.copied(rows[0][0], stop))) if is_copied else []
                for part, part_end, distance in [*_parts(rows, stop, move), *copies]:
                    _write_sequence(self.out, part, part_end, distance, parameters)
            U32.pack_into(self.out, table, len(self.out) - table - U32.size)


def _read_header(data: bytes, start: int) -> tuple[_Parameters, int]:
    [version] = struct.unpack_from("<H", data, start + 4)
    position = start + (8 if version >= 5 else 6)
    program = position + U32.size + U32.unpack_from(data, position)[0]
    step, position = data[position + U32.size], position + U32.size + (2 if version >= 4 else 1)
    is_statement, line_base, line_range, first_special = struct.unpack_from("<?bBB", data, position)
    counts = data[position + 3 : position + 3 + first_special]
    return _Parameters(max(step, 1), is_statement, line_base, max(line_range, 1), first_special, counts), program


def _sequences(data: bytes, position: int, end: int, p: _Parameters) -> Iterator[tuple[int, list[Row], int]]:
    """Each sequence's offset, rows and end address."""
    step, _, line_base, line_range, first_special, _ = p
    while position < end:
        offset, rows = position, list[Row]()
        address, line, file, column, is_statement, marks = 0, 1, 1, 0, p.is_statement, b""
        while position < end:
            opcode, before = data[position], position
            position += 1
            if opcode >= first_special or opcode == DW_LNS_copy:
                if opcode != DW_LNS_copy:
                    address += step * ((opcode - first_special) // line_range)
                    line += line_base + (opcode - first_special) % line_range
                rows.append((address, line, file, column, is_statement, marks))
                marks = b""
            elif opcode == DW_LNS_set_column:
                column, position = read_uleb(data, position)
            elif opcode == DW_LNS_advance_line:
                change, position = read_sleb(data, position)
                line += change
            elif opcode == DW_LNS_negate_stmt:
                is_statement = not is_statement
            elif opcode == DW_LNS_set_file:
                file, position = read_uleb(data, position)
            elif opcode == DW_LNS_advance_pc:
                change, position = read_uleb(data, position)
                address += step * change
            elif opcode == DW_LNS_const_add_pc:
                address += step * ((_LAST_OPCODE - first_special) // line_range)
            elif opcode == DW_LNS_fixed_advance_pc:
                address, position = address + struct.unpack_from("<H", data, position)[0], position + 2
            elif opcode != DW_LNS_extended_op:
                for _ in range(p.operand_counts[opcode]):
                    position = read_uleb(data, position)[1]
                marks += data[before:position]
            else:
                size, body = read_uleb(data, position)
                position = body + size
                if size and data[body] == DW_LNE_end_sequence:
                    break
                if size and data[body] == DW_LNE_set_address:
                    [address] = U64.unpack_from(data, body + 1)
                else:
                    marks += data[before:position]
        if rows:
            yield offset, rows, address


def _parts(rows: list[Row], end: int, move: ComposedMap) -> Iterator[tuple[list[Row], int, int]]:
    """The rows of each piece that the sequence touches, where they end, and how far they move."""
    piece, first = move.piece(rows[0][0]), 0
    while piece + 1 < len(move.start) and (cut := move.start[piece + 1]) < end:
        after = first
        while after < len(rows) and rows[after][0] < cut:
            after += 1
        if part := [row for row in rows[first:after] if row[0] < move.kept_end[piece]]:
            yield part, move.kept_end[piece], move.distance[piece]
        # The row before the cut goes on describing the bytes after it.
        if after == len(rows) or rows[after][0] > cut:
            after -= 1
            rows[after] = (cut, *rows[after][1:5], b"")
        piece, first = piece + 1, after
    end = max(min(end, move.kept_end[piece]), rows[first][0])
    yield [row for row in rows[first:] if row[0] <= end], end, move.distance[piece]


def _copied_parts(rows: list[Row], runs: Copies) -> Iterator[tuple[list[Row], int, int]]:
    """Likewise for each stretch of copied code, whose rows have their new addresses."""
    addresses = np.maximum.accumulate(ints([row[0] for row in rows]))
    parts = runs.cut_at(distinct(addresses))
    source = covering(addresses, parts.old)
    # What marks an instruction, such as the end of the prologue, is not for those after it.
    is_exact = (addresses[source] == parts.old) & ~parts.is_added
    chosen = zip(parts.new.tolist(), map(rows.__getitem__, source.tolist()), is_exact.tolist())
    copied = [
        (new, line, file, column, is_statement, marks if exact else b"".join(_DISCRIMINATOR.findall(marks)))
        for new, (_, line, file, column, is_statement, marks), exact in chosen
    ]
    start, end = parts.extents()
    for first, after, stop in zip(np.searchsorted(parts.new, start), np.searchsorted(parts.new, end), end.tolist()):
        yield copied[first:after], stop, 0


def _write_sequence(out: bytearray, rows: list[Row], end: int, distance: int, p: _Parameters) -> None:
    step, is_statement, line_base, line_range, first_special, _ = p
    address, line, file, column = -1, 1, 1, 0
    for row in [*rows, (end, *rows[-1][1:5], b"")]:
        advance, rest = divmod(row[0] - address, step)
        if address < 0 or advance < 0 or rest:
            out += bytes([DW_LNS_extended_op, 1 + U64.size, DW_LNE_set_address]) + U64.pack(row[0] + distance)
            advance = 0
        if row[2] != file:
            out += bytes([DW_LNS_set_file]) + uleb(row[2])
        if row[3] != column:
            out += bytes([DW_LNS_set_column]) + uleb(row[3])
        if row[4] != is_statement:
            out.append(DW_LNS_negate_stmt)
        change = row[1] - line
        address, line, file, column, is_statement, marks = row
        out += marks
        if not 0 <= change - line_base < line_range:
            out += bytes([DW_LNS_advance_line]) + sleb(change)
            change = 0
        special = first_special + change - line_base + line_range * advance
        if special <= _LAST_OPCODE and 0 <= change - line_base < line_range and address < end:
            out.append(special)
            continue
        out += bytes([DW_LNS_advance_line]) + sleb(change) if change else b""
        out += bytes([DW_LNS_advance_pc]) + uleb(advance) if advance else b""
        out.append(DW_LNS_copy)
    # The last DW_LNS_copy was for the end.
    out[-1:] = DW_LNS_extended_op, 1, DW_LNE_end_sequence
