"""Bytes among the functions that are not instructions keep their values, and prefixes keep their functions."""

import numpy as np

from ..control.flow import Nature
from ..control.uses import Use, uses_of
from ..decoding import arm64, x86_64
from ..decoding.prefixes import SIGNED_SIZE
from ..decoding.references import Kind
from ..readers import Column, among, column, distinct, holder, in_both, without
from .pair import Pair

_LONGEST_PREFIX, _FEWEST_PATCHABLE, _SOON = 64, 2, 16
_PARTED = "bytes that nothing refers to came before it, and no longer do"


def compare_unreached(pair: Pair) -> None:
    if pair.is_decoded:
        _compare_constants(pair)
        _compare_hashes(pair)
        _compare_other_prefixes(pair)
        _compare_tails(pair)
        _compare_patch_room(pair)


def _compare_constants(pair: Pair) -> None:
    """Shapes leave out whatever reads as a reference, so those bytes are compared here."""
    code, (starts, ends) = pair.old_code, pair.flow.unreached
    rows = distinct(holder(starts, ends, code.sites[code.kinds != Kind.FALL_THROUGH]))
    rows = rows[rows >= 0]
    rows = rows[pair.is_matched(starts[rows])]
    pair.findings.fail_each(
        starts[rows[pair.bytes_differ(starts[rows], (ends - starts)[rows])]],
        lambda at: f"the bytes at {pair.old.place(at)} changed, though control never reaches them",
    )


def _lost(pair: Pair, entries: Column, sizes: Column | int) -> Column:
    """Whether the bytes before each entry differ, where a pointer to it now leads."""
    sizes = np.broadcast_to(sizes, len(entries))
    return pair.is_matched(entries) & pair.bytes_differ(entries - sizes, sizes, pair.matching.entry(entries) - sizes)


def _fail(pair: Pair, entries: Column, what: str) -> None:
    pair.findings.fail_each(entries, lambda at: f"{pair.old.place(at)} lost the {what} before its entry")


def _compare_hashes(pair: Pair) -> None:
    code = pair.old_code
    # ld64 keeps the signature of a duplicate function that it drops, so one can lead straight to another.
    entries = code.signed[~among(code.signed + SIGNED_SIZE, code.signed)]
    _fail(pair, entries[_lost(pair, entries, SIGNED_SIZE)], "signature and type hash")
    words = code.hash_sites
    is_lost = pair.bytes_differ(words, np.full(len(words), 4)) & _lost(pair, words + 4, 4)
    checked = in_both(pair.hashed_entries, pair.flow.taken)
    _fail(pair, distinct(words[is_lost] + 4, checked[_lost(pair, checked, 4)]), "word")


def _compare_other_prefixes(pair: Pair) -> None:
    """Bytes that nothing runs or names can only be of use to someone who holds the address right after them."""
    code, flow = pair.old_code, pair.flow
    starts, ends = flow.unreached
    function = code.holding(starts)
    is_first = (starts != np.roll(ends, 1)) | (function != np.roll(function, 1))
    starts, ends = starts[is_first], ends[np.roll(is_first, -1)]
    function = code.holding(starts)
    entries = code.limits[function]
    named = distinct(flow.taken, code.targets[code.kinds != Kind.FALL_THROUGH])
    is_prefix = (ends == code.ends[function]) & (np.searchsorted(named, starts) == np.searchsorted(named, entries))
    is_prefix &= (entries - starts <= _LONGEST_PREFIX) & (flow.nature(entries) == Nature.CODE)
    is_prefix &= among(entries, flow.taken) & (code.holding(entries) >= 0)
    starts, entries, is_flush = starts[is_prefix], entries[is_prefix], (ends == entries)[is_prefix]
    is_lost = _lost(pair, entries, entries - starts)
    # A value can end in bytes that read as padding, but so much of that may be padding indeed.
    is_flush |= entries - ends[is_prefix] < (1 if pair.old.is_arm else 4)
    _fail(pair, entries[is_lost & is_flush], "data")
    pair.doubt(entries[is_lost & ~is_flush], _PARTED)


def _compare_tails(pair: Pair) -> None:
    """Prefix data can read as well-formed code. It gives itself away only if something is seen to load it."""
    code, flow = pair.old_code, pair.flow
    starts, ends = flow.assumed
    is_tail = among(ends, code.starts) & among(ends, flow.taken) & (ends - starts <= _LONGEST_PREFIX)
    starts, ends = starts[is_tail], ends[is_tail]
    entries = ends[_lost(pair, ends, ends - starts)]
    rows = code.address_rows()
    rows = rows[among(code.targets[rows], entries)]
    read = column(
        code.targets[row] for row in rows if Use.READ_BEFORE in uses_of(pair.old, int(code.sites[row]), _SOON)
    )
    _fail(pair, distinct(read), "data")
    pair.doubt(without(entries, read), _PARTED)


def _compare_patch_room(pair: Pair) -> None:
    """-fpatchable-function-entry leaves NOPs before each entry, more of them than its alignment could call for."""
    code, reach = pair.old_code, pair.flow.reach
    nop = arm64.NOP.to_bytes(4, "little") if pair.old.is_arm else bytes([x86_64.NOP])
    widest = max((1 << section.alignment for section in code.sections), default=1)
    entries = code.limits[:-1][code.limits[:-1] == code.starts[1:]]
    sizes = np.maximum(np.minimum(entries & -entries, widest), len(nop))
    is_room = (entries - sizes >= code.ends[code.holding(entries - 1)]) & ~reach.includes(entries - 1)
    is_room &= pair.flow.has_unwinding[code.holding(entries)]
    found = [
        (entry, size)
        for entry, size in zip(entries[is_room].tolist(), sizes[is_room].tolist())
        if pair.old.read(entry - size, size) == nop * (size // len(nop))
    ]
    entries, sizes = column(entry for entry, _ in found), column(size for _, size in found)
    lost = entries[
        pair.is_matched(entries) & pair.bytes_differ(entries - sizes, sizes, pair.matching.body(entries) - sizes)
    ]
    # The flag applies to whole files, while a few such NOPs have other causes.
    if len(entries) >= max(_FEWEST_PATCHABLE, len(code) // 8):
        _fail(pair, lost, "NOPs")
    else:
        pair.doubt(lost, "it had more NOPs before it than alignment needs, and no longer has")
