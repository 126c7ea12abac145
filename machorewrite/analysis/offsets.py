"""Reads numbers in data as distances to code."""

import math
from collections.abc import Iterator

import numpy as np

from ..code import Functions, scans
from ..image.model import Image
from ..image.section_kinds import is_custom
from ..macho.commands import Section
from ..macho.fixups.table import POINTER_SIZE
from ..support.columns import Ints, among, distinct, ints, joined, median, run_starts
from ..support.records import record

_LONGEST_TABLE, _MOST_EMPTY_ENTRIES, _MERGE_EVERY = 1 << 16, 4, 64
_LARGEST_PACKED_SECTION = 1 << 16
_CHANCE_ACCEPTED, _ROUND_NUMBER = 1e-4, 0x400


@record
class Entries:
    dtype: str
    alignment: int = 1
    only_entries: bool = False
    """Whether the table ends at the first target that starts no function."""
    skipped: int = 0
    """This many at its start may be anything."""


def read_tables(
    image: Image, functions: Functions, table: Ints, origin: Ints, entries: Entries, explained: Ints
) -> Ints:
    """What each table reaches from its origin, for as long as that is code."""
    targets, empty, width = list[Ints](), np.zeros_like(table), np.dtype(entries.dtype).itemsize
    for index in range(_LONGEST_TABLE):
        if not len(table):
            break
        entry = image.read(table + index * width, entries.dtype)
        target = origin + entry
        lands = (entry != 0) & (target >= functions.start[0]) & (target < functions.end[-1])
        lands &= among(target, functions.start) if entries.only_entries else target % entries.alignment == 0
        lands[lands] = ~among(table[lands] + index * width, explained)
        targets.append(target[lands])
        if len(targets) == _MERGE_EVERY:
            targets = [distinct(joined(targets))]
        empty = np.where(entry == 0, empty + 1, 0)
        going = lands | ((entry == 0) & (empty <= _MOST_EMPTY_ENTRIES)) | (index < entries.skipped)
        table, origin, empty = table[going], origin[going], empty[going]
    return joined(targets)


def in_custom_section(
    image: Image, functions: Functions, section: Section, tables: Ints, anchors: Ints
) -> Iterator[Ints]:
    """What its numbers may reach. The low half of a 64-bit one reads as 32 bits.

    From the number itself, its section, a table in that, or the Mach header, any byte of code counts. Numbers that
    count from code, count backwards, or are short and unsigned hit by chance so often that only entries count.
    """
    # Records in a large section are taken to be aligned.
    step = 1 if section.size <= _LARGEST_PACKED_SECTION else 4
    origins = distinct(np.append(tables, section.addr)).tolist()
    for start in range(section.addr, section.end, scans.BLOCK_BYTES):
        site = np.arange(start, min(start + scans.BLOCK_BYTES, section.end), step)
        site = site[~scans.overlaps(site, image.fixups.address, POINTER_SIZE, 1)]
        for dtype, width in (("<i4", 4), ("<i2", 2)):
            at = site[site + width <= section.end]
            value = image.read(at, dtype)
            at, value = at[value != 0], value[value != 0]
            is_aligned = (at - section.addr) % width == 0
            aligned = distinct(value[is_aligned])
            anywhere = [*_in_code(functions, origins, aligned), (at + value)[is_aligned | (width == 4)]]
            exactly = [at + value, at - value, *_in_code(functions, [*origins, *anchors.tolist()], distinct(value))]
            if width == 4:
                anywhere.append(image.base + aligned)
            exactly += _in_code(functions, [image.base, *anchors.tolist()], distinct(value & (1 << 8 * width) - 1))
            yield joined(
                [*(t[functions.index(t) >= 0] for t in anywhere), *(t[functions.starts_at(t)] for t in exactly)]
            )


def _in_code(functions: Functions, origins: list[int], distances: Ints) -> Iterator[Ints]:
    """What sorted distances reach from each origin, between the first function and the last."""
    for origin in origins:
        low, high = np.searchsorted(distances, [functions.start[0] - origin, functions.end[-1] - origin])
        yield origin + distances[low:high]


def from_header(image: Image, functions: Functions) -> tuple[Ints, Ints]:
    """The sites and targets of tables of distances from the Mach header to functions, if too exact to be chance."""
    low, high = int(functions.start[0]) - image.base, int(functions.end[-1]) - image.base
    alignment = min(max(median(functions.start & -functions.start), 1), 4) if len(functions) else 1
    sites, targets = [], []
    for section in scans.data_sections(image):
        words = image.contents(section)[: section.size // 4 * 4].view("<u4")
        rows = np.flatnonzero(words - np.uint32(low) < high - low)
        site, target = section.addr + 4 * rows, image.base + ints(words[rows])
        is_number = ~scans.overlaps(site, image.fixups.address, POINTER_SIZE) & (target % alignment == 0)
        site, target = site[is_number], target[is_number]
        hits = among(target, functions.start)
        # A run is of numbers that could be offsets, with none between them that misses.
        run = np.cumsum(~hits | (np.diff(site, prepend=0) > _longest_record(section)))[hits]
        site, target = site[hits], target[hits]
        order = np.lexsort((target, run))
        length = np.bincount(run[order][run_starts(run[order], target[order])], minlength=1)
        is_table = length[run] >= _unlikely_run(len(hits), len(functions) * alignment / (high - low), section)
        is_table &= (length[run] > 1) | ((target - image.base) % _ROUND_NUMBER != 0)
        sites.append(site[is_table])
        targets.append(target[is_table])
    return joined(sites), joined(targets)


def _longest_record(section: Section) -> int:
    return 64 if is_custom(section) else 16


def _unlikely_run(tries: int, chance: float, section: Section) -> int:
    """How many hits in a row chance does not explain. A program names a section for a purpose, so fewer do there."""
    if is_custom(section) and tries * chance < 1:
        return 1
    chance = min(max(chance, 1 / 16), 1 / 2)
    return math.ceil(math.log(_CHANCE_ACCEPTED / max(tries, 1), chance)) if tries > 8 else 2
