"""Finds what reaches a set of pointer slots, in code and in data."""

import re
from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np

from ...decoding import arm64, x86_64
from ...decoding.references import Kind
from ...readers import PAGE, Binary, Column, Section, Side, among, at_every_byte, column, distinct, inside, relative
from ...readers.arrays import signed
from ...readers.binary import EXECUTE, Segment

_MOVE, _STORE, _LOAD = (
    arm64.Form(0xFFE0FFE0, 0xAA0003E0),
    *(arm64.Form(0xFFC00000, v) for v in (0xF9000000, 0xF9400000)),
)
_STORE_UNSCALED, _LOAD_UNSCALED = arm64.Form(0xFFE00C00, 0xF8000000), arm64.Form(0xFFE00C00, 0xF8400000)
_BL, _BR = arm64.Form(0xFC000000, 0x94000000), arm64.Form(0xFFFFFC1F, 0xD61F0000)
_FRAME_REGISTERS, _KEPT_BY_CALLS, _LONGEST_WALK, _LONGEST_OUTLINE = (29, 31), range(19, 29), 20000, 16
_X86_MOVE_MASK, _X86_MOVE, _X86_MOVE_SIZE = 0xC7FFFB, 0x058B48, 7
_HOLDS_INDIRECT_POINTERS = re.compile(r"__(swift5_(?!reflstr|typeref)\w+|constg_swiftt|const|gcc_except_tab)")


def reads_in_code(binary: Binary, slots: Column, skipped: list[Section]) -> set[tuple[int, int]]:
    """Each instruction that reads one or takes its address, and the slot."""
    sections = [section for section in binary.sections if section.is_code and section.size and section not in skipped]
    starts = distinct(binary.starts, column(edge for section in sections for edge in (section.start, section.end)))
    found: set[tuple[int, int]] = set()
    for segment in binary.segments if binary.is_arm else ():
        if segment.protection & EXECUTE:
            found.update(_Arm64Reads(binary, segment, sections, starts, slots).found())
    for section in () if binary.is_arm else sections:
        found.update(_x86_reads(binary, section, starts, slots))
    return {read for read in found if not any(each.start <= read[0] < each.end for each in skipped)}


def reads_in_data(side: Side, slots: Column, skipped: list[Section]) -> Iterator[tuple[int, int]]:
    """Pointers to a slot, and the distances by which Swift and exception tables go through one."""
    binary, fixups = side.binary, side.fixups
    rows = among(fixups.targets, slots) & ~inside([(s.start, s.end) for s in skipped], fixups.slots)
    yield from zip(fixups.slots[rows].tolist(), fixups.targets[rows].tolist())
    routines = distinct(side.unwind.at(side.unwind.starts).personality, column(field.target for field in side.frames))
    yield from ((slot, slot) for slot in routines[among(routines, slots)].tolist())
    for section in binary.sections:
        name = section.name.partition(",")[2]
        if _HOLDS_INDIRECT_POINTERS.fullmatch(name) and (name != "__const" or relative.has_metadata(binary)):
            first, tag = -section.start % 4, name != "__gcc_except_tab"
            values = at_every_byte(binary.content(section), "<i4")[first::4]
            sites = section.start + first + 4 * np.arange(len(values))
            rows = among(sites + values - tag, slots) & ~among(sites & -8, fixups.all_slots)
            yield from zip(sites[rows].tolist(), (sites + values - tag)[rows].tolist())


