"""Assembled code that has no address yet, and how its references to symbols are filled in."""

from collections.abc import Callable
from typing import NamedTuple

from ..arch.arm64 import encoding
from ..arch.arm64.encoding import PAGE_OFFSET_MASK, WORD, Form
from ..support import RewriteError, located, shown
from ..support.columns import Ints, ints

REL32 = 4
Locate = Callable[[str], int]


class Field(NamedTuple):
    """Where an instruction holds its distance from a symbol."""

    at: int
    size: int
    offset: int
    """Of the distance in an x86_64 instruction."""
    form: int | None
    """Of an arm64 instruction."""

    def target(self, code: bytes, address: int) -> int:
        if self.form is not None:
            word = word_of(code[self.at : self.at + WORD])
            return int(encoding.targets_of(word, ints([self.form]), ints([address + self.at]))[0])
        start = self.at + self.offset
        return address + self.at + self.size + int.from_bytes(code[start : start + REL32], "little", signed=True)


class Reference(NamedTuple):
    statement: str
    symbol: str
    addend: int
    field: Field
    is_page_offset: bool

    def target(self, locate: Locate) -> int:
        target = locate(self.symbol) + self.addend
        return target & ~PAGE_OFFSET_MASK if self.field.form == Form.ADRP else target


class Shape(NamedTuple):
    size: int
    fields: tuple[Field, ...]

    def outline(self, code: bytes) -> bytes:
        """The code without the words that depend on its address."""
        blanked = bytearray(code)
        for field in self.fields:
            start = field.at + field.offset
            blanked[start : start + WORD] = bytes(WORD)
        return bytes(blanked)

    def key(self, code: bytes, address: int) -> tuple[object, ...]:
        """The same for a snippet at any address."""
        return self.outline(code), *(field.target(code, address) for field in self.fields)


class Snippet(NamedTuple):
    name: str
    code: bytes
    references: tuple[Reference, ...]

    @property
    def shape(self) -> Shape:
        return Shape(len(self.code), tuple(each.field for each in self.references if not each.is_page_offset))

    def key(self, locate: Locate) -> tuple[object, ...]:
        """What `Shape.key` gives wherever this is linked."""
        targets = (each.target(locate) for each in self.references if not each.is_page_offset)
        return self.shape.outline(self.linked(None, locate)), *targets

    def linked(self, address: int | None, locate: Locate) -> bytes:
        """With no address, only page offsets are filled in."""
        code = bytearray(self.code)
        with located(self.name):
            for reference in self.references:
                at = reference.field.at + reference.field.offset
                if reference.is_page_offset:
                    value = _with_page_offset(reference, int(word_of(self.code[at : at + WORD])[0]), locate)
                elif address is not None:
                    value = _with_distance(reference, word_of(self.code[at : at + WORD]), address, locate)
                else:
                    continue
                code[at : at + WORD] = value.to_bytes(WORD, "little")
        return bytes(code)


def word_of(code: bytes) -> Ints:
    return ints([int.from_bytes(code, "little")])


def page_offset_scale(word: int) -> int | None:
    """The bytes that one unit of the instruction's offset stands for, if it is an ADD, a load or a store."""
    if word & 0x5FFFFC00 == 0x11000000:
        return 1
    if word & 0x3B3FFC00 != 0x39000000:
        return None
    return 16 if word & 0x04800000 == 0x04800000 else 1 << (word >> 30)


def _with_page_offset(reference: Reference, word: int, locate: Locate) -> int:
    units, rest = divmod(reference.target(locate) & PAGE_OFFSET_MASK, page_offset_scale(word) or 1)
    if rest:
        raise RewriteError(f"{shown(reference.statement)} needs an aligned address. Use ADD, and then a register.")
    return word | units << 10


def _with_distance(reference: Reference, word: Ints, address: int, locate: Locate) -> int:
    field, target = reference.field, reference.target(locate)
    if field.form is None:
        distance = target - address - field.at - field.size
        if abs(distance) < 1 << 31:
            return distance & 0xFFFFFFFF
    elif abs(target) < 1 << 62:
        sites, form = ints([address + field.at]), ints([field.form])
        word = encoding.retargeted(word, form, sites, ints([target]))
        if encoding.targets_of(word, form, sites)[0] == target:
            return int(word[0])
    raise RewriteError(f"{shown(reference.statement)} cannot reach its symbol. Use ADRP and ADD, and a register.")
