"""Numbers in a section that stand for an address by counting from themselves or from the Mach header."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...columns import Ints
from ...image.addresses import AddressMap
from ...image.model import Image


@dataclass(frozen=True)
class Fields:
    site: Ints
    target: Ints
    dtype: str = "<i4"
    from_header: bool = False
    takes_address: bool = True
    """False if it describes or calls the function's instructions, so that it follows them past a kept entry."""

    @classmethod
    def relative(cls, image: Image, sites: Ints) -> Self:
        """32-bit relative pointers, less the null ones."""
        values = image.read(sites, "<i4")
        return cls(sites[values != 0], (sites + values)[values != 0])

    def after(self, move: AddressMap) -> tuple[Ints, Ints]:
        return move(self.site), move.pointer(self.target) if self.takes_address else move(self.target)

    def apply(self, image: Image, move: AddressMap) -> None:
        """The bytes at each site have moved already."""
        site, target = self.after(move)
        changed = np.flatnonzero((site != self.site) | (target != self.target))
        image.write(site[changed], self.dtype, (target - (image.base if self.from_header else site))[changed])

    def holds(self, image: Image, move: AddressMap) -> bool:
        site, target = self.after(move)
        return np.array_equal(image.read(site, self.dtype) + (image.base if self.from_header else site), target)
