"""The code of one file as functions, each a shape with references.

Two functions have the same shape when they differ in nothing but where their references lead and their padding.
"""

import numpy as np

from . import arm64, x86_64
from .arrays import NOTHING, Column, column, holder, joined, runs
from .binary import Binary, Section
from .layout import Ranges
from .references import Decoded, Kind

Shapes = dict[tuple[bytes, int], int]
"""Numbers the shapes of both files."""
_FILLERS = b"\x00\x90\xcc"
_DEEPEST_THUNK = 8


class Functions:
    def __init__(self, binary: Binary, movable: Ranges, shapes: Shapes | None, also_starts: Column) -> None:
        """With no `shapes`, nothing is decoded."""
        self.binary = binary
        sections = sorted((s for s in binary.sections if s.is_code and s.size), key=lambda section: section.start)
        known = np.union1d(binary.starts, also_starts)
        parts = [(section, starts) for section in sections if len(starts := _starts(binary, section, known))]
        self.starts = joined(starts for _, starts in parts)
        self.limits = joined(np.append(starts[1:], section.end) for section, starts in parts)
        decoded = [] if shapes is None else [_decode(binary, *part, movable) for part in parts]
        self.ends = self.limits if shapes is None else joined(part.body_ends for part in decoded)
        sites = joined(part.sites for part in decoded)
        order = np.argsort(sites, kind="stable")
        self.sites = sites[order]
        self.targets = joined(part.targets for part in decoded)[order]
        self.kinds = joined(part.kinds for part in decoded)[order]
        self.first_reference = np.searchsorted(self.sites, self.starts)
        self.counts = np.diff(self.first_reference, append=len(sites))
        self.forwards_to = self._thunks()
        """For a function that is one jump to the start of another, that other."""
        self.shapes = np.arange(len(self.starts))
        if shapes is not None:
            bodies = (
                part.blanked[start - section.start : end - section.start]
                for (section, starts), part in zip(parts, decoded)
                for start, end in zip(starts.tolist(), part.body_ends.tolist())
            )
            keys = zip(bodies, self.counts.tolist())
            self.shapes = column(shapes.setdefault(key, len(shapes)) for key in keys)

    def __len__(self) -> int:
        return len(self.starts)

    def holding(self, addresses: Column) -> Column:
        return holder(self.starts, self.limits, addresses)

    def references(self, functions: Column) -> Column:
        return runs(self.first_reference[functions], self.counts[functions])

    def references_of(self, function: int) -> slice:
        return slice(self.first_reference[function], self.first_reference[function] + self.counts[function])

    def _thunks(self) -> Column:
        size = 4 if self.binary.is_arm else x86_64.JMP_SIZE
        lone = np.flatnonzero((self.ends - self.starts == size) & (self.counts == 1))
        lone = lone[column(map(self._is_jump, self.starts[lone].tolist())) != 0]
        targets = self.targets[self.first_reference[lone]]
        reached = self.holding(targets)
        found = np.full(len(self), NOTHING)
        found[lone] = np.where(self.starts[reached] == targets, reached, NOTHING)
        return found

    def _is_jump(self, address: int) -> bool:
        code = self.binary.read(address, 4)
        return arm64.B.matches(int.from_bytes(code, "little")) if self.binary.is_arm else code[0] == x86_64.JMP

    def depths(self) -> Column:
        """How many jumps lead on to real code. It tells a thunk from the branch that was left for it."""
        depths, onward = np.zeros(len(self), np.int64), np.append(self.forwards_to, NOTHING)
        reached = self.forwards_to
        for _ in range(_DEEPEST_THUNK):
            depths += reached >= 0
            reached = onward[reached]
        return depths

    def listing(self, function: int, around: int) -> list[str]:
        """A few instructions, with the one at `around` marked."""
        start, limit = int(self.starts[function]), int(self.limits[function])
        if self.binary.is_arm:
            start = max(start, around - 16 & ~3)
        engine = arm64.disassembler() if self.binary.is_arm else x86_64.disassembler()
        found = list(engine.disasm_lite(self.binary.read(start, min(limit, around + 48) - start), start))
        middle = max(sum(at <= around for at, *_ in found) - 1, 0)
        return [
            f"{'>' if index == middle else ' '} {at:#x}  {mnemonic} {operands}".rstrip()
            for index, (at, _, mnemonic, operands) in enumerate(found)
            if abs(index - middle) <= 2
        ]

    def without_references(self, function: int, movable: Ranges) -> bytes:
        start, limit = int(self.starts[function]), int(self.limits[function])
        section = Section("", self.binary.segments[0], start, limit, 0)
        return _decode(self.binary, section, column([start]), movable).blanked

    def taken_addresses(self) -> Column:
        return np.unique(self.targets[self.kinds == Kind.ADDRESS])


def unlisted_starts(binary: Binary) -> Column:
    """Sections of code that begin with something that is not a listed function."""
    found = joined(_starts(binary, s, binary.starts)[:1] for s in binary.sections if s.is_code and s.size)
    return np.setdiff1d(found, binary.starts)


def _starts(binary: Binary, section: Section, known: Column) -> Column:
    starts = known[(known >= section.start) & (known < section.end)]
    lead = binary.read(section.start, (int(starts[0]) if len(starts) else section.end) - section.start)
    return np.insert(starts, 0, section.start) if lead.strip(_FILLERS) else starts


def _decode(binary: Binary, section: Section, starts: Column, movable: Ranges) -> Decoded:
    data = binary.content(section)
    if binary.is_arm:
        return arm64.decode(data, section.start, starts, movable)
    return x86_64.decode(data, section.start, starts, [(start, start + size) for start, size, _ in binary.data_in_code])
