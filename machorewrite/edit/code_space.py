"""Finds room for new code, below the first section."""

from itertools import accumulate

from ..arch import cpu_of
from ..image.model import Image
from ..image.section_kinds import LAZY_CODE
from ..image.sections import renumbering, unwind_section
from ..macho import commands, functions
from ..macho.commands import SECTION_HEADER_SIZE, Section
from ..macho.linkedit import Table
from ..support.columns import Buffer, distinct, ints, joined, octets, round_up
from .header_space import make_header_room
from .unwind_space import HEADER_RESERVE, grow_code_downward, lift_unwind_info, space_below, store_unwind_info

_ALIGN = 4
_CODE_FLAGS = commands.S_ATTR_PURE_INSTRUCTIONS | commands.S_ATTR_SOME_INSTRUCTIONS


def add_function(image: Image, size: int) -> int:
    """Returns its address. As part of the first code section, it is a function like any other to a later reorder."""
    return add_functions(image, [size])[0]


def add_functions(image: Image, sizes: list[int]) -> list[int]:
    *offsets, size = accumulate((round_up(size, 1 << _ALIGN) for size in sizes), initial=0)
    unwind_info = unwind_section(image)
    sections = sorted((s for s in image.first_segment.sections if s is not unwind_info), key=lambda s: s.addr)
    first = next((s for s in sections if not s.sectname.startswith(LAZY_CODE)), None)
    is_in_the_way = unwind_info and first and unwind_info.addr < first.addr
    if first and first is not sections[0] and (is_in_the_way or space_below(image, first) < size + (2 << _ALIGN)):
        first = None
    if first and first in image.code_sections and first.sectname in ("__text", "__startup_code"):
        make_header_room(image, 2 * HEADER_RESERVE, "new code", size + (2 << _ALIGN))
        content = image.contents(unwind_info).tobytes() if unwind_info and is_in_the_way else b""
        if unwind_info and content:
            lift_unwind_info(image, unwind_info)
        image.edit()
        old_start = first.addr
        grow_code_downward(image, first, (first.addr - size) >> _ALIGN << _ALIGN)
        if unwind_info and content:
            store_unwind_info(image, unwind_info, content)
        address, known = first.addr, [old_start]
    else:
        address, known = add_code_section(image, "__startup_code", size).addr, []
    addresses = [address + offset for offset in offsets]
    if len(starts := image.function_starts):
        starts = distinct(joined([starts, ints([*addresses, *known])]))
        image.tables[Table.FUNCTION_STARTS] = functions.write_function_starts(starts - image.base)
    return addresses


def add_code_section(image: Image, name: str, size: int) -> Section:
    make_header_room(image, SECTION_HEADER_SIZE + HEADER_RESERVE, "new code", size + (1 << _ALIGN))
    end = len(image.command_bytes()) + image.header_room
    section = Section(name, image.first_segment.segname, image.base + end, 0, end, _ALIGN, flags=_CODE_FLAGS)
    with renumbering(image):
        image.first_segment.sections.insert(0, section)
    grow_code_downward(image, section, (section.addr - size) >> _ALIGN << _ALIGN)
    return section


def write_function(image: Image, address: int, code: bytes) -> None:
    """Fills the room that `add_function` made."""
    write_bytes(image, address, code + bytes([cpu_of(image).FILLER]) * (-len(code) % (1 << _ALIGN)))


def write_bytes(image: Image, address: int, content: Buffer) -> None:
    offset = int(image.file_offsets(ints([address]))[0])
    image.edit()[offset : offset + len(content)] = octets(content)
