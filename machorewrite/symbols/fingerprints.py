"""Describes each function by what is likely to outlast its build: its code, what it mentions, and what is around it.

Order files store these records, so every step below is part of format 1. docs/reorder.md lists the fields.
"""

import zlib

import numpy as np

from ..arch import cpu_of
from ..code import Functions
from ..image.model import Image
from ..image.sections import in_sections
from ..macho.commands import S_CSTRING_LITERALS
from ..support.background import on_both_cores
from ..support.columns import Column, Ints, among, distinct, find, ints, joined, latest, offsets_of, run_starts

SKETCH = 8
RECORD = np.dtype([
    ("position", "<u4"), ("size", "<u4"), ("shape", "<u4"), ("content", "<u4"), ("callees", "<u4"), ("mention", "<u4"),
    ("caller", "<u4", 2), ("landmark", "<u4", 2), ("steps", "u1", 2), ("neighbour", "<u2", 2), ("sketch", "u1", SKETCH),
])  # fmt: skip
_BATCH_BYTES = 1 << 19
_TEXT_WORDS, _CFSTRING_TEXT = 12, 16
_ODD_NUMBERS = np.array(
    [0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F, 0x165667B1, 0xD3A2646D, 0xFD7046C5, 0xB55A4F09], np.uint32
)
_NOTHING = np.uint32(0xFFFFFFFF)


def fingerprints(image: Image, functions: Functions) -> Column:
    """One record for each function."""
    prints = np.zeros(len(functions), RECORD)
    prints["position"], prints["size"] = np.arange(len(prints)), functions.size
    site, target = _read_code(image, functions, prints)
    source, reached = functions.index(site), functions.index(target)
    is_stub = (reached >= 0) & functions.is_stub[reached]
    # A stub stands for the first thing that it loads: an import, or a selector.
    target[is_stub] = target[np.minimum(np.searchsorted(site, target[is_stub]), len(site) - 1)]
    is_call = (reached >= 0) & ~is_stub
    places = distinct(target[~is_call])
    label = _labels(image, places)[find(places, target[~is_call])]
    user, label = source[~is_call][label != 0], label[label != 0]
    prints["content"] = content = _mixed(prints["shape"], _in_sequence(user, label, len(prints)))
    prints["mention"] = _rarest(user, label, len(prints))

    caller, callee = source[is_call], reached[is_call]
    prints["callees"] = deep = _mixed(content, _in_sequence(caller, content[callee], len(prints)))
    calls = _mixed(deep[caller], _ordinals(caller))
    for side in range(2):
        lowest = np.full(len(prints), _NOTHING)
        np.minimum.at(lowest, callee, calls * _ODD_NUMBERS[side])
        prints["caller"][:, side] = ~lowest
    _add_surroundings(prints)
    return prints


def _read_code(image: Image, functions: Functions, prints: Column) -> tuple[Ints, Ints]:
    """Fills in each shape and sketch. Returns the sites that refer to something outside their function, and to what."""
    cpu = cpu_of(image)

    def read(rows: Ints) -> tuple[Ints, Ints]:
        skim = cpu.skim(image, functions[rows])
        rows, first = rows[skim.lengths > 0], offsets_of(skim.lengths)[skim.lengths > 0]
        if len(rows):
            prints["shape"][rows] = np.add.reduceat(_pairs(skim.exact, first), first, dtype=np.uint32)
            loose = _pairs(skim.loose, first)
            for column, odd in enumerate(_ODD_NUMBERS):
                prints["sketch"][rows, column] = np.minimum.reduceat(loose * odd, first) >> 4
        return skim.site, skim.target

    cuts = run_starts(functions.start // _BATCH_BYTES, functions.section)
    parts = on_both_cores(read, np.split(np.arange(len(functions)), np.flatnonzero(cuts)[1:]) if len(cuts) else [])
    return joined([site for site, _ in parts]), joined([target for _, target in parts])


def _labels(image: Image, addresses: Ints) -> Column:
    """A hash of the import or the text at each address, or of what a pointer there leads to. 0 for anything else."""
    fixups = image.fixups.winners()
    strings = [section for section in image.sections if section.sectname == "__cfstring"]
    addresses = addresses + _CFSTRING_TEXT * in_sections(addresses, strings)
    row = find(fixups.address, addresses)
    symbol = np.append(np.where(fixups.is_rebase, -1, fixups.symbol), -1)[row]
    labels = np.array([*(zlib.crc32(entry.name) for entry in fixups.imports), 0], np.uint32)[symbol]
    addresses = np.where((row >= 0) & (symbol < 0), np.append(fixups.value, 0)[row], addresses)
    rows = np.flatnonzero(in_sections(addresses, [s for s in image.sections if s.type == S_CSTRING_LITERALS]))
    words = image.read((addresses[rows, None] + 8 * np.arange(_TEXT_WORDS)).ravel(), "<i8")
    text = words.astype("<i8").view(np.uint8).reshape(len(rows), 8 * _TEXT_WORDS)
    for column in (text * np.logical_and.accumulate(text, axis=1)).view("<u4").T:
        labels[rows] = _mixed(labels[rows], column)
    return labels


def _rarest(user: Ints, label: Column, count: int) -> Column:
    """For each function, the label of its own that the fewest functions share."""
    pairs = distinct(ints(label) << 30 | user)
    first = np.flatnonzero(run_starts(pairs >> 30))
    users = np.diff(first, append=len(pairs))
    # By powers of two, so that one more user seldom changes the choice.
    rank = np.repeat(ints(np.frexp(users)[1]), users) << 32 | pairs >> 30
    best = np.full(count, 1 << 62)
    np.minimum.at(best, pairs & (1 << 30) - 1, rank)
    return best.astype(np.uint32)


def _add_surroundings(prints: Column) -> None:
    """On each side: the next function, and the nearest whose content no other has."""
    ordered = np.sort(ints(prints["content"]))
    is_landmark = ~among(ints(prints["content"]), ordered[~run_starts(ordered)])
    for side, way in enumerate((slice(None), slice(None, None, -1))):
        view = prints[way]
        row = latest(is_landmark[way])[:-1]
        steps = np.arange(1, len(view)) - row
        is_near = (row >= 0) & (steps <= np.iinfo(np.uint8).max)
        view["landmark"][1:, side], view["steps"][1:, side] = view["content"][row] * is_near, steps * is_near
        view["neighbour"][1:, side] = view["shape"][:-1]


def _mixed(first: Column, second: Column) -> Column:
    value = ~first.astype(np.uint32, copy=False) * _ODD_NUMBERS[0]
    value += second.astype(np.uint32, copy=False)
    value ^= value >> 16
    value *= _ODD_NUMBERS[1]
    value ^= value >> 13
    return value


def _pairs(tokens: Column, first: Ints) -> Column:
    """A hash of each token with the one before it in its function."""
    before = np.roll(tokens, 1)
    before[first] = 0
    return _mixed(before, tokens)


def _ordinals(owner: Ints) -> Ints:
    return np.arange(len(owner)) - latest(run_starts(owner))


def _in_sequence(owner: Ints, values: Column, count: int) -> Column:
    sums = np.zeros(count, np.uint32)
    np.add.at(sums, owner, _mixed(values, _ordinals(owner)))
    return sums
