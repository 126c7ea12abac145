"""An exception table (LSDA), as the personalities of C, C++, Objective-C and Rust read it.

A header, then the call sites, the actions and the types. A call that no site covers ends the program.
"""

import numpy as np

from ..support.columns import Buffer, Ints, ints, offsets_of
from ..support.records import record
from .eh_frame import DW_EH_PE_OMIT, DW_EH_PE_PCREL
from .leb import read_uleb, uleb, uleb_widths, write_ulebs

EXCEPTION_TABLES, COPIED_TABLES = "__gcc_except_tab", "__copy_except"
"""The sections of the compiler's tables, and of those for copies of code."""
_ULEB, _FOUR_BYTES, _BASE_MASK = 0x01, 0x03, 0x70
_FAR = 5
"""The width of a distance to the old function or its table, so that a table's size does not depend on its place."""


@record
class ExceptionTable:
    """All are addresses. A `pad`, `action` or `types` of 0 is none."""

    start: Ints
    end: Ints
    pad: Ints
    action: Ints
    type_encoding: int
    types: int


def read_exception_table(data: Buffer, origin: int, address: int, function: int) -> ExceptionTable | None:
    """`data` is the section, at `origin`. None for a form that compilers do not write."""
    try:
        position, types = address - origin, 0
        pad_encoding, type_encoding = data[position : position + 2]
        position += 2
        if pad_encoding != DW_EH_PE_OMIT:
            return None
        if type_encoding != DW_EH_PE_OMIT:
            distance, position = read_uleb(data, position)
            types = origin + position + distance
        form, (size, position) = data[position], read_uleb(data, position + 1)
        actions, fields = position + size, list[int]()
        while position < actions <= len(data):
            if form == _ULEB or len(fields) % 4 == 3:
                value, position = read_uleb(data, position)
            else:
                value, position = int.from_bytes(data[position : position + 4], "little"), position + 4
            fields.append(value)
        start, length, pad, action = ints(fields).reshape(-1, 4).T
    except (IndexError, ValueError, OverflowError):
        return None
    is_plain = form in (_ULEB, _FOUR_BYTES) and (not types or type_encoding & _BASE_MASK in (0, DW_EH_PE_PCREL))
    is_inside = max(types - origin, actions + action.max(initial=0)) <= len(data) and not any(f >> 31 for f in fields)
    if not is_plain or not is_inside or position != actions or (start[1:] < (start + length)[:-1]).any():
        return None
    start, pad = function + start, np.where(pad, function + pad, 0)
    action = np.where(action, origin + actions + action - 1, 0)
    return ExceptionTable(start, start + length, pad, action, type_encoding, types)


def write_exception_table(table: ExceptionTable, address: int, function: int) -> bytes:
    """Only a header and call sites. The actions and types stay where they are, which must be above `address`."""
    start, length = table.start - function, table.end - table.start
    far = [np.where(column, _FAR, 1) for column in (table.pad, table.action)]
    widths = np.column_stack([uleb_widths(start), uleb_widths(length), *far]).ravel()
    size = int(widths.sum())
    header = bytes([DW_EH_PE_OMIT, table.type_encoding, *[0] * (_FAR if table.types else 0), _ULEB]) + uleb(size)
    out = np.array([*header, *[0] * size], np.uint8)
    pad = np.where(table.pad, table.pad - function, 0)
    action = np.where(table.action, table.action - (address + len(out)) + 1, 0)
    write_ulebs(out, len(header) + offsets_of(widths), np.column_stack([start, length, pad, action]).ravel(), widths)
    if table.types:
        write_ulebs(out, ints([2]), ints([table.types - (address + 2 + _FAR)]), ints([_FAR]))
    return out.tobytes()
