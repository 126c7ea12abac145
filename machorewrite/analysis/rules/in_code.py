"""Pins that the code itself calls for."""

import numpy as np

from ...arch.cpu import Ending
from ...code import NO_PARTNER, Role
from ...macho import eh_frame
from ...support.columns import Ints, Mask, among, distinct, ints, joined, latest, spans
from ..evidence import FEW_BYTES, Evidence
from ..pins import FREE, Pins, Reason

LONGEST_ASSEMBLY_FILE = 64 << 10
_ADRP_PAGE = 0x1000


def fixed_section(evidence: Evidence, pins: Pins) -> None:
    pins.pin(~evidence.functions.movable, Reason.SECTION)


def runtime_blob(evidence: Evidence, pins: Pins) -> None:
    """V8 finds its builtins by offset, and a FIPS module hashes itself."""
    pins.pin_ranges(*evidence.blobs.pinned, Reason.RUNTIME)


def unproved_page(evidence: Evidence, pins: Pins) -> None:
    pages = evidence.decoded.unproved_pages.target
    pins.pin_ranges(pages, pages + _ADRP_PAGE, Reason.PAGE)


def shared_adrp(evidence: Evidence, pins: Pins) -> None:
    pins.hold(evidence.decoded.unpatchable.target, Reason.SHARED_ADRP)


def doubtful(evidence: Evidence, pins: Pins) -> None:
    pins.pin(evidence.doubtful, Reason.DATA)


def beside_data(evidence: Evidence, pins: Pins) -> None:
    """Data goes on under later labels. The code after it may be run into, or own it as a prefix."""
    functions, doubtful = evidence.functions, evidence.doubtful
    if not doubtful.any():
        return
    calls = evidence.is_branch & evidence.hits_entry & ~doubtful[evidence.found.source]
    is_called = functions.mask(evidence.reached[calls])
    is_more = ~evidence.is_referenced & ~evidence.is_code
    is_data = doubtful | (is_more & (latest(doubtful) >= np.maximum(latest(~is_more), 0)))
    follows, precedes = np.roll(is_data & functions.abuts_next, 1), np.roll(doubtful, -1) & functions.abuts_next
    # For a function that is plainly called, its entry is all that must stay.
    pins.pin(precedes | (follows & ~is_called), Reason.BESIDE_DATA)
    pins.hold(functions.start[follows], Reason.BESIDE_DATA)


def reached_from_doubtful(evidence: Evidence, pins: Pins) -> None:
    """What is not patched must still reach its targets, if it is code after all."""
    frozen, found = evidence.frozen, evidence.found
    if frozen.any():
        rows = np.flatnonzero(frozen[found.source])
        possible = found[rows[~_is_by_chance(evidence, rows)]]
        targets, read = evidence.cpu.possible_targets(evidence.image, evidence.functions, frozen, possible)
        kept = pins.keeps_address.copy()
        pins.pin_at(read, Reason.FROM_DATA)
        # A read covers more than its first byte, and a hook must not change those either.
        pins.hold(joined([targets, read + 1]), Reason.FROM_DATA)
        if not evidence.image.is_x86_64:  # There, any byte may start an instruction of any kind.
            uses = possible[(possible.role > Role.SHORT_BRANCH) & (possible.role != Role.PAGE)]
            # A read, or a lone ADR of its middle, says nothing of the address of a function that has unwind rules.
            is_taker = (uses.partner != NO_PARTNER) | evidence.functions.starts_at(uses.target)
            taken = evidence.functions.holding(uses.target[is_taker & (uses.role != Role.LOAD)])
            pins.keeps_address = kept | taken | (evidence.functions.holding(uses.target) & ~evidence.is_unwound)


