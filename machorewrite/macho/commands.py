"""The Mach header and the load commands after it. Fields keep the names that <mach-o/loader.h> gives them."""

import struct
from dataclasses import dataclass, field, fields
from enum import IntEnum
from operator import attrgetter

from ..support import MalformedError, reading
from ..support.columns import Buffer, padded

MH_MAGIC_64 = b"\xcf\xfa\xed\xfe"

CPU_TYPE_X86_64 = 0x01000007
CPU_TYPE_ARM64 = 0x0100000C
_CPU_SUBTYPE_MASK = 0x00FFFFFF
_CPU_NAMES = {7: "i386", 12: "arm", 18: "ppc", 0x01000012: "ppc64", 0x0200000C: "arm64_32",
              CPU_TYPE_X86_64: "x86_64", CPU_TYPE_ARM64: "arm64"}  # fmt: skip
_SUBTYPE_NAMES = {(CPU_TYPE_ARM64, 2): "arm64e", (CPU_TYPE_X86_64, 8): "x86_64h",
                  (12, 6): "armv6", (12, 9): "armv7", (12, 11): "armv7s", (12, 12): "armv7k"}  # fmt: skip

MH_OBJECT, MH_EXECUTE, MH_DYLIB, MH_BUNDLE, MH_DSYM = 1, 2, 6, 8, 10
MH_TWOLEVEL = 0x80
MH_WEAK_DEFINES, MH_BINDS_TO_WEAK, MH_PIE, MH_DYLIB_IN_CACHE = 0x8000, 0x10000, 0x200000, 0x80000000

VM_PROT_READ, VM_PROT_WRITE, VM_PROT_EXECUTE = 1, 2, 4
SG_PROTECTED_VERSION_1, SG_READ_ONLY = 0x8, 0x10

SECTION_TYPE = 0xFF
S_REGULAR, S_ZEROFILL, S_CSTRING_LITERALS, S_4BYTE_LITERALS, S_8BYTE_LITERALS = range(5)
S_NON_LAZY_SYMBOL_POINTERS, S_LAZY_SYMBOL_POINTERS, S_SYMBOL_STUBS, S_MOD_INIT_FUNC_POINTERS = range(6, 10)
S_COALESCED = 11
S_GB_ZEROFILL, S_16BYTE_LITERALS, S_DTRACE_DOF, S_THREAD_LOCAL_ZEROFILL, S_INIT_FUNC_OFFSETS = 12, 14, 15, 18, 22
S_ATTR_PURE_INSTRUCTIONS, S_ATTR_SOME_INSTRUCTIONS = 0x80000000, 0x400

LC_REQ_DYLD = 0x80000000


class LC(IntEnum):
    SYMTAB = 0x2
    UNIXTHREAD = 0x5
    DYSYMTAB = 0xB
    LOAD_DYLIB = 0xC
    ID_DYLIB = 0xD
    LOAD_DYLINKER = 0xE
    SUB_FRAMEWORK = 0x12
    SUB_UMBRELLA = 0x13
    SUB_CLIENT = 0x14
    SUB_LIBRARY = 0x15
    TWOLEVEL_HINTS = 0x16
    PREBIND_CKSUM = 0x17
    LOAD_WEAK_DYLIB = 0x18 | LC_REQ_DYLD
    SEGMENT_64 = 0x19
    ROUTINES_64 = 0x1A
    UUID = 0x1B
    RPATH = 0x1C | LC_REQ_DYLD
    CODE_SIGNATURE = 0x1D
    SEGMENT_SPLIT_INFO = 0x1E
    REEXPORT_DYLIB = 0x1F | LC_REQ_DYLD
    LAZY_LOAD_DYLIB = 0x20
    DYLD_INFO = 0x22
    DYLD_INFO_ONLY = 0x22 | LC_REQ_DYLD
    LOAD_UPWARD_DYLIB = 0x23 | LC_REQ_DYLD
    VERSION_MIN_MACOSX = 0x24
    VERSION_MIN_IPHONEOS = 0x25
    FUNCTION_STARTS = 0x26
    DYLD_ENVIRONMENT = 0x27
    MAIN = 0x28 | LC_REQ_DYLD
    DATA_IN_CODE = 0x29
    SOURCE_VERSION = 0x2A
    DYLIB_CODE_SIGN_DRS = 0x2B
    ENCRYPTION_INFO_64 = 0x2C
    LINKER_OPTION = 0x2D
    LINKER_OPTIMIZATION_HINT = 0x2E
    VERSION_MIN_TVOS = 0x2F
    VERSION_MIN_WATCHOS = 0x30
    BUILD_VERSION = 0x32
    DYLD_EXPORTS_TRIE = 0x33 | LC_REQ_DYLD
    DYLD_CHAINED_FIXUPS = 0x34 | LC_REQ_DYLD
    ATOM_INFO = 0x36
    FUNCTION_VARIANTS = 0x37
    FUNCTION_VARIANT_FIXUPS = 0x38
    TARGET_TRIPLE = 0x39
    LAZY_LOAD_DYLIB_INFO = 0x3A


DYLIB_COMMANDS = (LC.LOAD_DYLIB, LC.LOAD_WEAK_DYLIB, LC.REEXPORT_DYLIB, LC.LAZY_LOAD_DYLIB, LC.LOAD_UPWARD_DYLIB)

_HEADER = struct.Struct("<4s7I")
_COMMAND = struct.Struct("<2I")
_SEGMENT = struct.Struct("<16s4Q4I")
_SECTION = struct.Struct("<16s16s2Q8I")
HEADER_SIZE = _HEADER.size
SEGMENT_COMMAND_SIZE = _COMMAND.size + _SEGMENT.size
SECTION_HEADER_SIZE = _SECTION.size


