"""Works out which function became which.

Nothing here is trusted: the comparisons test every reference against the result, so a wrong guess can raise a false
alarm but cannot hide a fault. Evidence is taken from the strongest to the weakest.
"""

from collections import defaultdict

import numpy as np

from ..decoding.functions import Functions
from ..decoding.references import Kind
from ..readers import NOTHING, Column, Layout, among, column, joined, position

_MOST_REFINEMENTS, _MOST_TRIES = 64, 64
_MULTIPLIER = np.int64(0x2545F4914F6CDD1D)


class Matching:
    def __init__(self, old: Functions, new: Functions, layout: Layout) -> None:
        self.old, self.new, self.layout = old, new, layout
        self.partner = np.full(len(old), NOTHING)
        self.origin = np.full(len(new), NOTHING)
        self.left_branch = np.zeros(len(old), bool)
        self._in_place = position(new.starts, layout.moved(old.starts))
        """The new function at each old function's address."""
        onward = np.append(new.forwards_to, NOTHING)[self._in_place]
        is_alike = np.append(new.shapes, NOTHING)[onward] == old.shapes
        is_alike &= np.append(new.depths(), NOTHING)[onward] == old.depths()
        is_alike &= ~np.isin(onward, self._in_place[is_alike])
        self._behind_branch = np.where(is_alike, onward, NOTHING)
        """Each function's body, if what is at its old address could be a branch left for it."""
        self._copies = self.addressed_in_copy = self._copy_addresses = column()
        self._hints: list[tuple[Column, Column]] = []
        size = int(joined([old.shapes, new.shapes]).max(initial=0)) + 1
        unique = (np.bincount(old.shapes, minlength=size) == 1) & (np.bincount(new.shapes, minlength=size) == 1)
        where = np.zeros(size, np.int64)
        where[new.shapes] = np.arange(len(new))
        chosen = np.flatnonzero(unique[old.shapes])
        self._unfollowed = self._pair(chosen, where[old.shapes[chosen]])

    def body(self, addresses: Column) -> Column:
        """Where the bytes at these addresses went."""
        function = self.old.holding(addresses)
        partner = np.append(self.partner, NOTHING)
        moved = addresses + (np.append(self.new.starts, 0)[partner] - np.append(self.old.starts, 0))[function]
        is_unpaired = (partner < 0)[function]
        moved[is_unpaired] = self.layout.moved(addresses[is_unpaired])
        return moved

    def entry(self, addresses: Column) -> Column:
        """What pointers to these addresses must now hold, so that they all still compare equal."""
        found, stays = self.body(addresses), among(addresses, self.old.starts[self.left_branch])
        found[stays] = self.layout.moved(addresses[stays])
        rows = position(self.addressed_in_copy, addresses)
        found[rows >= 0] = self._copy_addresses[rows[rows >= 0]]
        return found

    def add_copies(self, copies: Column, bodies: Column, addressed: Column, addresses: Column) -> None:
        """Each of `copies` stands for one of `bodies`. The sorted old places `addressed` now have these addresses."""
        self._copies, self.addressed_in_copy, self._copy_addresses = self._keys(bodies, copies), addressed, addresses

    def is_copy(self, before: Column, after: Column) -> Column:
        if not len(self._copies):
            return np.zeros(len(after), bool)
        return among(self._keys(self.body(before), after), self._copies)

    def _keys(self, bodies: Column, copies: Column) -> Column:
        bodies, copies = bodies - self.new.binary.base, copies - self.new.binary.base
        return np.where((bodies | copies) >> 31 == 0, bodies << 31 | copies, NOTHING)

    def suggest(self, before: Column, after: Column) -> None:
        """Takes what one reference held in each file."""
        self._unfollowed = joined([self._unfollowed, self._pair_targets(before, after)])

    def follow_references(self) -> None:
        while len(functions := self._unfollowed):
            before, after = self.old.references(functions), self.new.references(self.partner[functions])
            exact = self.old.kinds[before] != Kind.PAGE
            self._unfollowed = self._pair_targets(self.old.targets[before[exact]], self.new.targets[after[exact]])

    def finish(self, old_traits: Column, new_traits: Column) -> None:
        """Pairs what nothing known refers to, by what it refers to itself. Traits are anything else that must agree."""
        self.follow_references()
        # A thunk can land on its target's old entry by chance. A branch is left only for an address that is taken.
        is_taken = np.isin(self.old.starts, self.old.taken_addresses())
        could_need = np.where(self.partner < 0, is_taken, self.partner == self._behind_branch)
        self._behind_branch[~could_need] = NOTHING
        may_be_branch = np.zeros(len(self.new), bool)
        may_be_branch[self._in_place[self._behind_branch >= 0]] = True
        for callers, excluded in (True, may_be_branch), (False, may_be_branch), (False, may_be_branch & False):
            rest = np.flatnonzero(self.partner < 0), np.flatnonzero((self.origin < 0) & ~excluded)
            if len(rest[0]) and len(rest[1]):
                self._pair_alike(*rest, *self._colours(*rest, old_traits, new_traits, callers))
        self._pair_damaged()
        is_spare = np.append(self.origin, 0)[self._in_place] < 0
        self.left_branch = is_spare & (self.partner >= 0)
        self.left_branch &= np.append(self.new.forwards_to, NOTHING)[self._in_place] == self.partner

    def added(self) -> Column:
        return np.setdiff1d(np.flatnonzero(self.origin < 0), self._in_place[self.left_branch])

    def _pair(self, before: Column, after: Column) -> Column:
        free = (self.partner[before] < 0) & (self.origin[after] < 0)
        before, first = np.unique(before[free], return_index=True)
        after, first = np.unique(after[free][first], return_index=True)
        self.partner[before[first]], self.origin[after] = after, before[first]
        return before[first]

    def _pair_targets(self, old_targets: Column, new_targets: Column) -> Column:
        before, after = self.old.holding(old_targets), self.new.holding(new_targets)
        keep = np.flatnonzero((before >= 0) & (after >= 0))
        keep = keep[self.partner[before[keep]] < 0]
        keep = keep[
            old_targets[keep] - self.old.starts[before[keep]] == new_targets[keep] - self.new.starts[after[keep]]
        ]
        before, after = before[keep], after[keep]
        through_branch = (after == self._in_place[before]) & (self._behind_branch[before] >= 0)
        after = np.where(through_branch, self._behind_branch[before], after)
        same = self.old.shapes[before] == self.new.shapes[after]
        self._hints.append((before[~same], after[~same]))
        return self._pair(before[same], after[same])

    def _colours(
        self, before: Column, after: Column, old_traits: Column, new_traits: Column, callers: bool
    ) -> tuple[Column, Column]:
        """Refines shapes by those of the neighbours, until no more functions can be told apart."""
        sides = _Graph(self, before, old_traits, is_old=True), _Graph(self, after, new_traits, is_old=False)
        distinct = 0
        for _ in range(_MOST_REFINEMENTS):
            for side in sides:
                side.refine(callers)
            previous, distinct = distinct, len(np.unique(sides[0].colours))
            if distinct == previous:
                break
        return sides[0].colours, sides[1].colours

    def _pair_alike(self, before: Column, after: Column, old_colours: Column, new_colours: Column) -> None:
        colour_of = dict(zip(after.tolist(), new_colours.tolist()))
        groups: dict[int, dict[int, None]] = defaultdict(dict)
        for function, colour in colour_of.items():
            groups[colour][function] = None
        # Twins that stayed put go first, since something unseen may rely on their addresses.
        for in_place in True, False:
            for function, colour in zip(before.tolist(), old_colours.tolist()):
                if self.partner[function] >= 0:
                    continue
                group, here = groups[colour], int(self._in_place[function])
                choices = ([here] if here in group else []) if in_place else group
                taken, tries = [], 0
                for choice in choices:
                    if self.origin[choice] >= 0:
                        taken.append(choice)
                    elif self._fits(function, choice):
                        self._unfollowed = self._pair(np.array([function]), np.array([choice]))
                        self.follow_references()
                        break
                    elif (tries := tries + 1) > _MOST_TRIES:
                        break
                for choice in taken:
                    del group[choice]

    def _fits(self, before: int, after: int) -> bool:
        """Whether pairing these, and then everything that they lead to, contradicts nothing."""
        old, new = self.old, self.new
        trial: dict[int, int] = {}
        used, pending = set(), [(before, after)]
        while pending:
            before, after = pending.pop()
            if self._behind_branch[before] >= 0 and self._in_place[before] == after:
                after = int(self._behind_branch[before])
            if (known := trial.get(before, self.partner[before])) >= 0:
                if known != after:
                    return False
                continue
            if after in used or self.origin[after] >= 0 or old.shapes[before] != new.shapes[after]:
                return False
            trial[before] = after
            used.add(after)
            rows, others = old.references_of(before), new.references_of(after)
            reached = zip(old.holding(old.targets[rows]).tolist(), new.holding(new.targets[others]).tolist())
            pending += [both for both, kind in zip(reached, old.kinds[rows]) if min(both) >= 0 and kind != Kind.PAGE]
        return True

    def _pair_damaged(self) -> None:
        """Only a faulty file gets this far with functions left. Pairing them lets the report show both versions."""
        for before, after in self._hints:
            self._pair(before, after)
        for old_keys, new_keys in (self.old.shapes, self.new.shapes), (_sizes(self.old), _sizes(self.new)):
            spare: dict[int, list[int]] = defaultdict(list)
            for function in np.flatnonzero(self.origin < 0).tolist():
                spare[int(new_keys[function])].append(function)
            for function in np.flatnonzero(self.partner < 0).tolist():
                if choices := spare[int(old_keys[function])]:
                    self._pair(np.array([function]), np.array([choices.pop()]))


