"""What the references and tables say about each function. The rules draw their conclusions from this."""

import re
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..arch import cpu_of
from ..arch.cpu import Decoded, Ending
from ..code import Functions, Role
from ..image.imports import stubs
from ..image.model import Image
from ..image.sections import in_sections
from ..macho.fixups.table import POINTER_SIZE
from ..metadata import pointers_in, read_metadata
from ..metadata.interface import Use
from ..metadata.unwinding import Unwinding
from ..support.columns import Ints, Mask, among, distinct, expand, find, ints, joined, latest, run_starts
from . import flow
from .flow import Gaps
from .runtimes import Blobs

_NEVER_RETURN = re.compile(
    rb"_(abort|_?exit|_?longjmp|siglongjmp|pthread_exit|errx?|__stack_chk_fail|__assert_rtn|_Unwind_Resume"
    rb"|__cxa_(throw|rethrow|bad_\w+|call_unexpected|throw_bad_array_new_length)|objc_exception_(re)?throw"
    rb"|objc_terminate|_ZSt9terminatev|_Z\w*\d+__throw_\w+|_Z\w*__libcpp_verbose_abort\w*)"
)
_BLOCK_ADDRESS_SECTIONS = ("__sancov_pcs",)
_FLOW_BATCH_BYTES, _TWO_WORDS = 1 << 20, 8
FEW_BYTES = 64
"""Data up to this size passes for code, by chance, too often to ignore."""


