"""One slice of a Mach-O file: its load commands, and the tables that name its code."""

import struct
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .cursor import Cursor
from .errors import BadImage

MH_MAGIC_64 = b"\xcf\xfa\xed\xfe"
FAT_ENTRY_LAYOUTS = {b"\xca\xfe\xba\xbe": ">5I", b"\xca\xfe\xba\xbf": ">2I2Q2I"}
CPU_NAMES = {0x0100000C: "arm64", 0x01000007: "x86_64"}
CPU_SUBTYPE_MASK = 0x00FFFFFF
CPU_SUBTYPE_ARM64E = 2
MH_WEAK_DEFINES = 0x8000

LC_SYMTAB = 0x2
LC_ID_DYLIB = 0xD
LC_SEGMENT_64 = 0x19
LC_DYLD_INFO = 0x22
LC_FUNCTION_STARTS = 0x26
LC_LOAD_WEAK_DYLIB = 0x80000018
LC_DYLD_INFO_ONLY = 0x80000022
LC_MAIN = 0x80000028
LC_DYLD_EXPORTS_TRIE = 0x80000033
LC_DYLD_CHAINED_FIXUPS = 0x80000034
DEPENDENCY_COMMANDS = {0xC, LC_LOAD_WEAK_DYLIB, 0x8000001F, 0x80000023}  # Also plain, re-exported and upward.
DYLIB_USE_MARKER, DYLIB_USE_WEAK, DYLIB_USE_DELAYED = 0x1A741800, 1, 8

VM_PROT_WRITE = 2
SECTION_TYPE_MASK = 0xFF
SECTION_INSTRUCTIONS = 0x80000400  # Pure, or some.
N_STAB = 0xE0
N_TYPE = 0x0E
N_SECT = 0x0E

EXPORT_KIND_MASK = 0x03
EXPORT_KIND_ABSOLUTE = 0x02
EXPORT_WEAK_DEFINITION = 0x04
EXPORT_REEXPORT = 0x08


@dataclass(frozen=True)
class Section:
    segment: str
    name: str
    address: int
    size: int
    offset: int
    type: int
    header_offset: int
    has_instructions: bool


@dataclass(frozen=True)
class Segment:
    name: str
    address: int
    size: int
    offset: int
    file_size: int
    protection: int
    flags: int
    sections: tuple[Section, ...]


@dataclass(frozen=True)
class Dependency:
    install_name: str
    weak: bool
    delayed: bool = False


@dataclass(frozen=True)
class Export:
    address: int
    weak: bool