def _x86_reads(binary: Binary, section: Section, starts: Column, slots: Column) -> Iterator[tuple[int, int]]:
    starts = starts[inside([(section.start, section.end)], starts)]
    marked = [(at, at + size) for at, size, _ in binary.data_in_code]
    content = binary.content(section)
    for _, _, code in x86_64.decode(content, section.start, starts, marked):
        rows = np.isin(code.kinds, (Kind.ADDRESS, Kind.LOAD)) & among(code.targets & -8, slots)
        yield from zip(code.sites[rows].tolist(), (code.targets[rows] & -8).tolist())
    # A whole MOV from a slot is too exact to be chance, even where the decoding is out of step.
    index = np.flatnonzero(at_every_byte(content[:-3], "<u4") & _X86_MOVE_MASK == _X86_MOVE)
    targets = section.start + index + _X86_MOVE_SIZE + at_every_byte(content, "<i4")[index + 3]
    yield from zip((section.start + index[among(targets, slots)]).tolist(), targets[among(targets, slots)].tolist())


class _Arm64Reads:
    """Follows each page through registers, copies, the stack and outlined code. Positions count words."""

    def __init__(self, binary: Binary, segment: Segment, code: list[Section], starts: Column, slots: Column) -> None:
        self.start, self.slots, self.slot_set = segment.start, slots, set(slots.tolist())
        self.words = np.frombuffer(binary.data, "<u4", segment.file_size // 4, segment.offset)
        self.bounds = (starts[inside([(segment.start, segment.end + 1)], starts)] - segment.start) // 4
        self.is_code = [(section.start, section.end) for section in code]
        self.is_data = [(at, at + size) for at, size, _ in binary.data_in_code]
        self.orphans = cache(self._orphans)

    def found(self) -> Iterator[tuple[int, int]]:
        for form in arm64.LITERAL, arm64.ADR:
            index, words = self._all(form)
            sites = self.start + 4 * index
            targets = sites + (arm64.split_offset(words) if form is arm64.ADR else form.offset(words)) & -8
            for site, slot in zip(*(each[among(targets, self.slots)].tolist() for each in (sites, targets))):
                at = (site - self.start) // 4
                if not arm64.is_among_constants(self.words[max(at - 16, 0) : at + 16].tobytes()):
                    yield site, slot
        index, words = self._all(arm64.ADRP)
        pages = (self.start + 4 * index & -PAGE) + PAGE * arm64.split_offset(words)
        rows = among(pages, self.slots & -PAGE)
        for at, page in zip(index[rows].tolist(), pages[rows].tolist()):
            for user in self._users(at):
                if (slot := page + self._offset(int(self.words[user])) & -8) in self.slot_set:
                    yield self.start + 4 * user, slot

    def _all(self, form: arm64.Form) -> tuple[Column, Column]:
        index = np.flatnonzero(form.matches(self.words))
        index = index[inside(self.is_code, self.start + 4 * index) & ~inside(self.is_data, self.start + 4 * index)]
        return index, self.words[index].astype(np.int64)

    @staticmethod
    @cache
    def _offset(word: int) -> int:
        return int(arm64.low_bits(column([word]))[0])

    @cached_property
    def _branches(self) -> tuple[set[int], dict[int, list[int]]]:
        """Where branches land, and the calls of each function."""
        landings: set[int] = set()
        for form in arm64.B, *arm64.CONDITIONAL:
            index, words = self._all(form)
            landings.update((index + form.offset(words) // 4).tolist())
        calls: dict[int, list[int]] = {}
        index, words = self._all(_BL)
        for at, target in zip(index.tolist(), (index + arm64.B.offset(words) // 4).tolist()):
            calls.setdefault(target, []).append(at)
        return landings, calls

    def _function(self, at: int) -> range:
        row = int(np.searchsorted(self.bounds, at, "right"))
        return range(*self.bounds[row - 1 : row + 1].tolist()) if 0 < row < len(self.bounds) else range(0)

    def _orphans(self, function: range, register: int, page: int) -> list[int]:
        """Cases and landing pads, which no branch names, if the register can hold nothing but this page there."""
        words, orphans = self.words[function.start : function.stop].tolist(), []
        if register not in _KEPT_BY_CALLS:
            return []
        for at, word in zip(function, words):
            effect = _effect(word)
            is_restored = word & 0x3A400000 == 0x28400000 and word >> 5 & 31 == 31  # LDP from the stack
            if register in effect.writes and not is_restored and self._page(at) != page:
                return []
            if effect.leaves and at + 1 in function and at + 1 not in self._branches[0]:
                orphans.append(at + 1)
        return orphans

    def _page(self, at: int) -> int:
        word = int(self.words[at])
        return (self.start + 4 * at & -PAGE) + PAGE * arm64.split_offset(word) if arm64.ADRP.matches(word) else 0

    def _users(self, first: int) -> Iterator[int]:
        """A place that holds the page is a register's number, or a base and an offset on the stack."""
        register = int(self.words[first]) & 31
        pending: list[tuple[int, object]] = [(first + 1, register)]
        if register in _KEPT_BY_CALLS:
            pending += [(at, register) for at in self.orphans(self._function(first), register, self._page(first))]
        seen: set[tuple[int, object]] = set()
        while pending and len(seen) < _LONGEST_WALK:
            if (state := pending.pop()) in seen or not 0 <= state[0] < len(self.words):
                continue
            seen.add(state)
            at, place = state
            word = int(self.words[at])
            if _uses(word, place):
                yield at
            if form := next((form for form in (arm64.B, *arm64.CONDITIONAL) if form.matches(word)), None):
                pending += [(at + form.offset(word) // 4, place), *([] if form is arm64.B else [(at + 1, place)])]
            elif word == arm64.RET and first in (outline := self._function(at)) and self._outline(outline.start):
                pending += [(call + 1, place) for call in self._branches[1].get(outline.start, ())]
            elif _BL.matches(word) and (body := self._outline(at + arm64.B.offset(word) // 4)):
                places = [place]
                for inner in body:
                    yield from (inner for each in places if _uses(int(self.words[inner]), each))
                    places = [after for each in places for after in _passed_on(int(self.words[inner]), each)]
                pending += [(at + 1, each) for each in places if each != 30]
            elif not (effect := _effect(word)).leaves and not (effect.calls and self._may_not_return(at)):
                pending += [(at + 1, each) for each in _passed_on(word, place)]

    def _may_not_return(self, call: int) -> bool:
        """Whatever else leads to the next instruction may have another use for the register."""
        return call + 1 in self._branches[0] or call + 1 not in self._function(call)

    def _outline(self, start: int) -> range | None:
        """The instructions of a short function that runs straight to its return."""
        for at in range(max(start, 0), min(start + _LONGEST_OUTLINE, len(self.words))):
            word = int(self.words[at])
            if word == arm64.RET:
                return range(start, at)
            if (effect := _effect(word)).leaves or effect.calls or any(f.matches(word) for f in arm64.CONDITIONAL):
                break
        return None


def _effect(word: int) -> arm64.Effect:
    return arm64.effect_of(arm64.B_OR_BL.blank(word) if arm64.B_OR_BL.matches(word) else word)


def _uses(word: int, place: object) -> bool:
    return bool(arm64.ADD.matches(word) or arm64.LOAD_OR_STORE.matches(word)) and word >> 5 & 31 == place


def _passed_on(word: int, place: object) -> list[object]:
    """The places that hold the page after an instruction."""
    register, base, on_stack = word & 31, word >> 5 & 31, None
    is_scaled = _STORE.matches(word) or _LOAD.matches(word)
    if base in _FRAME_REGISTERS and (is_scaled or _STORE_UNSCALED.matches(word) or _LOAD_UNSCALED.matches(word)):
        on_stack = base, 8 * (word >> 10 & 0xFFF) if is_scaled else signed(word >> 12, 9)
    is_store = on_stack and not word >> 22 & 1
    places = [] if place in _effect(word).writes or (is_store and place == on_stack) else [place]
    if is_store and place == register:
        places.append(on_stack)
    elif (on_stack == place and not is_store) or (_MOVE.matches(word) and word >> 16 & 31 == place):
        places.append(register)
    return places
