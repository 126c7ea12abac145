"""Reads where an exception table sends control. Its offsets count from the function's start."""

from collections.abc import Iterator

from .arrays import Cursor
from .binary import Binary

_OMITTED, _ULEB, _FOUR_BYTES = 0xFF, 0x01, 0x03
_LONGEST_HEADER = 32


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
