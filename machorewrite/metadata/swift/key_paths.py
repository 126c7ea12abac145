"""Key path patterns and property descriptors.

A pattern is five relative pointers (once token, generic environment, root type, value type, KVC string), the size of
its components, and those components with a type between each two. A property descriptor is one component. Nothing
lists either, so a pattern is accepted only if both types are mangled names and its components fill that size exactly.
"""

from ...support.columns import Ints, among, ints
from .reader import WORD, Reader

_ROOT_TYPE, _BUFFER_HEADER, _SIZE_MASK, _RESERVED_MASK = 8, 20, 0x00FFFFFF, 0x1F000000
_KIND_SHIFT, _KIND_MASK, _PAYLOAD_MASK = 24, 0x7F, 0x00FFFFFF
_EXTERNAL, _STRUCT, _COMPUTED, _CLASS, _OPTIONAL = range(5)
_OFFSET_MASK, _FIRST_OUT_OF_LINE = 0x7FFFFF, 0x7FFFFD
_SETTABLE, _ID_IS_NUMBER, _HAS_ARGUMENTS, _UNKNOWN_FLAGS = 0x400000, 0x300000, 0x80000, 0x7FFEC
_LONGEST_PATTERN = 1 << 14


def patterns(reader: Reader) -> Ints:
    found: list[int] = []
    for names in reader.sections("__swift5_typeref"):
        to_names, _ = reader.sites_reaching(names.addr, names.end)
        start = to_names[among(to_names + WORD, to_names)] - _ROOT_TYPE
        header = reader.u32(start + _BUFFER_HEADER)
        size = header & _SIZE_MASK
        is_plausible = (header & _RESERVED_MASK == 0) & (size % WORD == 0) & (size > 0) & (size < _LONGEST_PATTERN)
        for first, length in zip((start + _BUFFER_HEADER + WORD)[is_plausible].tolist(), size[is_plausible].tolist()):
            found += _components(reader, first, length, names.addr, names.end)
    return ints(found)


def property_descriptor(reader: Reader, address: int) -> list[int]:
    component = _computed(reader, address, _word(reader, address))
    return component[0] if component else []


def _components(reader: Reader, cursor: int, size: int, names_start: int, names_end: int) -> list[int]:
    end, sites = cursor + size, []
    while cursor < end:
        header = _word(reader, cursor)
        kind = header >> _KIND_SHIFT & _KIND_MASK
        if kind == _EXTERNAL:
            # A descriptor and its generic arguments. The component that follows is a local stand-in for it.
            cursor += WORD * (2 + (header & _PAYLOAD_MASK))
            continue
        if kind in (_STRUCT, _CLASS):
            cursor += WORD * (1 + (header & _OFFSET_MASK >= _FIRST_OUT_OF_LINE))
        elif kind == _OPTIONAL:
            cursor += WORD
        elif component := _computed(reader, cursor, header):
            sites += component[0]
            cursor = component[1]
        else:
            return []
        if cursor == end:
            return sites
        if not any(names_start <= name < names_end for name in reader.follow(ints([cursor])).tolist()):
            return []
        cursor += WORD
    return []


def _computed(reader: Reader, address: int, header: int) -> tuple[list[int], int] | None:
    """The fields of a computed component that can hold a function, and where it ends."""
    if header >> _KIND_SHIFT & _KIND_MASK != _COMPUTED or header & _UNKNOWN_FLAGS:
        return None
    identity, cursor = address + WORD, address + 2 * WORD
    accessors = [cursor, cursor + WORD] if header & _SETTABLE else [cursor]
    cursor += WORD * len(accessors)
    if header & _HAS_ARGUMENTS:
        accessors += [cursor, cursor + 2 * WORD]  # The layout and the initializer, around a table of witnesses.
        cursor += 3 * WORD
    if not reader.hits_function(ints(accessors)).all():
        return None
    return accessors if header & _ID_IS_NUMBER else [identity, *accessors], cursor


def _word(reader: Reader, address: int) -> int:
    return int(reader.u32(ints([address]))[0])
