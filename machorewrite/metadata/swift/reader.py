"""Reads the same field of many Swift records at once."""

from functools import cached_property

import numpy as np

from ...code import Functions, scans
from ...image.model import Image
from ...macho.commands import Section
from ...support import MalformedError
from ...support.columns import Ints, Mask, among, expand, joined

WORD = 4


class Reader:
    def __init__(self, image: Image, functions: Functions) -> None:
        self.image, self.functions = image, functions

    def sections(self, *names: str) -> list[Section]:
        return [section for section in self.image.sections if section.sectname in names]

    def records(self, *names: str, size: int = WORD) -> Ints:
        """The address of each record in sections that are plain arrays."""
        return joined([np.arange(section.addr, section.end - size + 1, size) for section in self.sections(*names)])

    def u32(self, sites: Ints) -> Ints:
        return self.image.read(sites, "<u4")

    def u16(self, sites: Ints) -> Ints:
        return self.image.read(sites, "<u2")

    def follow(self, sites: Ints) -> Ints:
        """The targets of relative pointers, less the null ones."""
        values = self.image.read(sites, "<i4")
        return (sites + values)[values != 0]

    def direct(self, sites: Ints) -> Ints:
        """The same, for pointers whose low bits may mark them as indirect."""
        return self.follow(sites[self.u32(sites) % WORD == 0])

    def array(self, firsts: Ints, counts: Ints, stride: int) -> Ints:
        if counts.sum() * stride > len(self.image.data):
            raise MalformedError("Swift metadata counts more entries than the file has room for")
        owner, index = expand(counts)
        return firsts[owner] + stride * index

    def hits_function(self, sites: Ints) -> Mask:
        values = self.image.read(sites, "<i4")
        return (values != 0) & among(sites + values, self.functions.start)

    def sites_reaching(self, low: int, high: int) -> tuple[Ints, Ints]:
        """Every aligned word of data that could be a relative pointer into a range, and its target."""
        return scans.relative_hits(self.image, self._data_sections, low, high, step=WORD)

    @cached_property
    def _data_sections(self) -> list[Section]:
        return scans.data_sections(self.image)
