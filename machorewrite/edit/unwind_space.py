"""Finds space inside `__TEXT` for a larger `__unwind_info`, and for code that grows downward."""

import numpy as np

from ..image.addresses import AddressMap
from ..image.encryption import coverable
from ..image.model import Image
from ..image.sections import sort_sections, unwind_section
from ..macho.commands import Section
from ..metadata.unwinding import Unwinding
from ..support import SelfCheckError
from ..support.columns import octets, round_up
from .header_space import header_end

# Left for whoever edits the load commands next: a signer, or install_name_tool.
HEADER_RESERVE = 32


def space_below(image: Image, section: Section) -> int:
    """The bytes just before a section that are free, or hold only `__unwind_info`, which can go elsewhere."""
    segment = next(segment for segment in image.segments if section in segment.sections)
    floor = segment.vmaddr
    if segment is image.first_segment:
        floor += header_end(image, HEADER_RESERVE)
    ignored = (section, unwind_section(image) if segment is image.first_segment else None)
    ends = [other.end for other in segment.sections if other not in ignored and other.addr <= section.addr]
    return max(section.addr - max([floor, *ends]), 0)


def grow_code_downward(image: Image, section: Section, start: int) -> None:
    growth = max(section.addr - start, 0)
    section.addr, section.offset, section.size = section.addr - growth, section.offset - growth, section.size + growth


def find_unwind_space(image: Image, section: Section, size: int, code_start: int) -> tuple[int, int] | None:
    """An address for `__unwind_info`, and how far `__eh_frame` must slide to clear it.

    `code_start` is where the lowest code will be.
    """
    segment = image.first_segment
    if section not in segment.sections:
        return (section.addr, 0) if size <= section.size else None
    sections, segment_end = coverable(image)
    others = [other for other in sections if other is not section]
    lowest = min([code_start, segment_end, *(other.addr for other in others)])
    later = [other for other in others if other.addr > section.addr]
    is_above_code = any(other.end <= section.addr for other in others) or not others
    if is_above_code and section.addr + size <= min([segment_end, *(other.addr for other in later)]):
        return section.addr, 0
    if is_above_code and [other.sectname for other in later] == ["__eh_frame"] and is_unreferenced(image, later[0]):
        slide = round_up(section.addr + size - later[0].addr, 8)
        if later[0].end + slide <= segment_end:
            return section.addr, slide
    tail = round_up(max((other.end for other in others), default=segment_end), 4)
    if tail + size <= segment_end:
        return tail, 0
    below = (lowest - size) // 8 * 8
    return (below, 0) if below >= image.base + header_end(image, HEADER_RESERVE) else None


def lift_unwind_info(image: Image, section: Section) -> None:
    """Empties the section, so that code may grow over its place."""
    image.edit()
    image.contents(section)[:] = 0
    if section in image.first_segment.sections:
        section.size = 0


def store_unwind_info(image: Image, section: Section, content: bytes) -> None:
    space = find_unwind_space(image, section, len(content), min(code.addr for code in image.code_sections))
    if not space:
        raise SelfCheckError("the room that was planned for __unwind_info is gone")
    address, slide = space
    if frames := image.section("__eh_frame") if slide else None:
        slide_frames(image, frames, slide)
    section.offset, section.addr, section.size = section.offset + address - section.addr, address, len(content)
    image.contents(section)[:] = octets(content)
    sort_sections(image, image.first_segment)


def is_unreferenced(image: Image, section: Section) -> bool:
    mentioned = np.concatenate([image.symbols.address, image.fixups.value])
    return not ((mentioned >= section.addr) & (mentioned < section.end)).any()


def slide_frames(image: Image, section: Section, distance: int) -> None:
    unwinding = Unwinding(image)
    move = AddressMap.sliding(section.addr, section.end, distance)
    content = image.contents(section).copy()
    image.contents(section)[:] = 0
    section.addr += distance
    section.offset += distance
    image.contents(section)[:] = content
    for fields in unwinding.fields:
        fields.apply(image, move)
