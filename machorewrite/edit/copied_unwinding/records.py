"""The records that copies need. One covers as much of a copy as stands for one region of the old code."""

from dataclasses import dataclass, replace

import numpy as np

from ...image.copies import Copies
from ...macho import unwind
from ...macho.eh_frame import Description, write_description
from ...macho.lsda import ExceptionTable, write_exception_table
from ...support import SelfCheckError
from ...support.columns import Ints, covering, ints, run_starts
from .frame_rules import write_rules
from .originals import STACK_SIZE_MASK, STACK_SIZE_SHIFT, Originals

_FRAME_OFFSET_MASK = 0xFFFFFF


@dataclass(frozen=True)
class Encoded:
    tables: bytes
    frames: bytes
    """To follow the last record of `__eh_frame`."""
    compact: unwind.UnwindInfo


class Records:
    def __init__(self, originals: Originals, copies: Copies) -> None:
        self._originals = originals
        runs = copies[copies.owner >= 0].cut_at(originals.start)
        regions = originals.regions(runs.old)
        # Only a function's first part has the size of its frame, so the rest cannot have a record of its own.
        goes_on = (originals.stack_size[regions] != 0) & ~run_starts(originals.stack_size[regions], runs.new - runs.old)
        first = np.flatnonzero(run_starts(runs.owner, regions) & ~goes_on)
        after = np.append(first[1:], len(runs.new))[: len(first)]
        self.start, self.end, region = runs.new[first], (runs.new + runs.size)[after - 1], regions[first]
        self._encoding, self._is_dwarf = originals.encoding[region], originals.is_dwarf[region]
        self.tables: dict[int, ExceptionTable] = {}
        self.descriptions: dict[int, Description] = {}
        for row in np.flatnonzero(originals.lsda[region]).tolist():
            self.tables[row] = self._table(region[row], runs[first[row] : after[row]])
        for row in np.flatnonzero(originals.frame[region] >= 0).tolist():
            self.descriptions[row] = self._description(region[row], runs[first[row] : after[row]])
        for row in np.flatnonzero(originals.stack_size[region]).tolist():
            offset = _place(runs[first[row] : after[row]], originals.stack_size[region[[row]]])[0] - self.start[row]
            if not 0 <= offset <= STACK_SIZE_MASK:
                raise SelfCheckError(f"the copy at {self.start[row]:#x} has lost the size of its frame")
            self._encoding[row] += (
                offset - (self._encoding[row] >> STACK_SIZE_SHIFT & STACK_SIZE_MASK) << STACK_SIZE_SHIFT
            )

    def encoded(self, base: int, tables_at: int, frames_at: int) -> Encoded:
        """The sizes of `tables` and `frames` do not depend on the addresses."""
        tables, frames, encoding, lsda = bytearray(), bytearray(), self._encoding.copy(), np.zeros_like(self.start)
        for row, table in self.tables.items():
            lsda[row] = tables_at + len(tables)
            tables += write_exception_table(table, int(lsda[row]), int(self.start[row]))
        for row, description in self.descriptions.items():
            position, start = self._originals.frames.end + len(frames), int(self.start[row])
            table_at = int(lsda[row]) - frames_at if row in self.tables else None
            frames += write_description(description, position, start - frames_at, int(self.end[row]) - start, table_at)
            if self._is_dwarf[row]:
                # With no offset the unwinder searches.
                encoding[row] = encoding[row] & ~_FRAME_OFFSET_MASK | (
                    position if position <= _FRAME_OFFSET_MASK else 0
                )
        encoding[lsda == 0] &= ~unwind.HAS_LSDA
        lsda = np.where(encoding & unwind.HAS_LSDA, lsda - base, 0)
        compact = self._originals.compact.with_records(self.start - base, self.end - base, encoding, lsda)
        return Encoded(bytes(tables), bytes(frames), compact)

    def _table(self, region: int, runs: Copies) -> ExceptionTable:
        if not (old := self._originals.table(region)):
            raise SelfCheckError(f"the exception table of the code at {runs.old[0]:#x} cannot be copied")
        parts = runs.cut_at(np.column_stack([old.start, old.end]).ravel())
        site = covering(old.start, parts.old)
        is_covered = parts.old < np.append(old.end, 0)[site]
        start, end, site = parts.new[is_covered], (parts.new + parts.size)[is_covered], site[is_covered]
        # A pad at the record's own start would read as none.
        copied = _place(runs, old.pad[site])
        pad, action = np.where((copied != 0) & (copied > runs.new[0]), copied, old.pad[site]), old.action[site]
        is_first = run_starts(pad, action) | (start != np.roll(end, 1))
        return replace(old, start=start[is_first], end=end[np.roll(is_first, -1)], pad=pad[is_first],
                       action=action[is_first])  # fmt: skip

    def _description(self, region: int, runs: Copies) -> Description:
        description, old = self._originals.description(region), self._originals.rules(region)
        if not old:
            raise SelfCheckError(f"the unwind rules of the code at {runs.old[0]:#x} cannot be copied")
        changes = self._originals.function[region] + old.offset
        parts = runs.cut_at(changes)
        rows = zip((parts.new - runs.new[0]).tolist(), (old.rules[row] for row in covering(changes, parts.old)))
        return description._replace(program=write_rules(rows, old.initial, description.code_alignment))


def _place(runs: Copies, addresses: Ints) -> Ints:
    """Where these runs have a copy of each old address, or 0."""
    runs = runs[~runs.is_added]
    order = np.argsort(runs.old, kind="stable")
    row = np.append(order, -1)[covering(runs.old[order], addresses)]
    is_copied = addresses < np.append(runs.old + runs.size, ints([0]))[row]
    return np.where(is_copied, addresses + np.append(runs.new - runs.old, 0)[row], 0)
