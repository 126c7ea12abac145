"""Finds the x86_64 instructions that refer to the Mach header, or to a range of data.

A scan finds the few places that could be one, and decoding from the nearest known start decides.
"""

from ...code import Functions, References, Role, scans
from ...image.model import Image
from ...image.sections import read_compact
from ...support import RewriteError
from ...support.columns import Ints, among, covering, distinct, joined, within
from ..mach_header import is_biased, is_in_trampoline
from .disassembly import MODRM_BASE_MASK, MODRM_RIP, disassemble
from .displacements import IMMEDIATE_SIZES, REL32, decoded_references


def header_references(image: Image) -> References:
    found, sites, _ = _search(image, image.base, image.base + len(image.command_bytes()))
    sites = sites[~is_in_trampoline(image, sites)]
    # A hit on the header's own address is too exact to be chance, so the decoder must have lost its way.
    if len(unexplained := sites[sites + REL32 + image.read(sites, "<i4") == image.base]):
        raise RewriteError(f"{image.describe(int(unexplained[0]))} may or may not refer to the Mach header. "
                           "Link it with -headerpad 0x4000.")  # fmt: skip
    biased = is_biased(found.target - image.base, found.role == Role.ADDRESS, found.source)
    return found[~biased & ~is_in_trampoline(image, found.site)]


def references_to_pages(image: Image, low: int, high: int) -> tuple[References, Ints]:
    found, _, undecoded = _search(image, low, high)
    return found, undecoded


def possible_uses(image: Image, low: int, high: int) -> Ints:
    found, _, undecoded = _search(image, low, high)
    target = undecoded + REL32 + image.read(undecoded, "<i4")
    return joined([found.site, undecoded[(target >= low) & (target < high)]])


def _search(image: Image, low: int, high: int) -> tuple[References, Ints, Ints]:
    """The references into a range, the other hits, and those of them that lie where decoding stopped short."""
    sites, _ = scans.relative_hits(image, image.code_sections, low - REL32 - IMMEDIATE_SIZES[-1], high - REL32)
    sites = sites[image.read(sites - 1, "u1") & MODRM_BASE_MASK == MODRM_RIP]
    known = image.function_starts
    if not len(known):
        known = joined([image.symbols.address[image.symbols.defined], image.base + read_compact(image).start])
    pieces = Functions.of(image, distinct(known))
    rows = distinct(pieces.index(sites))
    start, end = pieces.start[rows], pieces.end[rows]
    code = disassemble(image.data, image.file_offsets(start), start, end)
    found = decoded_references(image, code, rows[covering(start, code.address)])
    found = found[(found.role > Role.SHORT_BRANCH) & among(found.site, sites)]
    others = sites[~among(sites, found.site)]
    is_decoded = within(others, code.address, code.end)
    return found[(found.target >= low) & (found.target < high)], others, others[~is_decoded]
