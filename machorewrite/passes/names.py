"""Finds the addresses that a user's lines mean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from uuid import UUID

import numpy as np

from ..columns import ints, latest
from ..image.model import Image
from ..inputs.order_file import Line
from ..macho.linkedit import Table
from ..macho.symbols import N_FUN, N_OSO, Symbols
from ..macho.trie import find_export
from ..text import shown

# Link-time optimization appends these, and they differ from one build to the next.
_SUFFIX_MARKS = (b".llvm.", b".__uniq.", b".Tgm")
_SUFFIX = re.compile(b"(?:" + b"|".join(map(re.escape, _SUFFIX_MARKS)) + b").*", re.DOTALL)


class Names:
    """Names as they were when the image was read, with their addresses at that time."""

    def __init__(self, image: Image) -> None:
        self._symbols = image.symbols
        self._exports, self._base = image.table(Table.EXPORTS), image.base

    def resolve(self, lines: Sequence[Line]) -> list[list[int]]:
        """The addresses for each line: none if it is unknown, several if static symbols share its name."""
        named = [line.name for line in lines if line.address is None]
        found = self._find(named)
        if missing := [name for name in named if name not in found]:
            found |= self._find_loosely(missing)
        return [
            [line.address] if line.address is not None else self._within(line.object, found.get(line.name, []))
            for line in lines
        ]

    def suggest(self, name: bytes) -> list[str]:
        wanted = shown(name)
        similar = [other for other in self._symbols.names(self._symbols.defined) if abs(len(other) - len(name)) <= 3]
        return get_close_matches(wanted, list(dict.fromkeys(map(shown, similar[:200_000]))))

    def _find(self, names: list[bytes]) -> dict[bytes, list[int]]:
        found = self._symbols.addresses_of(names)
        if missing := [name for name in names if name not in found]:
            exports = bytes(self._exports)
            for name in missing:
                if (export := find_export(exports, name)) and export.offset is not None:
                    found[name] = [self._base + export.offset]
        return found

    def _find_loosely(self, names: list[bytes]) -> dict[bytes, list[int]]:
        """Tries each name with the underscore that C names get, and without a link-time suffix."""
        stems = {name: _SUFFIX.sub(b"", name) for name in names}
        spellings = {name: [b"_" + name, stem, b"_" + stem] for name, stem in stems.items()}
        found = self._find(list({spelling for options in spellings.values() for spelling in options} - set(names)))
        result = {}
        for name, options in spellings.items():
            candidates = [found.get(option) for option in options] + [self._by_stem.get(option) for option in options]
            if addresses := next(filter(None, candidates), None):
                result[name] = addresses
        return result

    @cached_property
    def _by_stem(self) -> dict[bytes, list[int]]:
        symbols, stems = self._symbols, dict[bytes, list[int]]()
        if any(mark in symbols.strings for mark in _SUFFIX_MARKS):
            for name, address in zip(symbols.names(symbols.defined), symbols.address[symbols.defined].tolist()):
                if b"." in name and (stem := _SUFFIX.sub(b"", name)) != name:
                    stems.setdefault(stem, []).append(address)
        return stems

    def _within(self, object_file: bytes, addresses: list[int]) -> list[int]:
        """Where nothing records a function's object file, the prefix cannot rule it out."""
        if not object_file:
            return addresses
        return [address for address in addresses if self._objects.get(address, object_file) == object_file]

    @cached_property
    def _objects(self) -> dict[int, bytes]:
        return _debug_map_objects(self._symbols)


@dataclass(frozen=True)
class Original:
    """What the user's names and addresses refer to: the slice as it was read."""

    names: Names
    uuid: UUID | None
    chosen: list[str]
    """The slices of the file that this run works on."""


def _debug_map_objects(symbols: Symbols) -> dict[int, bytes]:
    kind = symbols.records["n_type"]
    functions = np.flatnonzero((kind == N_FUN) & (symbols.records["n_sect"] != 0))
    owners = latest(kind == N_OSO)[functions].tolist()
    objects = sorted(set(owners) - {-1})
    names = {row: path.rpartition(b"/")[2] for row, path in zip(objects, symbols.names(ints(objects)))}
    return {address: names[row] for address, row in zip(symbols.address[functions].tolist(), owners) if row >= 0}
