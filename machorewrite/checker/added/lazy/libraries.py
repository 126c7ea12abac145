"""Puts back the load commands that were removed or delayed, and the ordinals that went with them."""

import numpy as np

from ....support import counted, shown
from ...findings import Findings
from ...readers import Binary, Side
from ...readers.binary import MH_TWOLEVEL, N_EXT, N_STAB, N_TYPE
from ...readers.container import DYLIBS, LC, Command
from ...readers.libraries import DELAYED, REEXPORT, WEAK, link_flags
from .table import Library, Table

_DYNAMIC_LOOKUP, _REEXPORT_FIELDS = 0xFE, 3
_ANY_VERSION = 2, 0, 0
"""The timestamp and versions of a command that `inject` adds."""


def restore_libraries(before: Side, after: Side, tables: list[Table], findings: Findings) -> None:
    old, new = before.binary.all(*DYLIBS), after.binary.all(*DYLIBS)
    lazy = list(dict.fromkeys(library for table in tables for library in table.libraries))
    kept: list[int] = []
    for ordinal, command in enumerate(old, 1):
        if len(kept) < len(new) and _is_same_but_for_delay(command, new[len(kept)]):
            kept.append(ordinal)
    added, names = new[len(kept) :], {library.name for library in lazy}
    gone = [ordinal for ordinal in range(1, len(old) + 1) if ordinal not in kept]
    came_back = {each.string for each in added if each.fields("4x3I") != _ANY_VERSION} - names
    if any(old[each - 1].string in came_back or link_flags(old[each - 1]) & REEXPORT for each in gone) or (
        gone and not before.binary.flags & MH_TWOLEVEL
    ):
        return  # The plain comparison reports it.
    delayed = [
        ordinal for ordinal, command in zip(kept, new) if link_flags(command) & ~link_flags(old[ordinal - 1]) & DELAYED
    ]
    if not lazy and old == new[: len(old)]:
        return
    # A library may have been added by one run, and made lazy by the next.
    commands = old + added
    commands += [_command(each) for each in lazy if all(each.name != other.string for other in commands)]
    _renumber(after, dict(enumerate([*kept, *range(len(old) + 1, len(old) + len(added) + 1)], 1)))
    restored = after.binary
    restored.commands = [each for each in restored.commands if each.kind not in DYLIBS] + commands
    restored.libraries = [command.string for command in commands]
    listed = [(each, n) for each in lazy for n, name in enumerate(restored.libraries, 1) if name == each.name]
    for library in lazy:
        if library.is_weak not in {bool(link_flags(commands[n - 1]) & WEAK) for each, n in listed if each == library}:
            findings.faults.append(f"whether {shown(library.name)} may be missing changed")
    for ordinal in sorted({*gone, *delayed, *range(len(old + added) + 1, len(commands) + 1)}):
        name = restored.libraries[ordinal - 1]
        symbols = {symbol.name for table in tables for symbol in table.symbols if symbol.library.name == name}
        if ordinal in gone + delayed:
            _check_unused(before, after, ordinal, symbols, findings)
        if ordinal in gone:
            _restore_symbols(before.binary, restored, ordinal)
        how = "initialized" if ordinal in delayed else "loaded"
        findings.changes.append(
            f"library {how} on first use: {shown(name)}, for {counted(len(symbols), 'symbol')}"
            if symbols
            else f"unused library no longer {how}: {shown(name)}"
        )


def _is_same_but_for_delay(old: Command, new: Command) -> bool:
    """A command with flags has no room for a compatibility version."""
    if old == new:
        return True
    is_same = old.string == new.string and old.fields("8xI") == new.fields("8xI")
    flags = link_flags(old), link_flags(new)
    has_kind = new.kind == (LC.LOAD_WEAK_DYLIB if flags[1] & WEAK else LC.LOAD_DYLIB)
    return is_same and has_kind and flags[0] | DELAYED == flags[1] | DELAYED and not flags[0] & REEXPORT


def _command(library: Library) -> Command:
    kind = LC.LOAD_WEAK_DYLIB if library.is_weak else LC.LOAD_DYLIB
    return Command(kind, bytes(8) + (24).to_bytes(16, "little") + library.name + b"\0")


def _renumber(side: Side, ordinals: dict[int, int]) -> None:
    binary = side.binary
    for binds in side.fixups.binds, side.fixups.fallback_binds:
        for slot, bind in binds.items():
            if ordinals.get(bind.ordinal, bind.ordinal) != bind.ordinal:
                binds[slot] = bind._replace(ordinal=ordinals[bind.ordinal])
    for name, export in binary.exports.items():
        if len(export.rest) == _REEXPORT_FIELDS and isinstance(ordinal := export.rest[1], int):
            binary.exports[name] = export._replace(rest=(export.rest[0], ordinals.get(ordinal, 0), export.rest[2]))
    binary.symbols, rows = binary.symbols.copy(), _undefined(binary)
    numbers = np.array([ordinals.get(each, each) if each < _DYNAMIC_LOOKUP else each for each in range(256)]) & 0xFF
    binary.symbols["desc"][rows] = binary.symbols["desc"][rows] & 0xFF | numbers[binary.symbols["desc"][rows] >> 8] << 8


def _undefined(binary: Binary, ordinal: int | None = None) -> list[int]:
    is_undefined = binary.symbols["type"] & (N_STAB | N_TYPE | N_EXT) == N_EXT
    if ordinal is not None:
        is_undefined &= binary.symbols["desc"] >> 8 == ordinal
    return np.flatnonzero(is_undefined).tolist()


def _restore_symbols(old: Binary, new: Binary, ordinal: int) -> None:
    """The symbols of a library with no command name no library. dyld does not read them."""
    names = {old.names[row] for row in _undefined(old, ordinal)}
    rows = [row for row in _undefined(new, _DYNAMIC_LOOKUP) if new.names[row] in names]
    new.symbols["desc"][rows] = new.symbols["desc"][rows] & 0xFF | ordinal << 8


def _check_unused(before: Side, after: Side, ordinal: int, symbols: set[bytes], findings: Findings) -> None:
    """Nothing but the table may use it. Only the symbol table says where the linker found a name that is looked up."""
    old, binds = before.binary, [*after.fixups.binds.values(), *after.fixups.fallback_binds.values()]
    found_there = {old.names[row] for row in _undefined(old, ordinal)}
    used = {each.name for each in binds if each.ordinal == ordinal or (each.ordinal < 0 and each.name in found_there)}
    used |= {name for name, export in old.exports.items() if export.rest[1:-1] == (ordinal,)}
    if "local relocations" in old.tables or "external relocations" in old.tables:
        used |= found_there - symbols
    name = shown(old.libraries[ordinal - 1])
    findings.fail_each(sorted(used), lambda symbol: f"{shown(symbol)} is used without first loading {name}")
