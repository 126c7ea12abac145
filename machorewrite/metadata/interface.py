"""What every kind of metadata can do."""

from enum import Enum, auto
from typing import ClassVar, Self

import numpy as np

from ..image.addresses import AddressMap
from ..image.model import Image
from ..image.sections import in_sections
from ..support import SelfCheckError
from ..support.columns import Ints, distinct, joined
from ..support.records import record


@record
class Fields:
    """Numbers in a section that stand for an address by counting from themselves or from the Mach header."""

    site: Ints
    target: Ints
    dtype: str = "<i4"
    from_header: bool = False
    takes_address: bool = True
    """False if it describes or calls the function's instructions, so that it follows them past an entry thunk."""

    @classmethod
    def to_code(cls, image: Image, sites: Ints) -> Self:
        """32-bit relative pointers, less those that are null or reach data."""
        sites = distinct(sites)
        targets = sites + image.read(sites, "<i4")
        wanted = (targets != sites) & in_sections(targets, image.code_sections)
        return cls(sites[wanted], targets[wanted])

    def apply(self, image: Image, move: AddressMap) -> None:
        """The bytes at each site have moved already."""
        site, target = move(self.site), move.pointer(self.target) if self.takes_address else move(self.target)
        value = target - (image.base if self.from_header else site)
        changed = np.flatnonzero((site != self.site) | (target != self.target))
        image.write(site[changed], self.dtype, value[changed])
        if not np.array_equal(image.read(site, self.dtype), value):
            raise SelfCheckError("a relative pointer has lost its target")


class Use(Enum):
    """What becomes of the addresses that it holds."""

    DESCRIBES = auto()
    """Only tools and the unwinder read them."""
    POINTS = auto()
    """The program gets them, and they may be of data."""
    CALLS = auto()
    """The program gets them, and only a function's can be there."""


class Metadata:
    """It is read before a move, and applied once the bytes of the sections are in their new places."""

    use: ClassVar[Use] = Use.DESCRIBES

    def __init__(self, image: Image) -> None:
        self.image = image
        self.fields: list[Fields] = []
        """Its numbers that lie in sections. A kind that has nothing else need only fill this in."""

    def references(self) -> Ints:
        return joined([fields.target for fields in self.fields])

    def apply(self, move: AddressMap) -> None:
        for fields in self.fields:
            fields.apply(self.image, move)
