"""Finds the x86_64 instructions that refer to the Mach header, which stays behind when the image shifts."""

import numpy as np

from ...columns import among, covering, distinct, ints, joined
from ...errors import RewriteError
from ...image.model import Image
from .. import scans
from ..functions import Functions
from ..holders.unwinding import read_compact
from ..instructions import References, Role
from .disassembly import MODRM_BASE_MASK, MODRM_RIP, disassemble
from .displacements import IMMEDIATE_SIZES, REL32, decoded_references


def header_references(image: Image) -> References:
    """A scan finds the few places that could be one, and decoding from the nearest known start decides."""
    base, header_end = image.base, image.base + len(image.command_bytes())
    sites, targets = scans.relative_hits(image, image.code_sections, base - REL32 - IMMEDIATE_SIZES[-1], header_end)
    is_candidate = image.read(sites - 1, "u1") & MODRM_BASE_MASK == MODRM_RIP
    sites, targets = sites[is_candidate], targets[is_candidate]

    known = image.function_starts
    if not len(known):
        known = joined([image.symbols.address[image.symbols.defined], base + read_compact(image).start])
    pieces = Functions.of(image, distinct(known))
    rows = distinct(pieces.index(sites))
    start, end = pieces.start[rows], pieces.end[rows]
    code = disassemble(image.data, image.file_offsets(start), start, end)
    found, _ = decoded_references(image, code, rows[covering(start, code.address)])
    found = found[(found.role > Role.SHORT_BRANCH) & (found.target >= base) & (found.target < header_end)]
    # A hit on the header's own address is too exact to be chance, so the decoder must have lost its way.
    unexplained = (targets + REL32 == base) & ~among(sites, np.sort(found.site))
    if unexplained.any():
        raise RewriteError(f"{image.describe(int(sites[unexplained][0]))} may or may not "
                           "refer to the Mach header. Link it with -headerpad 0x4000.")  # fmt: skip
    return found[among(found.site, ints(sites))]
