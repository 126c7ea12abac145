"""What an image imports, and adding to that."""

import numpy as np

from ..columns import ints, padded
from ..macho.commands import LC, S_SYMBOL_STUBS
from ..macho.fixups import Import
from ..macho.linkedit import Table
from ..macho.symbols import DYNAMIC_LOOKUP_ORDINAL, N_EXT, NLIST
from .model import Image

_NUNDEFSYM = 20


def stubs(image: Image) -> dict[bytes, int]:
    """The address of the stub for each function that the code calls through one."""
    indirect, found = ints(np.frombuffer(image.table(Table.INDIRECT_SYMBOLS), "<u4")), dict[bytes, int]()
    for section in image.sections:
        if section.type == S_SYMBOL_STUBS and section.reserved2:
            rows = indirect[section.reserved1 : section.reserved1 + section.size // section.reserved2]
            named = np.flatnonzero(rows < len(image.symbols))
            found |= dict(zip(image.symbols.names(rows[named]), (section.addr + named * section.reserved2).tolist()))
    return found


def declare(image: Image, entry: Import) -> None:
    """Adds an undefined symbol, for nm and other tools. dyld goes by the fixups alone."""
    symbols, dysymtab = image.symbols, image.command(LC.DYSYMTAB)
    if not dysymtab or Table.STRINGS not in image.tables or entry.name in symbols.names(symbols.undefined):
        return
    strings = bytes(image.table(Table.STRINGS)) or b" \0"
    ordinal = entry.ordinal if 0 < entry.ordinal < DYNAMIC_LOOKUP_ORDINAL else DYNAMIC_LOOKUP_ORDINAL
    record = np.array([(len(strings), N_EXT, 0, ordinal << 8, 0)], NLIST)
    image.tables[Table.SYMBOLS] = bytes(image.table(Table.SYMBOLS)) + record.tobytes()
    image.tables[Table.STRINGS] = padded(strings + entry.name + b"\0")
    dysymtab.set(_NUNDEFSYM, dysymtab.get(_NUNDEFSYM) + 1)
