"""Finds every use that an image makes of its libraries, and those that cannot wait for a library to be loaded."""

from ...code.slot_reads import Access, SlotRead
from .finding import uses_of
from .model import Blocker, IsFunction, LazyImport, LibraryUses, Stub

__all__ = ["Access", "Blocker", "IsFunction", "LazyImport", "LibraryUses", "SlotRead", "Stub", "uses_of"]
