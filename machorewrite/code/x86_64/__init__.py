"""The `Cpu` for x86_64. A reference's site is its displacement; its form is the distance to the instruction's end."""

import numpy as np

from ...columns import Ints, Mask, joined
from ...image.model import Image
from ..functions import Functions
from ..instructions import References, Role
from ..pins import Pins, Reason
from .data_uses import header_references, possible_uses, references_to_pages
from .decoding import decode
from .disassembly import disassemble
from .displacements import IMMEDIATE_SIZES, JMP_REL32, REL8, REL32, decoded_references, possible_references

__all__ = ["BRANCH_SIZE", "DATA_OFTEN_DECODES", "FILLER", "INSTRUCTION_ALIGNMENT", "branch_targets",
           "decode", "header_references", "patch", "pin_possible_targets", "possible_uses",
           "reach", "read_branches", "read_targets", "references_to_pages", "write_branches"]  # fmt: skip

INSTRUCTION_ALIGNMENT = 1
BRANCH_SIZE = 1 + REL32
FILLER = 0xCC
DATA_OFTEN_DECODES = True


def pin_possible_targets(image: Image, functions: Functions, doubtful: Mask, found: References, pins: Pins) -> None:
    possible = possible_references(image, functions, doubtful)
    loads = possible.target[possible.role == Role.LOAD]
    pins.pin_at(joined([loads + size for size in IMMEDIATE_SIZES]), Reason.FROM_DATA)
    pins.hold(possible.target, Reason.FROM_DATA)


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


def branch_targets(image: Image, functions: Functions) -> Ints:
    code = disassemble(image.data, image.file_offsets(functions.start), functions.start, functions.end)
    found, _ = decoded_references(image, code, functions.index(code.address))
    return found.target[found.role <= Role.SHORT_BRANCH]
