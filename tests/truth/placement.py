"""Where the linker put each piece of each object, according to its map."""

import re
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from .linked import Linked
from .objects import N_ALT_ENTRY, Object, Section, Symbol

_FILE = re.compile(r"^\[ *(\d+)\] (.*)$", re.MULTILINE)
_ROW = re.compile(r"^0x(\w+)\t0x\w+\t\[ *(\d+)\] (.*)$", re.MULTILINE)
_SECTION_LABEL = re.compile(r"ltmp\d+")
# Linkers pool or rebuild these by content, so a symbol in one says nothing about its neighbours.
_POOLED_TYPES = (0x2, 0x3, 0x4, 0x5, 0x6, 0x9, 0xA, 0xE)
_REBUILT = ("__eh_frame", "__compact_unwind", "__objc_imageinfo", "__llvm_addrsig")

Rows = dict[str, list[int]]


@dataclass
class Atom:
    """The bytes of an object from one symbol to the next."""

    start: int
    end: int
    symbols: list[Symbol]
    address: int | None = None
    """In the linked file, or None if it is not there."""

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def names(self) -> list[str]:
        return [symbol.name for symbol in self.symbols if not _SECTION_LABEL.fullmatch(symbol.name)]

    @property
    def is_attached(self) -> bool:
        """Whether its author told the linker to keep it right after the one before."""
        named = [symbol for symbol in self.symbols if not _SECTION_LABEL.fullmatch(symbol.name)]
        return bool(named) and all(symbol.flags & N_ALT_ENTRY for symbol in named)


class Placed:
    """One object's atoms, by section number."""

    def __init__(self, source: Object, rows: Rows, linked: Linked) -> None:
        self.source = source
        symbols = defaultdict(list)
        for symbol in source.symbols:
            symbols[symbol.section].append(symbol)
        self.atoms = {
            number: _divide(section, symbols[number])
            for number, section in enumerate(source.sections, 1)
            if is_copied(section)
        }
        self._starts = {number: [atom.start for atom in atoms] for number, atoms in self.atoms.items()}
        for number, atoms in self.atoms.items():
            _place(atoms, rows, source.is_divisible)
            _place_nameless(atoms[0], atoms[1:2], source.sections[number - 1], linked)

    def atom_at(self, section: int, address: int) -> Atom | None:
        if section not in self.atoms:
            return None
        return self.atoms[section][max(bisect_right(self._starts[section], address) - 1, 0)]

    def linked(self, section: int, address: int) -> int | None:
        atom = self.atom_at(section, address)
        return None if atom is None or atom.address is None else atom.address + address - atom.start

    def section_at(self, address: int) -> int:
        sections = enumerate(self.source.sections, 1)
        return next((number for number, s in sections if s.address <= address < s.address + s.size), 0)


class Placement:
    def __init__(self, objects: list[Object], link_map: Path, linked: Linked) -> None:
        text = link_map.read_text("latin-1").partition("# Dead Stripped Symbols:")[0]
        rows: dict[str, Rows] = defaultdict(lambda: defaultdict(list))
        for address, file, name in _ROW.findall(text):
            if (section := linked.section_at(int(address, 16), or_end=True)) and not linked.is_synthesized(section):
                rows[file][_plain(name)].append(int(address, 16))
        waiting = defaultdict(list)
        for source in objects:
            waiting[source.name].append(source)

        self.objects: list[Placed] = []
        for file, path in _FILE.findall(text.partition("# Sections:")[0]):
            if rows[file] and (namesakes := waiting[Path(path).name]):
                source = max(namesakes, key=lambda one: _likeness(one, rows[file]))
                namesakes.remove(source)
                self.objects.append(Placed(source, rows[file], linked))
        self._globals = {
            symbol.name: atom.address
            for placed in self.objects
            for atoms in placed.atoms.values()
            for atom in atoms
            for symbol in atom.symbols
            if symbol.is_global and atom.address is not None
        }

    def resolve(self, placed: Placed, index: int) -> int | None:
        """A symbol's linked address. None if it is imported, pooled, or made by the linker."""
        symbol = placed.source.symbols[index]
        return self._globals.get(symbol.name) if symbol.is_global else placed.linked(symbol.section, symbol.address)


def is_copied(section: Section) -> bool:
    is_kept = section.segment not in ("__DWARF", "__LLVM", "__LLVM_COV") and section.name not in _REBUILT
    return is_kept and section.flags & 0xFF not in _POOLED_TYPES


def _plain(name: str) -> str:
    """ld64 drops the suffix that ThinLTO gives to a promoted name."""
    return name.partition(".llvm.")[0]


def _likeness(source: Object, rows: Rows) -> tuple[int, int]:
    defined = {_plain(symbol.name) for symbol in source.symbols if symbol.section}
    return len(defined & rows.keys()), -len(defined)


def _divide(section: Section, symbols: list[Symbol]) -> list[Atom]:
    at: dict[int, list[Symbol]] = {section.address: []}
    for symbol in symbols:
        at.setdefault(symbol.address, []).append(symbol)
    bounds = [*sorted(at), section.address + section.size]
    return [Atom(start, end, at[start]) for start, end in pairwise(bounds)]


def _place(atoms: list[Atom], rows: Rows, is_divisible: bool) -> None:
    for atom in atoms:
        # A section's own label outlives a weak function that gave way. But lld lists it in place of a private name.
        is_private = all(name[0] in "lL" for name in atom.names)
        names = [symbol.name for symbol in atom.symbols] if is_private else atom.names
        listed = [rows[name].pop(0) for name in map(_plain, names) if rows.get(name)]
        atom.address = listed[0] if listed else None
    # A map leaves out some private labels. Such an atom is still beside the one that it cannot be parted from.
    for before, after in pairwise(atoms):
        if after.address is None and before.address is not None and (after.is_attached or not is_divisible):
            after.address = before.address + after.start - before.start
    for after, before in pairwise(reversed(atoms)):
        if before.address is None and after.address is not None and (after.is_attached or not is_divisible):
            before.address = after.address - (after.start - before.start)


def _place_nameless(head: Atom, following: list[Atom], section: Section, linked: Linked) -> None:
    """Bytes before a section's first symbol are in no map. They are found by content, where that is certain."""
    if head.address is not None or head.names or not section.data:
        return
    pattern = [re.escape(bytes([byte])) for byte in section.data[: head.end - head.start]]
    for relocation in section.relocations:
        if (at := relocation.address - head.start) < len(pattern):
            pattern[at : at + relocation.width] = [b"."] * relocation.width
    finder = re.compile(b"".join(pattern), re.DOTALL)
    if following and following[0].address is not None:
        if finder.match(linked.read(following[0].address - len(pattern), len(pattern))):
            head.address = following[0].address - len(pattern)
    elif not following and (output := linked.image.section(section.name)):
        matches = list(finder.finditer(linked.read(output.address, output.size)))
        head.address = output.address + matches[0].start() if len(matches) == 1 else None
