"""Decides what can move: finds every reference to code, glues what belongs together, and pins the rest."""

import re
from dataclasses import dataclass

import numpy as np

from ..background import Background
from ..columns import Column, Ints, Mask, among, distinct, ints, joined, latest, spans
from ..errors import RewriteError
from ..image.imports import stubs
from ..image.model import Image
from . import runtimes, scans
from .functions import Functions
from .holders.fields import Fields
from .holders.metadata import metadata_fields
from .holders.tables import Tables, data_in_code, initializer_offsets
from .holders.unwinding import Unwinding
from .instructions import Cpu, Decoded, Ending, References, Role, cpu_of
from .pins import FREE, Pins, Reason

# Assembly shares code between neighbours. A branch into the middle of anything farther away is not believed.
_FARTHEST_SHARED_CODE = 1 << 20
_LONGEST_ASSEMBLY_FILE = 64 << 10
_NEVER_RETURN = re.compile(
    rb"_(abort|_?exit|_?longjmp|siglongjmp|pthread_exit|errx?|__stack_chk_fail|__assert_rtn|_Unwind_Resume"
    rb"|__cxa_(throw|rethrow|bad_\w+|call_unexpected|throw_bad_array_new_length)|objc_exception_(re)?throw"
    rb"|objc_terminate|_ZSt9terminatev|_Z\w*\d+__throw_\w+|_Z\w*__libcpp_verbose_abort\w*)"
)


@dataclass(frozen=True)
class Analysis:
    cpu: Cpu
    functions: Functions
    pins: Pins
    references: References
    """Only those that are certainly instructions, so that they may be patched."""
    reached: Ints
    """For each reference, the function that holds its target, or -1."""
    fields: list[Fields]
    tables: Tables
    unwinding: Unwinding
    used_end: Ints
    holds_data: Mask
    is_table: Mask
    is_pointed_to: Mask
    ending: Column


def refuse_undividable(image: Image) -> None:
    runtimes.refuse_private_offsets(image)
    runtimes.refuse_immovable(image)
    if not len(image.function_starts) or not image.code_sections:
        raise RewriteError(
            "it has no function starts, so its code cannot be divided. Link without -no_function_starts."
        )


def analyse(image: Image) -> Analysis:
    refuse_undividable(image)
    cpu, functions = cpu_of(image), Functions.of(image)
    pins, unwinding = Pins(functions), Unwinding.of(image)
    pins.pin(~functions.movable, Reason.SECTION)
    hashed = runtimes.pin_blobs(image, pins)
    has_landing_pads = functions.mask(functions.index(unwinding.lsda_function))
    with Background(lambda: _read_holders(image, functions)) as holders:
        decoded = cpu.decode(image, functions, has_landing_pads, pins)
    tables, fields, pointers, pointed = holders.result()
    evidence = _Evidence(cpu, functions, decoded, unwinding.covers(functions), pointers, pointed)

    doubtful = evidence.doubtful(image)
    frozen = doubtful.copy()
    if hashed:
        # The address that ends the module is also the next function's.
        pins.pin_ranges(ints(hashed[:1]), ints(hashed[1:]) + 1, Reason.RUNTIME)
        frozen |= (functions.end > hashed[0]) & (functions.start < hashed[1])
    if doubtful.any():
        evidence.pin_around(doubtful, pins)
    if frozen.any():
        possible = decoded.references[frozen[decoded.references.source] & ~evidence.by_chance(doubtful)]
        cpu.pin_possible_targets(image, functions, frozen, possible, pins)
    unwinding.constrain(image, functions, pins)
    evidence.glue(image, frozen, has_landing_pads, unwinding.starts_record(functions), pins)
    evidence.pin_unseen_targets(pins)
    evidence.pin_bounds(image, pins)

    explained = distinct(joined([field.site for field in fields]))
    _scan_data(image, evidence, doubtful, explained, cpu.INSTRUCTION_ALIGNMENT, pins)
    evidence.pin_split_addresses(pins)
    found, reached = decoded.references, evidence.reached
    if frozen.any():
        found, reached = found[~frozen[found.source]], reached[~frozen[found.source]]
    used_end = evidence.used_ends(unwinding.boundaries)
    return Analysis(cpu, functions, pins, found, reached, fields + unwinding.frame_fields, tables, unwinding,
                    used_end, doubtful | decoded.has_table, decoded.is_table, evidence.is_pointed_to,
                    decoded.ending)  # fmt: skip


