"""Two versions of a slice, and the address map between them."""

import numpy as np

from .. import progress
from . import relative
from .arrays import Column, column, position
from .binary import Binary, Section
from .findings import Expectations, Findings
from .fixups import Fixups
from .functions import Functions, Shapes, unlisted_starts
from .layout import Layout
from .matching import Matching
from .unwind import CompactUnwind, frame_fields


class Side:
    """A slice with the tables that every check needs."""

    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        self.fixups = Fixups(binary)
        self.unwind = CompactUnwind(binary)
        self.frames = frame_fields(binary)


class Pair:
    def __init__(self, before: Side, after: Side, expected: Expectations, findings: Findings) -> None:
        self.before, self.after, self.expected, self.findings = before, after, expected, findings
        self.old, self.new = before.binary, after.binary
        self.layout = layout = Layout(self.old, self.new)
        self.is_decoded = not layout.code_is_untouched
        shapes: Shapes | None = {} if self.is_decoded else None
        progress.report("Decoding the original")
        self.old_code = Functions(self.old, layout.old_movable, shapes, column())
        progress.report("Decoding the rewritten file")
        self.new_code = Functions(self.new, layout.new_movable, shapes, layout.moved(unlisted_starts(self.old)))
        progress.report("Matching functions")
        self.old_symbols, self.new_symbols = _same_symbols(self.old, self.new)
        starts = np.intersect1d(self.old.starts, self.old_code.starts) if self.is_decoded else column()
        self.relative_fields: dict[Section, Column] = {
            old: relative.hits(self.old, old, starts, before.fixups.all_slots)
            for old, new in layout.pairs
            if relative.is_scanned(old) and new.size >= old.size
        }
        self.matching = Matching(self.old_code, self.new_code, layout)
        self._match()

    def _match(self) -> None:
        old, new, suggest = self.before, self.after, self.matching.suggest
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
            self._suggest(list(zip(old.fixups.initializers(), new.fixups.initializers())))
        self.matching.finish(old.unwind.at(self.old_code.starts).encoding, new.unwind.at(self.new_code.starts).encoding)

    def _suggest(self, pairs: list[tuple[int, int]]) -> None:
        self.matching.suggest(column(a for a, _ in pairs), column(b for _, b in pairs))

    def entry_of(self, address: int) -> int:
        return int(self.matching.entry(column([address]))[0])

    def calls_same(self, before: Column, after: Column) -> Column:
        """A call may go to the body, or through the branch at the old entry."""
        return (self.matching.body(before) == after) | (self.matching.entry(before) == after)

    def misled(self, what: str, before: int, after: int) -> str:
        return f"{what} reached {self.old.place(before)}, which is now at {self.entry_of(before):#x}, " + (
            f"but it reaches {self.new.place(after)}"
        )


def _same_symbols(old: Binary, new: Binary) -> tuple[Column, Column]:
    """Indexes of the symbols that both have. Those that share a name and type are paired in order."""
    if old.names == new.names[: len(old.names)]:
        return np.arange(len(old.names)), np.arange(len(old.names))
    waiting: dict[tuple[bytes, int], list[int]] = {}
    for index, key in reversed(list(enumerate(zip(new.names, new.symbols["type"].tolist())))):
        waiting.setdefault(key, []).append(index)
    keys = zip(old.names, old.symbols["type"].tolist())
    found = column(choices.pop() if (choices := waiting.get(key)) else -1 for key in keys)
    return np.flatnonzero(found >= 0), found[found >= 0]
