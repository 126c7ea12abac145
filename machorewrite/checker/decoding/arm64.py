"""Finds the references in arm64 code. Masks find them in bulk, and capstone says what the rare hard case does."""

import re
from functools import cache, lru_cache
from typing import Any, NamedTuple

import capstone
import numpy as np

from ..readers import PAGE, Column, Ranges, column, inside, joined
from ..readers.arrays import signed
from .references import NO_TURN, Branches, Decoded, Kind, Turn, Turns


class Form(NamedTuple):
    mask: int
    value: int
    width: int = 0
    """Of its offset, which counts words."""
    lowest: int = 5

    def matches(self, words: Any) -> Any:
        return words & self.mask == self.value

    def offset(self, words: Any) -> Any:
        return 4 * signed(words >> self.lowest, self.width)

    def blank(self, words: Any) -> Any:
        return words & ~((1 << self.width) - 1 << self.lowest)


B_OR_BL = Form(0x7C000000, 0x14000000, 26, 0)
B = Form(0xFC000000, 0x14000000, 26, 0)
CONDITIONAL = (
    Form(0xFF000000, 0x54000000, 19),  # B.cond
    Form(0x7E000000, 0x34000000, 19),  # CBZ, CBNZ
    Form(0x7E000000, 0x36000000, 14),  # TBZ, TBNZ
    Form(0x7E000000, 0x74000000, 9),  # CBcc
)
LITERAL = Form(0x3B000000, 0x18000000, 19)
ADR, ADRP = Form(0x9F000000, 0x10000000), Form(0x9F000000, 0x90000000)
ADD = Form(0xFFC00000, 0x91000000)
LOAD_OR_STORE = Form(0x3B000000, 0x39000000)
CALL_REGISTER = Form(0xFEFF0000, 0xD63F0000)
NOP, RET, X86_FILLER = 0xD503201F, 0xD65F03C0, 0xCCCCCCCC
PADDING = (0, NOP, X86_FILLER)
_TURNS = (
    (Form(0xFC000000, 0x94000000), Turn.CALL),
    (CALL_REGISTER, Turn.CALL),
    (B, Turn.JUMP),
    (Form(0xFEFF0000, 0xD61F0000), Turn.INDIRECT_JUMP),
    (Form(0xFFFF0000, 0xD65F0000), Turn.RETURN),
    (Form(0xFFC0001F, 0x5500001F), Turn.RETURN),  # RETAASPPC
    (Form(0xFFE0001F, 0xD4200000), Turn.TRAP),  # BRK
    (Form(0xFFE0001F, 0xD4400000), Turn.TRAP),  # HLT
    (Form(0x9E000000, 0x00000000), Turn.UNDEFINED),  # Reserved, with UDF
    (Form(0x1A000000, 0x02000000), Turn.UNDEFINED),  # Unallocated
    (Form(0xFFFFFFFF, X86_FILLER), Turn.UNDEFINED),
    (Form(0xFFFFFC00, 0x00201000), NO_TURN),  # Apple's matrix coprocessor
)
_TOP_BYTES = np.arange(256, dtype=np.uint32) << 24
_MAY_TURN = np.any([(_TOP_BYTES ^ form.value) & form.mask & 0xFF000000 == 0 for form, _ in _TURNS], axis=0)
_REGISTER, _BASE_SHIFT, _LOW_SHIFT, _LOW = 0x1F, 5, 10, 0xFFF << 10
_OPERATION, _LITERAL_OPERATION = 0xFFC00000, 0xFF000000
_QUAD = Form(0x04800000, 0x04800000)
# LDR W, LDR X and LDRSW: each literal form, and the same load through a register.
LOADS = {0x18000000: 0xB9400000, 0x58000000: 0xF9400000, 0x98000000: 0xB9800000}
_CALL_CLOBBERS = frozenset([*range(19), 30])
_LEAVES = re.compile(r"b|br|bra[ab]z?|e?ret\w*|brk|udf|hlt")
_CALLS = re.compile(r"bl|blr|blra[ab]z?")
_WRITES_NOTHING = ("cmp", "cmn", "tst", "ccmp", "ccmn")
_LONGEST_WALK = 4000
_FEWEST_UNKNOWN_WORDS = 3
_LARGEST_FUNCTION = 1 << 22


@cache
def disassembler(detail: bool = False) -> Any:
    engine = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
    engine.detail, engine.skipdata = detail, not detail
    return engine


class Effect(NamedTuple):
    leaves: bool
    calls: bool
    writes: frozenset[int]


