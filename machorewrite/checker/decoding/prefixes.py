"""Type hashes that lie just before an entry, and belong to the function that follows.

They are taken out of the code before it is decoded, so that a function has one shape whatever comes after it.
"""

from collections.abc import Iterator

import numpy as np

from ..readers import Binary, Column, Section, at_every_byte, column, distinct, inside, joined
from ..readers.unwind import CompactUnwind
from . import arm64, x86_64
from .references import NO_TURN, Turn

SIGNATURE, SIGNED_SIZE = 0xC105CAFE, 8
"""-fsanitize=function puts this and a hash before each entry."""
_ENDINGS = (Turn.JUMP, Turn.INDIRECT_JUMP, Turn.RETURN, Turn.TRAP)


def signed_entries(binary: Binary, section: Section, starts: Column) -> Column:
    """Linkers list the signature as a start, or the entry, or both."""
    entries = distinct(starts, starts + SIGNED_SIZE)
    entries = entries[(entries >= section.start + SIGNED_SIZE) & (entries < section.end)]
    return entries[at_every_byte(binary.view(section), "<u4")[entries - section.start - SIGNED_SIZE] == SIGNATURE]


def without_prefixes(
    binary: Binary, section: Section, starts: Column, hashes: Column
) -> tuple[bytes | memoryview, Column]:
    """The section with padding in their place, and the address of each word that was one of these bare hashes."""
    signed = signed_entries(binary, section, starts) - section.start
    if not len(signed) and not len(hashes):
        return binary.view(section), column()
    data = np.frombuffer(binary.view(section), np.uint8).copy()
    data[(signed[:, None] - 1 - np.arange(SIGNED_SIZE)).ravel()] = 0 if binary.is_arm else x86_64.INT3
    if not len(hashes):
        return data.tobytes(), column()
    words, found = data[: len(data) & ~3].view("<u4"), []
    # A word is treated alike wherever it is among the padding, since a move changes how much of that there is.
    listed = (starts - section.start) // 4
    at, floor = np.append(listed, len(words)) - 1, np.append(-1, listed)
    while len(at):
        at, floor = at[at > floor], floor[at > floor]
        is_hash = np.isin(words[at], hashes)
        found.append(at[is_hash])
        words[at[is_hash]] = 0
        goes_on = np.isin(words[at], arm64.PADDING)
        at, floor = at[goes_on] - 1, floor[goes_on]
    return data.tobytes(), section.start + 4 * joined(found)


def bare_hashes(binary: Binary, unwind: CompactUnwind, pointers: Column) -> tuple[Column, Column]:
    """The arm64 entries that follow one word which nothing runs or names, as with -fsanitize=kcfi, and those words."""
    found = [
        pair
        for section in binary.sections
        if binary.is_arm and section.is_code
        for pair in _lone_words(binary, section, unwind, pointers)
    ]
    return column(entry for entry, _ in found), column(word for _, word in found)


def _lone_words(binary: Binary, section: Section, unwind: CompactUnwind, pointers: Column) -> Iterator[tuple[int, int]]:
    starts = binary.starts[(binary.starts >= section.start) & (binary.starts < section.end)]
    # The section reads as if a return came before it.
    data = arm64.RET.to_bytes(4, "little") + without_prefixes(binary, section, starts, column())[0]
    words, base = np.frombuffer(data, "<u4", len(data) // 4), section.start - 4
    at = (starts[~np.isin(starts - 4, starts) & (starts > section.start)] - base) // 4 - 1
    at = at[~np.isin(words[at], arm64.PADDING)]
    previous = at - 1
    while (is_padding := np.isin(words[previous], arm64.PADDING)).any():
        previous[is_padding] -= 1
    sites, lone = base + 4 * at, words[at].astype(np.int64)
    before, own = arm64.turns_of(words[previous]), arm64.turns_of(lone)
    # Compiled code does not fall out of a function, so there a word after a last call is not run either.
    is_compiled = unwind.at(sites + 4).encoding != 0
    follows_an_end = np.isin(before, _ENDINGS) | ((before == Turn.CALL) & is_compiled)
    targets = sites + arm64.B_OR_BL.offset(lone)
    is_branch = arm64.B_OR_BL.matches(lone)
    is_in_code = inside([(section.start, section.end) for section in binary.sections if section.is_code], targets)
    is_sensible = np.where(is_branch, is_in_code, ~np.isin(own, (NO_TURN, Turn.UNDEFINED)))
    chosen = follows_an_end & ~is_sensible & ~np.isin(sites, pointers)
    if chosen.any():
        decoded = arm64.decode(data[4:], section.start, starts, [])
        chosen &= ~np.isin(sites, joined([decoded.targets, decoded.inner.targets]))
    return zip((sites[chosen] + 4).tolist(), lone[chosen].tolist())
