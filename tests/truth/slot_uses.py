"""The instructions that read an import's GOT entry or class reference, by the relocations of the linked objects."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .linked import Linked
from .objects import Relocation, Section, read_inputs
from .placement import Placed, Placement

_ARM64_PAGEOFF, _ARM64_GOT_PAGEOFF, _X86_SIGNED, _X86_GOT = 4, 6, (1, 6, 7, 8), (3, 4)


class SlotUse(NamedTuple):
    name: str
    sites: frozenset[int]
    """The instruction on arm64 and the displacement on x86_64, with any that a linker's hint may move the work to."""


def slot_uses(binary: Path, link_map: Path, inputs: list[Path]) -> Iterator[SlotUse]:
    """Also for the symbols that the link defined, whose slots are no imports."""
    linked = Linked(binary)
    for placed in Placement(read_inputs(inputs), link_map, linked).objects:
        hints = {address: hint for hint in placed.source.hints for address in hint}
        classes = {
            relocation.address: placed.source.symbols[relocation.index].name
            for section in placed.source.sections
            if section.name == "__objc_classrefs"
            for relocation in section.relocations
            if relocation.is_external
        }
        for number, section in enumerate(placed.source.sections, 1):
            for relocation in section.relocations if section.is_code else ():
                at = relocation.address
                name = _name(placed, section, relocation, classes, linked.is_arm64)
                if name and (site := placed.linked(number, at)) is not None:
                    is_intact = not linked.is_arm64 or linked.word(site) >> 22 == section.integer(at, 4) >> 22 & 0x3FF
                    group = (at,) if is_intact else hints.get(at, (at,))
                    yield SlotUse(name, frozenset(site + other - at for other in group))


def _name(placed: Placed, section: Section, relocation: Relocation, classes: dict[int, str], is_arm64: bool) -> str:
    symbol = placed.source.symbols[relocation.index] if relocation.is_external else None
    if relocation.kind in ((_ARM64_GOT_PAGEOFF,) if is_arm64 else _X86_GOT):
        return symbol.name
    if symbol and symbol.section and relocation.kind in ((_ARM64_PAGEOFF,) if is_arm64 else _X86_SIGNED):
        addend = 0 if is_arm64 else section.integer(relocation.address, 4)
        return classes.get(symbol.address + addend, "")
    return ""
