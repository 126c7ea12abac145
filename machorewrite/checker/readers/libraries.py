"""How an image links each library: by a load command and its flags, or by dyld's own lazy loading."""

import struct
from typing import NamedTuple

from ...support import shown
from .arrays import Cursor
from .binary import SG_READ_ONLY, WRITE, Binary
from .container import LC, Broken, Command

WEAK, REEXPORT, UPWARD, DELAYED = 1, 2, 4, 8
_USE_COMMAND = 28, 0x1A741800
_FLAGS_OF_KIND: dict[int, int] = {LC.LOAD_WEAK_DYLIB: WEAK, LC.REEXPORT_DYLIB: REEXPORT, LC.LOAD_UPWARD_DYLIB: UPWARD}
_PLAIN_FORMATS, _USERLAND24 = (2, 6), 12


def link_flags(command: Command) -> int:
    return command.fields("16xI")[0] if command.fields("2I") == _USE_COMMAND else _FLAGS_OF_KIND.get(command.kind, 0)


class DyldLazyLoad(NamedTuple):
    """The record of one LC_LAZY_LOAD_DYLIB_INFO."""

    path: bytes
    flag: int
    chain: int
    rest: bytes
    """All of it but those two addresses."""


def dyld_lazy_loads(binary: Binary) -> list[DyldLazyLoad]:
    found = []
    for command in binary.all(LC.LAZY_LOAD_DYLIB_INFO):
        offset, size = command.fields("2I")
        record = binary.data[offset : offset + size]
        path_at, flag, _, form, chain, count, names_at = struct.unpack_from("<2I2H3I", record)
        path = Cursor(record, path_at).string()
        names = [Cursor(record, at).string() for at in struct.unpack_from(f"<{count}I", record, names_at)]
        rest = (record[:4] + record[8:12] + record[16:]).rstrip(b"\0")
        load = DyldLazyLoad(path, binary.base + flag, binary.base + chain, rest)
        if not any(
            s.start <= load.flag <= s.end - 4 and s.protection & WRITE and not s.flags & SG_READ_ONLY
            for s in binary.segments
        ):
            raise Broken(f"the flag that says whether {shown(path)} is loaded is not writable")
        if names and not _is_chain_of_binds(binary, load.chain, form, len(names)):
            raise Broken(f"the chain that binds {shown(path)} on first use is broken")
        found.append(load)
    return found


def _is_chain_of_binds(binary: Binary, slot: int, form: int, count: int) -> bool:
    while any(s.start <= slot <= s.end - 8 and s.protection & WRITE for s in binary.segments):
        word = int.from_bytes(binary.read(slot, 8), "little")
        is_plain = form in _PLAIN_FORMATS
        index = word & (0xFFFFFF if is_plain or form == _USERLAND24 else 0xFFFF)
        if not word >> (63 if is_plain else 62) & 1 or index >= count:
            return False
        if not (step := 4 * (word >> 51 & 0xFFF) if is_plain else 8 * (word >> 51 & 0x7FF)):
            return True
        slot += step
    return False
