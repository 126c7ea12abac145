"""Slices and load commands, with their bounds checked. LIEF trusts counts, so this comes before it."""

import struct
from enum import IntEnum
from typing import NamedTuple

from ...support import RewriteError
from .fat import FAT_MAGIC_64, layout_warnings

HEADER_SIZE, SEGMENT_SIZE, SECTION_SIZE = 32, 72, 80
REQUIRED = 0x80000000
_MAGIC_64 = b"\xcf\xfa\xed\xfe"
_BYTE_ORDERS = {_MAGIC_64: "<", b"\xce\xfa\xed\xfe": "<", b"\xfe\xed\xfa\xce": ">", b"\xfe\xed\xfa\xcf": ">"}
_FAT_ENTRIES = {b"\xca\xfe\xba\xbe": ">2I2II", FAT_MAGIC_64: ">2I2Q2I"}
_MOST_SLICES = 30  # A Java class has the same magic, and a larger number here.
_CPUS = {7: "i386", 0x01000007: "x86_64", 12: "arm", 0x0100000C: "arm64", 0x0200000C: "arm64_32", 18: "ppc"}
_SUBTYPES = {
    ("arm64", 2): "arm64e",
    ("x86_64", 8): "x86_64h",
    ("arm", 6): "armv6",
    ("arm", 9): "armv7",
    ("arm", 11): "armv7s",
    ("arm", 12): "armv7k",
}
_SUBTYPE_MASK = 0xFFFFFF


class Broken(Exception):
    """A fault that leaves the rest of a slice unreadable."""


class LC(IntEnum):
    SYMTAB = 0x2
    UNIXTHREAD = 0x5
    DYSYMTAB = 0xB
    LOAD_DYLIB = 0xC
    ID_DYLIB = 0xD
    LOAD_DYLINKER = 0xE
    TWOLEVEL_HINTS = 0x16
    LOAD_WEAK_DYLIB = 0x18 | REQUIRED
    SEGMENT_64 = 0x19
    ROUTINES_64 = 0x1A
    UUID = 0x1B
    RPATH = 0x1C | REQUIRED
    CODE_SIGNATURE = 0x1D
    SEGMENT_SPLIT_INFO = 0x1E
    REEXPORT_DYLIB = 0x1F | REQUIRED
    DYLD_INFO = 0x22
    DYLD_INFO_ONLY = 0x22 | REQUIRED
    LOAD_UPWARD_DYLIB = 0x23 | REQUIRED
    VERSION_MIN_MACOSX = 0x24
    VERSION_MIN_IPHONEOS = 0x25
    FUNCTION_STARTS = 0x26
    MAIN = 0x28 | REQUIRED
    DATA_IN_CODE = 0x29
    SOURCE_VERSION = 0x2A
    DYLIB_CODE_SIGN_DRS = 0x2B
    ENCRYPTION_INFO_64 = 0x2C
    LINKER_OPTIMIZATION_HINT = 0x2E
    VERSION_MIN_TVOS = 0x2F
    VERSION_MIN_WATCHOS = 0x30
    BUILD_VERSION = 0x32
    DYLD_EXPORTS_TRIE = 0x33 | REQUIRED
    DYLD_CHAINED_FIXUPS = 0x34 | REQUIRED
    ATOM_INFO = 0x36
    FUNCTION_VARIANTS = 0x37
    FUNCTION_VARIANT_FIXUPS = 0x38
    LAZY_LOAD_DYLIB_INFO = 0x3A


DYLIBS = (LC.LOAD_DYLIB, LC.LOAD_WEAK_DYLIB, LC.REEXPORT_DYLIB, LC.LOAD_UPWARD_DYLIB)
DYLD_INFOS = (LC.DYLD_INFO, LC.DYLD_INFO_ONLY)
OLD_VERSIONS = {LC.VERSION_MIN_MACOSX: 1, LC.VERSION_MIN_IPHONEOS: 2, LC.VERSION_MIN_TVOS: 3, LC.VERSION_MIN_WATCHOS: 4}
ONE_TABLE = {
    LC.DYLD_CHAINED_FIXUPS: "chained fixups",
    LC.DYLD_EXPORTS_TRIE: "exports trie",
    LC.FUNCTION_VARIANTS: "function variants",
    LC.FUNCTION_VARIANT_FIXUPS: "variant fixups",
    LC.SEGMENT_SPLIT_INFO: "split info",
    LC.FUNCTION_STARTS: "function starts",
    LC.DATA_IN_CODE: "data in code",
    LC.ATOM_INFO: "atom info",
    LC.DYLIB_CODE_SIGN_DRS: "code-signing requirements",
    LC.LINKER_OPTIMIZATION_HINT: "optimization hints",
    LC.CODE_SIGNATURE: "signature",
}
_EXACT_SIZES: dict[int, int] = {
    **dict.fromkeys([*ONE_TABLE, *OLD_VERSIONS, LC.SOURCE_VERSION, LC.TWOLEVEL_HINTS, LC.LAZY_LOAD_DYLIB_INFO], 16),
    **dict.fromkeys([LC.SYMTAB, LC.UUID, LC.MAIN, LC.ENCRYPTION_INFO_64], 24),
    **dict.fromkeys(DYLD_INFOS, 48),
    LC.ROUTINES_64: 72,
    LC.DYSYMTAB: 80,
}


