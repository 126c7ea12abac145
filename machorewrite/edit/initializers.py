"""Takes functions off the list that dyld calls before `main`, and puts them on it."""

from dataclasses import replace

import numpy as np

from ..image.model import Image
from ..image.sections import renumbering
from ..macho.commands import S_INIT_FUNC_OFFSETS, S_MOD_INIT_FUNC_POINTERS
from ..macho.fixups.table import POINTER_SIZE, Fixups, Kind
from ..metadata.initializers import entries_of, initializer_sections
from ..support import RewriteError
from ..support.columns import Ints, among, find, ints, joined
from .data_space import add_section, placeholder


def remove_initializer(image: Image, function: int) -> None:
    for section in initializer_sections(image):
        entries = entries_of(image, section)
        kept = np.flatnonzero(entries != function)
        if len(kept) == len(entries):
            continue
        width = section.size // len(entries)
        content = image.contents(section).reshape(-1, width)[kept].ravel()
        if section.type == S_MOD_INIT_FUNC_POINTERS:
            fixups, slots = image.fixups, section.addr + width * np.arange(len(entries))
            fixups = fixups[~among(fixups.address, slots[entries == function])]
            row = find(slots[kept], fixups.address)
            image.fixups = replace(fixups, address=np.where(row >= 0, section.addr + width * row, fixups.address))
        image.edit()
        image.contents(section)[:] = 0
        section.size = len(content)
        image.contents(section)[:] = content


def replace_initializers(image: Image, name: str, first: Ints, last: Ints, only_offsets: bool) -> None:
    """Gathers initializers as pointers in a new section, between `first` and `last`.

    A new pointer section runs after the others but before any `__init_offsets`, so those always have to move into it.
    """
    old = [
        section for section in initializer_sections(image) if section.type == S_INIT_FUNC_OFFSETS or not only_offsets
    ]
    moves = len(image.moves)
    targets = joined([first, *(entries_of(image, section) for section in old), last])
    if not targets.all():
        raise RewriteError("one of its initializers is bound by name, so they cannot be rearranged. Link it again.")
    section = add_section(image, "__DATA", name, len(targets) * POINTER_SIZE, S_MOD_INIT_FUNC_POINTERS)
    targets = image.moved(targets, moves)
    fixups, slots = image.fixups, ints(range(section.addr, section.end, POINTER_SIZE))
    image.fixups = Fixups.merged(fixups, Fixups.rows(slots, Kind.REBASE, targets, auth=image.function_auth))
    with renumbering(image):
        for segment in image.segments:
            for each in [each for each in segment.sections if each in old]:
                fixups = image.fixups
                image.fixups = fixups[(fixups.address < each.addr) | (fixups.address >= each.end)]
                image.contents(each)[:] = 0
                at = segment.sections.index(each)
                segment.sections[at : at + 1] = [placeholder(each)] if each.addr == segment.vmaddr else []