def arch_name(cputype: int, cpusubtype: int) -> str:
    return _SUBTYPE_NAMES.get((cputype, cpusubtype & _CPU_SUBTYPE_MASK)) or _CPU_NAMES.get(cputype, f"cpu {cputype:#x}")


@dataclass
class Header:
    cputype: int
    cpusubtype: int
    filetype: int
    flags: int
    reserved: int


@dataclass(eq=False)
class Section:
    sectname: str
    segname: str
    addr: int
    size: int
    offset: int
    align: int
    reloff: int = 0
    nreloc: int = 0
    flags: int = 0
    reserved1: int = 0
    reserved2: int = 0
    reserved3: int = 0

    @property
    def end(self) -> int:
        return self.addr + self.size

    @property
    def type(self) -> int:
        return self.flags & SECTION_TYPE

    @property
    def is_zerofill(self) -> bool:
        return self.type in (S_ZEROFILL, S_GB_ZEROFILL, S_THREAD_LOCAL_ZEROFILL)

    @property
    def has_instructions(self) -> bool:
        return bool(self.flags & (S_ATTR_PURE_INSTRUCTIONS | S_ATTR_SOME_INSTRUCTIONS))

    @property
    def label(self) -> str:
        return f"{self.segname},{self.sectname}"


_section_numbers = attrgetter(*(each.name for each in fields(Section)[2:]))


@dataclass(eq=False)
class Segment:
    segname: str
    vmaddr: int
    vmsize: int
    fileoff: int
    filesize: int
    maxprot: int
    initprot: int
    flags: int = 0
    sections: list[Section] = field(default_factory=list)
    cmd = LC.SEGMENT_64

    @property
    def end(self) -> int:
        return self.vmaddr + self.vmsize

    @property
    def body(self) -> bytes:
        head = _SEGMENT.pack(_name_bytes(self.segname), self.vmaddr, self.vmsize, self.fileoff, self.filesize,
                             self.maxprot, self.initprot, len(self.sections), self.flags)  # fmt: skip
        return head + b"".join(
            _SECTION.pack(_name_bytes(section.sectname), _name_bytes(section.segname), *_section_numbers(section))
            for section in self.sections
        )


@dataclass(eq=False)
class Command:
    """Any other load command. Positions count from the end of `cmd` and `cmdsize`."""

    cmd: int
    body: bytearray

    def get(self, position: int, kind: str = "I") -> int:
        with reading(f"load command {self.cmd:#x}"):
            return struct.unpack_from("<" + kind, self.body, position)[0]

    def set(self, position: int, value: int, kind: str = "I") -> None:
        with reading(f"load command {self.cmd:#x}"):
            struct.pack_into("<" + kind, self.body, position, value)

    @property
    def path(self) -> bytes:
        """The string of a dylib, dylinker or rpath command."""
        return bytes(self.body[self.get(0) - _COMMAND.size :].partition(b"\0")[0])


def dylib_command(install_name: bytes) -> Command:
    """An LC_LOAD_DYLIB that accepts any version of the library."""
    head = struct.Struct("<4I")
    body = head.pack(_COMMAND.size + head.size, 2, 0, 0) + install_name + b"\0"
    return Command(LC.LOAD_DYLIB, bytearray(padded(body)))


def command_size(command: Command | Segment) -> int:
    return _COMMAND.size + len(command.body)


@reading("load commands")
def read_commands(data: Buffer) -> tuple[Header, list[Command | Segment]]:
    _, cputype, cpusubtype, filetype, ncmds, sizeofcmds, flags, reserved = _HEADER.unpack_from(data)
    end = HEADER_SIZE + sizeofcmds
    if end > len(data):
        raise MalformedError(f"Mach header: sizeofcmds {sizeofcmds} runs past the end of the file")
    commands: list[Command | Segment] = []
    position = HEADER_SIZE
    for index in range(ncmds):
        cmd, cmdsize = _COMMAND.unpack_from(data, position)
        if cmdsize < _COMMAND.size or position + cmdsize > end:
            raise MalformedError(f"load command {index} at {position:#x}: cmdsize {cmdsize} does not fit")
        body = bytearray(data[position + _COMMAND.size : position + cmdsize])
        commands.append(_read_segment(body) if cmd == LC.SEGMENT_64 else Command(cmd, body))
        position += cmdsize
    if position != end:
        raise MalformedError(f"Mach header: sizeofcmds is {sizeofcmds}, but the commands take {position - HEADER_SIZE}")
    return Header(cputype, cpusubtype, filetype, flags, reserved), commands


def write_commands(header: Header, commands: list[Command | Segment]) -> bytes:
    table = b"".join(_COMMAND.pack(command.cmd, command_size(command)) + command.body for command in commands)
    head = _HEADER.pack(MH_MAGIC_64, header.cputype, header.cpusubtype, header.filetype,
                        len(commands), len(table), header.flags, header.reserved)  # fmt: skip
    return head + table


def _read_segment(body: bytearray) -> Segment:
    name, vmaddr, vmsize, fileoff, filesize, maxprot, initprot, nsects, flags = _SEGMENT.unpack_from(body)
    if len(body) != _SEGMENT.size + nsects * _SECTION.size:
        raise MalformedError(f"segment {_name(name)}: cmdsize does not match its {nsects} sections")
    sections = [
        Section(_name(sectname), _name(segname), *numbers)
        for sectname, segname, *numbers in _SECTION.iter_unpack(body[_SEGMENT.size :])
    ]
    return Segment(_name(name), vmaddr, vmsize, fileoff, filesize, maxprot, initprot, flags, sections)


def _name(raw: bytes) -> str:
    return raw.rstrip(b"\0").decode(errors="surrogateescape")


def _name_bytes(name: str) -> bytes:
    return name.encode(errors="surrogateescape")