class Slice(NamedTuple):
    arch: str
    offset: int
    data: bytes
    layout_warnings: tuple[str, ...] = ()
    """About its place in a universal file."""

    @property
    def is_supported(self) -> bool:
        return self.data[:4] == _MAGIC_64 and self.arch in ("arm64", "arm64e", "x86_64", "x86_64h")


class Command(NamedTuple):
    kind: int
    data: bytes

    @property
    def name(self) -> str:
        return f"LC_{LC(self.kind).name}" if self.kind in list(LC) else f"load command {self.kind:#x}"

    @property
    def string(self) -> bytes:
        return self.data[self.fields("I")[0] :].partition(b"\0")[0]

    def fields(self, layout: str) -> tuple[int, ...]:
        return struct.unpack_from("<" + layout, self.data, 8)


def read_slices(data: bytes) -> list[Slice]:
    entry, count = _FAT_ENTRIES.get(data[:4]), int.from_bytes(data[4:8], "big")
    if not entry or not 0 < count <= _MOST_SLICES:
        return [_slice(data, 0)]
    table = data[8 : 8 + count * struct.calcsize(entry)]
    end = table_end = 8 + count * struct.calcsize(entry)
    entries = list(struct.iter_unpack(entry, table)) if end <= len(data) else []
    places = [fields[2:4] for fields in entries] or [(0, 0)]
    for offset, size in sorted(places):
        if offset < end or offset + size > len(data):
            raise RewriteError("its slices overlap or run past its end. Rebuild it or fetch it again.")
        end = offset + size
    slices = [_slice(data[offset : offset + size], offset) for offset, size in places]
    return [
        piece._replace(layout_warnings=tuple(layout_warnings(data, entries, index, table_end)))
        for index, piece in enumerate(slices)
    ]


def _slice(data: bytes, offset: int) -> Slice:
    if data[:4] not in _BYTE_ORDERS or len(data) < (HEADER_SIZE if data[:4] == _MAGIC_64 else HEADER_SIZE - 4):
        raise RewriteError("it is not a Mach-O file. Give an executable, a dynamic library or a bundle.")
    cpu, subtype = struct.unpack_from(_BYTE_ORDERS[data[:4]] + "2I", data, 4)
    family = _CPUS.get(cpu, f"cpu{cpu:#x}")
    return Slice(_SUBTYPES.get((family, subtype & _SUBTYPE_MASK), family), offset, data)


def read_commands(data: bytes) -> list[Command]:
    count, total = struct.unpack_from("<2I", data, 16)
    at, end, commands = HEADER_SIZE, HEADER_SIZE + total, []
    if end > len(data):
        raise Broken("the load commands run past the end of the file")
    for index in range(count):
        kind, size = struct.unpack_from("<2I", data, at)
        if size < 8 or size % 4 or at + size > end:
            raise Broken(f"load command {index} has size {size}, which does not fit sizeofcmds")
        command = Command(kind, data[at : at + size])
        if size != _proper_size(command):
            raise Broken(f"{command.name} has size {size}, not {_proper_size(command)}")
        if (
            kind in (*DYLIBS, LC.ID_DYLIB, LC.RPATH, LC.LOAD_DYLINKER)
            and 0 not in command.data[command.fields("I")[0] :]
        ):
            raise Broken(f"the string in {command.name} is not terminated")
        if kind == LC.SEGMENT_64 and sum(command.fields("32x2Q")) > len(data):
            raise Broken(f"the segment in load command {index} runs past the end of the file")
        commands.append(command)
        at += size
    return commands


def _proper_size(command: Command) -> int:
    if command.kind == LC.SEGMENT_64:
        return SEGMENT_SIZE + SECTION_SIZE * command.fields("56xI")[0]
    if command.kind == LC.BUILD_VERSION:
        return 24 + 8 * command.fields("12xI")[0]
    return _EXACT_SIZES.get(command.kind, len(command.data))


def read_tables(commands: list[Command], file_size: int) -> dict[str, tuple[int, int]]:
    """The offset and size of each table of __LINKEDIT that is not empty."""
    tables: dict[str, tuple[int, int]] = {}
    for command in commands:
        if command.kind in ONE_TABLE:
            found = [(ONE_TABLE[LC(command.kind)], 0, 1)]
        elif command.kind in DYLD_INFOS:
            found = [(name, 8 * i, 1) for i, name in enumerate(("rebase", "bind", "weak bind", "lazy bind", "export"))]
        elif command.kind == LC.SYMTAB:
            found = [("symbols", 0, 16), ("strings", 8, 1)]
        elif command.kind == LC.DYSYMTAB:
            found = [("indirect symbols", 48, 4), ("external relocations", 56, 8), ("local relocations", 64, 8)]
        else:
            found = [("two-level hints", 0, 4)] if command.kind == LC.TWOLEVEL_HINTS else []
        for name, field, width in found:
            offset, count = command.fields(f"{field}x2I")
            if count and (name in tables or offset + count * width > file_size):
                raise Broken(f"the table of {name} is given twice, or runs past the end of the file")
            if count:
                tables[name] = offset, count * width
    if records := [command.fields("2I") for command in commands if command.kind == LC.LAZY_LOAD_DYLIB_INFO]:
        first = min(records)[0]
        tables["lazy loads"] = first, max(map(sum, records)) - first
    return tables
