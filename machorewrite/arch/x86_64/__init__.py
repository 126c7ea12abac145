"""The `Cpu` for x86_64. A reference's site is its displacement; its form is the distance to the instruction's end."""

import numpy as np

from ...code import Functions, References, Role, Uses
from ...image.model import Image
from ...macho.commands import Section
from ...support.columns import Ints, Mask, ints, joined
from ..cpu import Decoded, Room
from .data_uses import header_references, possible_uses, references_to_pages
from .decoding import control, decode
from .displacements import CALL_REL32, IMMEDIATE_SIZES, JMP_REL32, REL8, REL32, guesses, possible_references
from .skimming import skim
from .slots import called_starts, slot_reads, stub_slots

__all__ = [
    "BRANCH_SIZE",
    "DATA_OFTEN_DECODES",
    "FILLER",
    "INSTRUCTION_ALIGNMENT",
    "NOP",
    "called_starts",
    "control",
    "decode",
    "header_references",
    "is_call",
    "is_linkable",
    "may_check_distance",
    "opens_like_code",
    "patch",
    "possible_targets",
    "possible_uses",
    "reach",
    "read_branches",
    "read_targets",
    "references_to_pages",
    "skim",
    "slot_reads",
    "starts_with_jump",
    "stub_slots",
    "table_targets",
    "targets_in_data",
    "write_branches",
]  # fmt: skip

INSTRUCTION_ALIGNMENT = 1
BRANCH_SIZE = 1 + REL32
FILLER, NOP = 0xCC, 0x90
DATA_OFTEN_DECODES = True
_ENDBR64, _FRAME_SETUP = 0xFA1E0FF3, 0xE5894855
_BLOCK, _LONGEST_BY_CHANCE = 1 << 19, 64


def possible_targets(image: Image, functions: Functions, doubtful: Mask, found: References) -> tuple[Ints, Ints]:
    possible = possible_references(image, functions, doubtful)
    loads = possible.target[possible.role == Role.LOAD]
    # One byte in twelve looks like a short branch. `found` has the real ones, or all where decoding failed.
    short = found.target[found.role == Role.SHORT_BRANCH]
    return joined([possible.target[possible.role != Role.SHORT_BRANCH], short]), joined(
        [loads + size for size in IMMEDIATE_SIZES]
    )


def targets_in_data(image: Image, section: Section) -> tuple[Ints, Ints]:
    """Nearly any bytes decode, so none count as likely code."""
    starts = np.arange(section.addr, section.end, _BLOCK)
    pieces = zip(starts[:, None], np.minimum(starts + _BLOCK + 1, section.end)[:, None])
    return joined([guesses(image, start, end, start).target for start, end in pieces]), ints()


def is_linkable(image: Image, functions: Functions, found: References) -> Mask:
    return found.form != REL8


def table_targets(image: Image, functions: Functions, decoded: Decoded, room: Room) -> Uses:
    """Its tables count from themselves, and the decoder or a scan reads those."""
    return Uses(ints(), ints())


def is_call(image: Image, sites: Ints) -> Mask:
    return image.read(sites - 1, "u1") == CALL_REL32


def may_check_distance(image: Image, functions: Functions) -> Mask:
    """The shape of the entries is evidence enough."""
    return np.ones(len(functions), bool)


def opens_like_code(image: Image, starts: Ints, ends: Ints) -> Mask:
    return (ends - starts > _LONGEST_BY_CHANCE) | (image.read(starts, "<u4") == _FRAME_SETUP)


def starts_with_jump(image: Image, starts: Ints) -> Mask:
    """Compilers fill each entry with traps, and pad a mere tail call with NOPs."""
    starts = starts + 4 * (image.read(starts, "<u4") == _ENDBR64)
    return (image.read(starts, "u1") == JMP_REL32) & (image.read(starts + BRANCH_SIZE, "<u2") == FILLER * 0x101)


def reach(references: References) -> Ints:
    return np.where(references.form == REL8, 1 << 7, (1 << 31) - 16)


def patch(image: Image, references: References) -> None:
    distance = references.target - references.site - references.form
    is_short = references.form == REL8
    image.write(references.site[is_short], "i1", distance[is_short])
    image.write(references.site[~is_short], "<i4", distance[~is_short])


def read_targets(image: Image, references: References) -> Ints:
    site = references.site
    return site + references.form + np.where(references.form == REL8, image.read(site, "i1"), image.read(site, "<i4"))


def read_branches(image: Image, sites: Ints) -> Ints:
    return np.where(image.read(sites, "u1") == JMP_REL32, sites + BRANCH_SIZE + image.read(sites + 1, "<i4"), -1)


def write_branches(image: Image, sites: Ints, targets: Ints) -> None:
    image.write(sites, "u1", np.full(len(sites), JMP_REL32))
    image.write(sites + 1, "<i4", targets - sites - BRANCH_SIZE)
