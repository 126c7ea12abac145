"""The plain tables of `__LINKEDIT`, and the entry points in the load commands."""

from dataclasses import replace

import numpy as np

from ..image.addresses import AddressMap
from ..image.model import Image
from ..macho import dylibs, functions
from ..macho.commands import LC, Command
from ..macho.linkedit import Table
from ..support import SelfCheckError
from ..support.columns import Column, Ints, at_every_byte, distinct, ints, joined, octets
from .interface import Metadata, Use

_THREAD_STATE = 8
_X86_64_PC, _ARM64_PC = 16, 32
# These describe the old layout to tools, and nothing that loads the image reads them.
_STALE = {
    LC.SEGMENT_SPLIT_INFO: "split-segment info, which only Apple's shared cache uses",
    LC.ATOM_INFO: "the data that makes it a mergeable library",
    LC.LINKER_OPTIMIZATION_HINT: "linker optimization hints",
}


def entry_points(image: Image) -> list[tuple[Command, int, int]]:
    """Each command that holds a code address: the position of its 64 bits, and what they count from."""
    pc = _THREAD_STATE + 8 * (_X86_64_PC if image.is_x86_64 else _ARM64_PC)
    places = {LC.MAIN: (0, image.base), LC.UNIXTHREAD: (pc, 0), LC.ROUTINES_64: (0, 0)}
    return [(command, *places[LC(command.cmd)]) for command in image.find_commands(*places)]


class EntryPoints(Metadata):
    use = Use.CALLS

    def references(self) -> Ints:
        return ints([origin + command.get(position, "q") for command, position, origin in entry_points(self.image)])

    def apply(self, move: AddressMap) -> None:
        for (command, position, origin), new in zip(entry_points(self.image), move(self.references()).tolist()):
            command.set(position, new - origin, "q")


class Pointers(Metadata):
    use = Use.POINTS

    def references(self) -> Ints:
        return self.image.fixups.value[self.image.fixups.is_rebase]

    def apply(self, move: AddressMap) -> None:
        fixups = self.image.fixups
        value = np.where(fixups.is_rebase, move.pointer(fixups.value), fixups.value)
        self.image.fixups = replace(fixups, address=move(fixups.address), value=value)


class Symbols(Metadata):
    def references(self) -> Ints:
        return self.image.symbols.address[self.image.symbols.holds_address()]

    def apply(self, move: AddressMap) -> None:
        symbols = self.image.symbols
        if len(records := symbols.records.copy()):
            rows = np.flatnonzero(symbols.holds_address())
            records["n_value"][rows] = move(symbols.address[rows])
            self.image.tables[Table.SYMBOLS] = records.view(np.uint8).data


class FunctionStarts(Metadata):
    def references(self) -> Ints:
        return self.image.function_starts

    def apply(self, move: AddressMap) -> None:
        if len(starts := self.references()):
            starts = distinct(joined([move(starts), move.entry_thunks]))
            self.image.tables[Table.FUNCTION_STARTS] = functions.write_function_starts(starts - self.image.base)
            if not np.array_equal(self.references(), starts):
                raise SelfCheckError("a function start reads back differently")


class DataInCode(Metadata):
    def references(self) -> Ints:
        return self.image.base + ints(self._entries()["offset"])

    def apply(self, move: AddressMap) -> None:
        if len(entries := self._entries().copy()):
            entries["offset"] = move(self.references()) - self.image.base
            self.image.tables[Table.DATA_IN_CODE] = np.sort(entries, order="offset").tobytes()

    def _entries(self) -> Column:
        table = self.image.table(Table.DATA_IN_CODE)
        return np.frombuffer(table, functions.DATA_IN_CODE, len(table) // functions.DATA_IN_CODE.itemsize)


class Variants(Metadata):
    use = Use.POINTS

    def references(self) -> Ints:
        table = self.image.table(Table.VARIANTS)
        return self.image.base + ints(at_every_byte(octets(table), "<u4")[functions.variant_positions(table)])

    def apply(self, move: AddressMap) -> None:
        if len(table := octets(self.image.table(Table.VARIANTS)).copy()):
            moved = move.pointer(self.references()) - self.image.base
            at_every_byte(table, "<u4")[functions.variant_positions(table.data)] = moved
            self.image.tables[Table.VARIANTS] = table.tobytes()


class DyldLazyLoads(Metadata):
    """dyld's own lazy loading. The chain holds only binds, and no other table lists it, so its bytes are plain data."""

    def references(self) -> Ints:
        table = octets(self.image.table(Table.LAZY_LOADS))
        return self.image.base + ints(at_every_byte(table, "<u4")[self._positions()])

    def apply(self, move: AddressMap) -> None:
        if len(table := octets(self.image.table(Table.LAZY_LOADS)).copy()):
            at_every_byte(table, "<u4")[self._positions()] = move(self.references()) - self.image.base
            self.image.tables[Table.LAZY_LOADS] = table.tobytes()

    def _positions(self) -> Ints:
        return ints(dylibs.lazy_load_positions(list(self.image.find_commands(LC.LAZY_LOAD_DYLIB_INFO))))


class StaleTables(Metadata):
    def apply(self, move: AddressMap) -> None:
        for command in list(self.image.find_commands(*_STALE)):
            if command.get(4):
                self.image.warnings.append(f"dropped {_STALE[LC(command.cmd)]}, because addresses changed.")
            self.image.remove_commands(command.cmd)
