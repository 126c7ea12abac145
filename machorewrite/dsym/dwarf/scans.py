# cython: infer_types=True
"""The loops that must read DWARF a byte at a time. Each fills columns, and none depends on where the code goes."""

from __future__ import annotations

import numpy as np

from ...support import cython
from ...support.columns import Buffer, Ints
from ...support.cython import Bytes, Cells, Flags, Int
from ...support.errors import MalformedError, check_reuse

LEB, TEXT, BLOCK, UNKNOWN = -1, -2, -3, -4
"""What stands in the place of a size that is not fixed."""
_LEB = cython.declare(Int, LEB)
_TEXT = cython.declare(Int, TEXT)
_UNKNOWN = cython.declare(Int, UNKNOWN)
_FAR = cython.declare(Int, 1 << 56)
"""Beyond every address and offset, and yet safe to add to."""

DW_FORM_indirect = cython.declare(Int, 0x16)
DW_OP_addr = cython.declare(Int, 0x03)
DW_OP_const8u = cython.declare(Int, 0x0E)
DW_OP_form_tls_address = cython.declare(Int, 0x9B)
DW_OP_GNU_push_tls_address = cython.declare(Int, 0xE0)
DW_LNS_extended_op = cython.declare(Int, 0)
DW_LNS_copy = cython.declare(Int, 1)
DW_LNS_advance_pc = cython.declare(Int, 2)
DW_LNS_advance_line = cython.declare(Int, 3)
DW_LNS_set_file = cython.declare(Int, 4)
DW_LNS_set_column = cython.declare(Int, 5)
DW_LNS_negate_stmt = cython.declare(Int, 6)
DW_LNS_const_add_pc = cython.declare(Int, 8)
DW_LNS_fixed_advance_pc = cython.declare(Int, 9)
DW_LNE_end_sequence = cython.declare(Int, 1)
DW_LNE_set_address = cython.declare(Int, 2)
DW_LLE_base_addressx = cython.declare(Int, 1)
DW_LLE_startx_endx = cython.declare(Int, 2)
DW_LLE_offset_pair = cython.declare(Int, 4)
DW_LLE_default_location = cython.declare(Int, 5)
DW_LLE_base_address = cython.declare(Int, 6)
DW_LLE_start_end = cython.declare(Int, 7)
DW_LLE_start_length = cython.declare(Int, 8)


@cython.final
@cython.cclass
class Rows:
    """Six columns that grow."""

    _cells: Cells
    count: Int

    def __init__(self) -> None:
        self._cells, self.count = np.empty(6 * 1024, np.int64).data, 0

    @cython.cfunc
    def add(self, a: Int, b: Int, c: Int, d: Int, e: Int, f: Int) -> Int:
        at = 6 * self.count
        if at == len(self._cells):
            larger = np.empty(4 * at, np.int64)
            larger[:at] = self._cells
            self._cells = larger.data
        self._cells[at], self._cells[at + 1], self._cells[at + 2] = a, b, c
        self._cells[at + 3], self._cells[at + 4], self._cells[at + 5] = d, e, f
        self.count += 1
        return 0

    def columns(self) -> list[Ints]:
        cells = np.asarray(self._cells).view(np.int64)[: 6 * self.count]
        return [cells[column::6].copy() for column in range(6)]


@cython.final
@cython.cclass
class _Cursor:
    data: Bytes
    at: Int

    def __init__(self, data: Buffer, at: Int = 0) -> None:
        self.data, self.at = data, at

    @cython.cfunc
    def unsigned_leb(self) -> Int:
        """No more than `_FAR`."""
        value: Int = self.data[self.at]
        if value < 0x80:
            self.at += 1
            return value
        value = 0
        for shift in range(0, 70, 7):
            byte: Int = self.data[self.at]
            self.at += 1
            if shift < 56:
                value |= (byte & 0x7F) << shift
            elif byte & 0x7F:
                value = _FAR
            if byte < 0x80:
                return value
        raise ValueError("LEB128 number is too long")

    @cython.cfunc
    def signed_leb(self) -> Int:
        value: Int = 0
        scale: Int = 1
        for _ in range(10):
            byte: Int = self.data[self.at]
            self.at += 1
            if scale < _FAR:
                value += (byte & 0x7F) * scale
                scale <<= 7
            if byte < 0x80:
                return value - scale if byte & 0x40 else value
        raise ValueError("LEB128 number is too long")

    @cython.cfunc
    def fixed(self, size: Int) -> Int:
        """Eight bytes are signed, as in every column."""
        value: Int = 0
        for index in range(size - 1, -1, -1):
            if index < 8:
                value = value * 256 + self.data[self.at + index]
            if index == 7 and value >= 0x80:
                value -= 256
        self.at += size
        return value


