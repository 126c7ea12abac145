"""Follows the pages of many ADRPs at once, and tells in which functions one may have got out of sight.

It errs towards too many users. `pages.PageTracer` must be exact, and so gives up where this goes on.
"""

from functools import cached_property
from typing import Self

import numpy as np

from ....code import Functions, References
from ....image.model import Image
from ....support.columns import Ints, Mask, among, distinct, expand, ints, joined, run_starts
from ....support.records import record
from .. import encoding
from ..encoding import PAGE_SHIFT, WORD, Form, Pattern, rd, rm, rn
from ..marking import Scanned, words_at
from ..registers import effect_bits

STACK_POINTER, JUMP_TO_X16 = 31, 0xD61F0200
_PAGE_TO_X16, _ADD_TO_X16, _MOST_ISLANDS = Pattern(0x9F00001F, 0x90000010), Pattern(0xFFC003FF, 0x91000210), 8
_FIRST_CALLEE_SAVED, _MOST_STEPS, _STEPS_BETWEEN_BRANCHES, _BATCH = 19, 400, 6, 1 << 15
_COPY = Pattern(0xFFE0FFE0, 0xAA0003E0)
# SUB SP, SP, and a store that lowers SP first. Outlined code does neither, except to keep x30 across a call.
_OPENS_FRAME = (Pattern(0xFF8003FF, 0xD10003FF), Pattern(0x3BE003E0, 0x29A003E0))
_ROW_BITS = 32


@record
class _Paths:
    at: Ints
    register: Ints
    page: Ints
    state: Ints
    """`_DIRECT`, `_INSIDE` or `_BEYOND`."""

    def __getitem__(self, wanted: Mask | Ints | slice) -> Self:
        return type(self)(self.at[wanted], self.register[wanted], self.page[wanted], self.state[wanted])

    def to(self, at: Ints, state: Ints | int | None = None, register: Ints | None = None) -> Self:
        states = self.state if state is None else np.broadcast_to(state, len(at))
        return type(self)(at, self.register if register is None else register, self.page, states)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*map(joined, map(list, zip(*((p.at, p.register, p.page, p.state) for p in parts)))))


# No call or return lies on the path; it has entered a call, whose caller is followed too; it has passed one.
_DIRECT, _INSIDE, _BEYOND = range(3)


