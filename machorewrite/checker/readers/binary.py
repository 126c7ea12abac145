"""One slice, read through LIEF. Symbols are read as columns, because there can be millions."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import eq
from typing import Any, NamedTuple, SupportsIndex

import lief
import numpy as np

from ...support import shown
from .arrays import Column, Cursor, column, distinct
from .container import DYLIBS, HEADER_SIZE, LC, OLD_VERSIONS, Broken, Command, Slice, read_commands, read_tables

COPIES = "__TEXT,__text_copies"
MH_EXECUTE, MH_DYLIB, MH_BUNDLE = 2, 6, 8
MH_TWOLEVEL = 0x80
READ, WRITE, EXECUTE = 1, 2, 4
SG_READ_ONLY = 0x10
SECTION_TYPE = 0xFF
S_MOD_INIT_FUNC_POINTERS, S_INIT_FUNC_OFFSETS, S_SYMBOL_STUBS = 0x9, 0x16, 0x8
_ZERO_FILL_TYPES = (0x1, 0xC, 0x12)
_POINTER_TYPES = (0x6, 0x7, 0x10, 0x14)
_HAS_INSTRUCTIONS = 0x80000400
N_STAB, N_TYPE, N_EXT, N_PEXT, N_SECT = 0xE0, 0x0E, 0x01, 0x10, 0x0E
_NLIST = np.dtype([("name", "<u4"), ("type", "u1"), ("section", "u1"), ("desc", "<u2"), ("value", "<i8")])
_EXPORT_KIND, _ABSOLUTE, _REEXPORT, _RESOLVER = 0x3, 0x2, 0x8, 0x10
_HIGHEST_ADDRESS = 1 << 56
_FIRST_SECTION_FLAGS, _SECTION_SIZE, _SYMBOL_COUNT = 128, 80, 12

lief.disable_leak_warning()  # The command line exits without collecting garbage, which LIEF would report.


class Segment(NamedTuple):
    name: str
    start: int
    end: int
    offset: int
    file_size: int
    protection: int
    most_protection: int
    flags: int

    @property
    def is_unmapped(self) -> bool:
        """As Go's __DWARF is: it takes no memory, so its addresses belong to something else."""
        return bool(self.file_size) and self.start == self.end


@dataclass(frozen=True, eq=False)
class Section:
    name: str
    """As SEGMENT,section."""
    segment: Segment
    start: int
    end: int
    offset: int
    alignment: int = 0
    flags: int = 0
    reserved: tuple[int, int] = (0, 0)
    is_unflagged_code: bool = False

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def type(self) -> int:
        return self.flags & SECTION_TYPE

    @property
    def is_zero_fill(self) -> bool:
        return self.type in _ZERO_FILL_TYPES

    @property
    def is_code(self) -> bool:
        return self.is_flagged_as_code or self.is_unflagged_code

    @property
    def is_flagged_as_code(self) -> bool:
        return bool(self.flags & _HAS_INSTRUCTIONS and self.segment.protection & EXECUTE)

    @property
    def holds_offsets(self) -> bool:
        return self.type == S_INIT_FUNC_OFFSETS

    @property
    def holds_initializers(self) -> bool:
        return self.type in (S_MOD_INIT_FUNC_POINTERS, S_INIT_FUNC_OFFSETS)


class Export(NamedTuple):
    addresses: tuple[int, ...]
    rest: tuple[object, ...]


class Names:
    """Of the symbols. Each is cut from the string table when it is asked for."""

    def __init__(self, data: bytes, offset: int, size: int, places: Column) -> None:
        self._data, self._end, self._places = data, offset + size, places.astype(np.int64) + offset
        self._strings, self._offsets = np.frombuffer(data, np.uint8)[offset : offset + size], places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: SupportsIndex) -> bytes:
        return self._at(self._places.item(index))

    def __iter__(self) -> Iterator[bytes]:
        return map(self._at, self._places.tolist())

    def _at(self, start: int) -> bytes:
        end = self._data.find(0, start, self._end)
        return self._data[start : self._end if end < 0 else end]

    def start_with(self, other: "Names") -> bool:
        if np.array_equal(self._offsets[: len(other)], other._offsets) and np.array_equal(
            self._strings, other._strings
        ):
            return True
        return len(self) >= len(other) and all(map(eq, self, other))


