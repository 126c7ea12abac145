"""Decides which functions may be copied, and whose address may become that of the copy."""

import numpy as np

from ...analysis.atoms import Atoms
from ...analysis.evidence import FEW_BYTES
from ...analysis.pins import FREE, Reason
from ...analysis.survey import Analysis
from ...arch.cpu import Ending
from ...code import NO_PARTNER, Role
from ...image.model import Image
from ...metadata.deferred import deferred_loads
from ...support.columns import Ints, Mask, among, distinct, ints
from .model import Why


def hindrances(image: Image, analysis: Analysis, atoms: Atoms) -> dict[Why, Mask]:
    """For each reason, the functions that it keeps from being copied."""
    functions, pins, found = analysis.functions, analysis.pins, analysis.references
    is_bounded = np.array([section in pins.bounded for section in functions.sections], bool)
    reasons = {
        Why.USER: pins.pinned_for(Reason.USER),
        Why.SECTION: ~functions.movable,
        Why.BOUNDS: is_bounded[functions.section],
        Why.RUNTIME: pins.pinned_for(Reason.RUNTIME),
        Why.SPACED: pins.spaced,
        Why.PROBE: pins.pinned_for(Reason.PROBE),
        Why.DATA: analysis.is_table | analysis.is_prefix,
        Why.POSITION: functions.holding(image.fixups.address) | (functions.size < analysis.cpu.INSTRUCTION_ALIGNMENT),
    }
    if not image.is_x86_64:
        return reasons
    # Here the instructions cannot be told apart, or given another length.
    reasons[Why.DATA] = analysis.is_frozen
    short = np.flatnonzero(found.role == Role.SHORT_BRANCH)
    source, reached = found.source[short], analysis.reached[short]
    leaves = (reached < 0) | (atoms.of_function[source] != atoms.of_function[reached])
    runs_on = (analysis.ending == Ending.FALLS_THROUGH) & ~pins.glued
    reasons[Why.POSITION] |= functions.mask(source[leaves]) | runs_on | pins.pinned_for(Reason.REACH)
    return {why: _in_an_atom_with(atoms, which) for why, which in reasons.items()}


def gates(image: Image, analysis: Analysis) -> Mask:
    """The routines that defer a `+load`. They are short, and `verify` knows them only whole."""
    held = deferred_loads(image).values()
    entries = analysis.functions.holding(ints([at for each in held for at in (each.load.implementation, each.task)]))
    return analysis.functions.mask(analysis.reached[entries[analysis.references.source]]) | entries


def may_change_address(image: Image, analysis: Analysis, atoms: Atoms, ran: Mask) -> Mask:
    """Every taker of its address is known, and nothing but a call has a use for it. A trace saw those that `ran`."""
    functions, found = analysis.functions, analysis.references
    is_free = ~_in_an_atom_with(atoms, analysis.pins.keeps_address)
    is_long = functions.size > FEW_BYTES
    is_code = analysis.is_convincing | (is_long & (analysis.ending == Ending.STOPS) & (not image.is_x86_64))
    is_thunk = _thunks(analysis, is_code) & (not image.is_x86_64)
    # Whatever else its atom holds may be data that is found from its address.
    is_plain = (is_code | is_thunk) & ~analysis.has_gaps & ~analysis.is_prefix & ~analysis.pins.spaced
    is_plain &= is_long | analysis.is_pointed_to | functions.mask(analysis.reached)
    is_alone = (np.bincount(atoms.of_function) == 1)[atoms.of_function]
    result = is_free & (is_code | (is_thunk & ran)) & ~analysis.has_entries
    result &= is_alone | ~_in_an_atom_with(atoms, ~is_plain & ~analysis.is_table)
    if not image.is_x86_64:
        # A lone ADR is assembly, which may count from it. Nor could it reach far.
        result &= ~functions.mask(analysis.reached[(found.role == Role.ADDRESS) & (found.partner == NO_PARTNER)])
    return result & ~functions.mask(analysis.reached[found.role == Role.LOAD])


def _thunks(analysis: Analysis, is_code: Mask) -> Mask:
    """The functions that are one jump to the entry of known code."""
    functions, found = analysis.functions, analysis.references
    is_jump = (functions.size == analysis.cpu.BRANCH_SIZE) & (analysis.ending == Ending.STOPS)
    rows = np.flatnonzero(is_jump[found.source] & (found.role == Role.BRANCH) & (analysis.reached >= 0))
    reached = analysis.reached[rows]
    return functions.mask(found.source[rows[is_code[reached] & (functions.start[reached] == found.target[rows])]])


def takers(analysis: Analysis, which: Mask) -> Ints:
    """The rows of the references that form the addresses of these functions."""
    found = analysis.references
    rows = np.flatnonzero((found.role == Role.ADDRESS) & np.append(which, False)[analysis.reached])
    return rows[found.target[rows] == analysis.functions.start[analysis.reached[rows]]]


def labels(image: Image, analysis: Analysis, atoms: Atoms) -> Ints:
    """The targets of computed gotos, where only rebased pointers have their addresses.

    Any other pointer to the inside of a function pins it.
    """
    functions, rebases = analysis.functions, image.fixups.value[image.fixups.is_rebase]
    owner = functions.index(rebases)
    is_free = (atoms.pinned == FREE)[atoms.of_function] & analysis.jumps_indirectly
    targets = distinct(rebases[(owner >= 0) & is_free[owner] & (functions.start[owner] != rebases)])
    return targets[~among(targets, distinct(analysis.formed))]


def _in_an_atom_with(atoms: Atoms, which: Mask) -> Mask:
    return (np.bincount(atoms.of_function, which) > 0)[atoms.of_function]