class PageFlow:
    def __init__(self, image: Image, functions: Functions, scanned: Scanned, has_landing_pads: Mask) -> None:
        self._image, self._functions, self._has_landing_pads = image, functions, has_landing_pads
        found = scanned.references
        is_branch = found.form <= Form.COMPARE
        self._branches, self._is_jump = found[is_branch], scanned.is_jump[is_branch]
        self._targets = self._past_islands(self._branches.target)
        self._reached = functions.index(self._targets)
        self._seen: set[tuple[int, ...]] = set()
        self._users: list[_Paths] = [_Paths(ints(), ints(), ints(), ints())]
        self._lost: list[Ints] = []
        self._is_fragment = np.full(len(functions) + 1, -1, np.int8)
        self._is_fragment[-1] = 0

    @staticmethod
    def is_copy(words: Ints) -> Mask:
        return _COPY(words)

    def follow(self, pages: References) -> None:
        paths = _Paths(pages.site + WORD, rd(words_at(self._image, pages.site)), pages.target, 0 * pages.site)
        waiting = paths[:0]
        for step in range(1, _MOST_STEPS):
            parts = [self._step(paths[at : at + _BATCH]) for at in range(0, len(paths.at) or 1, _BATCH)]
            paths = _Paths.joined([straight for straight, _ in parts])
            waiting = _Paths.joined([waiting, *(control for _, control in parts)])
            # Branches cost much the same whether there are few or many, so they are gathered for a while.
            if step % _STEPS_BETWEEN_BRANCHES == 0 or not len(paths.at):
                paths, waiting = _Paths.joined([paths, *self._branch(self._unseen(waiting))]), paths[:0]
                if not len(paths.at):
                    return
        self._lose(_Paths.joined([paths, waiting]))

    def users(self) -> tuple[Ints, Ints]:
        """The instructions that add an offset to a page, and that page."""
        users = _Paths.joined(self._users)
        return users.at, users.page

    def is_undisturbed(self, sites: Ints) -> Mask:
        """Whether a page gets to each user with no call on the way. After a call, which may not return, it may not."""
        users = _Paths.joined(self._users)
        return among(sites, distinct(users.at[users.state == _DIRECT]))

    def lost_in(self) -> tuple[Ints, Ints]:
        """Functions, each with a page that any of its registers may hold."""
        lost = self._closure(distinct(joined(self._lost)), upwards=True)
        # A helper's registers are those of the function that it serves, which is lost in its place.
        lost = self._closure(lost[~self._functions.is_helper[lost & (1 << _ROW_BITS) - 1]], upwards=False)
        return lost & (1 << _ROW_BITS) - 1, lost >> _ROW_BITS << PAGE_SHIFT

    def _step(self, paths: _Paths) -> tuple[_Paths, _Paths]:
        """The paths after one more instruction, and those that stand at a branch."""
        word, register = words_at(self._image, paths.at), paths.register
        form = encoding.forms_of(word)
        is_read, is_written = (bits >> register & 1 != 0 for bits in effect_bits(word))
        is_user = (encoding.ADD_IMMEDIATE(word) | encoding.LOAD_STORE_OFFSET(word)) & (rn(word) == register)
        is_stored = encoding.LOAD_STORE(word) & (rd(word) == register) & (word & encoding.SIMD_BIT == 0) & ~is_written
        is_copied = _COPY(word) & (rm(word) == register)
        self._users.append(paths[is_user])
        is_odd = (form >= Form.UNUSUAL) & (word != 0)
        self._lose(paths[(is_read & ~is_copied & (~is_user | is_stored)) | is_odd])

        going = ~(is_odd | is_written | encoding.is_trap(word) | (word == 0))
        is_control = ((form >= Form.BRANCH) & (form <= Form.COMPARE)) | (form == Form.REGISTER_BRANCH)
        straight, copied = paths[going & ~is_control], paths[is_copied]
        # A copy that is made inside a call is unknown to the caller's path.
        states = np.where(copied.state == _INSIDE, _BEYOND, copied.state)
        parts = [straight.to(straight.at + WORD), copied.to(copied.at + WORD, states, rd(word[is_copied]))]
        return _Paths.joined(parts), paths[going & is_control]

    def _unseen(self, paths: _Paths) -> _Paths:
        rows = zip(paths.at.tolist(), paths.register.tolist(), paths.page.tolist(), paths.state.tolist())
        fresh = set(rows) - self._seen
        self._seen |= fresh
        return _Paths(*ints(list(fresh)).reshape(-1, 4).T)

    def _branch(self, paths: _Paths) -> list[_Paths]:
        functions = self._functions
        word, owner = words_at(self._image, paths.at), functions.index(paths.at)
        form, is_call = encoding.forms_of(word), encoding.is_call(word)
        is_direct, is_kept = form <= Form.COMPARE, paths.register >= _FIRST_CALLEE_SAVED
        target = self._past_islands(encoding.targets_of(word, form * is_direct, paths.at))
        reached = np.where(is_direct, functions.index(target), -1)
        # A landing pad may use what a call preserves, and a case of a switch may use anything.
        is_switch = encoding.JUMP_REGISTER(word) & (paths.at + WORD < functions.end[owner]) & ~functions.is_stub[owner]
        may_throw = is_call & is_kept & self._has_landing_pads[owner]
        self._lose(paths[is_switch | may_throw | self._is_detour(owner, reached)])

        jumps = is_direct & ~is_call & (reached >= 0) & (~functions.is_stub | functions.is_helper)[reached]
        enters = is_call & self._are_fragments(reached)
        runs_on = is_direct & (form != Form.BRANCH)
        leaves = ~is_call & ((reached != owner) & is_kept | ~is_direct & ~encoding.JUMP_REGISTER(word))
        leaves &= (paths.state != _INSIDE) & self._are_fragments(owner)
        later = np.where(paths.state == _INSIDE, _INSIDE, _BEYOND)
        return [
            paths[jumps].to(target[jumps]),
            paths[runs_on].to(paths.at[runs_on] + WORD),
            paths[enters].to(target[enters], _INSIDE),
            # Calls for thread-locals and to probe the stack preserve nearly every register, and so may any other.
            paths[is_call].to(paths.at[is_call] + WORD, later[is_call]),
            self._to_callers(paths[leaves], owner[leaves]),
        ]

    def _to_callers(self, paths: _Paths, owner: Ints) -> _Paths:
        parts, tried = [paths[:0]], set[tuple[int, int]]()
        rows = np.arange(len(owner))
        while len(rows):
            which, edge = self._incoming(owner)
            rows, is_jump = rows[which], self._is_jump[edge]
            parts.append(paths[rows[~is_jump]].to(self._branches.site[edge[~is_jump]] + WORD, _BEYOND))
            # What jumps to a fragment has it return in its place.
            source = self._branches.source[edge]
            onward = is_jump & self._are_fragments(source)
            # An island counts as part of the function before it, whose own calls to it are not listed.
            site = self._branches.site[edge]
            is_island = is_jump & encoding.is_stop(words_at(self._image, site - WORD))
            self._lose(paths[rows[is_island]].to(site[is_island]))
            fresh = set(zip(rows[onward].tolist(), source[onward].tolist())) - tried
            tried |= fresh
            rows, owner = ints(list(fresh)).reshape(-1, 2).T
        return _Paths.joined(parts)

    def _lose(self, paths: _Paths) -> None:
        owner = self._functions.index(paths.at)
        self._lost.append((paths.page >> PAGE_SHIFT << _ROW_BITS | owner)[owner >= 0])

    def _closure(self, lost: Ints, upwards: bool) -> Ints:
        """Adds the callers of fragments, or else the code that shares a function's registers and its frame."""
        fresh = lost
        while len(fresh):
            owner = fresh & (1 << _ROW_BITS) - 1
            if upwards:
                rows = np.flatnonzero(self._are_fragments(owner))
                which, edge = self._incoming(owner[rows])
                rows, other = rows[which], self._branches.source[edge]
            else:
                rows, other = self._sharers(owner)
            fresh = distinct(fresh[rows] - owner[rows] + other)
            fresh = fresh[~among(fresh, lost)]
            lost = distinct(joined([lost, fresh]))
        return lost

    def _sharers(self, owner: Ints) -> tuple[Ints, Ints]:
        functions = self._functions
        rows, edge = _matches(self._branches.source, owner)
        other = self._reached[edge]
        shares = self._are_fragments(other) | (self._is_jump[edge] & ~self._opens_frame(self._targets[edge]))
        shares |= self._is_detour(owner[rows], other)
        shares &= (other >= 0) & ~functions.is_stub[other]
        last = words_at(self._image, functions.end[owner] - WORD)
        falls = functions.abuts_next[owner] & ~(encoding.is_stop(last) | encoding.is_call(last) | (last == 0))
        falls &= ~self._opens_frame(functions.end[owner])
        return joined([rows[shares], np.flatnonzero(falls)]), joined([other[shares], owner[falls] + 1])

    def _incoming(self, fragments: Ints) -> tuple[Ints, Ints]:
        """A row of `fragments` and one of the branches, for each branch that leads to one."""
        order, reached = self._by_target
        rows, positions = _matches(reached, fragments)
        return rows, order[positions]

    @cached_property
    def _by_target(self) -> tuple[Ints, Ints]:
        functions = self._functions
        rows = np.flatnonzero((~self._opens_frame(functions.start) & ~functions.is_stub)[self._reached])
        rows = rows[np.argsort(self._reached[rows])]
        return rows, self._reached[rows]

    def _opens_frame(self, sites: Ints) -> Mask:
        word = words_at(self._image, sites)
        return _OPENS_FRAME[0](word) | (_OPENS_FRAME[1](word) & (rd(word) != encoding.FRAME_POINTER))

    def _past_islands(self, targets: Ints) -> Ints:
        """Linkers bridge long distances with a jump, or with `adrp x16; add x16; br x16`."""
        targets, rows = targets.copy(), np.arange(len(targets))
        for _ in range(_MOST_ISLANDS):
            word = words_at(self._image, targets[rows])
            wanted = encoding.JUMP(word) | _PAGE_TO_X16(word)
            rows, word = rows[wanted], word[wanted]
            add, jump = (words_at(self._image, targets[rows] + WORD * index) for index in (1, 2))
            onward = encoding.targets_of(word, encoding.forms_of(word), targets[rows])
            is_far = _PAGE_TO_X16(word) & _ADD_TO_X16(add) & (jump == JUMP_TO_X16)
            wanted = encoding.JUMP(word) | is_far
            rows = rows[wanted]
            targets[rows] = (onward + is_far * encoding.page_offsets(add))[wanted]
            if not len(rows):
                break
        return targets

    def _is_detour(self, source: Ints, reached: Ints) -> Mask:
        """A pass may have moved an instruction to a thunk in another section, which keeps registers in its own way."""
        functions = self._functions
        may_return = ~functions.is_stub[reached] | functions.is_helper[reached]
        return (reached >= 0) & (functions.section[source] != functions.section[reached]) & may_return

    def _are_fragments(self, rows: Ints) -> Mask:
        """Whether each may be outlined code: a straight line that works with the registers and frame of its caller."""
        if len(new := distinct(rows[self._is_fragment[rows] < 0])):
            functions = self._functions
            self._is_fragment[new] = 0
            new = new[~self._opens_frame(functions.start[new]) & ~functions.is_stub[new]]
            owner, index = expand(functions.size[new] // WORD)
            word = words_at(self._image, functions.start[new][owner] + WORD * index)
            form = encoding.forms_of(word)
            ends = np.flatnonzero(encoding.is_stop(word) | ((form >= Form.CONDITIONAL) & (form <= Form.COMPARE)))
            ends = ends[run_starts(owner[ends])]
            self._is_fragment[new] = 1
            self._is_fragment[new[owner[ends]]] = encoding.is_stop(word[ends])
        return self._is_fragment[rows] == 1


def _matches(keys: Ints, wanted: Ints) -> tuple[Ints, Ints]:
    """Every pair of a row of `wanted` and a row of the sorted keys that are equal."""
    first = np.searchsorted(keys, wanted)
    rows, index = expand(np.searchsorted(keys, wanted, "right") - first)
    return rows, first[rows] + index