def _read_holders(image: Image, functions: Functions) -> tuple[Tables, list[Fields], Ints, Ints]:
    """Everything outside the code that refers to it, the addresses that it gives the program, and their functions."""
    tables, fields = Tables.of(image), [initializer_offsets(image), metadata_fields(image, functions)]
    pointers = joined([tables.targets(image), *(field.target for field in fields)])
    return tables, fields, pointers, functions.index(pointers)


def _scan_data(
    image: Image, evidence: "_Evidence", doubtful: Mask, explained: Ints, alignment: int, pins: Pins
) -> None:
    functions = evidence.functions
    scans.pin_relative_pointers(image, functions, scans.data_sections(image), explained, pins)
    scans.pin_data_in_code(image, functions, doubtful, pins)
    pointers = evidence.pointers[(evidence.pointed < 0) | doubtful[evidence.pointed]]
    bases = distinct(joined([evidence.decoded.addresses, pointers]))
    owner = functions.index(bases)
    in_doubt = (owner >= 0) & doubtful[owner]
    scans.pin_offset_tables(image, functions, bases[(owner < 0) | in_doubt], explained, alignment, pins)
    scans.pin_tables_in_code(image, functions, bases[in_doubt & evidence.decoded.computes_jumps.any()], alignment, pins)
    if evidence.decoded.computes_jumps.any():
        scans.pin_biased_tables(image, functions, evidence.decoded.addresses, explained, pins)
    scans.pin_probes(image, pins)


