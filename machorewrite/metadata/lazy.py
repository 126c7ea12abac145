"""`__DATA,__lazy_dataN` (format 1), from which `__TEXT,__lazy_codeN` loads libraries. Each run adds a pair, N from 1.

    0 u32 format   4 u32 counts of libraries, symbols, slots and hooks   24 pointers to the six `IMPORTS`
    72 `MESSAGE`   104 the four arrays, in that order, and then the names

A name or a library is an i32 distance from the start of its record. `runtime/lazy_thunks.py` has the code.

    library  0 handle: 0 at first, 1 if it is missing   8 u32 calls of dlopen under way   12 u32 `WEAK` and `DELAYED`
             16 install name   20 u32 its ordinal before the run
    symbol   0 state: 1 once no use need ask again   8 its address plus the addend, which hooked loads read
             16 where calls go: a rebase to its resolver at first, or 0 if it has no stub   24 addend
             32 name, with its underscore   36 library   40 u32 `WEAK`   44 u32 its stub's offset in the code, or 0
    slot     0 a rebase to a slot that was bound   8 u32 number of its symbol   12 u32 the bind's `Kind`
    hook     0 u32 the thunk's offset in the code   4 u32 number of the slot that the instruction read

A slot that was bound is now a rebase to the symbol's stub. It is null if there is none, or the symbol may be missing.
If static data points to a function, the stub is its address, and loads of its slots are not hooked.
A library that nothing used has no record. A `DELAYED` one keeps its load command, with dyld's delay-init flag.
"""

import re
from typing import NamedTuple

import numpy as np

from ..image.model import Image
from ..image.section_kinds import LAZY_CODE, LAZY_DATA
from ..macho.commands import Section
from ..support import RewriteError
from ..support.columns import Column

FORMAT, SEGMENT, DATA_PREFIX, CODE_PREFIX = 1, "__DATA", LAZY_DATA, LAZY_CODE
IMPORTS = (b"_dlopen", b"_dlsym", b"_dlerror", b"___error", b"_dprintf", b"_abort")
MESSAGE = b"cannot load %s for %s: %s\n"
WEAK, DELAYED = 1, 2
HEADER = np.dtype([("format", "<u4"), ("counts", "<u4", 4), ("unused", "<u4"), ("imports", "<u8", 6),
                   ("message", "S32")])  # fmt: skip
LIBRARY = np.dtype([("handle", "<u8"), ("opening", "<u4"), ("flags", "<u4"), ("name", "<i4"), ("ordinal", "<u4")])
SYMBOL = np.dtype([("state", "<u8"), ("value", "<u8"), ("call", "<u8"), ("addend", "<i8"), ("name", "<i4"),
                   ("library", "<i4"), ("flags", "<u4"), ("stub", "<u4")])  # fmt: skip
SLOT = np.dtype([("address", "<u8"), ("symbol", "<u4"), ("kind", "<u4")])
HOOK = np.dtype([("thunk", "<u4"), ("slot", "<u4")])
ARRAYS = (LIBRARY, SYMBOL, SLOT, HOOK)
IMPORTS_AT, VALUE, CALL = 24, 8, 16


class LazyTable(NamedTuple):
    data: Section
    code: Section
    libraries: Column
    symbols: Column
    slots: Column
    hooks: Column


class LazyLibrary(NamedTuple):
    install_name: bytes
    is_weak: bool
    is_delayed: bool
    symbols: list[bytes]


def array_offsets(counts: list[int]) -> list[int]:
    """Where each array starts, and then the names."""
    return np.cumsum([HEADER.itemsize, *(kind.itemsize * count for kind, count in zip(ARRAYS, counts))]).tolist()


def lazy_tables(image: Image) -> list[LazyTable]:
    sections = [s for s in image.sections if s.segname == SEGMENT and re.fullmatch(DATA_PREFIX + r"\d+", s.sectname)]
    return [_read(image, section) for section in sections]


def lazy_libraries(image: Image) -> list[LazyLibrary]:
    """What the image already loads on first use."""
    found = []
    for table in lazy_tables(image):
        first_library, first_symbol, *_ = array_offsets([len(table.libraries), len(table.symbols)])
        at = table.data.addr + first_symbol + SYMBOL.itemsize * np.arange(len(table.symbols))
        for row, library in enumerate(table.libraries):
            address, flags = table.data.addr + first_library + LIBRARY.itemsize * row, int(library["flags"])
            names = (at + table.symbols["name"])[at + table.symbols["library"] == address]
            symbols = list(dict.fromkeys(image.string_at(name, table.data.size) for name in names.tolist()))
            install_name = image.string_at(address + int(library["name"]))
            found.append(LazyLibrary(install_name, bool(flags & WEAK), bool(flags & DELAYED), symbols))
    return found


def _read(image: Image, data: Section) -> LazyTable:
    content = image.contents(data).tobytes()
    code = image.section(data.sectname.replace(DATA_PREFIX, CODE_PREFIX))
    header = np.frombuffer(content[: HEADER.itemsize].ljust(HEADER.itemsize, b"\0"), HEADER)[0]
    offsets = array_offsets(counts := header["counts"].tolist())
    if header["format"] != FORMAT or offsets[-1] > len(content) or not code:
        raise RewriteError(f"{data.label} is damaged, or is from a later machorewrite. Upgrade, or link it again.")
    libraries, symbols, slots, hooks = (np.frombuffer(content, *each) for each in zip(ARRAYS, counts, offsets))
    return LazyTable(data, code, libraries, symbols, slots, hooks)
