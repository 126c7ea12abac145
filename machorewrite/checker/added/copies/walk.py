"""Walks a copy beside its old body, in the rewritten file.

Two places are alike if, past plain branches, they are one place, or hold instructions that do the same, unwind the
same, and lead to places that are alike. Nothing else is known of how copies are laid out.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ...decoding.arm64 import Form
from ...readers import Section
from .dispatch import search_at
from .steps import Arm64Steps, Does, Formed, Step, Steps
from .unwinding import Unwinder

Edge = tuple[int, int]
"""A place in a copy, and the old place that it must be like."""
_LOAD_EXCLUSIVE, _STORE_EXCLUSIVE = Form(0x3FC00000, 0x08400000), Form(0x3FC00000, 0x08000000)
_COMPARE_AND_SWAP_PAIR, _FARTHEST_STORE = Form(0xBFA00000, 0x08200000), 128
_LONGEST_CHAIN = 1 << 12


class Mismatch(NamedTuple):
    copy: int
    old: int
    what: str


@dataclass
class Ground:
    """What every walk of one file needs."""

    section: Section
    steps: Steps
    unwinder: Unwinder
    starts: set[int]
    tables: dict[int, tuple[int, list[int]]]
    """By the address of each x86_64 jump table, its size and its cases."""
    last_calls: set[int]
    """Where the x86_64 calls that end functions would return to."""
    data: set[int]
    """Where data starts among x86_64 instructions."""


class Walk:
    def __init__(self, ground: Ground, known: set[Edge] | None = None) -> None:
        self.ground, self.steps, self._known = ground, ground.steps, known or set()
        self._range = range(ground.section.start, ground.section.end)
        self.alike: set[Edge] = set()
        self.entries: set[Edge] = set()
        """The edges that were given, and those of calls."""
        self.reached: set[int] = set()
        self.not_followed: list[Edge] = []
        """What comes after each call that ends its function."""
        self.mismatches: list[Mismatch] = []
        self._pending: list[tuple[int, int, int | None]] = []
        self._exclusives: list[Edge] = []

    def follow(self, edges: Iterable[Edge], gives_up: bool = False) -> None:
        for edge in edges:
            self.entries.add(edge)
            self._pending.append((*edge, edge[1]))
        while self._pending and not (gives_up and self.mismatches):
            self._join(*self._pending.pop())
        while self._exclusives:
            self._check_exclusive(*self._exclusives.pop())

    def holds(self, edge: Edge) -> bool:
        """Tries it, and keeps nothing."""
        (trial := Walk(self.ground, self.alike)).follow([edge], gives_up=True)
        return not trial.mismatches

    def _past_branches(self, at: int) -> tuple[list[int], Step]:
        chain = [at]
        while (step := self.steps.step(at)).does is Does.NOTHING and len(chain) < _LONGEST_CHAIN:
            if at in self.ground.data or step.onward in chain[-8:]:
                break
            chain.append(at := step.onward)
        return chain, step

    def _join(self, copy: int, old: int, came_from: int | None) -> None:
        """`came_from` is the old instruction before, if the copy runs straight on to this place."""
        if copy == old:
            return
        (ours, step), (theirs, other) = self._past_branches(copy), self._past_branches(old)
        if len(ours) > 1:
            self.reached.update(ours[:-1])
            if came_from is not None and copy in self._range:
                self._check_branch(copy, came_from, theirs)
        copy, old = ours[-1], theirs[-1]
        if copy == old or (len(ours) > 1 and not set(ours).isdisjoint(theirs)):
            return
        if copy not in self._range:
            if old not in self._range:
                inner = [at for at in ours if at in self._range]
                self.mismatches.append(Mismatch((inner or ours)[-1], theirs[0], "leads elsewhere"))
                return
            copy, old, step, other = old, copy, other, step
        if (copy, old) not in self.alike and (copy, old) not in self._known and old not in self.ground.data:
            self.alike.add((copy, old))
            self.reached.add(copy)
            self._compare(copy, old, step, other)

    def _compare(self, copy: int, old: int, step: Step, other: Step) -> None:
        if step.meaning != other.meaning and self._follow_search(copy, old):
            return
        if step.meaning != other.meaning and isinstance(other.meaning, Formed):
            if self._follow_table(step, other):
                step = step._replace(meaning=other.meaning)
            elif (step := self.steps.fused(copy)).meaning != other.meaning:
                other = self.steps.fused(old)
            if isinstance(self.steps, Arm64Steps):
                self.reached.add(step.onward - 4)
        if step.does is not other.does or step.meaning != other.meaning:
            self.mismatches.append(Mismatch(copy, old, "does something else"))
        elif not self._unwinds_alike(copy, old):
            self.mismatches.append(Mismatch(copy, old, "unwinds differently"))
        elif step.does is Does.CALL:
            self._follow_call(copy, old, step, other)
        elif step.target is not None and other.target is not None:
            self._pending += [(step.onward, other.onward, None), (step.target, other.target, None)]
        elif step.does is not Does.LEAVE:
            self._pending.append((step.onward, other.onward, old))
            if isinstance(step.meaning, int) and _is_exclusive(_LOAD_EXCLUSIVE, step.meaning):
                self._exclusives.append((copy, old))

    def _follow_call(self, copy: int, old: int, step: Step, other: Step) -> None:
        if step.target is not None and other.target is not None:
            if other.target == other.onward and other.onward not in self.ground.starts:
                self.mismatches.append(Mismatch(copy, old, "reads its own address"))
            self._pending.append((step.target, other.target, None))
            if step.target in self._range and other.target not in self._range:
                self.entries.add((step.target, other.target))
        if other.onward in self.ground.last_calls:
            self.not_followed.append((step.onward, other.onward))
        else:
            self._pending.append((step.onward, other.onward, old))
        unwinder = self.ground.unwinder
        ours, theirs = (unwinder.catch(unwinder.frame(at - 1), at - 1) for at in (step.onward, other.onward))
        if ours and theirs and ours.actions == theirs.actions and bool(ours.pad) == bool(theirs.pad):
            if ours.pad in self._range or ours.pad == theirs.pad:
                self._pending.append((ours.pad, theirs.pad, None))
            else:
                self.mismatches.append(Mismatch(copy, old, "has another landing pad"))
        elif ours or theirs:
            self.mismatches.append(Mismatch(copy, old, "treats an exception differently"))

    def _follow_search(self, copy: int, old: int) -> bool:
        if not isinstance(self.steps, Arm64Steps) or not (search := search_at(self.steps, copy, old, self._range.stop)):
            return False
        self.reached.update(search.places)
        self._pending += [(*edge, old) for edge in search.edges]
        wrong = [at for at in search.places if not self._unwinds_alike(at, old)]
        self.mismatches += [Mismatch(at, old, "unwinds differently") for at in wrong[:1]]
        return True

    def _follow_table(self, step: Step, other: Step) -> bool:
        """An x86_64 copy has jump tables of its own, whose entries count from the table."""
        ours, theirs, read = step.meaning, other.meaning, self.steps.binary.read
        if not (isinstance(ours, Formed) and isinstance(theirs, Formed) and ours.operation == theirs.operation):
            return False
        size, cases = self.ground.tables.get(theirs.address, (0, []))
        if not size or ours.address not in self._range or ours.address + size > self._range.stop:
            return False
        if read(ours.address, size) != read(theirs.address, size):
            self.mismatches.append(Mismatch(ours.address, theirs.address, "is a jump table with other entries"))
        self._pending += [(case + ours.address - theirs.address, case, None) for case in cases]
        return True

    def _unwinds_alike(self, copy: int, old: int) -> bool:
        return self.ground.unwinder.frame(copy)[:2] == self.ground.unwinder.frame(old)[:2]

    def _check_branch(self, copy: int, came_from: int, chain: list[int]) -> None:
        """A profiler can stop at an added branch, which may count as the end of a block or the start of the next."""
        if not any(self._unwinds_alike(copy, old) for old in (*chain, came_from)):
            self.mismatches.append(Mismatch(copy, chain[0], "unwinds differently"))

    def _check_exclusive(self, copy: int, old: int) -> None:
        """A store that is far from its load may never succeed."""
        assert isinstance(self.steps, Arm64Steps)
        places = range(old + 4, old + _FARTHEST_STORE + 4, 4)
        for at in places:
            if self.steps.step(at).does in (Does.CALL, Does.LEAVE):
                return
            if _is_exclusive(_STORE_EXCLUSIVE, self.steps.word(at)):
                if not any((copy + near - old, at) in self.alike for near in places):
                    self.mismatches.append(Mismatch(copy, old, "is parted from its exclusive store"))
                return
            if (step := self.steps.step(at)).does is Does.NOTHING and step.onward != at + 4:
                return


def _is_exclusive(form: Form, word: int) -> bool:
    return bool(form.matches(word) and not _COMPARE_AND_SWAP_PAIR.matches(word))