class Binary:
    def __init__(self, piece: Slice) -> None:
        self.arch, self.file_offset, self.data = piece.arch, piece.offset, piece.data
        self.is_arm = self.arch.startswith("arm")
        self.page_size = 0x4000 if self.is_arm else 0x1000
        self.filetype, _, commands_size, self.flags = struct.unpack_from("<4I", self.data, 12)
        self.header_size = HEADER_SIZE + commands_size
        self.commands = read_commands(self.data)
        self.tables = read_tables(self.commands, len(self.data))
        self.libraries = [command.string for command in self.all(*DYLIBS)]
        self._read_through_lief()

    def _read_through_lief(self) -> None:
        config = lief.MachO.ParserConfig.quick
        config.parse_dyld_exports = True
        lief.logging.disable()
        parsed = lief.MachO.parse(self._without_symbols(), config)
        if parsed is None or (image := parsed.at(0)) is None:
            raise Broken("LIEF cannot parse it")
        self.segments: list[Segment] = []
        self.sections: list[Section] = []
        for found, command in zip(image.segments, self.all(LC.SEGMENT_64), strict=True):
            self._add_segment(found, command)
        headers = [segment for segment in self.segments if segment.offset == 0 and segment.file_size]
        if len(headers) != 1:
            raise Broken(f"{len(headers)} segments map the start of the file, and exactly one must")
        self.base = headers[0].start
        starts = image.function_starts.functions if image.function_starts and "function starts" in self.tables else []
        self.starts = distinct(column(starts)) + self.base
        self.data_in_code = sorted(
            (self.base + offset, length, kind)
            for offset, length, kind in struct.iter_unpack("<IHH", self.table("data in code"))
        )
        trie = image.dyld_exports_trie or image.dyld_info
        nodes = self.table("exports trie" if image.dyld_exports_trie else "export")
        entries = trie.exports if trie else ()
        self.exports = {_bytes(entry.symbol.name): self._export(entry, nodes) for entry in entries if entry.symbol}

    def _without_symbols(self) -> bytes:
        """LIEF would spend most of its time on an object for each, which nothing here asks for."""
        commands = [
            data[:_SYMBOL_COUNT] + bytes(4) + data[_SYMBOL_COUNT + 4 :] if kind == LC.SYMTAB else data
            for kind, data in self.commands
        ]
        rest = memoryview(self.data)[HEADER_SIZE + sum(map(len, commands)) :]
        return b"".join([self.data[:HEADER_SIZE], *commands, rest])

    def _add_segment(self, found: Any, command: Command) -> None:
        start, end = found.virtual_address, found.virtual_address + found.virtual_size
        protections = found.init_protection, found.max_protection
        segment = Segment(shown(found.name), start, end, found.file_offset, found.file_size, *protections, found.flags)
        self.segments.append(segment)
        for index, part in enumerate(found.sections):
            start = part.virtual_address
            # LIEF has no value for a section type that is newer than itself.
            (flags,) = command.fields(f"{_FIRST_SECTION_FLAGS + _SECTION_SIZE * index}xI")
            name = f"{shown(part.segment_name)},{shown(part.name)}"
            details = part.offset, part.alignment, flags, (part.reserved1, part.reserved2)
            self.sections.append(section := Section(name, segment, start, start + part.size, *details))
            if section.size > len(self.data) and not section.is_zero_fill:
                raise Broken(f"{name} is larger than the file")
            end = max(end, start + part.size)
        if end >= _HIGHEST_ADDRESS:
            raise Broken(f"{segment.name} reaches beyond the address space")

    def _export(self, entry: Any, nodes: bytes) -> Export:
        offsets = [entry.address]
        if entry.flags & (_REEXPORT | _RESOLVER):
            # LIEF gives neither a re-export's ordinal nor a resolver's address. Its offset is that of the flags.
            node = Cursor(nodes, entry.node_offset)
            _flags, first = node.number(), node.number()
            if entry.flags & _REEXPORT:
                return Export((), (entry.flags, first, node.string()))
            offsets.append(node.number())
        if entry.flags & _EXPORT_KIND == _ABSOLUTE:
            return Export((), (entry.flags, entry.address))
        return Export(tuple((self.base + offset) % _HIGHEST_ADDRESS for offset in offsets), (entry.flags,))

    def all(self, *kinds: int) -> list[Command]:
        return [command for command in self.commands if command.kind in kinds]

    def table(self, name: str) -> bytes:
        offset, size = self.tables.get(name, (0, 0))
        return self.data[offset : offset + size]

    def section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    def content(self, section: Section) -> bytes:
        if section.is_zero_fill:
            return bytes(section.size)
        if section.segment.is_unmapped:
            return self.data[section.offset : section.offset + section.size].ljust(section.size, b"\0")
        return self.read(section.start, section.size)

    def view(self, section: Section) -> bytes | memoryview:
        """Its content, not copied if it is all in the file."""
        segment = next((s for s in self.segments if s.start <= section.start < s.end), None)
        if not segment or segment != section.segment or section.is_zero_fill:
            return self.content(section)
        mapped = memoryview(self.data)[segment.offset :][: min(segment.file_size, segment.end - segment.start)]
        found = mapped[section.start - segment.start : section.end - segment.start]
        return found if len(found) == section.size else self.content(section)

    def read(self, address: int, size: int) -> bytes:
        """What is mapped there, which is not always what a section's own file offset says."""
        for segment in self.segments:
            if segment.start <= address < segment.end:
                start, end = segment.offset + address - segment.start, segment.offset + segment.file_size
                return self.data[start : min(start + size, end)].ljust(min(size, segment.end - address), b"\0")
        return b""

    @cached_property
    def symbols(self) -> Column:
        return np.frombuffer(self.table("symbols"), _NLIST)

    @cached_property
    def names(self) -> Names:
        return Names(self.data, *self.tables.get("strings", (0, 0)), self.symbols["name"])

    @cached_property
    def defined(self) -> Column:
        """The indexes of symbols that name an address, in address order."""
        index = np.flatnonzero(self.symbols["type"] & (N_STAB | N_TYPE) == N_SECT)
        return index[np.argsort(self.symbols["value"][index], kind="stable")]

    def indirect_names(self, section: Section) -> list[bytes | int]:
        first, stub_size = section.reserved
        width = 8 if section.type in _POINTER_TYPES else stub_size if section.type == S_SYMBOL_STUBS else 0
        entries = np.frombuffer(self.table("indirect symbols"), "<u4")[first:][: section.size // width if width else 0]
        return [self.names[entry] if entry < len(self.names) else entry for entry in entries.tolist()]

    def addresses_of(self, name: bytes) -> set[int]:
        found = {int(self.symbols["value"][index]) for index in self.defined.tolist() if self.names[index] == name}
        return found | set(self.exports[name].addresses if name in self.exports else ())

    @cached_property
    def _defined_values(self) -> Column:
        return self.symbols["value"][self.defined]

    def name_at(self, address: int) -> str | None:
        index = int(np.searchsorted(self._defined_values, address, "right")) - 1
        return shown(self.names[self.defined[index]]) if index >= 0 and self._defined_values[index] == address else None

    def place(self, address: int) -> str:
        """An address as a person would look for it."""
        address = int(address)
        section = next((s for s in self.sections if s.start <= address < s.end and not s.segment.is_unmapped), None)
        if not section:
            return f"{address:#x}"
        name, start = section.name, section.start
        if section.is_code and (index := np.searchsorted(self.starts, address, "right")):
            function = int(self.starts[index - 1])
            name, start = (f"function {function:#x}", function) if function >= start else (name, start)
        if index := np.searchsorted(self._defined_values, address, "right"):
            symbol = self.defined[index - 1]
            if self.symbols["value"][symbol] >= start:
                name, start = shown(self.names[symbol]), int(self.symbols["value"][symbol])
        if name == f"function {address:#x}":
            return name
        return f"{name}{f'+{address - start:#x}' if address > start else ''} ({address:#x})"

    @cached_property
    def versions(self) -> list[tuple[int, ...]]:
        """Platform, minimum OS and SDK."""
        old = [(OLD_VERSIONS[LC(command.kind)], *command.fields("2I")) for command in self.all(*OLD_VERSIONS)]
        return old + [command.fields("3I") for command in self.all(LC.BUILD_VERSION)]

    @property
    def entry_points(self) -> list[int]:
        counter = 32 if self.is_arm else 16
        return [
            *(self.base + command.fields("q")[0] for command in self.all(LC.MAIN)),
            *(command.fields(f"{8 + 8 * counter}xq")[0] for command in self.all(LC.UNIXTHREAD)),
            *(command.fields("q")[0] for command in self.all(LC.ROUTINES_64)),
        ]


def _bytes(name: str | bytes) -> bytes:
    return name if isinstance(name, bytes) else name.encode(errors="surrogateescape")
