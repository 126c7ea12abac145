"""One version of a slice, with the tables that every check needs."""

from .binary import Binary
from .fixups import Fixups
from .unwind import CompactUnwind, frame_fields


class Side:
    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        self.fixups = Fixups(binary)
        self.unwind = CompactUnwind(binary)
        self.frames = frame_fields(binary)