def scan_entries(
    data: Buffer, start: Int, end: Int, first_steps: dict[int, int], steps: Cells, step_base: Int,
    sizes: Cells, is_block: Cells, values: Rows,
) -> None:  # fmt: skip
    """Adds each watched attribute of a unit: its entry, step, form, start, end and number. A block spans its contents.

    A step is three cells: bytes to skip, a form or 0 to end the entry, and whether it is watched.
    """
    cursor = _Cursor(data, start)
    # Most codes are small, and this spares them the dictionary. A cell is a step plus 1.
    known: Cells = np.zeros(len(first_steps) + 1, np.int64).data
    step: Int
    while cursor.at < end:
        entry = cursor.at
        code = cursor.unsigned_leb()
        if not code:
            continue
        step = known[code] - 1 if code < len(known) else -1
        if step < 0:
            if code not in first_steps:
                raise MalformedError(f"__debug_info: the entry before {cursor.at:#x} has no abbreviation")
            step = first_steps[code]
            if code < len(known):
                known[code] = step + 1
        while True:
            cursor.at += steps[3 * step]
            form = steps[3 * step + 1]
            if not form:
                break
            outer = cursor.at
            if form == DW_FORM_indirect:
                form = cursor.unsigned_leb()
            size = sizes[form] if form < len(sizes) else _UNKNOWN
            first, number = cursor.at, 0
            if size >= 0:
                number = cursor.fixed(size)
            elif size == _LEB:
                number = cursor.unsigned_leb()
            elif size == _TEXT:
                while cursor.data[cursor.at]:
                    cursor.at += 1
                cursor.at += 1
            else:
                raise MalformedError(f"__debug_info: unknown form at {outer:#x}")
            if is_block[form]:
                first = cursor.at
                cursor.at += number
            # A short block has no room for an address.
            if steps[3 * step + 2] and (number > 8 or not is_block[form]):
                values.add(entry, step_base + step, form, first, cursor.at, number)
            step += 1


def scan_expressions(data: Buffer, starts: Cells, ends: Cells, operands: Cells) -> list[int]:
    """Where they hold addresses. `operands` has two sizes for each operator."""
    cursor, sites = _Cursor(data), []
    for row in range(len(starts)):
        cursor.at, end = starts[row], ends[row]
        while cursor.at < end:
            operator: Int = cursor.data[cursor.at]
            cursor.at += 1
            following: Int = cursor.data[cursor.at + 8] if operator == DW_OP_const8u and cursor.at + 8 < end else 0
            # On Darwin a thread-local variable is found by the address of its descriptor.
            if operator == DW_OP_addr or following in (DW_OP_form_tls_address, DW_OP_GNU_push_tls_address):
                if cursor.at + 8 > end:
                    raise ValueError("an address runs past its expression")
                sites.append(cursor.at)
            for operand in range(2 * operator, 2 * operator + 2):
                size = operands[operand]
                if size < 0:
                    number = cursor.unsigned_leb()
                    if cursor.at > end:
                        raise ValueError("an operand runs past its expression")
                    size = 0 if size == _LEB else number
                cursor.at += size
    return sites


