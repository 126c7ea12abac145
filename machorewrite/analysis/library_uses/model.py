"""How one image uses one library."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...code.slot_reads import SlotRead

IsFunction = Callable[[int, bytes], bool | None]
"""Given an ordinal and a name: whether the library exports it from code. None if the library is not at hand."""


class Blocker(NamedTuple):
    """One thing that cannot wait for the library."""

    code: str
    symbol: bytes
    """Empty if it is about the whole library or image."""
    reason: str
    """Whole sentences, which name the symbol and end with what to do."""


class Stub(NamedTuple):
    """An entry of a section of stubs: `adrp x16; ldr x16; br x16`, `nop; ldr x16; br x16` or `jmp *slot(%rip)`."""

    address: int
    size: int
    slot: int


@dataclass
class LazyImport:
    """A name and an addend. Every slot that is bound to them is in `slots` or in `pointers`."""

    name: bytes
    addend: int = 0
    may_be_missing: bool = False
    is_function: bool = False
    """Proved, so a stub may stand for it."""
    slots: list[int] = field(default_factory=list)
    """The GOT entries, lazy pointers and class references, which only code reads."""
    stubs: list[Stub] = field(default_factory=list)
    calls: list[SlotRead] = field(default_factory=list)
    """x86_64 calls and jumps through a slot, outside the stubs."""
    pointers: list[int] = field(default_factory=list)
    """Slots in static data. If there are any, its stub is its address everywhere, and `loads` is empty."""
    loads: list[SlotRead] = field(default_factory=list)
    """Every other instruction that reads one of `slots`, or forms its address."""


@dataclass
class LibraryUses:
    ordinal: int
    imports: list[LazyImport] = field(default_factory=list)
    """Their uses in code are complete only if there are no blockers."""
    blockers: list[Blocker] = field(default_factory=list)
