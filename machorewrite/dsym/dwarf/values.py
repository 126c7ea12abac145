"""Reads from `__debug_info` each attribute that holds an address or points into a rewritten section."""

import struct

import numpy as np

from ...support import RewriteError, progress
from ...support.columns import Buffer, Ints, Mask, covering, ints
from .abbreviations import FORM_SIZES, IS_BLOCK, Additions, Step, Table
from .common import ADDRESS_SIZE, contributions
from .scans import Rows, scan_entries

_HEADER_BEFORE_5, _HEADER_5 = struct.Struct("<4xHIB"), struct.Struct("<4xHBBI")
DW_UT_type, DW_UT_skeleton, DW_UT_split_compile, DW_UT_split_type = 2, 4, 5, 6
# By unit type, what follows the common header: a signature, and for a type its offset.
_HEADER_EXTRA = {DW_UT_type: 12, DW_UT_skeleton: 8, DW_UT_split_compile: 8, DW_UT_split_type: 12}


class Values:
    """A row for each, in order. `entry` is the offset of its entry, and `step` its row of `steps`."""

    def __init__(self, data: Buffer, abbreviations: bytes) -> None:
        self.data, self.abbreviations = data, abbreviations
        self.additions: dict[int, Additions] = {}
        """By the offset of their table."""
        tables: dict[tuple[int, bool], tuple[Table, int]] = {}
        units, rows, step_count, is_block = [], Rows(), 0, ints(IS_BLOCK)
        for start, end in contributions(data, "__debug_info"):
            progress.report("Rewriting debug information", start, len(data))
            version, table_at, first = _read_header(data, start)
            if (key := (table_at, version == 2)) not in tables:
                tables[key] = (table := Table(abbreviations, table_at, version)), step_count
                step_count += len(table.steps)
                if table.first_steps:
                    self.additions.setdefault(table_at, Additions(table))
            table, base = tables[key]
            scan_entries(
                data, first, end, table.first_steps, table.plan.data, base, FORM_SIZES.data, is_block.data, rows
            )
            units.append((start, version, table_at))
        self.unit_start, self.version, self.table_at = ints(units).reshape(-1, 3).T
        self.entry, self.step, self.form, self.start, self.end, self.number = rows.columns()
        steps = np.concatenate([ints().reshape(0, len(Step._fields)), *(table.steps for table, _ in tables.values())])
        _, _, self._attribute, self.declared_at, self._tag, self.declaration = steps.T

    def units_of(self, rows: Ints) -> Ints:
        return covering(self.unit_start, self.entry[rows])

    def has_attribute(self, *attributes: int) -> Mask:
        return np.isin(self._attribute, attributes)[self.step]

    def has_tag(self, *tags: int) -> Mask:
        return np.isin(self._tag, tags)[self.step]


def _read_header(data: Buffer, start: int) -> tuple[int, int, int]:
    """A unit's version, the offset of its abbreviations, and that of its first entry."""
    version, table_at, address_size = _HEADER_BEFORE_5.unpack_from(data, start)
    position = start + _HEADER_BEFORE_5.size
    if version >= 5:
        version, kind, address_size, table_at = _HEADER_5.unpack_from(data, start)
        position = start + _HEADER_5.size + _HEADER_EXTRA.get(kind, 0)
    if not 2 <= version <= 5 or address_size != ADDRESS_SIZE:
        raise RewriteError(f"it has a DWARF {version} unit with {address_size}-byte addresses. Use DWARF 4 or 5.")
    return version, table_at, position