class Image:
    """Addresses are unslid, except where a docstring says otherwise."""

    def __init__(self, path: str | Path, arch: str | None = None) -> None:
        self.name = Path(path).name
        self.arch, self.data = _choose_slice(Path(path), arch)
        self.slide = 0
        self.segments: list[Segment] = []
        self.dependencies: list[Dependency] = []
        self.install_name: str | None = None
        self.entry_offset: int | None = None
        self.opcodes: dict[str, bytes] = {}
        self.chained_fixups = b""
        self._export_trie = self._function_starts = self._symbols = self._strings = b""

        header = Cursor(self.data, 16)
        command_count, commands_size, self.flags, _ = header.unpack("4I")
        commands = Cursor(self.data[: header.position + commands_size], header.position)
        for _ in range(command_count):
            start = commands.position
            kind, size = commands.unpack("2I")
            commands.position = start
            self._read_command(kind, Cursor(commands.take(size), 8, start))

        first = next((segment for segment in self.segments if segment.offset == 0 and segment.file_size), None)
        if first is None:
            raise BadImage(f"{self.name}: no segment maps the Mach header")
        if self.opcodes and self.chained_fixups:
            raise BadImage(f"{self.name}: has both opcodes and chained fixups")
        self.base = first.address
        self.sections = [section for segment in self.segments for section in segment.sections]

    def _read_command(self, kind: int, command: Cursor) -> None:
        if kind == LC_SEGMENT_64:
            self.segments.append(_read_segment(command))
        elif kind == LC_ID_DYLIB:
            self.install_name = Cursor(command.data, command.integer("I")).string()
        elif kind in DEPENDENCY_COMMANDS:
            install_name = Cursor(command.data, command.integer("I")).string()
            name_offset, marker = struct.unpack_from("<2I", command.data, 8)
            use = command.data[24] if (name_offset, marker) == (28, DYLIB_USE_MARKER) else 0
            weak = kind == LC_LOAD_WEAK_DYLIB or bool(use & DYLIB_USE_WEAK)
            self.dependencies.append(Dependency(install_name, weak, bool(use & DYLIB_USE_DELAYED)))
        elif kind == LC_MAIN:
            self.entry_offset = command.integer("Q")
        elif kind in (LC_DYLD_INFO, LC_DYLD_INFO_ONLY):
            self.opcodes = {stream: self._blob(command) for stream in ("rebase", "bind", "weak", "lazy")}
            self._export_trie = self._blob(command) or self._export_trie
        elif kind == LC_DYLD_CHAINED_FIXUPS:
            self.chained_fixups = self._blob(command)
        elif kind == LC_DYLD_EXPORTS_TRIE:
            self._export_trie = self._blob(command)
        elif kind == LC_FUNCTION_STARTS:
            self._function_starts = self._blob(command)
        elif kind == LC_SYMTAB:
            self._symbols = self._blob(command, entry_size=16)
            self._strings = self._blob(command)

    def _blob(self, command: Cursor, entry_size: int = 1) -> bytes:
        offset, count = command.unpack("2I")
        return Cursor(self.data, offset).take(count * entry_size)

    @property
    def header_address(self) -> int:
        """The slid address of the Mach header."""
        return self.base + self.slide

    def section(self, name: str, segment: str | None = None) -> Section | None:
        """The first section of that name. As in getsectiondata, a segment's name must match in both headers."""
        for owner in self.segments:
            for section in owner.sections:
                if section.name == name and (segment is None or segment == owner.name == section.segment):
                    return section
        return None

    def segment_at(self, address: int) -> Segment | None:
        return next((s for s in self.segments if s.protection and s.address <= address < s.address + s.size), None)

    def export(self, name: str) -> Export | None:
        """Look a name up in the export trie. The address is slid."""
        node, rest = Cursor(self._export_trie), name
        while not node.at_end:
            terminal_size = node.uleb()
            if not rest:
                return self._read_export(name, node) if terminal_size else None
            node.position += terminal_size
            for _ in range(node.byte()):
                edge, child = node.string(), node.uleb()
                if edge and rest.startswith(edge):
                    node.position, rest = child, rest[len(edge) :]
                    break
            else:
                break
        return None

    def _read_export(self, name: str, terminal: Cursor) -> Export:
        flags, value = terminal.uleb(), terminal.uleb()
        if flags & EXPORT_REEXPORT:
            raise BadImage(f"{self.name}: {name} is re-exported, which this loader does not follow")
        origin = 0 if flags & EXPORT_KIND_MASK == EXPORT_KIND_ABSOLUTE else self.header_address
        return Export(origin + value, bool(flags & EXPORT_WEAK_DEFINITION))

    @cached_property
    def function_starts(self) -> list[int]:
        starts, address, deltas = [], self.base, Cursor(self._function_starts)
        while not deltas.at_end and (delta := deltas.uleb()):
            address += delta
            starts.append(address)
        return starts

    @cached_property
    def symbols(self) -> dict[str, int]:
        """The address of every defined symbol. Only tests and messages use it: linking goes by the export trie."""
        return {
            Cursor(self._strings, name).string(): address
            for name, kind, _, _, address in struct.iter_unpack("<IBBHQ", self._symbols)
            if not kind & N_STAB and kind & N_TYPE == N_SECT
        }

    def describe(self, address: int) -> str:
        before = [(start, name) for name, start in self.symbols.items() if start <= address]
        if not before:
            return f"{self.name} {address:#x}"
        start, name = max(before)
        return f"{self.name} {address:#x} ({name}+{address - start:#x})"


def _read_segment(command: Cursor) -> Segment:
    name, address, size, offset, file_size, _, protection, section_count, flags = command.unpack("16s4Q4I")
    sections = []
    for _ in range(section_count):
        header_offset = command.address
        section_name, owner, *extent, section_flags = command.unpack("16s16s2QI12xI12x")
        kind, has_instructions = section_flags & SECTION_TYPE_MASK, bool(section_flags & SECTION_INSTRUCTIONS)
        sections.append(Section(_name(owner), _name(section_name), *extent, kind, header_offset, has_instructions))
    return Segment(_name(name), address, size, offset, file_size, protection, flags, tuple(sections))


def _name(field: bytes) -> str:
    return field.split(b"\0")[0].decode(errors="replace")


def _choose_slice(path: Path, arch: str | None) -> tuple[str, bytes]:
    data = path.read_bytes()
    slices = [data]
    if layout := FAT_ENTRY_LAYOUTS.get(data[:4]):
        table = Cursor(data, 8).take(int.from_bytes(data[4:8], "big") * struct.calcsize(layout))
        slices = [data[offset : offset + size] for _, _, offset, size, *_ in struct.iter_unpack(layout, table)]

    runnable = {}
    for candidate in slices:
        if candidate[:4] == MH_MAGIC_64:
            cpu, subtype = Cursor(candidate, 4).unpack("2I")
            name = CPU_NAMES.get(cpu)
            if name and (name, subtype & CPU_SUBTYPE_MASK) != ("arm64", CPU_SUBTYPE_ARM64E):
                runnable[name] = candidate
    for name in CPU_NAMES.values():
        if name in runnable and arch in (None, name):
            return name, runnable[name]
    raise BadImage(f"{path.name}: has no {arch or 'arm64 or x86_64'} slice that this loader can run")