@lru_cache(1 << 18)
def effect_of(word: int) -> Effect:
    for instruction in disassembler(detail=True).disasm(word.to_bytes(4, "little"), 0):
        if _CALLS.fullmatch(instruction.mnemonic):
            return Effect(False, True, _CALL_CLOBBERS)
        written = [] if instruction.mnemonic in _WRITES_NOTHING else instruction.regs_access()[1]
        names = [{"fp": "x29", "lr": "x30"}.get(name, name) for name in map(instruction.reg_name, written)]
        numbers = frozenset(int(name[1:]) for name in names if re.fullmatch(r"[wx]\d+", name))
        return Effect(bool(_LEAVES.fullmatch(instruction.mnemonic)), False, numbers)
    return Effect(True, False, frozenset())  # Data.


def is_among_constants(around: bytes) -> bool:
    """About half of all random words are no instruction, and no word of real code is."""
    unknown = sum(mnemonic == ".byte" for _, _, mnemonic, _ in disassembler().disasm_lite(around, 0))
    return unknown >= _FEWEST_UNKNOWN_WORDS


def turns_of(words: Column) -> Column:
    turns = np.full(len(words), NO_TURN, np.int8)
    for form, turn in _TURNS:
        turns[form.matches(words)] = turn
    return turns


def is_jump_table(data: bytes) -> bool:
    entries = np.frombuffer(data, "<i4", len(data) // 4).astype(np.int64)
    return bool(((entries % 4 == 0) & (np.abs(entries) < _LARGEST_FUNCTION)).all())


def decode(data: bytes, address: int, starts: Column, movable: Ranges) -> Decoded:
    return _Decoder(data, address, starts, movable).decoded()


class _Decoder:
    def __init__(self, data: bytes, address: int, starts: Column, movable: Ranges) -> None:
        self.address, self.movable, self.tail = address, movable, data[len(data) & ~3 :]
        self.words = np.frombuffer(data + bytes(8), "<u4", len(data) // 4 + 2)  # Room to look at both neighbours.
        self.blanked = self.words.copy()
        self.first = (starts - address) // 4
        self.limit = np.append(self.first[1:], len(data) // 4)
        self.end = self.limit.copy()
        rows = np.arange(len(starts))
        while len(rows):
            rows = rows[(self.end[rows] > self.first[rows]) & np.isin(self.words[self.end[rows] - 1], PADDING)]
            self.end[rows] -= 1
        self.found: list[tuple[Column, Column, Kind]] = []
        self.inner: list[tuple[Column, Column]] = []

    def decoded(self) -> Decoded:
        self._branches()
        self._literals()
        self._addresses()
        self._pages()
        self._fall_throughs()
        return Decoded(
            self.blanked[:-2].tobytes() + self.tail,
            self.address + 4 * self.end,
            self.address + 4 * joined(index for index, _, _ in self.found),
            joined(targets for _, targets, _ in self.found),
            joined(np.full(len(index), kind) for index, _, kind in self.found),
            Branches(*(self.address + 4 * joined(indexes) for indexes in zip(*self.inner))),
            self._turns(),
        )

    def _turns(self) -> Turns:
        index = np.flatnonzero(_MAY_TURN[self.words[:-2].view(np.uint8)[3::4]])
        kinds = turns_of(self.words[index])
        sites = self.address + 4 * index[kinds != NO_TURN]
        return Turns(sites, sites + 4, kinds[kinds != NO_TURN])

    def _all(self, form: Form) -> tuple[Column, Column, Column]:
        """Indexes, words and functions."""
        index = np.flatnonzero(form.matches(self.words))
        index = index[index >= self.first[0]]
        return index, self.words[index].astype(np.int64), np.searchsorted(self.first, index, "right") - 1

    def _branches(self) -> None:
        for form in (B_OR_BL, *CONDITIONAL):
            index, words, owner = self._all(form)
            target = index + form.offset(words) // 4
            out = (target < self.first[owner]) | (target >= self.end[owner])
            self.blanked[index[out]] = form.blank(words[out])
            self.found.append((index[out], self.address + 4 * target[out], Kind.BRANCH))
            self.inner.append((index[~out], target[~out]))

    def _literals(self) -> None:
        index, words, owner = self._all(LITERAL)
        targets, sites = self.address + 4 * index + LITERAL.offset(words), index.copy()
        self.blanked[index] = LITERAL.blank(words)
        has_nop = (self.words[index - 1] == NOP) & (index > self.first[owner]) & ~ADR.matches(self.words[index - 2])
        for literal, load in LOADS.items():
            pair = has_nop & (words & _LITERAL_OPERATION == literal)
            sites[pair] -= 1
            self._spell_pair(sites[pair], words[pair] & _REGISTER, load)
        self.found.append((sites, targets, Kind.LOAD))

    def _addresses(self) -> None:
        index, words, owner = self._all(ADR)
        self.blanked[index] = ADR.value | words & _REGISTER
        pair = (self.words[index + 1] == NOP) & (index + 1 < self.end[owner])
        self._spell_pair(index[pair], words[pair] & _REGISTER, ADD.value)
        self.found.append((index, self.address + 4 * index + split_offset(words), Kind.ADDRESS))

    def _spell_pair(self, index: Column, register: Column, second: int) -> None:
        self.blanked[index] = ADRP.value | register
        self.blanked[index + 1] = second | register << _BASE_SHIFT | register

    def _pages(self) -> None:
        index, words, owner = self._all(ADRP)
        register, following = words & _REGISTER, self.words[index + 1].astype(np.int64)
        pages = (self.address + 4 * index & -PAGE) + PAGE * split_offset(words)
        self.blanked[index] = ADRP.value | register
        closed = (following & _REGISTER == register) & (following >> _BASE_SHIFT & _REGISTER == register)
        closed &= np.isin(following & _OPERATION, [ADD.value, *LOADS.values()]) & (index + 1 < self.end[owner])
        self.blanked[index[closed] + 1] = following[closed] & ~_LOW
        for chosen, kind in (ADD.matches(following), Kind.ADDRESS), (~ADD.matches(following), Kind.LOAD):
            self.found.append((index[closed & chosen], (pages + low_bits(following))[closed & chosen], kind))
        whole_page = ~closed
        for row in np.flatnonzero(~closed & inside([(start & -PAGE, end) for start, end in self.movable], pages)):
            users = column(self._users(int(index[row]), int(self.first[owner[row]]), int(self.end[owner[row]])))
            user_words = self.words[users].astype(np.int64)
            targets = pages[row] + low_bits(user_words)
            exact = inside(self.movable, targets)
            whole_page[row] = not (len(users) and exact.all())
            self.blanked[users[exact]] &= ~np.uint32(_LOW)
            for word, target in zip(user_words[exact], targets[exact]):
                self.found.append(
                    (index[row : row + 1], column([target]), Kind.ADDRESS if ADD.matches(word) else Kind.LOAD)
                )
        self.found.append((index[whole_page], pages[whole_page], Kind.PAGE))

    def _users(self, index: int, first: int, end: int) -> list[int]:
        """The instructions that add low bits to the page in an ADRP's register, along every path."""
        register, pending, users = int(self.words[index]) & _REGISTER, [index + 1], []
        seen: set[int] = set()
        while pending and len(seen) < _LONGEST_WALK:
            at = pending.pop()
            if at in seen or not first <= at < end:
                continue
            seen.add(at)
            word = int(self.words[at])
            if (ADD.matches(word) or LOAD_OR_STORE.matches(word)) and word >> _BASE_SHIFT & _REGISTER == register:
                users.append(at)
            if form := next((form for form in (B, *CONDITIONAL) if form.matches(word)), None):
                pending += [at + form.offset(word) // 4, *([] if form is B else [at + 1])]
                continue
            effect = effect_of(B_OR_BL.blank(word) if B_OR_BL.matches(word) else word)
            if not effect.leaves and register not in effect.writes:
                pending.append(at + 1)
        return sorted(users)

    def _fall_throughs(self) -> None:
        """A final call is taken not to return."""
        is_empty = self.end == self.first
        last, which = np.unique(
            np.where(is_empty, self.words[self.first], self.blanked[self.end - 1]), return_inverse=True
        )
        falls = np.array([not (effect.leaves or effect.calls) for effect in map(effect_of, last.tolist())], bool)[which]
        self.found.append(
            (np.maximum(self.end - 1, self.first)[falls], self.address + 4 * self.limit[falls], Kind.FALL_THROUGH)
        )


def split_offset(words: Any) -> Any:
    return signed((words >> 5 & 0x7FFFF) << 2 | words >> 29 & 3, 21)


def low_bits(words: Column) -> Column:
    scale = np.where(ADD.matches(words), 0, np.where(_QUAD.matches(words), 4, words >> 30))
    return (words & _LOW) >> _LOW_SHIFT << scale
