"""What an image imports, and adding to that."""

import numpy as np

from ..macho.commands import LC, S_LAZY_SYMBOL_POINTERS, S_NON_LAZY_SYMBOL_POINTERS, S_SYMBOL_STUBS
from ..macho.fixups.table import POINTER_SIZE, Import
from ..macho.linkedit import Table
from ..macho.symbols import DYNAMIC_LOOKUP_ORDINAL, N_EXT, N_WEAK_REF, NLIST
from ..support.columns import Ints, ints, joined, padded
from .model import Image

_IUNDEFSYM, _NUNDEFSYM = 16, 20
_DROPPED = b"machorewrite-dropped-1:"


def stubs(image: Image) -> dict[bytes, int]:
    """The address of the stub for each function that the code calls through one."""
    indirect, found = ints(np.frombuffer(image.table(Table.INDIRECT_SYMBOLS), "<u4")), dict[bytes, int]()
    for section in image.sections:
        if section.type == S_SYMBOL_STUBS and section.reserved2:
            rows = indirect[section.reserved1 : section.reserved1 + section.size // section.reserved2]
            named = np.flatnonzero(rows < len(image.symbols))
            found |= dict(zip(image.symbols.names(rows[named]), (section.addr + named * section.reserved2).tolist()))
    return found


def pointer_slots(image: Image, name: bytes) -> Ints:
    """The slots that the indirect symbol table gives this name, whatever they now point at."""
    indirect, symbols = ints(np.frombuffer(image.table(Table.INDIRECT_SYMBOLS), "<u4")), image.symbols
    rows = [row for row, other in zip(symbols.undefined.tolist(), symbols.names(symbols.undefined)) if other == name]
    return joined([
        s.addr + POINTER_SIZE * np.flatnonzero(np.isin(indirect[s.reserved1 :][: s.size // POINTER_SIZE], rows))
        for s in image.sections
        if s.type in (S_NON_LAZY_SYMBOL_POINTERS, S_LAZY_SYMBOL_POINTERS)
    ])  # fmt: skip


def import_named(image: Image, name: bytes) -> Import | None:
    """With or without C's underscore. One that names its library comes before one that is only coalesced."""
    for spelling in (name, b"_" + name):
        if entries := [entry for entry in image.fixups.imports if entry.name == spelling]:
            return max(entries, key=lambda entry: entry.ordinal)
    return None


def declare(image: Image, entry: Import) -> None:
    """Adds an undefined symbol, for nm and other tools. dyld goes by the fixups alone."""
    symbols, dysymtab = image.symbols, image.command(LC.DYSYMTAB)
    if not dysymtab or Table.STRINGS not in image.tables or entry.name in symbols.names(symbols.undefined):
        return
    if dysymtab.get(_IUNDEFSYM) + dysymtab.get(_NUNDEFSYM) != len(symbols):
        return
    strings = bytes(image.table(Table.STRINGS)) or b" \0"
    ordinal = entry.ordinal if 0 < entry.ordinal < DYNAMIC_LOOKUP_ORDINAL else DYNAMIC_LOOKUP_ORDINAL
    record = np.array([(len(strings), N_EXT, 0, ordinal << 8 | N_WEAK_REF * entry.weak, 0)], NLIST)
    image.tables[Table.SYMBOLS] = bytes(image.table(Table.SYMBOLS)) + record.tobytes()
    image.tables[Table.STRINGS] = padded(strings + entry.name + b"\0")
    dysymtab.set(_NUNDEFSYM, dysymtab.get(_NUNDEFSYM) + 1)


def note_dropped(image: Image, install_name: bytes) -> None:
    """So that a repeated run knows the name. No symbol refers to the string, so `strip` drops it."""
    if strings := bytes(image.table(Table.STRINGS)):
        image.tables[Table.STRINGS] = padded(strings + b"\0" + _DROPPED + install_name + b"\0")


def dropped_libraries(image: Image) -> list[bytes]:
    return [rest.partition(b"\0")[0] for rest in bytes(image.table(Table.STRINGS)).split(b"\0" + _DROPPED)[1:]]
