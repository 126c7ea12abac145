"""Exception tables, as a personality routine reads them."""

from bisect import bisect_right
from typing import NamedTuple

from .arrays import Cursor
from .binary import Binary
from .container import Broken

OMITTED = 0xFF
_FORM, _SIGNED, _BASE, _PC_RELATIVE, _INDIRECT, _VARIABLE = 0x07, 0x08, 0x70, 0x10, 0x80, 0x01
_WIDTHS = {0: 8, 2: 2, 3: 4, 4: 8}
_LONGEST_CHAIN = 1 << 12


def encoded(cursor: Cursor, form: int, origin: int) -> int:
    """A DWARF pointer. `origin` is the address of the cursor's first byte."""
    at, is_signed = origin + cursor.at, bool(form & _SIGNED)
    value = cursor.number(is_signed) if form & _FORM == _VARIABLE else cursor.fixed(_WIDTHS[form & _FORM], is_signed)
    return (value + at) % 2**64 if value and form & _BASE == _PC_RELATIVE else value


class CallSite(NamedTuple):
    start: int
    end: int
    pad: int
    """0 where the exception passes through."""
    action: int


class ExceptionTable:
    def __init__(self, binary: Binary, address: int, function: int) -> None:
        segment = next((s for s in binary.segments if s.start <= address < s.start + s.file_size), None)
        if not segment:
            raise Broken(f"the exception table at {address:#x} is outside the image")
        self._data, self._origin = binary.data, segment.start - segment.offset
        cursor = Cursor(self._data, address - self._origin)
        pads = function if (form := cursor.byte()) == OMITTED else encoded(cursor, form, self._origin)
        self._type_form = cursor.byte()
        self._types = 0 if self._type_form == OMITTED else cursor.number() + cursor.at
        form, self._actions = cursor.byte(), cursor.number() + cursor.at
        self._sites: list[CallSite] = []
        self._reached: list[int] = []
        while cursor.at < self._actions:
            start, size, pad = (encoded(cursor, form, self._origin) for _ in range(3))
            self._sites.append(CallSite(function + start, function + start + size, pad and pads + pad, cursor.number()))
            self._reached.append(max([function + start + size, *self._reached[-1:]]))

    def site(self, address: int) -> CallSite | None:
        """The search ends at the first record that covers the address, or lies beyond it."""
        index = bisect_right(self._reached, address)
        return next((site for site in self._sites[index : index + 1] if site.start <= address), None)

    def actions(self, site: CallSite) -> list[tuple[int, list[tuple[int, int]]]]:
        """The number that the landing pad is given for each, and the types that it names."""
        cursor, found = Cursor(self._data, self._actions + site.action - 1), []
        for _ in range(_LONGEST_CHAIN if site.action and site.pad else 0):
            number = cursor.number(True)
            found.append((number, [self._type(index) for index in self._indexes(number)]))
            at, distance = cursor.at, cursor.number(True)
            if not distance:
                break
            cursor.at = at + distance
        return found

    def _indexes(self, number: int) -> list[int]:
        if number < 0 and self._types:  # An exception specification.
            return list(iter(Cursor(self._data, self._types - number - 1).number, 0))
        return [number] if number and self._types else []

    def _type(self, index: int) -> tuple[int, int]:
        cursor = Cursor(self._data, self._types - index * _WIDTHS[self._type_form & _FORM])
        address = encoded(cursor, self._type_form, self._origin)
        return address, self._type_form & _INDIRECT if address else 0
