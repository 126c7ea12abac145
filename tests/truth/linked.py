"""A linked file, read by the test loader, and the value of each kind of field in it."""

from bisect import bisect_right
from enum import IntEnum
from functools import cached_property
from pathlib import Path

from loader.cursor import signed
from loader.fixups import Rebase, read_fixups
from loader.image import Image, Section

PAGE = 0x1000
NOP = 0xD503201F
S_SYMBOL_STUBS, S_INIT_FUNC_OFFSETS = 0x8, 0x16
POINTER_TABLE_TYPES = (0x6, 0x7, 0x9, 0xA, 0x14)  # GOT, lazy pointers, initializers, terminators, thread pointers
_SYNTHESIZED = ("__stub_helper", "__objc_stubs", "__objc_methlist", "__unwind_info", "__eh_frame")
_ADDRESS_MASK = (1 << 56) - 1


class Form(IntEnum):
    """How a reference is stored."""

    BRANCH26 = 0
    RELATIVE19 = 1
    RELATIVE14 = 2
    ADR = 3
    ADRP = 4
    PAGE_OFFSET = 5
    INT8 = 6
    INT32 = 7
    INT64 = 8
    POINTER = 9
    ADJACENT = 10
    """In no bytes at all: the target must simply come next."""


WIDTH = {Form.INT8: 1, Form.INT64: 8, Form.POINTER: 8, Form.ADJACENT: 0}
_PATTERNS = (
    (0x7C000000, 0x14000000, Form.BRANCH26),  # B, BL
    (0x9F000000, 0x90000000, Form.ADRP),
    (0x9F000000, 0x10000000, Form.ADR),
    (0xFF000000, 0x54000000, Form.RELATIVE19),  # B.cond
    (0x7E000000, 0x34000000, Form.RELATIVE19),  # CBZ, CBNZ
    (0x3B000000, 0x18000000, Form.RELATIVE19),  # A literal load
    (0x7E000000, 0x36000000, Form.RELATIVE14),  # TBZ, TBNZ
    (0x1F800000, 0x11000000, Form.PAGE_OFFSET),  # ADD immediate
    (0x3B000000, 0x39000000, Form.PAGE_OFFSET),  # A load or store with an unsigned offset
)


def form_of(word: int) -> Form | None:
    for mask, value, form in _PATTERNS:
        if word & mask == value:
            return form
    return None


def is_memory_access(word: int) -> bool:
    return word & 0x0A000000 == 0x08000000


def offset_in(word: int) -> int:
    """Of an ADD, or of a load or store, which counts in atoms of what it moves."""
    is_quad = word & 0x04800000 == 0x04800000
    return (word >> 10 & 0xFFF) << (0 if not is_memory_access(word) else 4 if is_quad else word >> 30)


class Linked:
    def __init__(self, path: Path) -> None:
        self.image = Image(path)
        self.is_arm64 = self.image.arch == "arm64"
        self.sections = sorted((section for section in self.image.sections if section.size), key=lambda s: s.address)
        self._section_starts = [section.address for section in self.sections]
        self._segments = [segment for segment in self.image.segments if segment.file_size]
        self._segment_starts = [segment.address for segment in self._segments]

    @cached_property
    def rebases(self) -> dict[int, int]:
        found = read_fixups(self.image)
        return {fixup.address: fixup.target & _ADDRESS_MASK for fixup in found if isinstance(fixup, Rebase)}

    def section_at(self, address: int, or_end: bool = False) -> Section | None:
        section = self.sections[bisect_right(self._section_starts, address) - 1]
        return section if section.address <= address < section.address + section.size + or_end else None

    def is_synthesized(self, section: Section) -> bool:
        return section.name in _SYNTHESIZED or section.type in (
            *POINTER_TABLE_TYPES,
            S_SYMBOL_STUBS,
            S_INIT_FUNC_OFFSETS,
        )

    def read(self, address: int, size: int) -> bytes:
        segment = self._segments[bisect_right(self._segment_starts, address) - 1]
        offset = segment.offset + address - segment.address
        return self.image.data[offset : offset + size]

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 4), "little")

    def value(self, site: int, form: Form) -> int | None:
        """The number of bytes that a field stands for. None for a pointer that is no rebase."""
        if form == Form.POINTER:
            return self.rebases.get(site)
        if form >= Form.INT8:
            return int.from_bytes(self.read(site, WIDTH.get(form, 4)), "little", signed=True)
        word = self.word(site)
        if form == Form.BRANCH26:
            return signed(word & 0x3FFFFFF, 26) * 4
        if form in (Form.RELATIVE19, Form.RELATIVE14):
            bits = 19 if form == Form.RELATIVE19 else 14
            return signed(word >> 5 & (1 << bits) - 1, bits) * 4
        if form == Form.PAGE_OFFSET:
            return offset_in(word)
        return signed((word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3, 21) * (PAGE if form == Form.ADRP else 1)
