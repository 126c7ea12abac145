"""Finds each `+load` as the Objective-C runtime does, and points a redirected one back at its method."""

import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from . import Side
from .arrays import column, position
from .container import Broken

CATEGORY_CLASS = 8
_SUPERCLASS, _DATA, _DATA_FLAGS, _NAME, _METHODS, _CLASS_METHODS = 8, 32, 7, 24, 32, 24
_IS_RELATIVE, _ENTRY_SIZE, _LONGEST_NAME = 1 << 31, 0xFFFC, 4096


class LoadSite(NamedTuple):
    name: bytes
    owner: int
    """The class, or 0 if it is in another image."""
    category: int
    """0 for a class's own method."""
    site: int
    is_relative: bool
    target: int


def load_sites(side: Side) -> list[LoadSite]:
    """In the order of the calls: superclasses, classes, categories."""
    classes: dict[int, None] = {}
    for listed in _listed(side, "__objc_nlclslist"):
        line: list[int] = []
        while listed and listed not in line:
            line.append(listed)
            listed = pointer(side, listed + _SUPERCLASS)
        classes.update(dict.fromkeys(line[::-1]))
    found = []
    for owner in classes:
        if method := _load_in(side, pointer(side, _data(side, pointer(side, owner)) + _METHODS)):
            found.append(LoadSite(b"+[%s load]" % _class_name(side, owner), owner, 0, *method))
    for category in _listed(side, "__objc_nlcatlist"):
        if method := _load_in(side, pointer(side, category + _CLASS_METHODS)):
            owner, bound = pointer(side, category + CATEGORY_CLASS), side.fixups.binds.get(category + CATEGORY_CLASS)
            name = bound.name.rpartition(b"$_")[2] if bound else _class_name(side, owner)
            found.append(LoadSite(b"+[%s(%s) load]" % (name, string(side, category)), owner, category, *method))
    return found


def put_back(side: Side, targets: Mapping[LoadSite, int]) -> None:
    """From now on each site reads as leading to its target, an address in the same file."""
    binary, fixups = side.binary, side.fixups
    data = bytearray(binary.data) if any(load.is_relative for load in targets) else None
    for load, target in targets.items():
        if data and load.is_relative:
            segment = next(each for each in binary.segments if each.start <= load.site < each.end)
            struct.pack_into("<i", data, segment.offset + load.site - segment.start, target - load.site)
        elif (row := position(fixups.slots, column([load.site]))[0]) >= 0:
            fixups.targets[row] = target
    if data:
        binary.data = bytes(data)


def pointer(side: Side, slot: int) -> int:
    """Where a rebased pointer leads, or 0."""
    (row,) = position(side.fixups.slots, column([slot]))
    return int(side.fixups.targets[row]) if row >= 0 else 0


def string(side: Side, slot: int) -> bytes:
    """The text that a pointer leads to."""
    at = pointer(side, slot)
    return side.binary.read(at, _LONGEST_NAME).partition(b"\0")[0] if at else b""


def _listed(side: Side, name: str) -> Iterator[int]:
    for section in side.binary.sections:
        if section.name.partition(",")[2] == name:
            yield from filter(None, (pointer(side, slot) for slot in range(section.start, section.end, 8)))


def _data(side: Side, a_class: int) -> int:
    return pointer(side, a_class + _DATA) & ~_DATA_FLAGS


def _class_name(side: Side, a_class: int) -> bytes:
    return string(side, _data(side, a_class) + _NAME)


def _load_in(side: Side, methods: int) -> tuple[int, bool, int] | None:
    if not methods:
        return None
    flags, count = struct.unpack("<II", side.binary.read(methods, 8))
    size = flags & _ENTRY_SIZE
    if count * max(size, 1) > len(side.binary.data):
        raise Broken(f"the method list at {methods:#x} is larger than the file")
    for entry in (methods + 8 + size * index for index in range(count)):
        if flags & _IS_RELATIVE:
            name, _, code = struct.unpack("<3i", side.binary.read(entry, 12))
            if string(side, entry + name) == b"load":
                return entry + 8, True, entry + 8 + code
        elif string(side, entry) == b"load":
            return entry + 16, False, pointer(side, entry + 16)
    return None
