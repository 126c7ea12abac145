"""Everything but instructions that holds an address. A reorder, a shift and a data move all go through this list.

It may import `arch` and every layer below.
"""

from ..image.model import Image
from ..support.columns import Ints, joined
from . import tables
from .exports import Exports
from .initializers import InitializerOffsets
from .interface import Metadata, Use
from .objc import RelativeMethods
from .swift import SwiftRecords
from .unwinding import Unwinding

KINDS: list[type[Metadata]] = [
    InitializerOffsets, RelativeMethods, SwiftRecords, tables.Pointers, tables.Symbols, tables.EntryPoints,
    tables.FunctionStarts, tables.DataInCode, tables.Variants, tables.DyldLazyLoads, tables.StaleTables, Exports,
    Unwinding,
]  # fmt: skip
"""`Unwinding` is last, as making room for its table can shift the image, and that reads the rest again."""


def read_metadata(image: Image, known: Metadata | None = None) -> list[Metadata]:
    return [known if isinstance(known, kind) else kind(image) for kind in KINDS]


def pointers_in(metadata: list[Metadata]) -> Ints:
    """The addresses that it gives the program."""
    return joined([kind.references() for kind in metadata if kind.use != Use.DESCRIBES])
