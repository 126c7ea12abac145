"""Reads object files and static libraries: sections, symbols, relocations and the assembler's notes."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from loader.cursor import Cursor

LC_SYMTAB, LC_SEGMENT_64, LC_DATA_IN_CODE, LC_LINKER_OPTIMIZATION_HINT = 0x2, 0x19, 0x29, 0x2E
MH_SUBSECTIONS_VIA_SYMBOLS = 0x2000
S_ATTR_INSTRUCTIONS = 0x80000400
N_STAB, N_TYPE, N_SECT, N_EXT = 0xE0, 0x0E, 0x0E, 0x01
N_WEAK_DEF, N_ALT_ENTRY = 0x80, 0x200
ARCHIVE_MAGIC, OBJECT_MAGIC = b"!<arch>\n", b"\xcf\xfa\xed\xfe"
_HEADER_SIZE, _SEGMENT_SIZE, _SECTION_SIZE, _MEMBER_HEADER_SIZE = 32, 72, 80, 60


class Relocation(NamedTuple):
    address: int
    kind: int
    width: int
    is_relative: bool
    is_external: bool
    index: int
    """Of a symbol if it is external, else of a section, from 1."""


class Symbol(NamedTuple):
    name: str
    section: int
    """From 1, or 0 if it is not defined here."""
    address: int
    is_global: bool
    flags: int


@dataclass(frozen=True)
class Section:
    segment: str
    name: str
    address: int
    size: int
    flags: int
    data: bytes
    relocations: list[Relocation]

    @property
    def is_code(self) -> bool:
        return bool(self.flags & S_ATTR_INSTRUCTIONS)

    def integer(self, address: int, width: int) -> int:
        return int.from_bytes(self.data[address - self.address : address - self.address + width], "little", signed=True)


@dataclass(eq=False)
class Object:
    name: str
    is_divisible: bool
    """Whether a linker may part its sections at each symbol."""
    sections: list[Section] = field(default_factory=list)
    symbols: list[Symbol] = field(default_factory=list)
    data_in_code: list[tuple[int, int]] = field(default_factory=list)
    """Addresses and sizes."""
    hints: list[tuple[int, ...]] = field(default_factory=list)
    """The addresses of each group of arm64 instructions that a linker may shorten."""


def read_inputs(paths: list[Path]) -> list[Object]:
    found = []
    for path in paths:
        data = path.read_bytes()
        if data.startswith(ARCHIVE_MAGIC):
            found += [read_object(f"{path.name}({name})", member) for name, member in members(data)]
        else:
            found.append(read_object(path.name, data))
    return found


def members(archive: bytes) -> Iterator[tuple[str, bytes]]:
    """The objects in a static library. Several may have one name."""
    at = len(ARCHIVE_MAGIC)
    while at < len(archive):
        name, size = archive[at : at + 16].rstrip(), int(archive[at + 48 : at + 58])
        data = archive[at + _MEMBER_HEADER_SIZE : at + _MEMBER_HEADER_SIZE + size]
        if name.startswith(b"#1/"):
            name, data = data[: int(name[3:])].rstrip(b"\0"), data[int(name[3:]) :]
        if data.startswith(OBJECT_MAGIC):
            yield name.decode(), data
        at += _MEMBER_HEADER_SIZE + size + size % 2


def read_object(name: str, data: bytes) -> Object:
    count, _, flags = struct.unpack_from("<III", data, 16)
    found, at = Object(name, bool(flags & MH_SUBSECTIONS_VIA_SYMBOLS)), _HEADER_SIZE
    for _ in range(count):
        command, size, offset, length = struct.unpack_from("<IIII", data, at)
        if command == LC_SEGMENT_64:
            found.sections += [_section(data, header) for header in range(at + _SEGMENT_SIZE, at + size, _SECTION_SIZE)]
        elif command == LC_SYMTAB:
            found.symbols = _symbols(data, offset, length, struct.unpack_from("<I", data, at + 16)[0])
        elif command == LC_DATA_IN_CODE:
            found.data_in_code = list(struct.iter_unpack("<IH2x", data[offset : offset + length]))
        elif command == LC_LINKER_OPTIMIZATION_HINT:
            found.hints = _hints(data[offset : offset + length])
        at += size
    return found


def _section(data: bytes, header: int) -> Section:
    name, segment, address, size, offset, _, table, count, flags = struct.unpack_from("<16s16sQQIIIII", data, header)
    name, segment = (text.rstrip(b"\0").decode() for text in (name, segment))
    if segment in ("__DWARF", "__LLVM"):
        count = offset = 0
    relocations = [
        Relocation(address + site, bits >> 28, 1 << (bits >> 25 & 3), bool(bits >> 24 & 1), bool(bits >> 27 & 1),
                   bits & 0xFFFFFF)
        for site, bits in struct.iter_unpack("<II", data[table : table + 8 * count])
    ]  # fmt: skip
    return Section(segment, name, address, size, flags, data[offset : offset + size] if offset else b"", relocations)


def _symbols(data: bytes, offset: int, count: int, strings: int) -> list[Symbol]:
    symbols = []
    for name, kind, section, flags, address in struct.iter_unpack("<IBBHQ", data[offset : offset + 16 * count]):
        text = data[strings + name : data.index(b"\0", strings + name)].decode("latin-1")
        is_defined = not kind & N_STAB and kind & N_TYPE == N_SECT
        symbols.append(Symbol(text, section if is_defined else 0, address, bool(kind & N_EXT), flags))
    return symbols


def _hints(table: bytes) -> list[tuple[int, ...]]:
    cursor, hints = Cursor(table), []
    while cursor.position < len(table) and cursor.uleb():
        hints.append(tuple(cursor.uleb() for _ in range(cursor.uleb())))
    return hints