class Evidence:
    """Masks have a row for each function, or for each reference where they say so."""

    def __init__(self, image: Image, unwinding: Unwinding, blobs: Blobs, prefixes: Ints) -> None:
        """`prefixes` are the addresses of data that belongs to the function after it."""
        self.image, self.unwinding, self.blobs, self.cpu = image, unwinding, blobs, cpu_of(image)
        starts = distinct(joined([image.function_starts, prefixes, unwinding.unlisted_starts()]))
        self.functions = functions = Functions.of(image, starts)
        self.is_prefix = functions.holding(prefixes)
        self.has_landing_pads = functions.holding(unwinding.lsda_function)
        self.decoded = _without(self.cpu.decode(image, functions, self.has_landing_pads), self.is_prefix, functions)
        self.metadata = read_metadata(image, unwinding)
        self.pointers = pointers_in(self.metadata)
        self.pointed = functions.index(self.pointers)
        self.found = found = self.decoded.references
        self.reached = functions.index(found.target)
        """For each reference, the function that holds its target, or -1."""
        self.reached[found.role == Role.PAGE] = -1
        self.is_branch = found.role <= Role.SHORT_BRANCH
        self.hits_entry = functions.start[self.reached] == found.target
        self.in_movable = np.append(functions.movable, False)[self.reached]
        self.doubtful = np.zeros(len(functions), bool)
        """Not provably all code. The rules of doubt fill this in."""
        self.frozen = self.doubtful
        """No byte of it may change."""

    # How each function is reached

    @cached_property
    def is_unwound(self) -> Mask:
        return self.unwinding.covers(self.functions) & ~self.is_prefix

    @cached_property
    def starts_record(self) -> Mask:
        """It has an unwind record that is not its neighbour's."""
        return self.unwinding.starts_record(self.functions) & self.is_unwound

    @cached_property
    def is_called(self) -> Mask:
        """By a direct call or jump."""
        return self.functions.mask(self.reached[self.is_branch & self.hits_entry])

    @cached_property
    def is_function(self) -> Mask:
        """No label is the target of a call, starts an unwind record, or is listed in metadata."""
        result = self.starts_record | self.is_in_metadata
        rows = np.flatnonzero(self.hits_entry & (self.found.role == Role.BRANCH) & ~result[self.reached])
        return result | self.functions.mask(self.reached[rows[self.cpu.is_call(self.image, self.found.site[rows])]])

    @cached_property
    def is_pointed_to(self) -> Mask:
        return self.functions.mask(self.pointed)

    @cached_property
    def is_pointed_into(self) -> Mask:
        return self.functions.mask(self.pointed[self.functions.start[self.pointed] != self.pointers])

    @cached_property
    def is_referenced(self) -> Mask:
        return self.functions.mask(self.reached) | self.is_pointed_to

    @cached_property
    def is_formed(self) -> Mask:
        """Code takes the address of its entry."""
        return self.functions.mask(self.reached[(self.found.role == Role.ADDRESS) & self.hits_entry])

    @cached_property
    def is_in_metadata(self) -> Mask:
        """A parser found it where only a function can be."""
        return self.functions.holding(joined([kind.references() for kind in self.metadata if kind.use == Use.CALLS]))

    @cached_property
    def is_address_taken(self) -> Mask:
        fixups = self.image.fixups
        return self.is_formed | self.functions.holding(fixups.value[fixups.is_rebase])

    @cached_property
    def is_run_into(self) -> Mask:
        return np.append(False, (self.decoded.ending == Ending.FALLS_THROUGH)[:-1] & ~self.is_prefix[:-1])

    @cached_property
    def is_code(self) -> Mask:
        """Something shows that its first bytes run: a pointer alone does not, nor a call just before them."""
        decoded = self.decoded
        # A label shares its function's unwind record, whatever follows it. Then it must also look like a function.
        is_odd = (decoded.ending == Ending.FALLS_THROUGH) | self.has_unusual_use
        is_odd |= np.roll(decoded.ending == Ending.CALLS, 1) & (decoded.code_end - self.functions.start <= _TWO_WORDS)
        is_known = self.is_called | self.starts_record | (self.is_unwound & ~is_odd)
        is_known |= self.is_in_metadata | self.functions.is_stub
        return latest(is_known) >= np.maximum(latest(~self.is_run_into), 0)

    @cached_property
    def explained(self) -> Ints:
        """The sites of the relative pointers that a parser found."""
        return distinct(joined([each.site for kind in self.metadata if kind.use == Use.CALLS for each in kind.fields]))

    def never_returns(self, callees: Ints) -> Mask:
        return among(callees, self._never_returning)

    def surely_returns(self, callees: Ints) -> Mask:
        return np.append(self.decoded.returns & self.functions.movable, False)[self.functions.index(callees)]

    @cached_property
    def _never_returning(self) -> Ints:
        decoded, functions = self.decoded, self.functions
        leaves = decoded.returns | decoded.jumps_out | (decoded.ending == Ending.FALLS_THROUGH) | decoded.enters_padding
        leaves |= functions.mask(self.found.source[self.is_branch]) & (decoded.ending != Ending.CALLS)
        return distinct(joined([functions.start[functions.movable & ~leaves], self._fatal_stubs]))

    @cached_property
    def _fatal_stubs(self) -> Ints:
        return distinct(ints([at for name, at in stubs(self.image).items() if _NEVER_RETURN.fullmatch(name)]))

    # What each function's references look like

    @cached_property
    def _reference_counts(self) -> Ints:
        return np.bincount(self.found.source, minlength=len(self.functions))

    @cached_property
    def unusual(self) -> Ints:
        """The rows of the references that no compiler makes, and that chance seldom avoids."""
        image, functions, everything = self.image, self.functions, self.found
        rows = np.flatnonzero((~self.hits_entry | ~self.is_branch) & (everything.role != Role.DISPATCH))
        found, reached = everything[rows], self.reached[rows]
        is_stub = functions.is_stub[reached] & (reached >= 0)
        is_data = (reached < 0) & (found.target >= image.base) & (found.target <= image.linkedit.vmaddr)
        is_address = (found.role == Role.ADDRESS) & (self.hits_entry[rows] | is_stub | self.decoded.is_table[reached])
        is_usual = (is_data | (is_address & (reached >= 0))) & self.cpu.is_linkable(image, functions, found)
        # Assembly takes a neighbour's address without the linker. Only one such hit, in a few bytes, can be chance.
        is_assembly = (functions.size > FEW_BYTES) | (self._reference_counts > 1)
        is_usual |= is_address & self.hits_entry[rows] & (is_assembly & ~self.is_unwound)[found.source]
        return rows[~np.where(self.is_branch[rows], is_stub, is_usual)]

    @cached_property
    def unusual_uses(self) -> Ints:
        """Those that are no branch. An unusual branch glues its two ends together, and so is never changed."""
        return self.unusual[~self.is_branch[self.unusual]]

    @cached_property
    def has_unusual_use(self) -> Mask:
        return self.functions.mask(self.found.source[self.unusual_uses])

    @cached_property
    def is_convincing(self) -> Mask:
        """It is known to be code, or is more like a whole function than data would be."""
        functions, found = self.functions, self.found
        is_far = np.abs(found.target - found.site) > FEW_BYTES
        is_like_code = functions.mask(found.source[self.is_branch & is_far]) | (self._reference_counts > 1)
        is_like_code |= self.cpu.opens_like_code(self.image, functions.start, self.decoded.code_end)
        is_like_code &= (self.decoded.ending != Ending.FALLS_THROUGH) & ~functions.mask(found.source[self.unusual])
        return self.is_code | is_like_code

    # Pointers to the inside of a function

    @cached_property
    def _inner_pointers(self) -> tuple[Ints, Ints, Ints]:
        """The slot, target and function of each."""
        fixups, functions = self.image.fixups, self.functions
        slot, target = fixups.address[fixups.is_rebase], fixups.value[fixups.is_rebase]
        owner = functions.index(target)
        is_inner = (
            (owner >= 0) & ((functions.start[owner] != target) | self.is_prefix[owner]) & ~functions.is_stub[owner]
        )
        is_inner &= ~in_sections(slot, [s for s in self.image.sections if s.sectname in _BLOCK_ADDRESS_SECTIONS])
        return slot[is_inner], target[is_inner], owner[is_inner]

    @cached_property
    def _is_label(self) -> Mask:
        """For each of those, whether it is in a computed goto's table.

        That is a row of pointers into the function that uses the row, to at least one place where only a jump can go.
        """
        slot, target, owner = self._inner_pointers
        table = np.cumsum(run_starts(owner, slot - POINTER_SIZE * np.arange(len(slot)))) - 1
        starts_gap = among(target, self._all_gaps.start) & self.decoded.jumps_indirectly[owner]
        source, formed = (
            column[self.functions.mask(owner)[self.decoded.addresses.source]] for column in self.decoded.addresses
        )
        row = find(slot, formed)
        is_used = among(table, distinct(table[row[(row >= 0) & (source == np.append(owner, -1)[row])]]))
        return is_used & ((np.bincount(table) > 1) & (np.bincount(table, starts_gap) > 0))[table]

    @cached_property
    def stray_pointers(self) -> Ints:
        """The targets of the rest."""
        return self._inner_pointers[1][~self._is_label]

    # Bytes that control flow does not reach

    @cached_property
    def gaps(self) -> Gaps:
        """Less those that look like the cases of a switch, or like landing pads."""
        gaps, decoded = self._all_gaps, self.decoded
        has_labels = self.functions.mask(self._inner_pointers[2][self._is_label])
        is_case = (decoded.dispatches | self.has_landing_pads | has_labels)[gaps.function]
        is_case &= (gaps.end < decoded.code_end[gaps.function]) | (decoded.ending != Ending.FALLS_THROUGH)[
            gaps.function
        ]
        suspects = gaps.holding(joined([self.found.site[self.unusual_uses], self.stray_pointers]))
        is_case[suspects[suspects >= 0]] = False
        return gaps[~is_case]

    @cached_property
    def _all_gaps(self) -> Gaps:
        """Of the functions where a quick look cannot rule them out."""
        functions, decoded = self.functions, self.decoded
        wanted = decoded.has_strays & ~decoded.dispatches & ~self.has_landing_pads
        wanted |= (decoded.ending == Ending.FALLS_THROUGH) | functions.mask(self._inner_pointers[2])
        wanted |= functions.mask(self.found.source[self.unusual])
        calls = np.flatnonzero(self.is_branch & ~self.is_unwound[self.found.source])
        wanted |= functions.mask(self.found.source[calls[among(self.found.target[calls], self._fatal_stubs)]])
        wanted &= ~(functions.is_stub | decoded.is_table | self.is_prefix) & (decoded.code_end > functions.start)
        rows = np.flatnonzero(wanted)
        entered = distinct(self.found.target[self.is_branch & ~self.hits_entry & (self.reached >= 0)])
        parts = [self._gaps_in(rows[batch], entered) for batch in functions[rows].batches(_FLOW_BATCH_BYTES)]
        start, end = (joined(list(column)) for column in zip(*parts))
        return Gaps(start, end, functions.index(start))

    def _gaps_in(self, rows: Ints, entered: Ints) -> tuple[Ints, Ints]:
        if not len(rows):
            return ints(), ints()
        start, end = self.functions.start[rows], self.decoded.code_end[rows]
        control = self.cpu.control(self.image, start, end)
        owner = self.functions.index(control.after_call - 1)
        # Data can follow a call that does not return. Where the callee is unknown, what follows it tells.
        runs_off = np.roll(run_starts(owner), -1) & (self.decoded.ending[owner] == Ending.FALLS_THROUGH)
        runs_off &= np.searchsorted(control.stops, control.after_call, "right") == np.searchsorted(
            control.stops, self.decoded.code_end[owner], "right"
        )
        is_suspect = runs_off | among(control.after_call, distinct(self._inner_pointers[1]))
        # Compilers know that of an import. After a function of the program's own they may leave dead code.
        is_last = among(control.callee, self._fatal_stubs) | (is_suspect & ~self.surely_returns(control.callee))
        return flow.unreached(control, start, end, control.after_call[is_last], entered)

    def may_refer(self, start: Ints, end: Ints, sites: Ints) -> Mask:
        """Whether each of these sorted ranges holds one of the sites, or could hold a relative pointer."""
        refers = self.points_anywhere(start, end)
        if len(start):
            rows = Gaps(start, end, start).holding(sites)
            refers[rows[rows >= 0]] = True
        return refers

    def points_anywhere(self, start: Ints, end: Ints) -> Mask:
        """Whether each range could hold a relative pointer to data, or to a function."""
        step = self.cpu.INSTRUCTION_ALIGNMENT
        piece, index = expand(np.maximum(end - start - 4 + step, 0) // step)
        site = start[piece] + step * index
        target = site + self.image.read(site, "<i4")
        is_data = in_sections(target, self.image.sections) & (self.functions.index(target) < 0)
        points = (is_data | self.functions.starts_at(target)) & (target != site)
        return np.bincount(piece[points], minlength=len(start)) > 0


def _without(decoded: Decoded, is_prefix: Mask, functions: Functions) -> Decoded:
    """Forgets whatever prefixes looked like as instructions."""
    if not is_prefix.any():
        return decoded
    is_kept = ~is_prefix[decoded.unproved_pages.source]
    return replace(
        decoded,
        references=decoded.references[~is_prefix[decoded.references.source]],
        ending=np.where(is_prefix, Ending.FALLS_THROUGH, decoded.ending),
        used_end=np.where(is_prefix, functions.end, decoded.used_end),
        undecodable=decoded.undecodable & ~is_prefix,
        unproved_pages=type(decoded.unproved_pages)(*(column[is_kept] for column in decoded.unproved_pages)),
    )
