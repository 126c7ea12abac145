"""Data that a caller finds just before a function's entry. It is cut from the function before, and never decoded."""

import numpy as np

from ...arch.cpu import Ending
from ...code import Role
from ...support.columns import Ints, among, distinct, ints, joined
from ..evidence import FEW_BYTES, Evidence

_FUNCTION_SIGNATURE, _SIGNATURE_AND_HASH, _HASH = 0xC105CAFE, 8, 4


def function_signature(evidence: Evidence) -> Ints:
    """`-fsanitize=function` writes a constant and then a hash of the type, which can look like any instruction."""
    functions = evidence.functions
    at = functions.end[functions.abuts_next & (functions.size >= _SIGNATURE_AND_HASH)] - _SIGNATURE_AND_HASH
    return at[evidence.image.read(at, "<u4") == _FUNCTION_SIGNATURE]


def type_hash(evidence: Evidence) -> Ints:
    """arm64 `-fsanitize=kcfi` writes one word with no start of its own, so it ends the compiled function before."""
    functions, decoded, gaps = evidence.functions, evidence.decoded, evidence.gaps
    is_between = evidence.is_unwound & np.roll(evidence.is_unwound, -1) & functions.abuts_next & functions.movable
    is_between &= ~decoded.dispatches & ~evidence.has_landing_pads & ~evidence.is_pointed_into
    is_between &= (decoded.ending != Ending.STOPS) | functions.mask(evidence.found.source[evidence.unusual])
    gaps = gaps[is_between[gaps.function] & (gaps.start == functions.end[gaps.function] - _HASH)]
    # After a call that may return, the word may be the last instruction before a label.
    control = evidence.cpu.control(evidence.image, functions.start[gaps.function], gaps.start)
    ends = distinct(joined([control.stops, control.after_call[evidence.never_returns(control.callee)]]))
    last = np.append(control.instructions, 0)[np.searchsorted(control.instructions, gaps.start) - 1]
    is_apart = np.searchsorted(ends, last, "right") < np.searchsorted(ends, gaps.start, "right")
    # A hash can look like a reference to itself.
    found = evidence.found
    rows = np.flatnonzero(np.append(functions.mask(gaps.function), False)[evidence.reached] | (found.role == Role.PAGE))
    is_used = among(gaps.start, distinct(found.target[rows][found.target[rows] != found.site[rows]]))
    return gaps.start[is_apart & ~is_used & ~evidence.points_anywhere(gaps.start, gaps.end)]


def patchable_nops(evidence: Evidence) -> Ints:
    """ld64 lists no start for some patchable entries' NOPs. They are more than alignment would have called for."""
    functions, decoded = evidence.functions, evidence.decoded
    cap = ints([1 << section.align for section in functions.sections])[functions.section]
    code_end = np.where(decoded.has_table, decoded.used_end, decoded.code_end)
    is_padded = functions.end - code_end >= np.minimum(functions.end & -functions.end, cap)
    is_padded &= (decoded.ending != Ending.FALLS_THROUGH) & np.roll(evidence.is_unwound, -1) & functions.abuts_next
    is_padded &= ~evidence.is_pointed_into & ~decoded.enters_padding
    end, floor = functions.end[is_padded], np.maximum(code_end, functions.end - FEW_BYTES)[is_padded]
    start, step = end.copy(), evidence.cpu.INSTRUCTION_ALIGNMENT
    for _ in range(FEW_BYTES // step):
        start -= step * ((start > floor) & (evidence.image.read(start - step, f"<u{step}") == evidence.cpu.NOP))
    return start[start < end]


def labelled_data(evidence: Evidence) -> Ints:
    """A few bytes under a start of their own that are no code, refer to nothing, and that nothing refers to."""
    functions = evidence.functions
    is_loose = evidence.decoded.undecodable & ~evidence.is_referenced & ~evidence.is_code & functions.movable
    is_loose &= functions.abuts_next & np.roll(evidence.is_unwound, -1) & (functions.size <= FEW_BYTES)
    start, end = functions.start[is_loose], functions.end[is_loose]
    return start[~evidence.may_refer(start, end, evidence.found.site)]
