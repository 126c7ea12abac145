"""The checker's own reading of a slice and its tables."""

from .arrays import (
    NOTHING,
    Column,
    among,
    at_every_byte,
    column,
    distinct,
    holder,
    in_both,
    inside,
    joined,
    position,
    without,
)
from .binary import Binary, Section
from .fixups import Fixups
from .layout import PAGE, Layout, Ranges, delta
from .libraries import dyld_lazy_loads
from .unwind import CompactUnwind, frame_fields

__all__ = ["NOTHING", "PAGE", "Binary", "Column", "Layout", "Ranges", "Section", "Side", "among", "at_every_byte",
           "column", "delta", "distinct", "holder", "in_both", "inside", "joined", "position",
           "without"]  # fmt: skip


class Side:
    """One version of a slice, with the tables that every check needs."""

    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        self.fixups = Fixups(binary)
        self.unwind = CompactUnwind(binary)
        self.frames = frame_fields(binary)
        self.dyld_lazy_loads = dyld_lazy_loads(binary)
