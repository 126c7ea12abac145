"""Cuts arm64 code into blocks, each of which runs whole or not at all, and finds those that are certainly code."""

from dataclasses import dataclass

import numpy as np

from ...arch.arm64 import encoding
from ...arch.arm64.encoding import WORD, Form
from ...arch.arm64.marking import words_at
from ...arch.cpu import Room
from ...code import Role
from ...macho.lsda import read_exception_table
from ...metadata.tables import DataInCode
from ...support.columns import Ints, Mask, among, distinct, expand, find, joined, latest
from ..evidence import Evidence
from ..rules.doubts import named_by_a_compiler

_UDF_SHIFT, _LONGEST_LOAD = 16, 16
# Fewer instructions than these could be chance.
_FEWEST_RETURNING, _FEWEST_UNFINISHED = 8, 48
_CLOSE = 1 << 12


@dataclass(frozen=True)
class CodeBlocks:
    """They ascend."""

    start: Ints
    end: Ints
    function: Ints


class Cutting:
    """The `chosen` functions, as a graph of blocks."""

    def __init__(self, evidence: Evidence, chosen: Mask) -> None:
        self._evidence, functions = evidence, evidence.functions
        rows = np.flatnonzero(chosen)
        # Padding runs where nothing stops before it.
        end = np.where(evidence.decoded.enters_padding, functions.end, evidence.decoded.used_end)
        owner, index = expand((end - functions.start)[rows] // WORD)
        self._owner, self._site = rows[owner], functions.start[rows][owner] + WORD * index
        word = words_at(evidence.image, self._site)
        form, is_call = encoding.forms_of(word), encoding.is_call(word)
        is_branch = (form >= Form.BRANCH) & (form <= Form.COMPARE)
        target = np.where(is_branch, encoding.targets_of(word, form * is_branch, self._site), -1)
        is_trap = encoding.is_trap(word) | (word >> _UDF_SHIFT == 0)
        stops = encoding.is_stop(word) | is_trap

        loaded, named = self._data()
        self._hidden = self._hidden_entries()
        is_read = among(self._site, loaded)
        outer = evidence.found.target[evidence.is_branch & ~evidence.hits_entry]
        is_first = among(self._site, distinct(joined([target, outer, named, self._hidden]))) | (index == 0)
        is_first |= np.roll(is_branch | is_call | stops | (form == Form.EXCEPTION), 1) | (
            is_read != np.roll(is_read, 1)
        )
        is_first |= self._lost_cases(np.roll(stops, 1) & (index > 0) & ~is_trap, word, target)[self._owner]

        first = np.flatnonzero(is_first)
        last = np.append(first, len(word))[1:] - 1
        self._blocks = blocks = CodeBlocks(self._site[first], self._site[last] + WORD, self._owner[first])
        block = np.cumsum(is_first) - 1

        def has(mask: Mask) -> Mask:
            return np.bincount(block[mask], minlength=len(first)) > 0

        self._is_odd = has((form == Form.UNALLOCATED) | is_read)
        self._is_idle = ~has(~is_trap)
        self._stops, self._calls, self._returns = stops[last], is_call[last], encoding.RETURN(word[last])
        self._may_be_data = self._is_odd | among(blocks.start, named) | (evidence.gaps.holding(blocks.start) >= 0)
        covered = (loaded[:, None] + np.arange(0, _LONGEST_LOAD, WORD)).ravel()
        covered = covered[functions.index(covered) == np.repeat(functions.index(loaded), _LONGEST_LOAD // WORD)]
        self._may_be_read = has(among(self._site, distinct(joined([covered, named]))))
        self._is_unusual = has(form == Form.UNUSUAL)
        self._target = np.where(self._calls, -1, target[last])
        self._next, self._taken = self._successors(), find(blocks.start, target[last])

    def reached(self, is_code: Mask) -> tuple[CodeBlocks, Mask]:
        """What control reaches from these functions' entries, less traps, and the functions where it may be data."""
        blocks, evidence = self._blocks, self._evidence
        is_entry = blocks.start == evidence.functions.start[blocks.function]
        # Compiled code is entered in more ways than can be listed.
        is_compiled = ~evidence.doubtful & (evidence.decoded.jumps_indirectly | evidence.has_landing_pads)
        is_hidden = (is_compiled[blocks.function] | among(blocks.start, self._hidden)) & ~self._may_be_data
        edges = [np.where(self._is_odd, -1, rows) for rows in (self._next, self._taken)]
        is_reached = _reach(is_code[blocks.function] & (is_entry | is_hidden), edges)
        rows = is_reached & ~self._is_odd & ~self._is_idle
        is_mixed = evidence.functions.mask(blocks.function[is_reached & (self._is_odd | self._may_be_read)])
        return CodeBlocks(blocks.start[rows], blocks.end[rows], blocks.function[rows]), is_mixed

    def runs_like_code(self, functions: Mask) -> Mask:
        """Those whose every path from the entry is made of instructions, in a way that constants would not be."""
        blocks, evidence, target = self._blocks, self._evidence, self._target
        found, every = evidence.found, evidence.functions
        following, taken = (
            np.where(blocks.function[rows] == blocks.function, rows, -1) for rows in (self._next, self._taken)
        )
        is_entry = blocks.start == every.start[blocks.function]
        is_reached = _reach(functions[blocks.function] & is_entry, [following, taken])

        def has(mask: Mask) -> Mask:
            return every.mask(blocks.function[is_reached & mask])

        count = np.bincount(blocks.function, (blocks.end - blocks.start) * is_reached, len(every)) // WORD
        is_near, is_tail_call = np.abs(target - blocks.end) <= _CLOSE, every.starts_at(target) & (target >= 0)
        is_sound = ~has(self._is_odd | self._is_unusual | ((target >= 0) & (taken < 0) & ~is_near & ~is_tail_call))
        # Assembly runs on past its labels. So can a few constants, and then something else leads to that code.
        is_long = (count >= _FEWEST_UNFINISHED) & has((target >= 0) & is_near)
        is_foreign = ~evidence.hits_entry & (evidence.reached != found.source)
        is_whole = ~has(~self._stops & ~self._calls & (following < 0))
        is_whole &= ~every.mask(evidence.reached[is_foreign]) & ~evidence.is_pointed_into
        is_thunk = has(self._stops & is_tail_call & ~is_near) & ~evidence.doubtful
        is_finished = is_thunk | (has(self._returns) & (count >= _FEWEST_RETURNING))
        return is_sound & (is_long | (is_whole & (is_finished | named_by_a_compiler(evidence, functions))))

    def _successors(self) -> Ints:
        """The block that each runs on into, or -1. Data can follow a call that never returns."""
        blocks, evidence = self._blocks, self._evidence
        following = np.where(self._stops, -1, find(blocks.start, blocks.end))
        leaves = (following < 0) | (blocks.function[following] != blocks.function)
        is_wrong = self._may_be_data | self._is_unusual | (leaves & ~self._stops & ~self._calls)
        run_end = len(leaves) - 1 - latest((leaves | is_wrong)[::-1])[::-1]
        is_sure = np.where(evidence.doubtful[blocks.function], ~is_wrong[run_end], ~self._may_be_data)
        return np.where(self._calls & (leaves | ~is_sure[following]), -1, following)

    def _data(self) -> tuple[Ints, Ints]:
        """The words that code may read, and the addresses within functions that may be those of data."""
        evidence, found = self._evidence, self._evidence.found
        # Only what runs reads anything, and constants often look like loads.
        is_believed = ~evidence.decoded.undecodable[found.source] | ~evidence.is_unwound[evidence.reached]
        loads = found.target[(found.role == Role.LOAD) & (evidence.reached >= 0) & is_believed] & -WORD
        loaded = distinct(joined([loads, DataInCode(evidence.image).references() & -WORD]))
        taken = found.target[
            (found.role == Role.ADDRESS) & (evidence.reached >= 0) & ~evidence.hits_entry & is_believed
        ]
        return loaded, distinct(joined([taken, evidence.stray_pointers]) & -WORD)

    def _hidden_entries(self) -> Ints:
        """The cases of jump tables, the labels of computed gotos, and landing pads."""
        evidence, functions = self._evidence, self._evidence.functions
        room = Room(functions.start, functions.end, np.ones(len(functions), bool))
        cases = evidence.cpu.table_targets(evidence.image, functions, evidence.decoded, room)
        # A table's length is not known, so it is believed only where no entry could lead to data.
        is_case = (functions.index(cases.target) == cases.source) & ~evidence.doubtful[cases.source]
        labels = evidence.pointers[(evidence.pointed >= 0) & ~evidence.doubtful[evidence.pointed]]
        return distinct(joined([cases.target[is_case], labels, _landing_pads(evidence)]))

    def _lost_cases(self, follows_a_stop: Mask, word: Ints, target: Ints) -> Mask:
        """The functions with a jump table that was not read. Any of their instructions may start a case."""
        evidence = self._evidence
        rows = np.flatnonzero(follows_a_stop & evidence.decoded.dispatches[self._owner] & ~encoding.is_padding(word))
        is_lost = ~among(self._site[rows], distinct(joined([target, self._hidden])))
        return (
            evidence.functions.mask(self._owner[rows[is_lost]]) | evidence.decoded.computes_jumps
        ) & ~evidence.doubtful


def _reach(is_entered: Mask, edges: list[Ints]) -> Mask:
    """Each column of `edges` has a successor for each block, or -1."""
    is_reached, rows = np.append(np.zeros_like(is_entered), True), np.flatnonzero(is_entered)
    while len(rows := distinct(rows[~is_reached[rows]])):
        is_reached[rows] = True
        rows = joined([column[rows] for column in edges])
    return is_reached[:-1]


def _landing_pads(evidence: Evidence) -> Ints:
    image, unwinding, pads = evidence.image, evidence.unwinding, []
    for section in image.sections:
        if len(rows := np.flatnonzero((unwinding.lsda >= section.addr) & (unwinding.lsda < section.end))):
            data = image.contents(section).tobytes()
            pairs = zip(unwinding.lsda[rows].tolist(), unwinding.lsda_function[rows].tolist())
            pads += [table.pad for pair in pairs if (table := read_exception_table(data, section.addr, *pair))]
    return joined(pads)
