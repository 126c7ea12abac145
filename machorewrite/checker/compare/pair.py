"""Two versions of a slice, and the address map between them."""

from functools import cached_property

import numpy as np

from ...support import progress
from ..added.copies.aside import set_copies_aside
from ..added.gates import take_out_gates
from ..added.lazy import LazyLoading
from ..added.timing import take_out_timing
from ..control.flow import Flow
from ..decoding.functions import Functions, Shapes, unlisted_starts
from ..decoding.hooks import CODE, STATE, take_out_hooks
from ..decoding.prefixes import bare_hashes
from ..decoding.unflagged import recognize_code
from ..findings import Expectations, Findings
from ..readers import Binary, Column, Layout, Section, Side, among, column, in_both, joined, position, relative
from .matching import Matching


class Pair:
    def __init__(self, before: Side, after: Side, expected: Expectations, findings: Findings) -> None:
        self.before, self.after, self.expected, self.findings = before, after, expected, findings
        self.old, self.new = before.binary, after.binary
        take_out_timing(before, after, findings)
        recognize_code(self.old, before.unwind, self.new)
        lazy = LazyLoading(before, after, expected, findings)
        self.lazy_code = lazy.code
        self.copies = set_copies_aside(before, after, lazy)
        lazy.restore_code(added_after=self.new.section(CODE))
        self.hooked = column() if self.old.section(STATE) else take_out_hooks(after, findings)
        lazy.restore_code()
        take_out_gates(before, after, expected, findings)
        self.layout = layout = Layout(self.old, self.new)
        if self.copies:
            layout.new_movable.append((self.copies.section.start, self.copies.section.end))
        self.is_decoded = not layout.code_is_untouched
        shapes: Shapes | None = {} if self.is_decoded else None
        progress.report("Decoding the original")
        self.hashed_entries, hashes = column(), column()
        if self.is_decoded:
            self.hashed_entries, hashes = bare_hashes(self.old, before.unwind, before.fixups.targets)
        self.old_code = Functions(self.old, layout.old_movable, shapes, column(), hashes)
        progress.report("Decoding the rewritten file")
        unlisted = layout.moved(unlisted_starts(self.old, hashes))
        self.new_code = Functions(self.new, layout.new_movable, shapes, unlisted, hashes)
        del self.new_code.inner  # It is large, and control is followed only in the original.
        progress.report("Matching functions")
        self.old_symbols, self.new_symbols = _same_symbols(self.old, self.new)
        starts = in_both(self.old.starts, self.old_code.starts) if self.is_decoded else column()
        self.relative_fields: dict[Section, Column] = {
            old: relative.hits(self.old, old, starts, before.fixups.all_slots)
            for old, new in layout.pairs
            if relative.is_scanned(old) and new.size >= old.size
        }
        self.matching = Matching(self.old_code, self.new_code, layout)
        self._match()

    def _match(self) -> None:
        old, new, suggest = self.before, self.after, self.matching.suggest
        if self.copies:  # Nothing moves for them, and what leads to them says nothing of the old bodies.
            in_place = self.layout.moved(self.old_code.starts)
            if among(in_place, self.new_code.starts).all():
                suggest(self.old_code.starts, in_place)
        named = np.isin(self.old_symbols, self.old.defined)
        suggest(self.old.symbols["value"][self.old_symbols[named]], self.new.symbols["value"][self.new_symbols[named]])
        self.matching.follow_references()
        index = position(new.fixups.slots, self.layout.moved(old.fixups.slots))
        initializers = [(s.start, s.end) for s in self.old.sections if s.holds_initializers]
        for start, end in initializers:  # A deferred one leaves the others in new slots.
            index[(old.fixups.slots >= start) & (old.fixups.slots < end)] = -1
        suggest(old.fixups.targets[index >= 0], new.fixups.targets[index[index >= 0]])
        shared = [
            (export, self.new.exports[name]) for name, export in self.old.exports.items() if name in self.new.exports
        ]
        self._suggest([pair for a, b in shared for pair in zip(a.addresses, b.addresses)])
        self._suggest(list(zip(self.old.entry_points, self.new.entry_points)))
        self._suggest([(a.target, b.target) for a, b in zip(old.frames, new.frames)])
        owners = dict(zip(new.unwind.lsdas.tolist(), new.unwind.lsda_functions.tolist()))
        lsdas = zip(old.unwind.lsda_functions.tolist(), self.layout.moved(old.unwind.lsdas).tolist())
        self._suggest([(function, owners[lsda]) for function, lsda in lsdas if lsda in owners])
        self.matching.follow_references()
        for a, b in self.layout.pairs:
            if len(offsets := self.relative_fields.get(a, column())):
                suggest(relative.targets_at(self.old, a, offsets), relative.targets_at(self.new, b, offsets))
        if not self.expected.deferred:
            # One that was added at the front would put the rest out of step.
            calls = column(new.fixups.initializers())
            shapes = np.append(self.new_code.shapes, -1)[self.new_code.holding(calls)]
            self._suggest(list(zip(old.fixups.initializers(), calls[np.isin(shapes, self.old_code.shapes)].tolist())))
        self.matching.finish(old.unwind.at(self.old_code.starts).encoding, new.unwind.at(self.new_code.starts).encoding)

    def _suggest(self, pairs: list[tuple[int, int]]) -> None:
        self.matching.suggest(column(a for a, _ in pairs), column(b for _, b in pairs))

    @cached_property
    def flow(self) -> Flow:
        exports = column(address for export in self.old.exports.values() for address in export.addresses)
        fields = [relative.targets_at(self.old, section, offsets) for section, offsets in self.relative_fields.items()]
        return Flow(self.before, self.old_code, joined([self.before.fixups.targets, exports, *fields]))

    def is_matched(self, addresses: Column) -> Column:
        return np.append(self.matching.partner, -1)[self.old_code.holding(addresses)] >= 0

    def keeps_distance(self, origins: Column, targets: Column) -> Column:
        """Whether the same distance from each origin still leads to its target. What is gone has its own fault."""
        is_gone = (self.old_code.holding(origins) >= 0) & ~self.is_matched(origins)
        is_gone |= (self.old_code.holding(targets) >= 0) & ~self.is_matched(targets)
        return is_gone | self.calls_same(targets, self.matching.body(origins) + targets - origins)

    def bytes_differ(self, starts: Column, sizes: Column, now_at: Column | None = None) -> Column:
        now_at = self.matching.body(starts) if now_at is None else now_at
        ranges = zip(starts.tolist(), now_at.tolist(), sizes.tolist())
        return np.array([self.old.read(old, size) != self.new.read(new, size) for old, new, size in ranges], bool)

    def doubt(self, addresses: Column, reason: str) -> None:
        """Records the functions that hold these addresses as unproved."""
        for start in self.old_code.starts[self.old_code.mask(addresses)].tolist():
            self.findings.unproved.append({"function": self.old.name_at(start), "address": start, "reason": reason})

    def calls_same(self, before: Column, after: Column) -> Column:
        """A call may go to the body, through the branch at the old entry, or to a copy."""
        matching = self.matching
        return (matching.body(before) == after) | (matching.entry(before) == after) | matching.is_copy(before, after)

    def misled(self, what: str, before: int, after: int) -> str:
        now_at, reached = int(self.matching.entry(column([before]))[0]), self.new.place(after)
        return f"{what} reached {self.old.place(before)}, which is now at {now_at:#x}, but it reaches {reached}"


def _same_symbols(old: Binary, new: Binary) -> tuple[Column, Column]:
    """Indexes of the symbols that both have. Those that share a name and type are paired in order."""
    if new.names.start_with(old.names):
        return np.arange(len(old.names)), np.arange(len(old.names))
    waiting: dict[tuple[bytes, int], list[int]] = {}
    for index, key in reversed(list(enumerate(zip(new.names, new.symbols["type"].tolist())))):
        waiting.setdefault(key, []).append(index)
    keys = zip(old.names, old.symbols["type"].tolist())
    found = column(choices.pop() if (choices := waiting.get(key)) else -1 for key in keys)
    return np.flatnonzero(found >= 0), found[found >= 0]
