"""Gives a linker's map the addresses of the rewritten image."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence

Sections = Mapping[tuple[bytes, bytes], tuple[int, int]]
"""The address and size of each, by segment and name."""

UPDATED = b"# machorewrite changed this image and updated the addresses below. Symbols that it added are not listed.\n"
STALE = b"# STALE: machorewrite changed this image after the link, and could not update the addresses below.\n"
_PARTS = re.compile(
    rb"(?ms)(.*?)(^# Object files:.*?^# Sections:\n#[^\n]*\n)(.*?)(^# Symbols:\n#[^\n]*\n)(.*?)"
    rb"(\n?^# Dead Stripped Symbols:.*)?"
)
_SECTION = re.compile(rb"(?m)^0x(\w+)\s+0x(\w+)\s+(\S+)\s+(\S+)")
_SYMBOL = re.compile(rb"(?m)^0x([0-9a-fA-F]+)\s+0x([0-9a-fA-F]+)(?=\s+\[)")


def followed(text: bytes, ranges: Sequence[Sequence[int]] | None, sections: Sections) -> bytes:
    """`ranges` are an address map's, or None if nothing moved. A map in an unknown form is only marked."""
    if not (parts := _PARTS.fullmatch(text)):
        return STALE + text
    top, objects, old_sections, heading, symbols, dead = parts.groups(b"")
    # The unwind table has one row, and is written anew, perhaps elsewhere.
    whole = {
        (int(address, 16), int(size, 16)): sections[segment, name]
        for address, size, segment, name in _SECTION.findall(old_sections)
        if name == b"__unwind_info" and (segment, name) in sections
    }
    moves = sorted(map(tuple, ranges or ()))
    starts = [start for start, _, _ in moves]
    # A string literal can have several lines, so a row is all that lies before the next address.
    before, *fields = _SYMBOL.split(symbols)
    rows = []
    for old_address, old_size, rest in zip(fields[::3], fields[1::3], fields[2::3]):
        address, size = int(old_address, 16), int(old_size, 16)
        if (address, size) in whole:
            address, size = whole[address, size]
        elif ranges is not None:
            start, length, new = moves[max(bisect_right(starts, address) - 1, 0)]
            if not start <= address < start + length:
                continue  # Padding, which something else has filled.
            address, size = address - start + new, min(size, start + length - address)
        rows.append((address, size, rest))
    rows.sort(key=lambda row: row[0])
    return b"".join([
        top, UPDATED, objects,
        *(b"0x%08X\t0x%08X\t%s\t%s\n" % (*place, *name) for name, place in sections.items()),
        heading, before, *(b"0x%08X\t0x%08X%s" % row for row in rows), dead,
    ])  # fmt: skip