def _is_by_chance(evidence: Evidence, rows: Ints) -> Mask:
    """Which of these references are only data: they reach from what nothing runs into a distant compiled function.

    No relocation exists for a short reference, so a real one stays within its own source file.
    """
    found, doubtful = evidence.found[rows], evidence.doubtful
    is_data = doubtful & ~evidence.is_called & ~evidence.is_unwound
    is_data &= np.roll(evidence.decoded.ending == Ending.STOPS, 1)
    is_short = (found.role != Role.BRANCH) & (found.partner < 0)
    is_far = np.abs(found.target - found.site) > LONGEST_ASSEMBLY_FILE
    is_compiled = evidence.is_unwound & ~doubtful
    return is_data[found.source] & is_short & is_far & is_compiled[evidence.reached[rows]] & ~evidence.hits_entry[rows]


def landing_pad_base(evidence: Evidence, pins: Pins) -> None:
    """An exception table may count its landing pads from an address of its own, which is not patched."""
    image, unwinding = evidence.image, evidence.unwinding
    explicit = image.read(unwinding.lsda, "u1") != eh_frame.DW_EH_PE_OMIT
    field = unwinding.lsda[explicit] + 1
    pins.pin_at(joined([unwinding.lsda_function[explicit], field + image.read(field, "<i4")]), Reason.EXCEPTIONS)


def computed_jump(evidence: Evidence, pins: Pins) -> None:
    """Assembly that adds a private offset to a label can reach code that nothing else mentions."""
    functions, found = evidence.functions, evidence.found
    takes_address = (found.role == Role.ADDRESS) & evidence.in_movable
    by_hand = evidence.decoded.computes_jumps & (~evidence.is_unwound | functions.mask(found.source[takes_address]))
    if (by_hand & functions.movable).any():
        rows = takes_address & by_hand[found.source]
        pins.pin(functions.mask(evidence.reached[rows]), Reason.COMPUTED)
        is_entered = evidence.is_referenced | np.roll(pins.glued, 1)
        labels = joined([functions.start[by_hand], found.target[rows]])
        nearby = functions.overlapping(labels - LONGEST_ASSEMBLY_FILE, labels + LONGEST_ASSEMBLY_FILE)
        leads_in = (evidence.decoded.ending == Ending.FALLS_THROUGH) & np.roll(evidence.is_unwound, -1)
        is_loose = ~is_entered & ~evidence.is_unwound & ~(leads_in & (functions.size <= FEW_BYTES))
        pins.pin(is_loose & spans(len(functions), *nearby), Reason.COMPUTED)


def section_bounds(evidence: Evidence, pins: Pins) -> None:
    """A section's bound and a function can be one address. Code that takes both bounds may mean the former."""
    image = evidence.image
    taken = joined([evidence.decoded.addresses.target, image.fixups.value[image.fixups.is_rebase]])
    taken = distinct(taken[among(taken, distinct(ints([(s.addr, s.end) for s in image.sections]).ravel()))])
    for section in image.sections:
        if section.size and among(bounds := ints([section.addr, section.end]), taken).all():
            pins.pin_at(bounds, Reason.BOUNDS)
            pins.bounded.append(section)


def section_edge(evidence: Evidence, pins: Pins) -> None:
    """Nothing can be glued across the end of a section, so both sides stay."""
    functions, found = evidence.functions, evidence.found
    at_edge = pins.glued & ~functions.abuts_next
    abuts = at_edge & (functions.end == np.roll(functions.start, -1)) & (evidence.decoded.ending != Ending.CALLS)
    short = np.flatnonzero((found.role == Role.SHORT_BRANCH) & evidence.in_movable)
    crossing = short[functions.section[found.source[short]] != functions.section[evidence.reached[short]]]
    pins.pin(abuts | np.roll(abuts, 1) | functions.mask(found.source[crossing]), Reason.REACH)


def split_address(evidence: Evidence, pins: Pins) -> None:
    """An entry thunk would change the distance from a function's address to one inside or beside it."""
    inner = evidence.reached[(evidence.found.role == Role.ADDRESS) & ~evidence.hits_entry]
    is_split = evidence.functions.mask(joined([inner, evidence.gaps.function])) | evidence.is_pointed_into | pins.spaced
    pins.body = np.where(is_split & (pins.body == FREE), pins.entry, pins.body)
