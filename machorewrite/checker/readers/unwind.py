"""__unwind_info, __eh_frame and exception tables, as the unwinder reads them."""

import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .arrays import Column, Cursor, column, joined, position
from .binary import Binary
from .container import Broken

UNWIND_INFO, EH_FRAME = "__TEXT,__unwind_info", "__TEXT,__eh_frame"
_HAS_LSDA, _PERSONALITY, _PERSONALITY_SHIFT, _MODE = 0x40000000, 0x30000000, 28, 0x0F000000
_ARM64_DWARF, _X86_INDIRECT, _X86_DWARF = 0x03000000, 0x03000000, 0x04000000
_REGULAR_PAGE, _COMPRESSED_PAGE, _DISTANCE, _INDEX_SHIFT = 2, 3, 0xFFFFFF, 24
_FORM, _BASE, _PC_RELATIVE, _OMITTED = 0x0F, 0x70, 0x10, 0xFF
_WIDTHS = {0x0: 8, 0x2: 2, 0x3: 4, 0x4: 8, 0xA: 2, 0xB: 4, 0xC: 8}
_OMITTED, _ULEB, _FOUR_BYTES = 0xFF, 0x01, 0x03
_LONGEST_HEADER = 32


class Records(NamedTuple):
    """Addresses are 0 where the record has no use for them."""

    encoding: Column
    personality: Column
    lsda: Column
    function: Column


class CompactUnwind:
    def __init__(self, binary: Binary) -> None:
        self.starts = self._encodings = self._personalities = self.lsda_functions = self.lsdas = column()
        self._needs_start = [_ARM64_DWARF] if binary.is_arm else [_X86_INDIRECT, _X86_DWARF]
        if (section := binary.section(UNWIND_INFO)) and section.size:
            self._read(binary.content(section), binary.base)

    def _read(self, data: bytes, base: int) -> None:
        def words(offset: int, count: int) -> Column:
            return np.frombuffer(data, "<u4", count, offset).astype(np.int64)

        header = words(0, 7).tolist()
        if header[0] != 1:
            raise Broken(f"__unwind_info has version {header[0]}")
        common, self._personalities = words(*header[1:3]), words(*header[3:5]) + base
        index = words(header[5], 3 * header[6]).reshape(-1, 3).tolist()
        starts, encodings, lsdas = [], [], []
        for (first, page, lsda_at), (following, _, lsda_end) in pairwise(index):
            kind, at, count, local_at, local_count = struct.unpack_from("<I4H", data + bytes(4), page)
            if kind == _REGULAR_PAGE:
                offsets, values = words(page + at, 2 * count).reshape(-1, 2).T
            elif kind == _COMPRESSED_PAGE:
                entries, choices = words(page + at, count), joined([common, words(page + local_at, local_count)])
                offsets, values = first + (entries & _DISTANCE), choices[entries >> _INDEX_SHIFT]
            else:
                raise Broken(f"__unwind_info has a page of kind {kind}")
            if (np.diff(offsets, prepend=first, append=following) < 0).any():
                raise Broken(f"the page of __unwind_info for {base + first:#x} is out of order")
            # The unwinder looks for an LSDA only among those of the function's own page.
            pairs = words(lsda_at, max(lsda_end - lsda_at, 0) // 4).reshape(-1, 2)
            lsdas.append(pairs[(pairs[:, 0] >= first) & (pairs[:, 0] < following)].ravel())
            starts.append(offsets)
            encodings.append(values)
        self.starts = joined([*starts, column(entry[0] for entry in index[-1:])]) + base
        self._encodings = joined([*encodings, column(0 for _ in index[-1:])])
        self.lsda_functions, self.lsdas = joined(lsdas).reshape(-1, 2).T + base
        if (np.diff(self.lsda_functions) < 0).any():
            raise Broken("the LSDA index of __unwind_info is out of order")

    def at(self, addresses: Column) -> Records:
        index = np.searchsorted(self.starts, addresses, "right") - 1
        encoding, function = np.append(self._encodings, 0)[index], np.append(self.starts, 0)[index]
        personalities = joined([column([0]), self._personalities, column([0, 0, 0])])
        personality = personalities[(encoding & _PERSONALITY) >> _PERSONALITY_SHIFT]
        has_lsda = encoding & _HAS_LSDA != 0
        lsda = np.append(self.lsdas, 0)[position(self.lsda_functions, function)] * has_lsda
        needs_start = has_lsda | np.isin(encoding & _MODE, self._needs_start)
        return Records(encoding & ~_PERSONALITY, personality, lsda, function * needs_start)


class FrameField(NamedTuple):
    """A pc-relative pointer in __eh_frame."""

    offset: int
    width: int
    target: int
    covers: int = 0
    """For the start of a function, its length."""


def frame_fields(binary: Binary) -> list[FrameField]:
    if not (section := binary.section(EH_FRAME)):
        return []
    data, start, fields = binary.content(section), section.start, []
    encodings: dict[int, dict[str, int]] = {}
    cursor = Cursor(data)

    def number(width: int) -> int:
        cursor.at += width
        return int.from_bytes(data[cursor.at - width : cursor.at], "little", signed=True)

    def pointer(encoding: int, has_length: bool = False) -> None:
        at, width = cursor.at, _WIDTHS[encoding & _FORM]
        value, length = number(width), number(width) if has_length else 0
        if value and encoding & _BASE == _PC_RELATIVE:
            fields.append(FrameField(at, width, start + at + value, length))

    while (record := cursor.at) + 8 <= len(data) and (size := number(4)) > 0:
        if back := number(4):
            known = encodings[record + 4 - back]
            pointer(known.get("R", 0), has_length=True)
            if known.get("L", _OMITTED) != _OMITTED and cursor.number():
                pointer(known["L"])
        else:
            known = encodings[record] = {}
            cursor.byte()
            letters = cursor.string().decode()
            for _ in range(4 if letters.startswith("z") else 0):  # Two alignments, a register and a length.
                cursor.number()
            for letter in letters:
                if letter in "PLR":
                    known[letter] = cursor.byte()
                if letter == "P":
                    pointer(known[letter])
        cursor.at = record + 4 + size
    return fields


def landing_pads(binary: Binary, table: int) -> Iterator[int]:
    """Nothing, for a form that compilers do not write."""
    header = Cursor(binary.read(table, _LONGEST_HEADER))
    if len(header.data) < _LONGEST_HEADER or header.byte() != _OMITTED:
        return
    if header.byte() != _OMITTED:
        header.number()  # Where the types are.
    form, size = header.byte(), header.number()
    sites = Cursor(binary.read(table + header.at, size))

    def field() -> int:
        if form == _ULEB:
            return sites.number()
        return sum(sites.byte() << shift for shift in range(0, 32, 8))

    while form in (_ULEB, _FOUR_BYTES) and sites.at < len(sites.data):
        _start, _length, pad, _action = field(), field(), field(), sites.number()
        if pad:
            yield pad
