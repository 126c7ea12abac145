"""Moves data: one section that must grow, or the segments that are in its way."""

from dataclasses import replace

import numpy as np

from ..arch import cpu_of
from ..code import scans
from ..image.addresses import AddressMap
from ..image.model import Image
from ..image.section_kinds import INERT_SEGMENTS
from ..image.sections import in_sections
from ..macho.commands import MH_PIE, VM_PROT_EXECUTE, Section, Segment
from ..macho.fixups.table import Fixups
from ..metadata import read_metadata
from ..metadata.interface import Metadata
from ..support import RewriteError, SelfCheckError, shown
from ..support.columns import Ints, among, at_every_byte, distinct, ints, joined

# Unwind tables, exception tables, Swift and Objective-C all reach into these in ways that cannot all be found.
_RUNTIME_SEGMENTS = ("__DATA", "__AUTH", "__OBJC")
# Wherever -rename_section put them, these hold distances to other sections, or are found by their distance.
_RELATIVE_SECTIONS = ("__swift", "__const", "__objc_methlist", "__gcc_except_tab", "__eh_frame", "__unwind_info",
                      "__init_offsets", "__thread_", "__dof_")  # fmt: skip


def refuse_held_bounds(image: Image, section: Section) -> None:
    """A reader built on `section$start$` would go on seeing only the old records."""
    low, high = section.addr, max(section.end, section.addr + 1)
    # A large table can hit one address by chance. It hits both only with a run of one number.
    data = scans.data_sections(image)
    starts, ends = (scans.relative_hits(image, data, at, at + 1, step=4)[0] for at in (low, section.end))
    is_pair = np.isin(image.read(starts, "<i4"), image.read(ends, "<i4"), invert=True) & bool(len(ends))
    sites = joined([_uses(image, low, high), starts[is_pair]])
    if len(sites := sites[(sites < low) | (sites >= section.end)]):
        raise RewriteError(
            f"{image.describe(int(sites[0]))} holds the address of {shown(section.label)}, and would not see a new "
            "record. Find the section with getsectiondata, or choose another with --section."
        )


def _uses(image: Image, low: int, high: int) -> Ints:
    """The pointers and instructions that may give an address in a range."""
    fixups = image.fixups
    pointers = fixups.address[fixups.is_rebase & (fixups.value >= low) & (fixups.value < high)]
    return joined([pointers, cpu_of(image).possible_uses(image, low, high), _absolute_hits(image, low, high)])


def _absolute_hits(image: Image, low: int, high: int) -> Ints:
    """A program that never slides need not list its pointers."""
    if not image.is_executable or image.header.flags & MH_PIE:
        return ints()
    words = [(s, at_every_byte(image.contents(s), "<u8")) for s in image.sections if len(image.contents(s)) >= 8]
    sites = joined([section.addr + np.flatnonzero((values >= low) & (values < high)) for section, values in words])
    return sites[~among(sites, image.fixups.address)]


def follow_data(image: Image, metadata: list[Metadata], move: AddressMap) -> None:
    for kind in metadata:
        kind.apply(move)
    image.fixups = Fixups.merged(image.fixups)


def move_segments_up(image: Image, segments: list[Segment], distance: int) -> None:
    """Only their addresses change, by whole pages. Refuses unless every reference into them is proved."""
    low, high = min(segment.vmaddr for segment in segments), max(segment.end for segment in segments)
    if fixed := [s for s in segments if s.initprot & VM_PROT_EXECUTE or s.segname.startswith(_RUNTIME_SEGMENTS)]:
        raise RewriteError(f"{shown(fixed[0].segname)} follows it and cannot move. Choose the last data segment.")
    sections = [section for segment in segments for section in segment.sections]
    if relative := [section for section in sections if section.sectname.startswith(_RELATIVE_SECTIONS)]:
        raise RewriteError(f"{shown(relative[0].label)} follows it and cannot move: it is tied to the code by "
                           f"distances. Choose --section in a new segment, or link it before __DATA.")  # fmt: skip
    cpu = cpu_of(image)
    references, unproved = cpu.references_to_pages(image, low, high + 1)
    too_far = references.site[np.abs(references.target + distance - references.site) > cpu.reach(references)]
    if len(sites := joined([unproved, too_far, _unexplained(image, sections, low, high)])):
        raise RewriteError(f"{shown(segments[0].segname)} follows it and cannot move: {image.describe(int(sites[0]))} "
                           "may be a reference that cannot be patched. Choose --section in a new segment.")  # fmt: skip
    metadata = read_metadata(image)
    for segment in segments:
        segment.vmaddr += distance
    for section in sections:
        section.addr += distance
    follow_data(image, metadata, AddressMap.sliding(low, high + 1, distance))
    cpu.patch(image, references := replace(references, target=references.target + distance))
    if (cpu.read_targets(image, references) != references.target).any():
        raise SelfCheckError("a reference into a moved segment has lost its target")
    image.notes.append(f"moved {', '.join(shown(segment.segname) for segment in segments)} up by {distance:#x}")


def _unexplained(image: Image, sections: list[Section], low: int, high: int) -> Ints:
    """The sites that may tie these sections to what stays behind."""
    data = scans.data_sections(image)
    inward, target = scans.relative_hits(image, [s for s in data if s not in sections], low, high, step=4)
    starts = distinct(joined([image.symbols.address[image.symbols.defined], image.function_starts]))
    # Only tools read the inert segments, so a hit in the middle of one is chance.
    is_read = in_sections(target, [section for section in sections if section.segname not in INERT_SEGMENTS])
    is_inside = is_read | among(target, starts)
    outward, reached = scans.relative_hits(image, [s for s in data if s in sections], image.base, low, step=4)
    # An address on the border may be the end of an array on one side, or count from an array on the other.
    last_end = max((section.end for section in image.sections if section.addr < low), default=low)
    border = _uses(image, min(last_end + 1, low), low + (last_end == low)) if last_end + 1 != low else ints()
    return joined([inward[is_inside], outward[among(reached, starts)], border, _absolute_hits(image, low, high + 1)])
