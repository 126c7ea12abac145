"""Universal files: a big-endian table of slices, each a whole Mach-O file at an aligned offset."""

import struct

from ..support import MalformedError, RewriteError, reading
from ..support.columns import Buffer, round_up
from ..support.records import record
from .commands import MH_MAGIC_64, arch_name

FAT_MAGIC = b"\xca\xfe\xba\xbe"
FAT_MAGIC_64 = b"\xca\xfe\xba\xbf"
_ENTRY = {FAT_MAGIC: struct.Struct(">5I"), FAT_MAGIC_64: struct.Struct(">2I2QI4x")}
_THIN_BYTE_ORDER = {MH_MAGIC_64: "<", b"\xce\xfa\xed\xfe": "<", b"\xfe\xed\xfa\xce": ">", b"\xfe\xed\xfa\xcf": ">"}
_ARCHIVE_MAGICS = (b"!<arch>\n", b"!<thin>\n")
_HEADER_SIZE = 8
_SLICE_ALIGN = 14
# Java class files share the magic, and have a version of 45 or more where the count would be.
_MOST_SLICES = 30


@record
class Slice:
    cputype: int
    cpusubtype: int
    offset: int
    align: int
    data: memoryview

    @property
    def arch(self) -> str:
        return arch_name(self.cputype, self.cpusubtype)


def is_macho(start: bytes) -> bool:
    """Judges by a file's first eight bytes."""
    if start[:4] in _ENTRY:
        return 0 < int.from_bytes(start[4:8]) <= _MOST_SLICES
    return start[:4] in _THIN_BYTE_ORDER


def is_archive(data: Buffer) -> bool:
    return bytes(data[:8]) in _ARCHIVE_MAGICS


@reading("fat header")
def read_slices(file: memoryview) -> list[Slice]:
    """A thin file is one slice at offset 0."""
    magic = bytes(file[:4])
    if is_archive(file):
        return [Slice(0, 0, 0, 0, file)]
    if not is_macho(bytes(file[:_HEADER_SIZE])):
        raise RewriteError("not a Mach-O file. Give an executable, a dylib or a bundle.")
    if magic in _THIN_BYTE_ORDER:
        cputype, cpusubtype = struct.unpack_from(_THIN_BYTE_ORDER[magic] + "2I", file, 4)
        return [Slice(cputype, cpusubtype, 0, 0, file)]
    entry = _ENTRY[magic]
    end = _HEADER_SIZE + int.from_bytes(file[4:8]) * entry.size
    slices = []
    for position in range(_HEADER_SIZE, end, entry.size):
        cputype, cpusubtype, offset, size, align = entry.unpack_from(file, position)
        if offset + size > len(file) or align > 16:
            raise MalformedError(f"fat header: the {arch_name(cputype, cpusubtype)} slice lies outside the file")
        slices.append(Slice(cputype, cpusubtype, offset, align, file[offset : offset + size]))
    for piece in sorted(slices, key=lambda piece: piece.offset):
        if piece.offset < end:
            raise MalformedError(f"fat header: the {piece.arch} slice overlaps what comes before it")
        end = piece.offset + len(piece.data)
    return slices


def write_slices(file: memoryview, contents: list[Buffer], keep_offsets: bool) -> list[Buffer]:
    """The pieces of a file like `file`, with new contents for its slices.

    `keep_offsets` leaves each slice, and whatever follows the last, where it was.
    """
    magic = bytes(file[:4])
    if magic not in _ENTRY:
        return contents
    slices = read_slices(file)
    entries = [b""] * len(slices)
    pieces: list[Buffer] = []
    end = _HEADER_SIZE + len(slices) * _ENTRY[magic].size
    for index, piece in sorted(enumerate(slices), key=lambda item: item[1].offset):
        align = piece.align if keep_offsets else max(piece.align, _SLICE_ALIGN)
        offset = piece.offset if keep_offsets else round_up(end, 1 << align)
        if offset < end:
            raise RewriteError(f"the {piece.arch} slice must keep its file offset, and the one before it has grown. "
                               "Split the file with lipo and rewrite the slices before joining them.")  # fmt: skip
        pieces += [bytes(offset - end), contents[index]]
        end = offset + len(contents[index])
        entries[index] = _ENTRY[magic].pack(piece.cputype, piece.cpusubtype, offset, len(contents[index]), align)
    tail = trailing_bytes(file)
    if keep_offsets and len(tail):
        if end > len(file) - len(tail):
            raise RewriteError("data follows the last slice, and the slice has grown into it. "
                               "Rewrite the binary before that data is appended.")  # fmt: skip
        pieces += [bytes(len(file) - len(tail) - end), tail]
    return [file[:_HEADER_SIZE], *entries, *pieces]


def trailing_bytes(file: memoryview) -> memoryview:
    return file[max(piece.offset + len(piece.data) for piece in read_slices(file)) :]
