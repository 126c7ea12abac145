"""Holders in `__LINKEDIT` and the load commands: fixups, exports, symbols, function starts and entry points."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...columns import Buffer, Ints, at_every_byte, distinct, ints, joined, octets
from ...errors import SelfCheckError
from ...image.addresses import AddressMap
from ...image.model import Image
from ...macho import functions
from ...macho.commands import LC, S_INIT_FUNC_OFFSETS, Command
from ...macho.linkedit import Table
from ...macho.trie import Trie, read_trie
from .fields import Fields

_THREAD_STATE = 8
_X86_64_PC, _ARM64_PC = 16, 32
# These describe the old layout to tools, and nothing that loads the image reads them.
_STALE = {
    LC.SEGMENT_SPLIT_INFO: "split-segment info, which only Apple's shared cache uses",
    LC.ATOM_INFO: "the data that makes it a mergeable library",
    LC.LINKER_OPTIMIZATION_HINT: "linker optimization hints",
}


def initializer_offsets(image: Image) -> Fields:
    sites = joined([np.arange(s.addr, s.end - 3, 4) for s in image.sections if s.type == S_INIT_FUNC_OFFSETS])
    return Fields(sites, image.base + image.read(sites, "<u4"), "<u4", from_header=True, takes_address=False)


def entry_points(image: Image) -> list[tuple[Command, int, int]]:
    """Each command that holds a code address: the position of its 64 bits, and what they count from."""
    pc = _THREAD_STATE + 8 * (_X86_64_PC if image.is_x86_64 else _ARM64_PC)
    places = {LC.MAIN: (0, image.base), LC.UNIXTHREAD: (pc, 0), LC.ROUTINES_64: (0, 0)}
    return [(command, *places[LC(command.cmd)]) for command in image.find_commands(*places)]


@dataclass(frozen=True)
class Tables:
    trie: Trie
    base: int

    @classmethod
    def of(cls, image: Image) -> Self:
        return cls(image.exports, image.base)

    def targets(self, image: Image) -> Ints:
        """Every address that the running program can get from these tables."""
        fixups, variants = image.fixups, image.table(Table.VARIANTS)
        entries = [origin + command.get(position, "q") for command, position, origin in entry_points(image)]
        implementations = at_every_byte(octets(variants), "<u4")[functions.variant_positions(variants)]
        offsets = joined([self.trie.offsets, implementations])
        return joined([fixups.value[fixups.is_rebase], self.base + offsets, ints(entries)])

    def moved_exports(self, move: AddressMap) -> Buffer:
        offsets = move.pointer(self.base + self.trie.offsets) - self.base
        if np.array_equal(offsets, self.trie.offsets):
            return self.trie.data
        if not np.array_equal(read_trie(table := self.trie.with_offsets(offsets)).offsets, offsets):
            raise SelfCheckError("an export reads back differently")
        return table

    def apply(self, image: Image, move: AddressMap, exports: Callable[[], Buffer] | None = None) -> None:
        """`exports` waits for `moved_exports`, if that was begun on another core."""
        _move_fixups(image, move)
        _move_symbols(image, move)
        for command, position, origin in entry_points(image):
            command.set(position, move.one(origin + command.get(position, "q")) - origin, "q")
        if len(starts := image.function_starts):
            starts = distinct(joined([move(starts), move.kept_entries]))
            image.tables[Table.FUNCTION_STARTS] = functions.write_function_starts(starts - self.base)
            if not np.array_equal(image.function_starts, starts):
                raise SelfCheckError("a function start reads back differently")
        if len(entries := data_in_code(image).copy()):
            entries["offset"] = move(self.base + ints(entries["offset"])) - self.base
            image.tables[Table.DATA_IN_CODE] = np.sort(entries, order="offset").tobytes()
        if len(variants := octets(image.table(Table.VARIANTS)).copy()):
            words, positions = at_every_byte(variants, "<u4"), functions.variant_positions(variants.data)
            words[positions] = move.pointer(self.base + ints(words[positions])) - self.base
            image.tables[Table.VARIANTS] = variants.tobytes()
        for command in list(image.find_commands(*_STALE)):
            if command.get(4):
                image.warnings.append(f"dropped {_STALE[LC(command.cmd)]}, because addresses changed.")
            image.remove_commands(command.cmd)
        if len(self.trie.offsets):
            image.tables[Table.EXPORTS] = exports() if exports else self.moved_exports(move)


def data_in_code(image: Image) -> np.ndarray:
    table = image.table(Table.DATA_IN_CODE)
    return np.frombuffer(table, functions.DATA_IN_CODE, len(table) // functions.DATA_IN_CODE.itemsize)


def _move_fixups(image: Image, move: AddressMap) -> None:
    fixups = image.fixups
    address, value = move(fixups.address), np.where(fixups.is_rebase, move.pointer(fixups.value), fixups.value)
    image.fixups = replace(fixups, address=address, value=value)


def _move_symbols(image: Image, move: AddressMap) -> None:
    symbols = image.symbols
    records, rows = symbols.records.copy(), np.flatnonzero(symbols.holds_address())
    records["n_value"][rows] = move(symbols.address[rows])
    if len(records):
        image.tables[Table.SYMBOLS] = records.view(np.uint8).data
