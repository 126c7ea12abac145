"""`__unwind_info`: a two-level index from image offsets to 32-bit unwind encodings.

A header locates the common encodings, the personalities and an index of pages. The LSDA array follows the index.
An entry covers everything up to the next one, so neighbours with the same encoding share an entry.
"""

import struct
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from ..support import MalformedError, reading
from ..support.columns import (
    Buffer,
    Ints,
    Starts,
    covering,
    distinct,
    find,
    first_rows,
    ints,
    joined,
    run_starts,
    within,
)
from ..support.records import record

HAS_LSDA = 0x40000000
MODE_MASK = 0x0F000000
ARM64_MODE_DWARF = 0x03000000
X86_64_MODE_INDIRECT, X86_64_MODE_DWARF = 0x03000000, 0x04000000

_HEADER = struct.Struct("<7I")
_COMPRESSED_HEADER = struct.Struct("<I4H")
_REGULAR, _COMPRESSED = 2, 3
_PAGE_WORDS = 1021
_MOST_COMMON = 127
_INDEX_SHIFT = 24
_DISTANCE_MASK = (1 << _INDEX_SHIFT) - 1


@record
class UnwindInfo:
    """All positions are image offsets."""

    start: Ints
    encoding: Ints
    lsda: Ints
    """0 where there is none."""
    end: int
    personalities: Ints

    def at(self, offsets: Ints) -> tuple[Ints, Ints]:
        """The encoding and the LSDA that the unwinder finds for each offset."""
        row = self._starts.covering(offsets)
        row[offsets >= self.end] = -1
        return np.append(self.encoding, 0)[row], np.append(self.lsda, 0)[row]

    def with_records(self, low: Ints, high: Ints, encoding: Ints, lsda: Ints) -> Self:
        """For sorted, disjoint ranges of new code."""
        end = int(high.max(initial=self.end))
        start = distinct(joined([self.start, low, high, ints([self.end] if len(self.start) else [])]))
        start = start[start < end]
        encodings, lsdas = self.at(start)
        is_inside = within(start, low, high)
        rows = covering(low, start[is_inside])
        encodings[is_inside], lsdas[is_inside] = encoding[rows], lsda[rows]
        return replace(self, start=start, encoding=encodings, lsda=lsdas, end=end)

    @cached_property
    def _starts(self) -> Starts:
        return Starts(self.start)


def dwarf_mode(is_x86_64: bool) -> int:
    return X86_64_MODE_DWARF if is_x86_64 else ARM64_MODE_DWARF


def is_position_dependent(encoding: Ints, is_x86_64: bool) -> Ints:
    """Whether the unwinder uses the entry's own start, so that it may be neither split nor folded."""
    mode = encoding & MODE_MASK
    modes = (mode == X86_64_MODE_INDIRECT) | (mode == X86_64_MODE_DWARF) if is_x86_64 else mode == ARM64_MODE_DWARF
    return modes | (encoding & HAS_LSDA != 0)


