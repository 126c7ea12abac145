"""Reads from `__debug_info` each attribute that holds an address or points into a rewritten section."""

import struct
from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from ...support import RewriteError, progress
from ...support.columns import Buffer, Ints, Mask, covering, ints
from .abbreviations import FORM_SIZES, IS_BLOCK, Additions, Table
from .common import ADDRESS_SIZE, contributions
from .scans import Rows, scan_entries

_HEADER_BEFORE_5, _HEADER_5 = struct.Struct("<4xHIB"), struct.Struct("<4xHBBI")
DW_UT_type, DW_UT_skeleton, DW_UT_split_compile, DW_UT_split_type = 2, 4, 5, 6
# By unit type, what follows the common header: a signature, and for a type its offset.
_HEADER_EXTRA = {DW_UT_type: 12, DW_UT_skeleton: 8, DW_UT_split_compile: 8, DW_UT_split_type: 12}
_BATCH = 1 << 20
"""Bytes of units to work on at once. Their columns are many times larger."""


class Scanner:
    def __init__(self, data: Buffer, abbreviations: bytes) -> None:
        self.data, self.abbreviations = data, abbreviations
        self.additions: dict[int, Additions] = {}
        """By the offset of their table."""
        self._tables: dict[tuple[int, bool], Table] = {}

    def batches(self) -> Iterator["Values"]:
        for _, batch in groupby(contributions(self.data, "__debug_info"), lambda unit: unit[0] // _BATCH):
            yield self._scan(batch)

    def _scan(self, batch: Iterable[tuple[int, int]]) -> "Values":
        bases: dict[Table, int] = {}
        units, rows, step_count, forms = [], Rows(), 0, (FORM_SIZES.data, ints(IS_BLOCK).data)
        for start, end in batch:
            progress.report("Rewriting debug information", start, len(self.data))
            version, table_at, first = _read_header(self.data, start)
            if (table := self._table(table_at, version)) not in bases:
                bases[table], step_count = step_count, step_count + len(table.steps)
            scan_entries(self.data, first, end, table.first_steps, table.plan.data, bases[table], *forms, rows)
            units.append((start, version, table_at))
        return Values(ints(units), rows, np.concatenate([table.steps for table in bases]))

    def _table(self, position: int, version: int) -> Table:
        if (key := (position, version == 2)) not in self._tables:
            self._tables[key] = table = Table(self.abbreviations, position, version)
            if table.first_steps:
                self.additions.setdefault(position, Additions(table))
        return self._tables[key]


class Values:
    """A row for each attribute of some units, in order. `declared_at` and `declaration` are by `step`."""

    def __init__(self, units: Ints, rows: Rows, steps: Ints) -> None:
        self.unit_start, self.version, self.table_at = units.T
        self.entry, self.step, self.form, self.start, self.end, self.number = rows.columns()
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
