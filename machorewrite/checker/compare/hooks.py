"""Each hook sits on the entry of a real function, and covers nothing that is used in another way."""

import numpy as np

from ...support import counted
from ..control.flow import Nature
from ..decoding.hooks import hook_size
from ..decoding.prefixes import SIGNED_SIZE
from ..decoding.references import Kind
from ..readers import Column, joined
from .flow import runs_by_arithmetic
from .pair import Pair


def compare_hooks(pair: Pair) -> None:
    if not len(pair.hooked):
        return
    code, flow, size = pair.old_code, pair.flow, hook_size(pair.old)
    functions = pair.matching.origin[pair.new_code.holding(pair.hooked)]
    functions = functions[functions >= 0]
    entries = code.starts[functions]
    pair.findings.count("hooks", len(pair.hooked))
    pair.findings.changes.append(f"{counted(len(pair.hooked), 'function')} hooked")

    def covers(addresses: Column, first: int = 0) -> Column:
        addresses = np.sort(addresses)
        return np.searchsorted(addresses, entries + first) != np.searchsorted(addresses, entries + size)

    def fail(is_wrong: Column, what: str) -> None:
        pair.findings.fail_each(entries[is_wrong], lambda at: f"the hook at {pair.old.place(at)} {what}")

    is_live = flow.reach.includes(code.sites)
    prefixes = joined([code.signed - SIGNED_SIZE, code.hash_sites, flow.unreached[0][flow.natures == Nature.DATA]])
    is_data = covers(joined([prefixes, code.targets[is_live & (code.kinds == Kind.LOAD)]]))
    fail(is_data | (flow.nature(entries) != Nature.CODE), "overwrites what may be data")
    inner = code.inner.targets[flow.reach.includes(code.inner.sites)]
    landings = joined([inner, code.targets[is_live & (code.kinds == Kind.BRANCH)], flow.cases.targets, code.starts])
    fail(covers(joined([landings, flow.assumed[0]]), 1), "covers a place where control arrives")
    fail(code.mask(flow.trampolines)[functions], "is in a page of trampolines")
    has_more_entries = code.mask(flow.assumed[0])
    runs = [
        run for run in runs_by_arithmetic(pair, np.ones(len(code), bool)) if len(run) > 1 or has_more_entries[run[0]]
    ]
    fail(np.isin(functions, joined(runs)), "is among entries that are found by arithmetic")
