"""Moves data: one section that must grow, or the segments that are in its way."""

from dataclasses import replace

import numpy as np

from ..columns import among, distinct, ints, joined
from ..errors import RewriteError, SelfCheckError
from ..image.addresses import AddressMap
from ..image.model import Image
from ..macho.commands import VM_PROT_EXECUTE, Section, Segment
from ..macho.fixups import Fixups
from ..text import shown
from . import scans
from .holders.tables import Tables
from .instructions import cpu_of

# Unwind tables, exception tables, Swift and Objective-C all reach into these in ways that cannot all be found.
_RUNTIME_SEGMENTS = ("__DATA", "__AUTH", "__OBJC")


def refuse_held_bounds(image: Image, section: Section) -> None:
    """A reader built on `section$start$` would go on seeing only the old records."""
    low, high, fixups = section.addr, max(section.end, section.addr + 1), image.fixups
    is_outside = (fixups.address < low) | (fixups.address >= high)
    pointers = fixups.address[fixups.is_rebase & is_outside & (fixups.value >= low) & (fixups.value < high)]
    if len(sites := joined([pointers, cpu_of(image).possible_uses(image, low, high)])):
        raise RewriteError(
            f"{image.describe(int(sites[0]))} holds the address of {shown(section.label)}, and would not see a new "
            "record. Find the section with getsectiondata, or choose another with --section."
        )


def follow_data(image: Image, move: AddressMap) -> None:
    """Updates fixups, symbols and exports."""
    Tables.of(image).apply(image, move)
    image.fixups = Fixups.merged(image.fixups)


def move_segments_up(image: Image, segments: list[Segment], distance: int) -> None:
    """Only their addresses change, by whole pages. Refuses unless every reference into them is proved."""
    low, high = min(segment.vmaddr for segment in segments), max(segment.end for segment in segments)
    if fixed := [s for s in segments if s.initprot & VM_PROT_EXECUTE or s.segname.startswith(_RUNTIME_SEGMENTS)]:
        raise RewriteError(f"{shown(fixed[0].segname)} follows it and cannot move. Choose the last data segment.")
    cpu = cpu_of(image)
    references, unproved = cpu.references_to_pages(image, low, high)
    sections = [section for segment in segments for section in segment.sections]
    data = scans.data_sections(image)
    named = distinct(joined([image.symbols.address[image.symbols.defined], ints([s.addr for s in sections])]))
    inward, target = scans.relative_hits(image, [s for s in data if s not in sections], low, high, step=4)
    outward, reached = scans.relative_hits(image, [s for s in data if s in sections], image.base, low, step=4)
    too_far = references.site[np.abs(references.target + distance - references.site) > cpu.reach(references)]
    starts = distinct(joined([named, image.function_starts]))
    if len(sites := joined([unproved, too_far, inward[among(target, named)], outward[among(reached, starts)]])):
        raise RewriteError(f"{shown(segments[0].segname)} follows it and cannot move: {image.describe(int(sites[0]))} "
                           "may be a reference that cannot be patched. Link the records' section in.")  # fmt: skip
    follow_data(image, AddressMap.sliding(low, high + 1, distance))
    for segment in segments:
        segment.vmaddr += distance
    for section in sections:
        section.addr += distance
    cpu.patch(image, references := replace(references, target=references.target + distance))
    if (cpu.read_targets(image, references) != references.target).any():
        raise SelfCheckError("a reference into a moved segment has lost its target")
    image.notes.append(f"moved {', '.join(shown(segment.segname) for segment in segments)} up by {distance:#x}")
