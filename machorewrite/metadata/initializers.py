"""The functions that dyld calls before `main`: pointer sections first, then `__init_offsets`."""

import numpy as np

from ..image.model import Image
from ..macho.commands import S_INIT_FUNC_OFFSETS, S_MOD_INIT_FUNC_POINTERS, Section
from ..macho.fixups.table import POINTER_SIZE
from ..support.columns import Ints, joined
from .interface import Fields, Metadata, Use


class InitializerOffsets(Metadata):
    use = Use.CALLS

    def __init__(self, image: Image) -> None:
        super().__init__(image)
        self.fields = [initializer_offsets(image)]


def initializer_offsets(image: Image) -> Fields:
    sites = joined([np.arange(s.addr, s.end - 3, 4) for s in image.sections if s.type == S_INIT_FUNC_OFFSETS])
    return Fields(sites, image.base + image.read(sites, "<u4"), "<u4", from_header=True, takes_address=False)


def initializers(image: Image) -> Ints:
    """In the order that they run. 0 stands for one that is not in this image."""
    return joined([entries_of(image, section) for section in initializer_sections(image)])


def initializer_sections(image: Image) -> list[Section]:
    kinds = (S_MOD_INIT_FUNC_POINTERS, S_INIT_FUNC_OFFSETS)
    return [section for kind in kinds for section in image.sections if section.type == kind]


def entries_of(image: Image, section: Section) -> Ints:
    if section.type == S_INIT_FUNC_OFFSETS:
        offsets = initializer_offsets(image)
        return offsets.target[(offsets.site >= section.addr) & (offsets.site < section.end)]
    rebases = image.fixups[image.fixups.is_rebase]
    slots = np.arange(section.addr, section.end - POINTER_SIZE + 1, POINTER_SIZE)
    return rebases.values_at(slots)