@reading("__unwind_info")
def read_unwind_info(data: Buffer) -> UnwindInfo:
    def words(offset: int, count: int) -> Ints:
        return ints(np.frombuffer(data, "<u4", count, offset))

    version, common_at, common_count, personalities_at, personality_count, index_at, count = _HEADER.unpack_from(data)
    if version != 1:
        raise MalformedError(f"__unwind_info: unknown version {version}")
    common, personalities = words(common_at, common_count), words(personalities_at, personality_count)
    index = words(index_at, 3 * count).reshape(-1, 3).tolist() or [[0, 0, 0]]
    starts, encodings = [], []
    for first, page, kind, entries_at, entry_count in _pages(data, index):
        if kind == _REGULAR:
            entries = words(page + entries_at, 2 * entry_count)
            starts.append(entries[0::2])
            encodings.append(entries[1::2])
        else:
            *_, local_at, local_count = _COMPRESSED_HEADER.unpack_from(data, page)
            entries = words(page + entries_at, entry_count)
            starts.append(first + (entries & _DISTANCE_MASK))
            encodings.append(np.append(common[:256], words(page + local_at, local_count))[entries >> _INDEX_SHIFT])
    start, encoding = joined(starts), joined(encodings)
    if (np.diff(start) < 0).any():
        raise MalformedError("__unwind_info: entries are out of order")
    # The unwinder's search ends on the last of several entries at one address.
    is_last = np.roll(run_starts(start), -1)
    start, encoding = start[is_last], encoding[is_last]
    pairs = words(index[0][2], max(index[-1][2] - index[0][2], 0) // 8 * 2).reshape(-1, 2)
    pairs = pairs[np.argsort(pairs[:, 0], kind="stable")]
    lsda = np.where(encoding & HAS_LSDA, np.append(pairs[:, 1], 0)[find(pairs[:, 0], start)], 0)
    return UnwindInfo(start, encoding, lsda, index[-1][0], personalities)


@reading("__unwind_info")
def offset_positions(data: Buffer) -> Ints:
    """Where the table holds an image offset, for moves that keep the order and spacing of functions."""
    *_, personalities_at, personality_count, index_at, count = _HEADER.unpack_from(data)
    index = np.frombuffer(data, "<u4", 3 * count, index_at).reshape(-1, 3).tolist()
    if max(personalities_at + 4 * personality_count, index[-1][2] if index else 0) > len(data):
        raise MalformedError("__unwind_info: its personalities or LSDAs run past the section")
    positions = [personalities_at + 4 * np.arange(personality_count), index_at + 12 * np.arange(count)]
    if index:
        positions.append(np.arange(index[0][2], index[-1][2], 4))
    for _, page, kind, entries_at, entry_count in _pages(data, index):
        if kind == _REGULAR:
            positions.append(page + entries_at + 8 * np.arange(entry_count))
    return joined(positions)


def write_unwind_info(info: UnwindInfo, is_x86_64: bool) -> bytes:
    """Folds equal neighbours, and packs compressed pages end to end."""
    keep = run_starts(info.encoding) | is_position_dependent(info.encoding, is_x86_64)
    start, encoding, lsda = info.start[keep], info.encoding[keep], info.lsda[keep]
    values, uses = np.unique(encoding, return_counts=True)
    popular = np.argsort(-uses, kind="stable")[:_MOST_COMMON]
    common = np.sort(values[popular[uses[popular] > 1]])

    pages, firsts, row = [], [], 0
    while row < len(start):
        page, count = _compressed_page(start[row : row + _PAGE_WORDS], encoding[row : row + _PAGE_WORDS], common)
        pages.append(page)
        firsts.append(start[row])
        row += count
    bounds = ints([*firsts, info.end])
    lsda_pairs = np.column_stack([start, lsda])[lsda != 0]

    personalities_at = _HEADER.size + 4 * len(common)
    index_at = personalities_at + 4 * len(info.personalities)
    lsdas_at = index_at + 12 * len(bounds)
    page_at = lsdas_at + 8 * len(lsda_pairs) + np.cumsum([0, *map(len, pages)])
    page_at[-1] = 0
    index = np.column_stack([bounds, page_at, lsdas_at + 8 * np.searchsorted(lsda_pairs[:, 0], bounds)])
    header = _HEADER.pack(
        1, _HEADER.size, len(common), personalities_at, len(info.personalities), index_at, len(bounds)
    )
    arrays = np.concatenate([common, info.personalities, index.ravel(), lsda_pairs.ravel()])
    return b"".join([header, arrays.astype("<u4").tobytes(), *pages])


def _pages(data: Buffer, index: list[list[int]]) -> Iterator[tuple[int, int, int, int, int]]:
    """Each page's first function, position and kind, and the position and number of its entries."""
    total = 0
    for first, page, _ in index[:-1]:
        kind, entries_at, count = struct.unpack_from("<IHH", data, page)
        total += count
        end = page + entries_at + count * (8 if kind == _REGULAR else 4)
        if kind not in (_REGULAR, _COMPRESSED) or max(total, end) > len(data):
            raise MalformedError(f"__unwind_info: the page at {page:#x} has a bad kind or count")
        yield first, page, kind, entries_at, count


def _compressed_page(start: Ints, encoding: Ints, common: Ints) -> tuple[bytes, int]:
    """A page with as many of the entries as fit, and how many those are."""
    number = find(common, encoding)
    rare = np.flatnonzero(number < 0)
    is_new = np.zeros(len(start), bool)
    is_new[rare[first_rows(encoding[rare])]] = True
    local_count = np.cumsum(is_new)
    count = int(np.count_nonzero(
        (np.arange(len(start)) + local_count < _PAGE_WORDS)
        & (len(common) + local_count <= 256)
        & (start - start[0] <= _DISTANCE_MASK)
    ))  # fmt: skip
    local = np.sort(encoding[:count][is_new[:count]])
    number = np.where(number >= 0, number, len(common) + find(local, encoding))
    entries = (number << _INDEX_SHIFT | start - start[0])[:count]
    size = _COMPRESSED_HEADER.size
    header = _COMPRESSED_HEADER.pack(_COMPRESSED, size, count, size + 4 * count, len(local))
    return header + np.append(entries, local).astype("<u4").tobytes(), count