class _Evidence:
    """What the references say about each function."""

    def __init__(
        self, cpu: Cpu, functions: Functions, decoded: Decoded, is_unwound: Mask, pointers: Ints, pointed: Ints
    ) -> None:
        self.functions, self.decoded, self.is_unwound, self.pointers = functions, decoded, is_unwound, pointers
        self.cpu, self.pointed = cpu, pointed
        self.found = found = decoded.references
        self.reached = functions.index(found.target)
        self.reached[found.role == Role.PAGE] = -1
        self.is_branch = found.role <= Role.SHORT_BRANCH
        self.hits_entry = functions.start[self.reached] == found.target
        self.in_movable = np.append(functions.movable, False)[self.reached]
        self.is_pointed_into = functions.mask(self.pointed[functions.start[self.pointed] != pointers])
        self.is_called = functions.mask(self.reached[self.is_branch & self.hits_entry])
        self.is_pointed_to = functions.mask(self.pointed)
        self.is_referenced = functions.mask(self.reached) | self.is_pointed_to

    def pin_around(self, doubtful: Mask, pins: Pins) -> None:
        pins.pin(doubtful, Reason.DATA)
        # Code that follows data may be run into, or own it as a prefix. For both, its entry is all that must stay.
        follows_data = np.roll(doubtful, 1)
        is_called = self.functions.mask(self.reached[self.is_branch & self.hits_entry & ~doubtful[self.found.source]])
        pins.pin(np.roll(doubtful, -1) | (follows_data & ~is_called), Reason.BESIDE_DATA)
        pins.hold(self.functions.start[follows_data], Reason.BESIDE_DATA)

    def doubtful(self, image: Image) -> Mask:
        """The functions that are not provably all code."""
        inward = np.flatnonzero(~self.hits_entry | ~self.is_branch)
        doubtful = self._doubted_by(image, inward)
        # What looks like a reference in likely data pins a compiled function, but does not make that data too.
        likely_data = doubtful & (~self.is_unwound | self.decoded.undecodable)
        by_chance = likely_data[self.found.source[inward]] & self.is_unwound[self.reached[inward]]
        by_chance &= ~self.is_branch[inward]
        return self._doubted_by(image, inward[~by_chance]) if by_chance.any() else doubtful

    def by_chance(self, doubtful: Mask) -> Mask:
        """The references that are only data: they reach from what nothing runs into a distant compiled function.

        No relocation exists for a short reference, so a real one stays within its own source file.
        """
        found = self.found
        is_data = doubtful & ~self.is_called & ~self.is_unwound & np.roll(self.decoded.ending == Ending.STOPS, 1)
        is_short = (found.role != Role.BRANCH) & (found.partner < 0)
        is_compiled = self.is_unwound & ~doubtful
        is_far = np.abs(found.target - found.site) > _LONGEST_ASSEMBLY_FILE
        return is_data[found.source] & is_short & is_far & is_compiled[self.reached] & ~self.hits_entry

    def _doubted_by(self, image: Image, inward: Ints) -> Mask:
        functions, decoded, found = self.functions, self.decoded, self.found
        found, reached = found[inward], self.reached[inward]
        is_branch, in_movable, hits_entry = self.is_branch[inward], self.in_movable[inward], self.hits_entry[inward]
        far = np.abs(found.target - found.site) > _FARTHEST_SHARED_CODE
        doubtful = decoded.undecodable | functions.mask(found.source[is_branch & ((reached < 0) | (in_movable & far))])
        is_address = found.role == Role.ADDRESS
        doubtful |= functions.mask(
            reached[(found.role == Role.LOAD) | (is_address & ~hits_entry & ~decoded.is_table[reached])]
        )
        marked = functions.mask(functions.index(image.base + ints(data_in_code(image)["offset"])))
        doubtful |= marked & ~decoded.has_table

        # Data can pass for instructions that run off the end. Code that does so is reached by a branch, or from above.
        runs_on = decoded.ending != Ending.STOPS
        is_code = self.is_called | self.is_unwound
        entered = latest(is_code) >= np.maximum(latest(~np.roll(runs_on, 1)), 0)
        has_references = functions.mask(self.found.source[~self.is_branch])
        looks_whole = decoded.ending != Ending.FALLS_THROUGH
        if self.cpu.DATA_OFTEN_DECODES:
            is_inside = (found.target >= image.base) & (found.target < image.linkedit.vmaddr)
            is_odd = ~is_inside | (in_movable & ~hits_entry & (found.role != Role.DISPATCH))
            looks_whole &= ~functions.mask(found.source[is_odd])
        is_known = entered | looks_whole
        is_taken = functions.mask(reached[is_address]) | (self.is_pointed_to & has_references)
        doubtful |= (~is_known & is_taken) | (self.is_pointed_into & (decoded.ending == Ending.FALLS_THROUGH))
        return (doubtful | (decoded.is_table & self.is_pointed_to)) & functions.movable

    def glue(self, image: Image, frozen: Mask, has_landing_pads: Mask, starts_record: Mask, pins: Pins) -> None:
        functions, decoded = self.functions, self.decoded
        rows = np.flatnonzero(self.in_movable & ((self.found.role == Role.SHORT_BRANCH) | ~self.hits_entry))
        rows = rows[self.is_branch[rows] & ~frozen[self.found.source[rows]]]
        pins.glue(self.found.source[rows], self.reached[rows])
        rows = np.flatnonzero(
            self.in_movable & decoded.is_table[self.reached] & (self.reached == self.found.source + 1)
        )
        pins.glue(self.found.source[rows], self.reached[rows])

        falls = (decoded.ending == Ending.FALLS_THROUGH) | self._call_may_return(image, starts_record)
        stray_landing_pads = has_landing_pads & np.roll(~self.is_referenced & ~self.is_unwound, -1)
        pins.glued |= (falls & ~frozen) | stray_landing_pads
        # Nothing can be glued across the end of a section, so both sides stay.
        at_edge = pins.glued & (functions.section != np.append(functions.section[1:], -1))
        abuts = at_edge & (functions.end == np.roll(functions.start, -1)) & (decoded.ending != Ending.CALLS)
        short = np.flatnonzero((self.found.role == Role.SHORT_BRANCH) & self.in_movable)
        far_sides = short[functions.section[self.found.source[short]] != functions.section[self.reached[short]]]
        pins.pin(abuts | np.roll(abuts, 1) | functions.mask(self.found.source[far_sides]), Reason.REACH)
        pins.glued &= ~at_edge

    def _call_may_return(self, image: Image, starts_record: Mask) -> Mask:
        """Whether a function's final call may come back and run on into the next, as only assembly does."""
        functions, found = self.functions, self.found
        ends_in_call = self.decoded.ending == Ending.CALLS
        if not ends_in_call.any():
            return ends_in_call
        rows = np.flatnonzero(ends_in_call[found.source] & self.is_branch)
        rows = rows[found.site[rows] == self.decoded.last_site[found.source[rows]]]
        caller, callee, is_local = found.source[rows], self.reached[rows], self.in_movable[rows]
        leaves = self.decoded.returns | functions.mask(
            found.source[self.is_branch & (self.decoded.ending[found.source] != Ending.CALLS)]
        )
        leaves |= (self.decoded.ending == Ending.FALLS_THROUGH) | self.decoded.jumps_out
        never = np.where(is_local, ~leaves[callee], among(found.target[rows], _stubs_that_never_return(image)))
        surely = functions.mask(caller[is_local & self.decoded.returns[callee]])
        # A label in mid-function can share its unwind record, but nothing calls it.
        is_label = ~self.is_unwound | (~self.is_referenced & ~starts_record)
        return ends_in_call & ~functions.mask(caller[never]) & (surely | np.roll(is_label, -1))

    def pin_unseen_targets(self, pins: Pins) -> None:
        functions, found, computes = self.functions, self.found, self.decoded.computes_jumps
        takes_address = (found.role == Role.ADDRESS) & self.in_movable
        # Assembly that adds a private offset to a label can reach code that nothing else mentions.
        by_hand = computes & (~self.is_unwound | functions.mask(found.source[takes_address]))
        if (by_hand & functions.movable).any():
            pins.pin(functions.mask(self.reached[takes_address & by_hand[found.source]]), Reason.COMPUTED)
            is_entered = self.is_referenced | np.roll(pins.glued, 1)
            labels = joined([functions.start[by_hand], found.target[takes_address & by_hand[found.source]]])
            nearby = functions.overlapping(labels - _LONGEST_ASSEMBLY_FILE, labels + _LONGEST_ASSEMBLY_FILE)
            pins.pin(~is_entered & ~self.is_unwound & spans(len(functions), *nearby), Reason.COMPUTED)

    def pin_bounds(self, image: Image, pins: Pins) -> None:
        """A section's bound and a function can be one address. Code that takes both bounds may mean the former."""
        taken = joined([self.decoded.addresses, image.fixups.value[image.fixups.is_rebase]])
        taken = distinct(taken[among(taken, distinct(ints([(s.addr, s.end) for s in image.sections]).ravel()))])
        for section in image.sections:
            if section.size and among(bounds := ints([section.addr, section.end]), taken).all():
                pins.pin_at(bounds, Reason.BOUNDS)
                pins.bounded.append(section)

    def pin_split_addresses(self, pins: Pins) -> None:
        """A branch left behind would change the distance from a function's address to one inside it."""
        inner = self.reached[(self.found.role == Role.ADDRESS) & ~self.hits_entry]
        is_split = self.functions.mask(inner) | self.is_pointed_into
        pins.body = np.where(is_split & (pins.body == FREE), pins.entry, pins.body)

    def used_ends(self, boundaries: Ints) -> Ints:
        """Padding can be given up only past the last address that anything mentions."""
        used_end = np.append(self.decoded.used_end, 0)
        inside = self.in_movable & ~self.hits_entry
        mentioned = joined([self.found.target[inside], self.pointers, boundaries])
        owner = joined([self.reached[inside], self.pointed, self.functions.index(boundaries)])
        np.maximum.at(used_end, owner, mentioned + 1)
        return used_end[:-1]


def _stubs_that_never_return(image: Image) -> Ints:
    return distinct(ints([address for name, address in stubs(image).items() if _NEVER_RETURN.fullmatch(name)]))
