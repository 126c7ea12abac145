"""Types, protocols and conformances, walked from the sections that list them, as the runtime walks them."""

import numpy as np

from ...support.columns import Ints, distinct, joined
from .reader import WORD, Reader

_KIND_MASK, _CLASS, _STRUCT, _ENUM, _PROTOCOL = 0x1F, 16, 17, 18, 3
_IS_GENERIC = 0x80
_INITIALIZATION_SHIFT, _SINGLETON, _FOREIGN = 16, 1, 2
_HAS_RESILIENT_SUPERCLASS, _HAS_OVERRIDES, _HAS_VTABLE = 1 << 29, 1 << 30, 1 << 31
_ACCESS_FUNCTION, _CLASS_SIZE, _VALUE_TYPE_SIZE = 12, 44, 28
_GENERIC_HEADER_SIZE, _REQUIREMENT_SIZE, _PACK_SIZE, _HAS_PACKS = 16, 12, 8, 1
_IS_RETROACTIVE, _HAS_RESILIENT_WITNESSES, _HAS_GENERIC_TABLE = 0x40, 1 << 16, 1 << 17


def types(reader: Reader, mentioned: Ints) -> Ints:
    """`mentioned` are context descriptors of any kind. Imported C types are not always listed."""
    descriptor = distinct(joined([reader.direct(reader.records("__swift5_types", "__swift5_types2")), mentioned]))
    descriptor = descriptor[np.isin(reader.u32(descriptor) & _KIND_MASK, (_CLASS, _STRUCT, _ENUM))]
    flags = reader.u32(descriptor)
    is_class = flags & _KIND_MASK == _CLASS
    cursor = descriptor + np.where(is_class, _CLASS_SIZE, _VALUE_TYPE_SIZE)

    is_generic = flags & _IS_GENERIC != 0
    patterns, class_patterns = (reader.follow(cursor[rows] + WORD) for rows in (is_generic, is_generic & is_class))
    sites = [descriptor + _ACCESS_FUNCTION, patterns, patterns + 4, class_patterns + 12, class_patterns + 16]
    is_understood = ~is_generic | (reader.u16(cursor + 14) & ~_HAS_PACKS == 0)
    cursor = np.where(is_generic, _after_generics(reader, cursor), cursor)
    cursor, flags, is_class = cursor[is_understood], flags[is_understood], is_class[is_understood]

    is_resilient = is_class & (flags & _HAS_RESILIENT_SUPERCLASS != 0)
    cursor += WORD * is_resilient
    is_singleton, is_foreign = (flags >> _INITIALIZATION_SHIFT & 3 == kind for kind in (_SINGLETON, _FOREIGN))
    patterns = reader.follow(cursor[is_singleton & is_resilient] + 4)
    sites += [cursor[is_foreign], cursor[is_singleton] + 8, patterns, patterns + 4, patterns + 8]
    cursor += WORD * is_foreign + 3 * WORD * is_singleton

    has_vtable = is_class & (flags & _HAS_VTABLE != 0)
    methods = np.where(has_vtable, reader.u32(cursor + 4), 0)
    sites.append(reader.array(cursor + 8, methods, 8) + 4)
    cursor += 8 * has_vtable + 8 * methods
    overrides = np.where(is_class & (flags & _HAS_OVERRIDES != 0), reader.u32(cursor), 0)
    return joined([*sites, reader.array(cursor + 4, overrides, 12) + 8])


def _after_generics(reader: Reader, header: Ints) -> Ints:
    parameters, requirements = reader.u16(header + 8), reader.u16(header + 10)
    end = header + _GENERIC_HEADER_SIZE + parameters + -parameters % WORD + _REQUIREMENT_SIZE * requirements
    return np.where(reader.u16(header + 14) & _HAS_PACKS, end + WORD + _PACK_SIZE * reader.u16(end), end)


def protocols(reader: Reader) -> Ints:
    """Default implementations."""
    descriptor = reader.direct(reader.records("__swift5_protos"))
    descriptor = descriptor[reader.u32(descriptor) & _KIND_MASK == _PROTOCOL]
    first = descriptor + 24 + _REQUIREMENT_SIZE * reader.u32(descriptor + 12)
    return reader.array(first, reader.u32(descriptor + 16), 8) + 4


def conformances(reader: Reader) -> Ints:
    """Resilient witnesses, and the function that instantiates a witness table."""
    descriptor = reader.direct(reader.records("__swift5_proto"))
    flags = reader.u32(descriptor + 12)
    cursor = descriptor + 16 + WORD * (flags & _IS_RETROACTIVE != 0)
    cursor += _REQUIREMENT_SIZE * (flags >> 8 & 0xFF) + _PACK_SIZE * (flags >> 24)
    is_resilient = flags & _HAS_RESILIENT_WITNESSES != 0
    witnesses = np.where(is_resilient, reader.u32(cursor), 0)
    table = cursor + WORD * is_resilient + 8 * witnesses
    return joined([reader.array(cursor + 4, witnesses, 8) + 4, table[flags & _HAS_GENERIC_TABLE != 0] + 4])


def listed_functions(reader: Reader) -> Ints:
    """The entry point, async entries and returns, accessible functions and dynamic replacements."""
    entry = reader.records("__swift5_entry")[:1]
    replacements = reader.records("__swift5_replace")[:1]
    scopes = reader.follow(reader.array(replacements + 8, reader.u32(replacements + 4), 8))
    return joined([
        entry,
        reader.records("__swift_as_entry", "__swift_as_ret", "__swift_as_cont"),
        reader.records("__swift5_acfuncs", size=20) + 12,
        reader.array(scopes + 8, reader.u32(scopes + 4), 16) + 4,
    ])  # fmt: skip
