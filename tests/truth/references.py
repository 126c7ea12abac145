"""What the truth is made of."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from .linked import Form, Linked

NOWHERE = -1
"""For a meaning: something that no function's move affects, such as a string or an import. For a base: zero."""


class Origin(IntEnum):
    """What says that a reference exists. From LISTING on, the assembler resolved it and left no relocation."""

    RELOCATION = 0
    LINKER = 1
    """It lies in a table or a stub that the linker made."""
    LISTING = 2
    """The assembler listed its site as an instruction."""
    UNWIND = 3
    """Its site is in a range that the object's unwind records call a function, and is not data-in-code."""
    FLOW = 4
    """Control reaches its site from a call, or from an instruction that has a relocation."""
    WHOLE = 5
    """Control reaches its site from a symbol, and every path from there decodes and ends. This is the weakest."""


class Reference(NamedTuple):
    """Its field must change by as much as `meaning` moves, less as much as `base` does."""

    site: int
    form: Form
    landing: int
    """The address that it yields."""
    meaning: int
    """The symbol that it was written against. The addend is the rest."""
    base: int
    origin: Origin
    needs_body: bool = False
    """It reads or describes the bytes there, so a branch left at an old entry will not do."""


@dataclass
class Truth:
    linked: Linked
    references: list[Reference] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """Where the objects and the linked file could not be reconciled. Any makes the test fail."""
    labels: dict[int, str] = field(default_factory=dict)
    code_sections: set[str] = field(default_factory=set)

    def describe(self, address: int) -> str:
        if address == NOWHERE:
            return "data"
        section = self.linked.section_at(address)
        if section is None:
            return f"{address:#x}"
        start = max((at for at in self.labels if section.address <= at <= address), default=section.address)
        return f"{address:#x} ({self.labels.get(start, section.name)[:70]}+{address - start:#x})"
