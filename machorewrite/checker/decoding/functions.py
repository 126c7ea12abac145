"""The code of one file as functions, each a shape with references.

Two functions have the same shape when they differ in nothing but where their references lead and their padding.
"""

from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from ..readers import NOTHING, Binary, Column, Ranges, Section, among, column, distinct, holder, inside, joined, without
from ..readers.arrays import at_every_byte, runs
from . import arm64, x86_64
from .prefixes import signed_entries, without_prefixes
from .references import Batch, Branches, Decoded, Kind, Turn, Turns

Shapes = dict[tuple[bytes, int], int]
"""Numbers the shapes of both files, by the SHA-256 of a body and its count of references."""
_FILLERS = b"\x00\x90\xcc"
_DEEPEST_THUNK = 8


class Functions:
    def __init__(
        self, binary: Binary, movable: Ranges, shapes: Shapes | None, also_starts: Column, hashes: Column
    ) -> None:
        """With no `shapes`, nothing is decoded. `hashes` are the words that may be a prefix of the next function."""
        self.binary = binary
        sections = sorted((s for s in binary.sections if s.is_code and s.size), key=lambda section: section.start)
        known = distinct(binary.starts, also_starts)
        parts = [part for section in sections if len((part := _part(binary, section, known, hashes)).starts)]
        self.sections = [part.section for part in parts]
        self.listed_sections = [(s.start, s.end) for s in sections if inside([(s.start, s.end)], binary.starts).any()]
        self.starts = joined(part.starts for part in parts)
        self.limits = joined(np.append(part.starts[1:], part.section.end) for part in parts)
        self.signed = joined(signed_entries(binary, part.section, part.starts) for part in parts)
        self.hash_sites = joined(part.hash_sites for part in parts)
        self._contents = [part.content for part in parts if binary.is_arm]
        self._is_instruction: list[tuple[int, int, Column | None]] = []
        digests: list[bytes] = []
        decoded: list[Decoded] = []
        for part in [] if shapes is None else parts:
            for batch in _decode(binary, *part[:3], movable):
                digests += _digests(batch)
                end = batch.address + len(batch.decoded.blanked)
                self._is_instruction.append((batch.address, end, batch.decoded.is_instruction))
                decoded.append(batch.decoded._replace(blanked=b""))
        self.inner = Branches(*(joined(part.inner[field] for part in decoded) for field in range(2)))
        sites, ends, kinds = (joined(part.turns[field] for part in decoded) for field in range(3))
        self.turns = Turns(sites, ends, kinds.astype(np.int8))
        self.ends = self.limits if shapes is None else joined(part.body_ends for part in decoded)
        sites = joined(part.sites for part in decoded)
        order = np.argsort(sites, kind="stable")
        self.sites = sites = sites[order]
        self.targets = joined(part.targets for part in decoded)[order]
        self.kinds = joined(part.kinds for part in decoded).astype(np.int8)[order]
        self.first_reference = np.searchsorted(self.sites, self.starts)
        self.counts = np.diff(self.first_reference, append=len(sites))
        self.is_one_jump = self._lone_jumps()
        self.forwards_to = self._thunks()
        """For a function that is one jump to the start of another, that other."""
        self.shapes = np.arange(len(self.starts))
        if shapes is not None:
            self.shapes = column(shapes.setdefault(key, len(shapes)) for key in zip(digests, self.counts.tolist()))

    def __len__(self) -> int:
        return len(self.starts)

    def holding(self, addresses: Column) -> Column:
        return holder(self.starts, self.limits, addresses)

    def references(self, functions: Column) -> Column:
        return runs(self.first_reference[functions], self.counts[functions])

    def references_of(self, function: int) -> slice:
        return slice(self.first_reference[function], self.first_reference[function] + self.counts[function])

    def mask(self, addresses: Column) -> Column:
        """Which functions hold any of these addresses."""
        found = np.zeros(len(self) + 1, bool)
        found[self.holding(addresses)] = True
        return found[:-1]

    def is_instruction(self, addresses: Column) -> Column:
        """Whether the decoder took one to start at each address."""
        found = np.zeros(len(addresses), bool)
        for start, end, is_start in self._is_instruction:
            here = inside([(start, end)], addresses)
            at = addresses[here] - start
            found[here] = addresses[here] % 4 == 0 if is_start is None else is_start[at >> 3] >> (at & 7) & 1
        return found

    def is_adrp(self, sites: Column) -> Column:
        found = np.zeros(len(sites), bool)
        for section, content in zip(self.sections, self._contents) if self.binary.is_arm else ():
            here = inside([(section.start, section.end - 3)], sites)
            found[here] = arm64.ADRP.matches(at_every_byte(content, "<u4")[sites[here] - section.start])
        return found

    def _lone_jumps(self) -> Column:
        size = 4 if self.binary.is_arm else x86_64.JMP_SIZE
        is_jump = among(self.starts, self.turns.sites[self.turns.kinds == Turn.JUMP])
        return is_jump & (self.ends - self.starts == size) & (self.counts == 1)

    def _thunks(self) -> Column:
        lone = np.flatnonzero(self.is_one_jump)
        targets = self.targets[self.first_reference[lone]]
        reached = self.holding(targets)
        found = np.full(len(self), NOTHING)
        found[lone] = np.where(self.starts[reached] == targets, reached, NOTHING)
        return found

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
        (batch,) = _decode(self.binary, section, self.binary.content(section), column([start]), movable)
        return batch.decoded.blanked

    def address_rows(self) -> Column:
        return np.flatnonzero(self.kinds == Kind.ADDRESS)

    def taken_addresses(self) -> Column:
        return distinct(self.targets[self.address_rows()])


def unlisted_starts(binary: Binary, hashes: Column) -> Column:
    """Sections of code that begin with something that is not a listed function."""
    sections = [section for section in binary.sections if section.is_code and section.size]
    found = joined(_part(binary, section, binary.starts, hashes).starts[:1] for section in sections)
    return without(found, binary.starts)


class _Part(NamedTuple):
    section: Section
    content: bytes | memoryview
    starts: Column
    hash_sites: Column


def _part(binary: Binary, section: Section, known: Column, hashes: Column) -> _Part:
    starts = known[(known >= section.start) & (known < section.end)]
    starts = distinct(starts, signed_entries(binary, section, starts))
    content, hash_sites = without_prefixes(binary, section, starts, hashes)
    lead = bytes(content[: (int(starts[0]) if len(starts) else section.end) - section.start])
    is_padding = not lead.replace(arm64.NOP.to_bytes(4, "little"), b"").strip(_FILLERS)
    return _Part(section, content, starts if is_padding else np.insert(starts, 0, section.start), hash_sites)


def _digests(batch: Batch) -> list[bytes]:
    code, starts, ends = memoryview(batch.decoded.blanked), batch.starts, batch.decoded.body_ends
    bounds = zip((starts - batch.address).tolist(), (ends - batch.address).tolist())
    return [sha256(code[start:end]).digest() for start, end in bounds]


def _decode(
    binary: Binary, section: Section, data: bytes | memoryview, starts: Column, movable: Ranges
) -> Iterable[Batch]:
    if binary.is_arm:
        return [Batch(section.start, starts, arm64.decode(bytes(data), section.start, starts, movable))]
    return x86_64.decode(data, section.start, starts, [(start, start + size) for start, size, _ in binary.data_in_code])
