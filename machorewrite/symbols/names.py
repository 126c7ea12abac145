"""Finds the addresses that a user's lines mean: in the symbol table, the exports, a link map or a dSYM."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cached_property
from itertools import chain
from uuid import UUID

import numpy as np

from ..image.debug_file import DebugFiles
from ..image.identity import uuid_of
from ..image.model import Image
from ..inputs.link_map import LinkMap
from ..inputs.object_names import likeness, object_name
from ..inputs.order_file import Line
from ..macho.linkedit import Table
from ..macho.symbols import N_FUN, N_OSO, Symbols
from ..macho.trie import export_names, find_export
from ..support import shown
from ..support.columns import Ints, among, ints, latest
from ..support.records import record
from .maps import describes, stale_map

# Link-time optimization appends these, and they differ from one build to the next.
_SUFFIX_MARKS = (b".llvm.", b".__uniq.", b".Tgm")
_SUFFIX = re.compile(b"(?:" + b"|".join(map(re.escape, _SUFFIX_MARKS)) + b").*", re.DOTALL)
_MOST_SUGGESTED_FROM = 20_000


class Names:
    """Names as they were when the image was read, with their addresses at that time.

    A link map or dSYM is checked only once a name is looked up, so that a run with nothing left to do needs neither.
    """

    def __init__(self, image: Image, maps: Sequence[LinkMap] = (), debug_files: DebugFiles | None = None) -> None:
        self._image, self._maps, self._debug_files = image.as_read(), maps, debug_files

    def since_a_move(self) -> "Names":
        """Without a map or dSYM that describes the binary as it was before its code moved."""
        has_followed = self._debug_files and uuid_of(self._image) in self._debug_files.by_uuid
        return Names(self._image, (), self._debug_files if has_followed else None)

    @property
    def has_map(self) -> bool:
        return bool(self._maps)

    @property
    def symbol_addresses(self) -> Ints:
        return ints(self._table[1])

    def resolve(self, lines: Sequence[Line]) -> list[list[int]]:
        """The addresses for each line: none if it is unknown, several if static symbols share its name."""
        named = [line.name for line in lines if line.address is None]
        found = self._find(named) if named else {}
        if missing := [name for name in named if name not in found]:
            found |= self._find_loosely(missing)
        return [self._narrowed(line, found.get(line.name, [])) for line in lines]

    def suggest(self, name: bytes) -> list[str]:
        letters = set(name)
        similar = [other for other in dict.fromkeys(self._table[0]) if abs(len(other) - len(name)) <= 3]
        similar.sort(key=lambda other: len(letters.symmetric_difference(other)))
        return get_close_matches(shown(name), list(map(shown, similar[:_MOST_SUGGESTED_FROM])))

    def at(self, addresses: list[int]) -> list[bytes]:
        """The best name for each address, or none. A linker drops the labels that start with `l` or `L`."""
        best: dict[int, bytes] = {}
        for name, address in reversed(self._everything()):
            if address not in best or name[:1] not in b"lL":
                best[address] = name
        return [best.get(address, b"") for address in addresses]

    def object_of(self, address: int) -> bytes:
        return object_name(self._objects.get(address, [b""])[0]).short

    def _everything(self) -> list[tuple[bytes, int]]:
        exports = self._image.table(Table.EXPORTS)
        exported = self._image.base + self._image.exports.offsets
        is_covered = among(exported, np.sort(ints(self._table[1]))).all()
        only_exported = {} if is_covered else export_names(bytes(exports))
        return [*zip(*self._table), *((name, self._image.base + offset) for offset, name in only_exported.items())]

    @cached_property
    def _symbol_tables(self) -> list[Symbols]:
        debug_file = self._debug_files and self._debug_files.of(uuid_of(self._image), self._image.arch)
        return [self._image.symbols, *([debug_file.symbols] if debug_file else [])]

    @cached_property
    def _table(self) -> tuple[list[bytes], list[int]]:
        names, addresses = [], []
        for symbols in self._symbol_tables:
            names += symbols.names(symbols.defined)
            addresses += symbols.address[symbols.defined].tolist()
        return (names + self._map.names, addresses + self._map.addresses) if self._map else (names, addresses)

    @cached_property
    def _map(self) -> LinkMap | None:
        maps = [link_map for link_map in self._maps if link_map.arch in ("", self._image.arch)]
        found = next((link_map for link_map in maps if describes(link_map, self._image)), None)
        if maps and not found:
            raise stale_map(maps[0])
        return found

    def _find(self, names: list[bytes]) -> dict[bytes, list[int]]:
        wanted, found = set(names), dict[bytes, list[int]]()
        pairs = [pair for symbols in self._symbol_tables for pair in symbols.definitions_of(wanted)]
        for name, address in chain(pairs, zip(self._map.names, self._map.addresses) if self._map else ()):
            if name in wanted and address not in found.setdefault(name, []):
                found[name].append(address)
        if missing := [name for name in names if name not in found]:
            exports = bytes(self._image.table(Table.EXPORTS))
            for name in missing:
                if (export := find_export(exports, name)) and export.offset is not None:
                    found[name] = [self._image.base + export.offset]
        return found

    def _find_loosely(self, names: list[bytes]) -> dict[bytes, list[int]]:
        """Tries each name with the underscore that C names get, and without a link-time suffix."""
        stems = {name: _SUFFIX.sub(b"", name) for name in names}
        spellings = {name: [b"_" + name, stem, b"_" + stem] for name, stem in stems.items()}
        found = self._find(list({spelling for options in spellings.values() for spelling in options}))
        result = {}
        for name, options in spellings.items():
            candidates = [found.get(option) for option in options] + [self._by_stem.get(option) for option in options]
            if addresses := next(filter(None, candidates), None):
                result[name] = addresses
        return result

    @cached_property
    def _by_stem(self) -> dict[bytes, list[int]]:
        stems: dict[bytes, list[int]] = {}
        for name, address in zip(*self._table):
            if b"." in name and (stem := _SUFFIX.sub(b"", name)) != name and address not in stems.setdefault(stem, []):
                stems[stem].append(address)
        return stems

    def _narrowed(self, line: Line, addresses: list[int]) -> list[int]:
        """Where nothing records a function's object file, the prefix cannot rule it out."""
        if line.address is not None:
            return [line.address]
        if line.object:
            fits = {at: likeness(line.object, self._objects[at]) for at in addresses if at in self._objects}
            best = max([1, *fits.values()])
            addresses = [address for address in addresses if fits.get(address, best) == best]
        if line.hint is not None and line.hint in addresses:
            return [line.hint]
        return [] if line.needs_hint else addresses

    @cached_property
    def _objects(self) -> dict[int, list[bytes]]:
        """Identical functions of several objects can be folded into one."""
        pairs = zip(self._map.addresses, self._map.objects) if self._map else _debug_map_objects(self._image.symbols)
        objects: dict[int, list[bytes]] = {}
        for address, name in pairs:
            objects.setdefault(address, []).append(name)
        return objects


@record
class Original:
    """What the user's names and addresses refer to: the slice as it was read."""

    names: Names
    uuid: UUID | None
    chosen: list[str]
    """The slices of the file that this run works on."""


def _debug_map_objects(symbols: Symbols) -> list[tuple[int, bytes]]:
    kind = symbols.records["n_type"]
    functions = np.flatnonzero((kind == N_FUN) & (symbols.records["n_sect"] != 0))
    owners = latest(kind == N_OSO)[functions].tolist()
    objects = sorted(set(owners) - {-1})
    names = dict(zip(objects, symbols.names(ints(objects))))
    return [(address, names[row]) for address, row in zip(symbols.address[functions].tolist(), owners) if row >= 0]
