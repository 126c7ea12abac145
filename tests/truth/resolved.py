"""Finds the references that the assembler resolved, and the places where control runs from one atom into the next.

These have no relocation, so bytes count as an instruction only on evidence from the object. See `Origin`.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

from loader.cursor import Cursor

from .instructions import Decoder, Flow, Instruction
from .linked import Form
from .objects import Section
from .placement import Atom, Placed, Placement
from .references import Origin, Reference, Truth

_COMPACT_UNWIND_RECORD = 32


class CodeReader:
    """Reads one code section of one object."""

    def __init__(self, placed: Placed, number: int, decoder: Decoder, relocated: set[int]) -> None:
        self._placed, self._number, self._decoder, self._relocated = placed, number, decoder, relocated
        self._section = placed.source.sections[number - 1]
        atoms = [atom for atom in placed.atoms[number] if atom.address is not None and atom.size]
        self._atoms = sorted(atoms, key=lambda atom: atom.address)
        self._starts = [atom.address for atom in self._atoms]
        self._data = sorted(self._linked_ranges(placed.source.data_in_code))
        self._seen: set[int] = set()
        self._found: list[Reference] = []

    def references(self, listed: list[int] | None, called: set[int]) -> list[Reference]:
        """`listed` is every instruction, if that is known. `called` is where relocations of branches lead."""
        if listed is not None:
            self._follow(filter(None, (self._placed.linked(self._number, at) for at in listed)), Origin.LISTING)
            return self._found
        for start, end in self._linked_ranges(unwound_ranges(self._placed)):
            self._sweep(start, end)
        self._follow([*filter(called.__contains__, self._starts), *self._relocated_instructions()], Origin.FLOW)
        for atom in self._atoms:
            if atom.address not in self._seen:
                self._follow([atom.address], Origin.WHOLE)
        return self._found

    def _linked_ranges(self, ranges: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        for start, size in ranges:
            is_here = self._section.address <= start < self._section.address + self._section.size
            if is_here and (address := self._placed.linked(self._number, start)) is not None:
                yield address, address + size

    def _relocated_instructions(self) -> Iterator[int]:
        """Only on arm64 does a relocation tell where its instruction starts."""
        sites = (self._placed.linked(self._number, r.address) for r in self._section.relocations if r.is_relative)
        return filter(None, sites) if self._decoder.is_arm64 else iter(())

    def _atom_at(self, address: int) -> Atom | None:
        atom = self._atoms[bisect_right(self._starts, address) - 1] if self._atoms else None
        return atom if atom and atom.address <= address < _end(atom) else None

    def _next_data(self, address: int, end: int) -> tuple[int, int]:
        row = bisect_right(self._data, address, key=lambda pair: pair[1])
        return self._data[row] if row < len(self._data) and self._data[row][0] < end else (end, end)

    def _sweep(self, start: int, end: int) -> None:
        """Every byte of a function that is not marked as data, whether or not control is seen to reach it."""
        while start < end:
            stop, resume = self._next_data(start, end)
            atom, is_live, targets = self._atom_at(start), True, set()
            for instruction in self._decoder.run(start, stop):
                self._seen.add(instruction.address)
                self._found += self._operand(instruction, Origin.UNWIND)
                if instruction.operand:
                    targets.add(instruction.operand.target)
                is_live = instruction.flow != Flow.STOPS and (
                    is_live or not instruction.is_padding or instruction.address in targets
                )
                if atom and instruction.end == _end(atom) < stop:
                    atom = self._atom_at(instruction.end)
                    if is_live:
                        self._found.append(_runs_on(instruction, Origin.UNWIND))
            start = resume

    def _follow(self, seeds: Iterable[int], origin: Origin) -> None:
        pending, seen, found, is_whole = sorted(seeds, reverse=True), set(), [], True
        while pending:
            address = pending.pop()
            if address in self._seen or address in seen or not (atom := self._atom_at(address)):
                continue
            last, has_called = None, False
            for last in self._decoder.run(address, self._next_data(address, _end(atom))[0]):
                if last.address in seen or last.address in self._seen:
                    break
                seen.add(last.address)
                found += self._operand(last, origin)
                if last.operand and last.operand.is_branch:
                    pending.append(last.operand.target)
                    is_whole &= last.operand.site in self._relocated or bool(self._atom_at(last.operand.target))
                # A call may never return. A listing has seeded whatever instruction follows one.
                has_called = last.flow == Flow.CALLS or (has_called and last.is_padding)
                if last.flow == Flow.STOPS or (has_called and origin == Origin.LISTING):
                    break
            else:
                if last and last.end == _end(atom) and not has_called and self._is_followed(atom):
                    found.append(_runs_on(last, origin))
                    pending.append(last.end)
                    is_whole &= origin != Origin.WHOLE
                else:
                    is_whole &= has_called and last.end == _end(atom)
        if is_whole or origin != Origin.WHOLE:
            self._seen |= seen
            self._found += found

    def _is_followed(self, atom: Atom) -> bool:
        """Whether the linker had to keep the next atom after this one."""
        following = self._atom_at(_end(atom))
        if following is None or following.start != atom.end:
            return False
        return following.is_attached or not self._placed.source.is_divisible

    def _operand(self, instruction: Instruction, origin: Origin) -> list[Reference]:
        operand = instruction.operand
        if operand is None or operand.site in self._relocated:
            return []
        return [
            Reference(operand.site, operand.form, operand.target, operand.target, operand.site, origin, operand.reads)
        ]


def _end(atom: Atom) -> int:
    return atom.address + atom.size


def _runs_on(last: Instruction, origin: Origin) -> Reference:
    return Reference(last.address, Form.ADJACENT, last.end, last.end, last.address, origin)


def unwound_ranges(placed: Placed) -> set[tuple[int, int]]:
    """The start and size of each function that has a compact or a DWARF unwind record."""
    ranges = set()
    for section in placed.source.sections:
        if section.name == "__compact_unwind":
            ranges |= set(_compact_ranges(placed, section))
        elif section.name == "__eh_frame":
            ranges |= set(_frame_ranges(placed, section))
    return ranges


def _compact_ranges(placed: Placed, section: Section) -> Iterator[tuple[int, int]]:
    for relocation in section.relocations:
        if (relocation.address - section.address) % _COMPACT_UNWIND_RECORD == 0:
            symbol = placed.source.symbols[relocation.index].address if relocation.is_external else 0
            yield symbol + section.integer(relocation.address, 8), section.integer(relocation.address + 8, 4)


def _frame_ranges(placed: Placed, section: Section) -> Iterator[tuple[int, int]]:
    # Of a pair of relocations, the second names the function.
    named = {r.address: placed.source.symbols[r.index].address for r in section.relocations if r.is_external}
    for field, width in frame_fields(section.data):
        address = section.address + field
        yield named.get(address, address + section.integer(address, width)), section.integer(address + width, width)


def frame_fields(frames: bytes) -> Iterator[tuple[int, int]]:
    """The position and width of the function's address in each FDE."""
    at, widths = 0, {}
    while at + 8 <= len(frames) and (length := int.from_bytes(frames[at : at + 4], "little")):
        if back := int.from_bytes(frames[at + 4 : at + 8], "little"):
            yield at + 8, widths[at + 4 - back]
        else:
            widths[at] = _address_width(Cursor(frames, at + 9))
        at += 4 + length


def _address_width(cie: Cursor) -> int:
    """The encoding of addresses is the last byte of a CIE's augmentation."""
    augmentation = cie.string()
    if not augmentation.rstrip("SBG").endswith("R"):
        return 8
    for _ in ("code alignment", "data alignment", "return register"):
        cie.uleb()
    size = cie.uleb()
    return 4 if cie.data[cie.position + size - 1] & 0x7 == 0x3 else 8


def resolved_references(placement: Placement, truth: Truth, listed: dict[str, list[int]]) -> Iterator[Reference]:
    linked = truth.linked
    relocated = {reference.site for reference in truth.references}
    called = {
        reference.landing
        for reference in truth.references
        if reference.form == Form.BRANCH26
        or (reference.form == Form.INT32 and not linked.is_arm64 and linked.read(reference.site - 1, 1) in b"\xe8\xe9")
    }
    for placed in placement.objects:
        for number in placed.atoms:
            if placed.source.sections[number - 1].is_code:
                yield from CodeReader(placed, number, Decoder(linked), relocated).references(
                    listed.get(placed.source.name), called
                )
