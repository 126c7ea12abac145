"""Each hook sits on real code, and covers nothing that is used in another way."""

from itertools import pairwise

import numpy as np

from ...support import counted
from ..control.flow import Nature
from ..decoding.arm64 import RET, B, Form
from ..decoding.hooks import hook_size
from ..decoding.prefixes import SIGNED_SIZE
from ..decoding.references import Kind
from ..readers import Binary, Column, among, column, joined
from .flow import runs_by_arithmetic
from .pair import Pair

_EXCLUSIVE, _PAIR_SWAP, _IS_LOAD = Form(0x3F800000, 0x08000000), Form(0xBFA00000, 0x08200000), 1 << 22
_LONGEST_PAIR = 32


def compare_hooks(pair: Pair) -> None:
    if not len(pair.hooked):
        return
    code, flow, size = pair.old_code, pair.flow, hook_size(pair.old)
    holders = pair.new_code.holding(pair.hooked)
    functions, offsets = pair.matching.origin[holders], pair.hooked - pair.new_code.starts[holders]
    entries = (code.starts[functions] + offsets)[functions >= 0]
    functions = functions[functions >= 0]
    pair.findings.count("hooks", len(pair.hooked))
    pair.findings.changes.append(f"{counted(len(pair.hooked), 'block' if offsets.any() else 'function')} hooked")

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
    if pair.old.is_arm:
        fail(_inside_exclusive_pairs(pair.old, entries), "lies between a load-exclusive and its store")
    fail(code.mask(flow.trampolines)[functions], "is in a page of trampolines")
    has_more_entries = code.mask(flow.assumed[0])
    if pair.old.is_arm:
        # A hook of one instruction covers no other entry, and what is branched to is no template for copies.
        has_more_entries &= ~among(code.starts, code.targets[is_live & (code.kinds == Kind.BRANCH)])
    runs = [
        run for run in runs_by_arithmetic(pair, np.ones(len(code), bool)) if len(run) > 1 or has_more_entries[run[0]]
    ]
    fail(np.isin(functions, joined(runs)), "is among entries that are found by arithmetic")


def _inside_exclusive_pairs(binary: Binary, sites: Column) -> Column:
    """After a load-exclusive, up to a store-exclusive that it runs on into."""
    between: list[int] = []
    for section in (section for section in binary.sections if section.is_code):
        words = np.frombuffer(binary.content(section), "<u4", section.size // 4)
        rows = np.flatnonzero(_EXCLUSIVE.matches(words) & ~_PAIR_SWAP.matches(words))
        for load, store in pairwise(rows.tolist()):
            run = words[load:store]
            is_pair = run[0] & _IS_LOAD and not words[store] & _IS_LOAD and len(run) <= _LONGEST_PAIR
            if is_pair and not (B.matches(run) | (run == RET)).any():
                between += range(section.start + 4 * load + 4, section.start + 4 * store + 4, 4)
    return among(sites, column(between))
