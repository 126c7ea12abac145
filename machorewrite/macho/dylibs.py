"""How a load command links its library. Older commands say it by their number, and a `dylib_use_command` by flags."""

import struct
from enum import IntFlag

from ..support import MalformedError
from ..support.columns import Buffer, padded
from .commands import LC, Command
from .linkedit import Records

_USE = struct.Struct("<5I")
_USE_NAME_OFFSET, _USE_MARKER, _USE_COMPATIBILITY = 28, 0x1A741800, 0x10000
_MARKER, _CURRENT_VERSION, _FLAGS = 4, 8, 16
_LAZY_RECORD_SIZE, _LAZY_FLAG, _LAZY_CHAIN = 24, 4, 12


class Link(IntFlag):
    REQUIRED = 0
    WEAK = 1
    REEXPORT = 2
    UPWARD = 4
    DELAYED = 8
    """The library is mapped and bound at launch, and initialized by the first `dlopen`."""


_BY_NUMBER: dict[int, Link] = {
    LC.LOAD_WEAK_DYLIB: Link.WEAK,
    LC.REEXPORT_DYLIB: Link.REEXPORT,
    LC.LOAD_UPWARD_DYLIB: Link.UPWARD,
}


def link_of(command: Command) -> Link:
    has_flags = command.get(0) == _USE_NAME_OFFSET and command.get(_MARKER) == _USE_MARKER
    return Link(command.get(_FLAGS)) if has_flags else _BY_NUMBER.get(command.cmd, Link.REQUIRED)


def use_command(command: Command, link: Link) -> Command:
    """A `dylib_use_command` for the same library. It can be 8 bytes longer."""
    head = _USE.pack(_USE_NAME_OFFSET, _USE_MARKER, command.get(_CURRENT_VERSION), _USE_COMPATIBILITY, link)
    cmd = LC.LOAD_WEAK_DYLIB if Link.WEAK in link else LC.LOAD_DYLIB
    return Command(cmd, bytearray(padded(head + command.path + b"\0")))


def lazy_load_positions(commands: list[Command]) -> list[int]:
    """Where the table of these LC_LAZY_LOAD_DYLIB_INFO holds an image offset: each record's flag, and its chain."""
    if not commands:
        return []
    records = Records(commands)
    if any(record.size < _LAZY_RECORD_SIZE for record in records.each):
        raise MalformedError("a lazy-load record is cut short")
    return [record.offset - records.offset + field for record in records.each for field in (_LAZY_FLAG, _LAZY_CHAIN)]


def lazy_load_paths(commands: list[Command], table: Buffer) -> list[bytes]:
    """The install names in these LC_LAZY_LOAD_DYLIB_INFO. Each record starts with the offset of its own."""
    if not commands:
        return []
    records = Records(commands)
    contents = (bytes(table[record.offset - records.offset :][: record.size]) for record in records.each)
    return [content[int.from_bytes(content[:4], "little") :].partition(b"\0")[0] for content in contents]
