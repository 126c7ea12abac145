"""Whether a call comes back."""

import re

import numpy as np

from ..decoding.references import Kind, Turn
from ..readers import Column, among, column
from ..readers.binary import S_SYMBOL_STUBS, Binary
from .flow import Flow

_FINAL_IMPORTS = re.compile(
    rb"_+(abort|[eE]xit|pthread_exit|(sig)?longjmp|errx?|stack_chk_fail|assert_rtn|Unwind_Resume|dispatch_main"
    rb"|cxa_(re)?throw|objc_exception_(re)?throw|ZSt9terminatev|swift_deletedMethodError)"
)


def surely_return(flow: Flow, callees: Column) -> Column:
    code = flow.code
    returns = code.turns.sites[code.turns.kinds == Turn.RETURN]
    return np.append(code.mask(returns[flow.reach.includes(returns)]), False)[code.holding(callees)]


def never_return(flow: Flow, callees: Column) -> Column:
    code, turns = flow.code, flow.code.turns
    calls = turns.sites[turns.kinds == Turn.CALL]
    leaves = np.isin(code.kinds, (Kind.BRANCH, Kind.FALL_THROUGH)) & ~among(code.sites, calls)
    has_way_out = code.mask(turns.sites[turns.kinds == Turn.RETURN]) | code.mask(code.sites[leaves])
    is_closed = np.append(~has_way_out & ~flow.jumps_indirectly, False)[code.holding(callees)]
    return is_closed | among(callees, _final_stubs(code.binary))


def _final_stubs(binary: Binary) -> Column:
    return column(
        section.start + index * section.reserved[1]
        for section in binary.sections
        if section.type == S_SYMBOL_STUBS
        for index, name in enumerate(binary.indirect_names(section))
        if isinstance(name, bytes) and _FINAL_IMPORTS.fullmatch(name)
    )
