"""The ways in which linkers spell an object file: `dir/a.o`, `dir/libx.a(a.o)` and `dir/libx.a[arm64][2](a.o)`."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

# The member is the last parenthesis, which may hold one more. Folders and archives can have their own.
_MEMBER = re.compile(rb"\(((?:[^()]|\([^()]*\))*)\)\Z")
_TAGS = re.compile(rb"(?:\[(?:arm|x86_64|i386)\w*\])?(?:\[(\d+)\])?\Z")


class ObjectName(NamedTuple):
    short: bytes
    """As every linker reads it in an order file: `a.o` or `libx.a(a.o)`."""
    member: bytes
    folders: tuple[bytes, ...]
    """From the innermost outward."""
    number: bytes | None


@lru_cache(maxsize=1 << 16)
def object_name(spelling: bytes) -> ObjectName:
    inside = _MEMBER.search(spelling)
    *folders, file = spelling[: inside.start() if inside else None].split(b"/")
    outward = tuple(folder for folder in reversed(folders) if folder not in (b"", b"."))
    if not inside or not (tags := _TAGS.search(file)):
        return ObjectName(file, b"", outward, None)
    member = inside[1].rpartition(b"/")[2]
    return ObjectName(b"%s(%s)" % (file[: tags.start()], member), member, outward, tags[1])


def likeness(wanted: bytes, spellings: Sequence[bytes]) -> int:
    """How well the best of `spellings` fits, or 0 if none is that object.

    Folders and a member's number differ between builds, so they only decide among objects of one name.
    """
    return max((_likeness(object_name(wanted), object_name(spelling)) for spelling in spellings), default=0)


def _likeness(wanted: ObjectName, other: ObjectName) -> int:
    if wanted.short != other.short:
        return int(wanted.short == other.member)
    pairs = list(zip(wanted.folders, other.folders))
    shared = next((depth for depth, (one, another) in enumerate(pairs) if one != another), len(pairs))
    return 2 + 2 * shared + (wanted.number is not None and wanted.number == other.number)
