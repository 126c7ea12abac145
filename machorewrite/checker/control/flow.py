"""Tells code from data in the original, by where control can go.

Control enters at entry points, at functions with unwind records, and at the cases of jump tables. What that leaves out
is judged by its looks, and is followed in turn if it looks like code.
"""

from enum import IntEnum
from functools import cached_property

import numpy as np

from ..decoding.functions import Functions
from ..decoding.references import NO_TURN, Kind, Turn
from ..readers import Column, Side, among, column, distinct, holder, inside, joined
from .reach import Reach
from .slots import trampoline_sites
from .switches import read_cases
from .uses import Use, uses_of

_SOON = 8
_TWO_WORDS, _LONGEST_CONSTANT = 8, 64


class Nature(IntEnum):
    CODE = 0
    DOUBTFUL = 1
    """It could be run, but it does not end as code does, and nothing that it would refer to is known."""
    DATA = 2


class Flow:
    def __init__(self, side: Side, code: Functions, pointed_to: Column) -> None:
        """`pointed_to` is what data and exports point to."""
        self.code, self.binary = code, side.binary
        self.taken = distinct(pointed_to, code.taken_addresses())
        self.reach = reach = Reach(code, joined([self.taken, code.targets[code.kinds == Kind.LOAD]]))
        records, frames = side.unwind.at(code.starts), column(field.target for field in side.frames if field.covers)
        self.has_unwinding = (records.encoding != 0) | among(code.starts, frames)
        self.opens_record = (self.has_unwinding & among(code.starts, side.unwind.starts)) | among(code.starts, frames)
        self.jumps_indirectly = code.mask(code.turns.sites[code.turns.kinds == Turn.INDIRECT_JUMP])
        self._has_hidden_paths = self.jumps_indirectly | (records.lsda != 0) | among(code.starts, frames)
        is_branch = code.kinds == Kind.BRANCH
        self.branch_targets = distinct(code.targets[is_branch], code.inner.targets)
        calls = is_branch & among(code.sites, code.turns.sites[code.turns.kinds == Turn.CALL])
        self.is_called = among(code.starts, code.targets[calls])
        self.is_named = among(code.starts, joined([self.taken, code.targets[code.kinds != Kind.FALL_THROUGH]]))
        is_label = ~self.is_called & ~self.opens_record & ~(self.has_unwinding & self.is_named)
        self.cases = read_cases(code, is_label, distinct(reach.starts, self.branch_targets))

        is_loaded = among(code.starts, code.targets[code.kinds == Kind.LOAD])
        # A record runs on until the next, so it can cover a constant too.
        is_unfinished = np.isin(reach.ending[reach.holding(code.starts)], (NO_TURN, Turn.UNDEFINED))
        reach.enter(code.starts[self.opens_record | (self.has_unwinding & ~is_loaded & ~is_unfinished)])
        reach.enter(column([*self.binary.entry_points, *side.fixups.initializers()]))
        reach.enter(self.cases.targets[reach.includes(self.cases.dispatches)])
        self._judge_the_rest()

    def _judge_the_rest(self) -> None:
        reach, code = self.reach, self.code
        starts, ends = self._unreached()
        natures = self._natures(starts, ends)
        is_code = natures == Nature.CODE
        reach.enter(starts[is_code & among(starts, joined([code.starts, self.taken]))])
        reach.enter(self.cases.targets[reach.includes(self.cases.dispatches)])
        is_assumed = is_code & ~reach.includes(starts)
        ends = np.minimum(ends, reach.first[reach.holding(starts)])
        reach.enter(starts[is_assumed])
        is_assumed &= ~self._has_hidden_paths[code.holding(starts)] & ~among(starts, code.targets)
        self.assumed = starts[is_assumed], ends[is_assumed]
        """Stretches that pass for code on their looks alone."""
        left = ~reach.includes(starts)
        self.unreached = starts[left], np.minimum(ends[left], reach.first[reach.holding(starts[left])])
        self.natures = natures[left]

    def _unreached(self) -> tuple[Column, Column]:
        """Padding is left out."""
        reach, code = self.reach, self.code
        ends = np.minimum(reach.first, code.ends[code.holding(reach.starts)])
        return reach.starts[ends > reach.starts], ends[ends > reach.starts]

    def _natures(self, starts: Column, ends: Column) -> Column:
        code, reach = self.code, self.reach
        piece = holder(starts, ends, code.sites)
        rows = np.flatnonzero((piece >= 0) & (code.kinds != Kind.FALL_THROUGH))

        def any_of(pieces: Column) -> Column:
            return among(np.arange(len(starts)), pieces)

        stretch, function = reach.holding(starts), code.holding(starts)
        is_whole = ends == reach.ends[stretch]
        is_data = (is_whole & (reach.ending[stretch] == Turn.UNDEFINED)) | any_of(piece[rows[self._is_wild(rows)]])
        loads = (code.kinds == Kind.LOAD) & ~np.append(is_data, False)[piece]
        is_data |= any_of(holder(starts, ends, code.targets[loads]))
        is_data |= any_of(holder(starts, ends, column(start for start, _, _ in self.binary.data_in_code)))
        # Entries count from the table itself, from a case, or from the code that dispatches.
        dispatches, anchors, cases = self.cases
        is_table = ~among(anchors, cases) & (reach.holding(anchors) != reach.holding(dispatches))
        is_data |= any_of(holder(starts, ends, anchors[is_table]))
        is_data |= any_of(holder(starts, ends, self._read_through(starts, ends, any_of(piece[rows]) & ~is_data)))

        targets = code.targets[rows]
        is_known = among(targets, joined([code.starts, self.binary.symbols["value"][self.binary.defined]]))
        is_known &= code.kinds[rows] != Kind.PAGE
        is_known |= (code.kinds[rows] == Kind.BRANCH) & ~inside(code.listed_sections, targets)
        is_known |= self._is_paired(rows)
        is_astray = (code.kinds[rows] == Kind.BRANCH) & (code.holding(targets) != code.holding(code.sites[rows]))
        ends_well = is_whole & (reach.ending[stretch] >= 0)
        may_be_entered = self._has_hidden_paths[function] | ((starts == code.starts[function]) & ~any_of(piece[rows]))
        ends_well |= ~is_whole & (ends < code.ends[function]) & may_be_entered
        is_odd = ~ends_well | (any_of(piece[rows[is_astray]]) & (ends - starts <= _TWO_WORDS))
        is_doubtful = is_odd & ~any_of(piece[rows[is_known]])
        return np.select([is_data, is_doubtful], [Nature.DATA, Nature.DOUBTFUL], Nature.CODE)

    def _is_wild(self, rows: Column) -> Column:
        """Whether these references lead where no instruction's would."""
        code, binary = self.code, self.binary
        targets = code.targets[rows]
        in_image = inside([(s.start, s.end + 1) for s in binary.segments if s.protection], targets)
        return np.where(code.kinds[rows] == Kind.BRANCH, ~code.is_instruction(targets), ~in_image)

    def _is_paired(self, rows: Column) -> Column:
        """An ADRP and its user agree on a register, which two constants would not."""
        code = self.code
        is_exact = np.isin(code.kinds[rows], (Kind.ADDRESS, Kind.LOAD))
        return is_exact & code.is_adrp(code.sites[rows])

    def _read_through(self, starts: Column, ends: Column, matters: Column) -> Column:
        """Addresses in these stretches that code takes, and then loads from."""
        code, rows = self.code, self.code.address_rows()
        matters = matters & (ends - starts <= _LONGEST_CONSTANT)
        rows = rows[np.append(matters, False)[holder(starts, ends, code.targets[rows])]]
        is_read = [Use.READ in uses_of(self.binary, site, _SOON) for site in code.sites[rows].tolist()]
        return code.targets[rows[np.array(is_read, bool)]]

    def nature(self, addresses: Column) -> Column:
        return np.append(self.natures, Nature.CODE)[holder(*self.unreached, addresses)]

    @cached_property
    def trampolines(self) -> Column:
        """The instructions of trampoline pages that refer to the page of data beside them."""
        return trampoline_sites(self.code, joined([self.taken, self.branch_targets, self.cases.targets]))
