"""Chooses the hooks of `instrument --blocks`: one in each block, on its first instruction that may be displaced."""

from dataclasses import dataclass

import numpy as np

from ...analysis.blocks.cutting import CodeBlocks, Cutting
from ...analysis.evidence import Evidence
from ...arch.arm64.encoding import WORD
from ...arch.arm64.marking import words_at
from ...code import Role
from ...support.columns import Ints, Mask, among, distinct, expand, first_rows, joined
from . import arm64


@dataclass(frozen=True)
class BlockHooks:
    """The rows of a trace, which ascend."""

    start: Ints
    size: Ints
    """0 for a function that is recorded whole."""
    site: Ints
    """Of the hook, or -1 for a block that has no room for one."""
    is_recorded: Mask
    """For each function."""
    whole: dict[str, int]
    """How many functions are recorded whole, by reason."""


def has_one_entry(evidence: Evidence) -> Mask:
    """Where unreached bytes are no reason to leave a function alone, on a CPU whose hooks cover one instruction.

    What is called runs where it lies, so it is no template for copies. What is loaded is no entry.
    """
    gaps, found = evidence.gaps, evidence.found
    is_loaded = among(gaps.start, distinct(found.target[found.role == Role.LOAD]))
    return evidence.is_called | ~evidence.functions.mask(gaps.function[~is_loaded])


def choose_hooks(evidence: Evidence, is_allowed: Mask, is_code: Mask, has_entry_hook: Mask) -> BlockHooks:
    """The masks say which functions may change, which are known to start with code, and which can be hooked there."""
    image, functions = evidence.image, evidence.functions
    cutting = Cutting(evidence, is_allowed)
    is_code = is_code | cutting.runs_like_code(~is_code & (evidence.is_address_taken | evidence.is_pointed_to))
    blocks, is_mixed = cutting.reached(is_code)
    owner, index = expand((blocks.end - blocks.start) // WORD)
    every = blocks.start[owner] + WORD * index
    words = words_at(image, every)
    usable = np.flatnonzero(arm64.can_hook(image, every, words))
    usable = usable[first_rows(owner[usable])]
    site = np.full(len(blocks.start), -1)
    site[owner[usable]] = every[usable]

    reasons = {
        "it may hold data, and jumps by a table": evidence.doubtful & evidence.decoded.jumps_indirectly,
        "some of its code may also be data": is_mixed,
        "it may misalign the stack": functions.mask(blocks.function[owner[arm64.may_misalign_stack(words)]]),
    }
    is_cut, whole = np.ones(len(functions), bool), {}
    for reason, mask in reasons.items():
        whole[reason] = int((is_cut & mask & has_entry_hook).sum())
        is_cut &= ~mask
    is_cut &= functions.mask(blocks.function[site >= 0])
    is_far = is_cut & ~_in_reach(evidence, blocks, is_cut, has_entry_hook)
    whole["hooks for its blocks would be out of a branch's reach"] = int((is_far & has_entry_hook).sum())
    is_cut &= ~is_far

    rows, entries = is_cut[blocks.function], functions.start[has_entry_hook & ~is_cut]
    start = joined([blocks.start[rows], entries])
    order = np.argsort(start)
    size, site = joined([(blocks.end - blocks.start)[rows], 0 * entries]), joined([site[rows], entries])
    whole = {reason: count for reason, count in whole.items() if count}
    return BlockHooks(start[order], size[order], site[order], functions.holding(start), whole)


def _in_reach(evidence: Evidence, blocks: CodeBlocks, is_cut: Mask, has_entry_hook: Mask) -> Mask:
    """Trampolines lie below the code, so each one pushes all of it farther off. Entries come first."""
    functions, found = evidence.functions, evidence.found
    counts = np.bincount(blocks.function[is_cut[blocks.function]], minlength=len(functions))
    hooks = has_entry_hook.sum() + np.cumsum(np.maximum(counts - has_entry_hook, 0))
    # A displaced call is made from its trampoline, and may be to a stub after all the code.
    farthest = max(
        functions.end[is_cut | has_entry_hook].max(initial=0),
        found.target[evidence.is_branch & (evidence.reached >= 0)].max(initial=0),
    )
    return farthest - evidence.image.base <= arm64.reach(hooks)