class _Graph:
    """The unpaired functions of one file. Everything else is described by its address in the new file."""

    def __init__(self, matching: Matching, members: Column, traits: Column, is_old: bool) -> None:
        code = matching.old if is_old else matching.new
        references = code.references(members)
        targets, is_page = code.targets[references], code.kinds[references] == Kind.PAGE
        self.sources = np.repeat(np.arange(len(members)), code.counts[members])
        reached = np.where(is_page, NOTHING, code.holding(targets))
        if is_old:
            known = np.where(is_page, matching.layout.moved_pages(targets), matching.body(targets))
        else:
            is_branch = np.isin(reached, matching._in_place[matching._behind_branch >= 0]) & (reached >= 0)
            reached = np.where(is_branch & (matching.origin[reached] < 0), code.forwards_to[reached], reached)
            known = targets = np.where(is_branch, code.starts[reached], targets)
        self.reached = position(members, reached)
        # What cannot be an address may be data, which stays as it is wherever its function goes.
        is_real = (known >= matching.new.binary.base) & (known < matching.new.binary.segments[-1].end)
        detail = np.where(self.reached >= 0, targets - code.starts[reached], known * is_real)
        self.labels = _mixed(_mixed(detail) + code.sites[references] - code.starts[members][self.sources])
        self.colours = _mixed(_mixed(code.shapes[members]) + traits[members])

    def refine(self, callers: bool) -> None:
        inner, colours = self.reached >= 0, _mixed(self.colours)
        np.add.at(colours, self.sources, _mixed(self.labels + self.colours[self.reached] * inner))
        if callers:
            np.add.at(colours, self.reached[inner], _mixed(_mixed(self.labels + self.colours[self.sources]))[inner])
        self.colours = colours


def _mixed(values: Column) -> Column:
    values = (values + 1) * _MULTIPLIER
    return (values ^ values >> 29) * _MULTIPLIER


def _sizes(code: Functions) -> Column:
    return code.ends - code.starts