@cython.final
@cython.cclass
class LineScan:
    _cursor: _Cursor
    _rows: Rows
    _sequences: Rows
    _marks: Flags
    _marked: Int

    def __init__(self, data: Buffer, size: int) -> None:
        self._cursor, self._rows, self._sequences = _Cursor(data), Rows(), Rows()
        self._marks, self._marked = bytearray(size), 0

    def found(self) -> tuple[list[Ints], list[Ints], bytes]:
        """Rows, sequences, and the marks: opcodes that apply to one row alone.

        A row is an address, line, file, column, whether it is a statement, and where its marks end. A sequence is a
        table, an offset, its first row, the row after its last, and an end address.
        """
        return self._rows.columns(), self._sequences.columns()[:5], np.asarray(self._marks)[: self._marked].tobytes()

    def read(
        self, table: Int, start: Int, end: Int, operand_counts: Int,
        step: Int, starts_as_statement: Int, line_base: Int, line_range: Int, first_special: Int,
    ) -> None:  # fmt: skip
        cursor, rows, data = self._cursor, self._rows, self._cursor.data
        cursor.at = start
        while cursor.at < end:
            offset, first_row, marked = cursor.at, rows.count, self._marked
            address, line, file, column, is_statement = 0, 1, 1, 0, starts_as_statement
            while cursor.at < end:
                before = cursor.at
                opcode: Int = data[before]
                cursor.at = before + 1
                if opcode >= first_special or opcode == DW_LNS_copy:
                    if opcode != DW_LNS_copy:
                        address += step * ((opcode - first_special) // line_range)
                        line += line_base + (opcode - first_special) % line_range
                    rows.add(address, line, file, column, is_statement, marked)
                    self._marked = marked
                elif opcode == DW_LNS_set_column:
                    column = cursor.unsigned_leb()
                elif opcode == DW_LNS_advance_line:
                    line += cursor.signed_leb()
                elif opcode == DW_LNS_negate_stmt:
                    is_statement = 1 - is_statement
                elif opcode == DW_LNS_set_file:
                    file = cursor.unsigned_leb()
                elif opcode == DW_LNS_advance_pc:
                    address += step * cursor.unsigned_leb()
                elif opcode == DW_LNS_const_add_pc:
                    address += step * ((255 - first_special) // line_range)
                elif opcode == DW_LNS_fixed_advance_pc:
                    address += cursor.fixed(2)
                elif opcode != DW_LNS_extended_op:
                    for _ in range(data[operand_counts + opcode]):
                        cursor.unsigned_leb()
                    marked = self._mark(marked, before)
                else:
                    size = cursor.unsigned_leb()
                    body = cursor.at
                    kind: Int = cursor.fixed(1) if size else 0
                    if kind == DW_LNE_set_address:
                        address = cursor.fixed(8)
                    cursor.at = body + size
                    if kind == DW_LNE_end_sequence:
                        break
                    if kind != DW_LNE_set_address:
                        marked = self._mark(marked, before)
            if rows.count > first_row:
                self._sequences.add(table, offset, first_row, rows.count, address, 0)

    @cython.cfunc
    def _mark(self, marked: Int, start: Int) -> Int:
        for at in range(start, self._cursor.at):
            self._marks[marked] = self._cursor.data[at]
            marked += 1
        return marked


def scan_lists(
    data: Buffer, is_new: cython.bint, is_location: cython.bint, offsets: Cells, bases: Cells,
    addresses: Cells, first_addresses: Cells, address_counts: Cells, dwarf_size: Int,
) -> list[Ints]:  # fmt: skip
    """For each item: its list, a base, its bounds above that, and the start and end of its expression.

    A default location has a list of `~row`.
    """
    cursor, items = _Cursor(data), Rows()
    read: Int = 0
    for row in range(len(offsets)):
        cursor.at = offsets[row]
        if is_new:
            table = addresses[first_addresses[row] : first_addresses[row] + address_counts[row]]
            _read_new_list(cursor, row, bases[row], table, is_location, items)
        else:
            _read_old_list(cursor, row, bases[row], is_location, items)
        read += cursor.at - offsets[row]
        if read > dwarf_size:
            check_reuse("DWARF lists", read, dwarf_size)
    return items.columns()


@cython.cfunc
def _read_old_list(cursor: _Cursor, row: Int, base: Int, is_location: cython.bint, items: Rows) -> Int:
    while True:
        low = cursor.fixed(8)
        high = cursor.fixed(8)
        if not low and not high:
            return 0
        if low == -1:
            base = high
            continue
        size = cursor.fixed(2) if is_location else 0
        items.add(row, base, low, high, cursor.at, cursor.at + size)
        cursor.at += size


@cython.cfunc
def _read_new_list(cursor: _Cursor, row: Int, base: Int, table: Cells, is_location: cython.bint, items: Rows) -> Int:
    while True:
        kind = cursor.fixed(1)
        if not kind:
            return 0
        # Ranges have no default, so each later DW_RLE_ kind is one less than the DW_LLE_ kind of its name.
        if kind >= DW_LLE_default_location and not is_location:
            kind += 1
        if kind > DW_LLE_start_length:
            raise MalformedError(f"DWARF: unknown kind of list entry at {cursor.at - 1:#x}")
        origin, low, high = 0, 0, 0
        if kind >= DW_LLE_base_address:
            low = cursor.fixed(8)
        elif kind == DW_LLE_offset_pair:
            origin, low = base, cursor.unsigned_leb()
        elif kind != DW_LLE_default_location:
            low = table[cursor.unsigned_leb()]
        if kind in (DW_LLE_base_addressx, DW_LLE_base_address):
            base = low
            continue
        if kind == DW_LLE_start_end:
            high = cursor.fixed(8)
        elif kind == DW_LLE_startx_endx:
            high = table[cursor.unsigned_leb()]
        elif kind != DW_LLE_default_location:
            high = cursor.unsigned_leb()
            if kind != DW_LLE_offset_pair:
                origin, low = low, 0
        size = cursor.unsigned_leb() if is_location else 0
        # Here a sum does not wrap, so dead code at address -1 stays dead.
        origin = origin if 0 <= origin < _FAR else _FAR
        items.add(~row if kind == DW_LLE_default_location else row, origin, low, high, cursor.at, cursor.at + size)
        cursor.at += size
