"""Finds file-backed room for new data at the end of a writable segment.

The segment usually ends in zero-fill. That is written out as zeros, so that what follows has a file offset equal to its
distance from the Mach header, which some launchers rely on.
"""

import numpy as np

from ..image.addresses import AddressMap
from ..image.model import PAGE_SIZE, Image
from ..image.sections import renumbering
from ..macho import commands
from ..macho.commands import SECTION_HEADER_SIZE, SEGMENT_COMMAND_SIZE, Section, Segment
from ..metadata import read_metadata
from ..support import RewriteError, located, shown
from ..support.columns import round_up
from .data_moves import follow_data, move_segments_up
from .header_space import make_header_room

_POINTER_ALIGN = 3
_LARGEST_ZERO_FILL = 512 << 20
_NOTABLE_ZERO_FILL = 1 << 20


def add_section(image: Image, segname: str, sectname: str, size: int, flags: int = commands.S_REGULAR) -> Section:
    segment = image.segment(segname)
    make_header_room(image, SECTION_HEADER_SIZE + (0 if segment else SEGMENT_COMMAND_SIZE))
    segment = segment or add_segment(image, segname, commands.VM_PROT_READ | commands.VM_PROT_WRITE)
    section = Section(sectname, segname, 0, 0, 0, _POINTER_ALIGN, flags=flags)
    place_last(image, segment, section, size)
    return section


def extend_section(image: Image, section: Section, size: int) -> None:
    """Unless it is last in its segment, it moves there. The caller knows that no code holds its address."""
    segment = next(segment for segment in image.segments if section in segment.sections)
    if section is segment.sections[0] and len(segment.sections) > 1:
        make_header_room(image, SECTION_HEADER_SIZE)
        with renumbering(image):
            segment.sections.insert(0, placeholder(section))
    old_address, old_offset, content = section.addr, section.offset, image.contents(section).copy()
    place_last(image, segment, section, section.size + size)
    if section.addr != old_address:
        image.data[old_offset : old_offset + len(content)] = 0
        image.contents(section)[: len(content)] = content
        move = AddressMap.sliding(old_address, old_address + len(content), section.addr - old_address)
        follow_data(image, read_metadata(image), move)


def placeholder(section: Section) -> Section:
    """Stands in for a segment's first section, because LLVM's tools take that section's address for the segment's."""
    return Section("__vacated", section.segname, section.addr, section.size, section.offset, section.align)


def add_segment(image: Image, name: str, protection: int) -> Segment:
    """An empty segment just before `__LINKEDIT`. The caller has made room for its command."""
    image.fixups = image.fixups  # Chains count the segments, so they must be written again.
    linkedit = image.linkedit
    others = [segment for segment in image.segments if segment is not linkedit]
    address = round_up(max(segment.end for segment in others), image.page_size)
    _resize(image, linkedit.fileoff, -linkedit.fileoff % image.page_size)
    # dyld insists on the flag for a segment of this name.
    flags = commands.SG_READ_ONLY if name == "__DATA_CONST" else 0
    segment = Segment(name, address, 0, linkedit.fileoff, 0, protection, protection, flags)
    image.commands.insert(image.commands.index(linkedit), segment)
    linkedit.vmaddr = max(linkedit.vmaddr, address)
    return segment


def place_last(image: Image, segment: Segment, section: Section, size: int) -> None:
    """Gives a section `size` bytes after all the others. One that is last already keeps its address."""
    end = max([segment.vmaddr, *(other.end for other in segment.sections)])
    is_last = section in segment.sections and section.end == end and section is segment.sections[-1]
    # After a gap, so that a pointer just past an array is never taken for one to this section.
    address = (
        section.addr if is_last else round_up(end + (end > segment.vmaddr), 1 << max(section.align, _POINTER_ALIGN))
    )
    _grow(image, segment, round_up(address + size, image.page_size) - segment.vmaddr)
    section.addr, section.size, section.offset = address, size, segment.fileoff + address - segment.vmaddr
    with renumbering(image):
        segment.sections[:] = [other for other in segment.sections if other is not section] + [section]


def _grow(image: Image, segment: Segment, size: int) -> None:
    image.fixups = image.fixups  # Decoded before any slot changes its file offset.
    earlier = [other for other in image.segments if image.base <= other.vmaddr < segment.vmaddr and other.vmsize]
    zero_fill = sum(other.vmsize - other.filesize for other in earlier) + min(size, segment.vmsize) - segment.filesize
    if zero_fill > _LARGEST_ZERO_FILL:
        raise RewriteError(f"{zero_fill >> 20:,} MiB of zero-fill would have to be written to the file, over the limit "
                           f"of {_LARGEST_ZERO_FILL >> 20}. Allocate large buffers at run time.")  # fmt: skip
    if zero_fill > _NOTABLE_ZERO_FILL:
        image.warnings.append(f"the file grows by {zero_fill >> 20:,} MiB of zeros, which were zero-fill before.")
    if size > segment.vmsize:
        size = segment.vmsize = segment.vmsize + _clear_addresses(image, segment, size - segment.vmsize)
    for other in earlier:
        _write_out(image, other, other.vmsize)
    _write_out(image, segment, max(size, segment.filesize))


def _clear_addresses(image: Image, segment: Segment, growth: int) -> int:
    """Returns how far the segment must grow, so that it leaves no hole before those that moved."""
    linkedit = image.linkedit
    later = [other for other in image.segments if other.vmaddr >= segment.end and other not in (segment, linkedit)]
    if any(other.vmaddr < segment.end + growth for other in later):
        growth = round_up(growth, max([PAGE_SIZE, *(1 << each.align for other in later for each in other.sections)]))
        with located(f"{shown(segment.segname)} is full"):
            move_segments_up(image, later, growth)
    linkedit.vmaddr = max(linkedit.vmaddr, segment.end + growth, *(other.end for other in later))
    return growth


def _write_out(image: Image, segment: Segment, filesize: int) -> None:
    """Extends the part of a segment that is in the file."""
    if not segment.filesize:
        before = [other for other in image.segments if other.vmaddr < segment.vmaddr]
        segment.fileoff = max(other.fileoff + other.filesize for other in before)
    old_end, end = segment.fileoff + segment.filesize, segment.fileoff + filesize
    following = min(other.fileoff for other in image.segments if other is not segment and other.fileoff >= old_end)
    _resize(image, old_end, max(end - following, 0), keep=segment)
    image.data[old_end:end] = 0
    segment.filesize = filesize


def _resize(image: Image, position: int, count: int, keep: Segment | None = None) -> None:
    """Inserts zeros into the file."""
    data = image.edit()
    if count:
        image.data = np.concatenate([data[:position], np.zeros(count, np.uint8), data[position:]])
        for segment in image.segments:
            if segment is not keep and segment.fileoff >= position:
                segment.fileoff += count
                for section in segment.sections:
                    section.offset += count if section.offset else 0
