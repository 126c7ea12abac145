"""Moves a whole image up from its Mach header, to make room behind the load commands."""

from dataclasses import replace

from ..analysis import offsets, runtimes
from ..arch import cpu_of
from ..arch.cpu import Cpu
from ..arch.mach_header import names_header
from ..code import Functions, References, scans
from ..image import identity
from ..image.addresses import AddressMap
from ..image.model import PAGE_SIZE, Image
from ..image.section_kinds import executable_sections, is_custom
from ..metadata import read_metadata
from ..metadata.interface import Metadata
from ..support import RewriteError, SelfCheckError, located, shown
from ..support.columns import round_up


def plan_shift(image: Image, at_least: int, purpose: str) -> tuple[int, References]:
    """The distance, and the instructions that refer to the Mach header. Refuses a shift that cannot be proved right."""
    distance = _distance(image, at_least)
    with located(f"no room for {purpose}, and the image cannot shift"):
        runtimes.refuse_immovable(image)
        cpu = cpu_of(image)
        to_header = cpu.header_references(image)
        _refuse_unpatchable(image, cpu, round_up(at_least, PAGE_SIZE) + PAGE_SIZE)
        if (to_header.site + distance - image.base > cpu.reach(to_header)).any():
            raise RewriteError(
                "the Mach header would be out of an instruction's reach. Link it with -headerpad 0x4000."
            )
    return distance, to_header


def _distance(image: Image, at_least: int) -> int:
    return round_up(at_least, max(PAGE_SIZE, *(1 << section.align for section in image.sections), 0))


def _refuse_unpatchable(image: Image, cpu: Cpu, padding: int) -> None:
    """Scans find what may tie data to the Mach header, and a scan's hits are never patched."""

    def refuse(what: str) -> None:
        raise RewriteError(f"{what} the Mach header. Link it with -headerpad {padding:#x}.")

    data = scans.data_sections(image)
    if len(sites := scans.relative_hits(image, data, image.base, image.base + 1, step=4)[0]):
        refuse(f"{image.describe(int(sites[0]))} may be a relative pointer to")
    if image.code_sections and len(sites := offsets.from_header(image, Functions.of(image))[0]):
        refuse(f"{image.describe(int(sites[0]))} may be a function's distance from")
    for section in filter(is_custom, executable_sections(image.segments)):
        if section in data and names_header(cpu.targets_in_data(image, section)[0] - image.base).any():
            refuse(f"{shown(section.label)} may hold code that refers to")


def shift(image: Image, at_least: int, purpose: str) -> AddressMap:
    """Moves everything but the Mach header and load commands up by whole pages.

    Distances between sections stay the same, so only what counts from the header, or refers to it, changes.
    """
    return shift_as_planned(image, at_least, purpose, plan_shift(image, at_least, purpose)[1], read_metadata(image))


def shift_as_planned(
    image: Image, at_least: int, purpose: str, to_header: References, metadata: list[Metadata]
) -> AddressMap:
    """For a caller that has read the image as it is now, and has a plan for this distance or a longer one."""
    cpu, base, distance = cpu_of(image), image.base, _distance(image, at_least)
    first = len(image.command_bytes()) + image.header_room
    move = AddressMap.sliding(base + len(image.command_bytes()), 1 << 56, distance)
    to_header = replace(to_header, site=move(to_header.site), partner=move(to_header.partner))
    fixups = image.fixups  # Decoded now, while the slots are where the tables say.
    # An array's address less its first index can lie anywhere. Only the header and the place after it have a name.
    is_biased = fixups.is_rebase & (fixups.value < move.start[0]) & ~names_header(fixups.value - base)

    image.insert_zeros(first, distance)
    _shift_commands(image, distance)
    cpu.patch(image, to_header)
    for kind in metadata:
        kind.apply(move)
    image.fixups = replace(image.fixups, value=image.fixups.value + distance * is_biased)
    identity.record_move(image, move)
    image.copies = image.copies.moved(move)
    if (cpu.read_targets(image, to_header) != to_header.target).any():
        raise SelfCheckError("a reference to the Mach header was lost in the shift")
    image.notes.append(f"shifted every address up by {distance:#x} to make room for {purpose}")
    return move


def _shift_commands(image: Image, distance: int) -> None:
    text = image.first_segment
    for segment in image.segments:
        if segment is text:
            segment.vmsize += distance
            segment.filesize += distance
        elif segment.vmaddr >= text.vmaddr:
            segment.vmaddr += distance
            segment.fileoff += distance if segment.fileoff else 0
        for section in segment.sections:
            section.addr += distance
            section.offset += distance if section.offset else 0
