"""Copies arm64 code word by word. A word that is not copied is reached by a branch into the old body."""

from dataclasses import dataclass

import numpy as np

from ....analysis import flow
from ....analysis.survey import Analysis
from ....arch.arm64 import encoding
from ....arch.arm64.encoding import WORD, Form
from ....arch.cpu import Control
from ....image.copies import Copies
from ....image.model import PAGE_SIZE, Image
from ....support.columns import Ints, Mask, Octets, among, covering, distinct, ints, joined, within
from ...copied_unwinding import call_sites
from ..model import Code, Subjects
from .assembly import Assembly
from .listing import NONE, list_copies
from .switches import Switches
from .words import Words


@dataclass
class _Code:
    copies: Copies
    stranded: Ints
    labels: tuple[Ints, Ints]
    assembly: Assembly

    def encoded(self, image: Image) -> Octets:
        return self.assembly.encoded(image)


def lay_out(
    image: Image, analysis: Analysis, subjects: Subjects, top: int, takers: Ints, labels: Ints, spare: int
) -> Code | None:
    """`takers` are the sorted sites that must form a copy's address. Control also arrives at `labels`.

    About `spare` bytes may go to code that was not asked for.
    """
    rank = np.argsort(subjects.function)
    function = subjects.function[rank]
    words = Words(image, analysis.functions.start[function], analysis.functions.end[function])
    ranges = [subjects.ranges[row] for row in rank.tolist()]
    asked = words.within(ranges) & (words.site < analysis.used_end[function][words.owner])
    wanted, barred = words.widened(asked | words.detours(asked, spare // WORD)), words.cannot_be_copied()
    entered, throws = words.rows(labels), _throws(image, words)
    entered = entered[entered >= 0]
    is_named = np.zeros(len(words), bool)
    is_named[joined([words.first, entered, throws[1]])] = True
    every_switch = Switches.of(words, analysis.formed, is_named)
    is_taker = among(words.site, takers) & (words.form == Form.ADR)
    modulus = subjects.modulus
    while True:
        is_open = wanted & ~words.with_tied(barred)
        is_open &= is_open[words.first][words.owner]
        can_enter = is_open.copy()
        can_enter[every_switch.loads] = False
        switches = every_switch.among(is_open, can_enter)
        is_copied = _reached(words, is_open, can_enter, switches, throws, entered)
        if not is_copied.any():
            return None
        switches = switches.among(is_copied, is_copied)
        listing = list_copies(words, rank, is_copied, switches, is_taker, is_named)
        assembly = Assembly(listing, modulus, top)
        if modulus is subjects.modulus and assembly.padding > PAGE_SIZE // 16:
            order = assembly.without_padding()
            rank, modulus = np.argsort(order)[rank], modulus[order]
        elif not len(stuck := assembly.stuck):
            break
        else:
            # Where the way back is too far, nothing of the function can be copied.
            rows = words.rows(listing.old[stuck])
            is_way_back = listing.is_added[stuck] | (words.is_branch & words.is_inner)[rows]
            barred[np.where(is_way_back, words.first[words.owner[rows]], rows)] = True

    place = np.append(listing.place, NONE)[words.rows(labels)]
    is_whole = np.array([each is None for each in ranges])
    stranded = _stranded(words, asked, is_copied, barred, switches, is_whole)
    return _Code(assembly.copies(), stranded, (labels[place >= 0], assembly.address[place[place >= 0]]), assembly)


def _throws(image: Image, words: Words) -> tuple[Ints, Ints]:
    """The rows of the calls that have a landing pad in their own function, and of those pads."""
    low, high, pad = call_sites(image, words.start)
    calls = np.flatnonzero(words.is_call)
    calls = calls[within(words.site[calls], low, high)]
    pads = words.rows(pad[covering(low, words.site[calls])])
    is_own = (pads >= 0) & (words.owner[pads] == words.owner[calls])
    return calls[is_own], pads[is_own]


def _reached(
    words: Words, is_open: Mask, can_enter: Mask, switches: Switches, throws: tuple[Ints, Ints], entered: Ints
) -> Mask:
    """The open words that control comes to without leaving the copy."""
    rows = np.flatnonzero(is_open & words.is_branch & words.is_inner & ~words.is_call)
    source = joined([rows, switches.jump[switches.switch], throws[0]])
    target = joined([words.rows(words.target[rows]), switches.case, throws[1]])
    order = np.argsort(source, kind="stable")
    order = order[is_open[source[order]] & can_enter[target[order]]]
    stops = words.site[is_open & (words.stops | ~np.roll(is_open, -1))] + WORD
    control = Control(words.site[is_open], stops, ints(), ints(), words.site[source[order]], words.site[target[order]])
    has_entry = is_open[words.first]
    # Assembly may also branch into the middle of another function.
    crossing = np.flatnonzero(is_open & words.is_branch & ~words.is_inner & ~words.is_call)
    while True:
        gaps = flow.unreached(
            control, words.start[has_entry], words.end[has_entry], ints(), words.site[entered[can_enter[entered]]]
        )
        is_reached = is_open & ~within(words.site, *gaps)
        more = words.rows(words.target[crossing[is_reached[crossing]]])
        if not len(more := more[(more >= 0) & can_enter[more] & ~is_reached[more]]):
            return is_reached
        entered, crossing = distinct(joined([entered, more])), crossing[~is_reached[crossing]]


def _stranded(words: Words, asked: Mask, is_copied: Mask, barred: Mask, switches: Switches, is_whole: Mask) -> Ints:
    """What control does not reach in a whole function is data, unless the copy has a way into the old body."""
    leaves = (is_copied & encoding.JUMP_REGISTER(words.word)) | (barred & ~words.is_no_code)
    leaves[switches.jump[switches.jump != switches.adr]] = False
    has_way_out = np.bincount(words.owner[leaves], minlength=len(is_whole)) > 0
    is_missed = asked & ~is_copied & ~encoding.is_padding(words.word) & ~encoding.is_trap(words.word)
    return words.site[is_missed & (has_way_out | ~is_whole)[words.owner]]
