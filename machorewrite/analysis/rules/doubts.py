"""Why a function is not provably all code. No byte of such a function is patched, so it cannot move."""

import numpy as np

from ...arch.cpu import Ending
from ...code import Role
from ...image.model import PAGE_SIZE
from ...metadata.tables import DataInCode
from ...support.columns import Ints, Mask, among
from ..evidence import FEW_BYTES, Evidence

# Assembly shares code between neighbours. A branch into the middle of anything farther away is not believed.
_FARTHEST_SHARED_CODE, _CLOSE = 1 << 20, 1 << 12
_LONGEST_THUNK = 16
_COMPILED = (b"_$s", b"_$S", b"__Z", b"__R", b"-[", b"+[", b"_OUTLINED_FUNCTION_")


def undecodable(evidence: Evidence) -> Mask:
    """Some of its bytes are no instruction."""
    return evidence.decoded.undecodable


def branches_astray(evidence: Evidence) -> Mask:
    """It branches out of the code, or into the middle of a distant function."""
    rows = evidence.unusual[evidence.is_branch[evidence.unusual]]
    found = evidence.found[rows]
    is_far = np.abs(found.target - found.site) > _FARTHEST_SHARED_CODE
    return evidence.functions.mask(found.source[(evidence.reached[rows] < 0) | (evidence.in_movable[rows] & is_far)])


def is_read(evidence: Evidence) -> Mask:
    """Code loads from it, or takes an address inside it."""
    rows = _believed_data_uses(evidence)
    reached, role = evidence.reached[rows], evidence.found.role[rows]
    is_inner = (role == Role.ADDRESS) & ~evidence.hits_entry[rows] & ~evidence.decoded.is_table[reached]
    return evidence.functions.mask(reached[(role == Role.LOAD) | is_inner]) & ~evidence.is_prefix


def marked_as_data(evidence: Evidence) -> Mask:
    """LC_DATA_IN_CODE marks bytes of it that are not its own jump table."""
    marked = DataInCode(evidence.image).references()
    return evidence.functions.holding(marked) & ~evidence.decoded.has_table & ~evidence.is_prefix


def unreached_references(evidence: Evidence) -> Mask:
    """Bytes of it that control flow does not reach would depend on their position, as code or as data.

    A branch into the middle of a close neighbour does not: the two are glued, so it never changes.
    """
    gaps, found = evidence.gaps, evidence.found
    rows = np.flatnonzero(evidence.functions.mask(gaps.function)[found.source])
    is_glued = (evidence.is_branch & evidence.in_movable & ~evidence.hits_entry)[rows]
    is_glued &= np.abs(found.target[rows] - found.site[rows]) <= _CLOSE
    return evidence.functions.mask(gaps.function[evidence.may_refer(gaps.start, gaps.end, found.site[rows[~is_glued]])])


def unproved_and_unusual(evidence: Evidence) -> Mask:
    """Nothing shows that it runs, and it would use an address as no compiler does.

    An unusual branch counts only if nothing refers to the function: gluing it to its target could take in much code.
    """
    is_odd = evidence.functions.mask(evidence.found.source[evidence.unusual]) & ~evidence.is_referenced
    return ~evidence.is_code & (evidence.has_unusual_use | (is_odd & ~evidence.is_run_into))


def unproved_and_unfinished(evidence: Evidence) -> Mask:
    """Data can pass for instructions that run off the end. Code that does so is reached by a branch, or from above."""
    functions, found = evidence.functions, evidence.found
    rows = _believed_data_uses(evidence)
    is_taken = functions.mask(evidence.reached[rows[found.role[rows] == Role.ADDRESS]])
    is_taken |= functions.mask(found.source[~evidence.is_branch]) & (evidence.is_pointed_to | ~evidence.is_referenced)
    is_unfinished = (evidence.decoded.ending == Ending.FALLS_THROUGH) & ~evidence.is_prefix
    return is_unfinished & ((~evidence.is_code & is_taken) | evidence.is_pointed_into)


def unproved_lone_branch(evidence: Evidence) -> Mask:
    """Nothing shows that it runs, and it is little more than a branch to a function some way off.

    Compiled thunks look the same, and chance hardly ever hits an entry. So this counts only where constants are usual,
    after a call, and in code so small that a pin costs no page.
    """
    functions, found, decoded = evidence.functions, evidence.found, evidence.decoded
    is_small = ~evidence.is_code & ~decoded.returns & (decoded.code_end - functions.start <= _LONGEST_THUNK)
    is_small &= np.roll(decoded.ending == Ending.CALLS, 1) | (functions.size.sum() <= 2 * PAGE_SIZE)
    rows = np.flatnonzero(is_small[found.source] & (found.role == Role.BRANCH))
    thunks = functions.mask(found.source[rows[np.abs(found.target[rows] - found.site[rows]) > FEW_BYTES]])
    return thunks & ~named_by_a_compiler(evidence, thunks)


def named_by_a_compiler(evidence: Evidence, functions: Mask) -> Mask:
    """Those of them with a name that no label in assembly would have."""
    if not functions.any():
        return functions
    symbols = evidence.image.symbols
    named = symbols.defined[among(symbols.address[symbols.defined], evidence.functions.start[functions])]
    is_compiled = np.array([name.startswith(_COMPILED) for name in symbols.names(named)], bool)
    return evidence.functions.holding(symbols.address[named[is_compiled]])


def shared_jump_table(evidence: Evidence) -> Mask:
    """It looks like a jump table, but a pointer shows that it has another reader."""
    return evidence.decoded.is_table & evidence.is_pointed_to


def _believed_data_uses(evidence: Evidence) -> Ints:
    """What looks like a reference in likely data pins a compiled function, but does not make that data too."""
    rows = np.flatnonzero(~evidence.is_branch & (evidence.reached >= 0))
    likely_data = evidence.decoded.undecodable | (~evidence.is_code & evidence.has_unusual_use)
    return rows[~(likely_data[evidence.found.source[rows]] & evidence.is_unwound[evidence.reached[rows]])]
