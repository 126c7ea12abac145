"""Guesses the startup functions with no run, by walking calls depth first from what dyld and the system call."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from ..analysis.launch import Launch
from ..analysis.survey import analyse
from ..arch.cpu import Ending
from ..code import Functions, Role
from ..image.imports import stubs
from ..image.model import Image
from ..inputs.order_file import FAMILY
from ..macho.commands import LC
from ..macho.linkedit import Table
from ..macho.trie import find_export
from ..support.columns import Ints, among, find, ints, joined
from .delegates import delegate_methods
from .messages import Messages, data_uses


class Estimate:
    """Of one slice. It grows as other images are found to call this one."""

    def __init__(self, image: Image, extra_roots: Sequence[int]) -> None:
        analysis = analyse(image)
        functions, found = analysis.functions, analysis.references
        self.image, self._functions, self._calls = image, functions, found[found.role == Role.BRANCH]
        self._uses, self._messages = data_uses(image, analysis), Messages(image, analysis)

        # A function whose address is taken is usually a block or callback that is about to run.
        is_edge = (analysis.reached >= 0) & functions.movable[analysis.reached] & ~analysis.is_table[analysis.reached]
        is_edge &= (found.role <= Role.SHORT_BRANCH) | (found.role == Role.ADDRESS)
        message_site, message_target = self._messages.sends(*self._uses)
        async_site, async_target = _async_calls(image, functions, *self._uses)
        runs_on = np.flatnonzero((analysis.ending == Ending.FALLS_THROUGH)[:-1] & analysis.pins.glued[:-1])
        site = joined([found.site[is_edge], message_site, async_site, functions.end[runs_on] - 1])
        order = np.argsort(site, kind="stable")
        indirect = functions.index(joined([message_target, async_target]))
        self._callee = joined([analysis.reached[is_edge], indirect, runs_on + 1])[order].tolist()
        self._first = np.searchsorted(site[order], np.append(functions.start, functions.end[-1:])).tolist()
        self._seen: dict[int, None] = {-1: None}
        self._walk([*Launch.of(image).addresses, *delegate_methods(image), *extra_roots])

    @property
    def reached(self) -> Ints:
        return self._functions.start[ints(list(self._seen)[1:])]

    @property
    def install_name(self) -> bytes | None:
        return own.path if (own := self.image.command(LC.ID_DYLIB)) else None

    def enter_from(self, caller: "Estimate") -> bool:
        """Follows the exports that `caller` uses so far, and its messages to those that are classes."""
        libraries, before = caller.image.libraries, len(self._seen)
        # An ordinal under 1 names no library, and dyld searches for the name.
        wanted = {
            entry.name
            for entry in caller.image.fixups.imports
            if entry.ordinal < 1 or libraries[entry.ordinal - 1 : entry.ordinal] == [self.install_name]
        }
        if not wanted:
            return False
        trie = bytes(self.image.table(Table.EXPORTS))
        exports = [find_export(trie, name) for name in caller._used(*caller._imports) if name in wanted]
        addresses = [self.image.base + each.offset for each in exports if each and each.offset is not None]
        self._walk([*addresses, *self._messages.answers(addresses, caller._used(*caller._selectors))])
        return len(self._seen) > before

    def _walk(self, roots: list[int]) -> None:
        seen, first = self._seen, self._first
        stack: list[Iterator[int]] = [iter(self._functions.index(ints(roots)).tolist())]
        while stack:
            if (function := next(stack[-1], None)) is None:
                stack.pop()
            elif function not in seen:
                seen[function] = None
                stack.append(iter(self._callee[first[function] : first[function + 1]]))

    def _used(self, site: Ints, names: list[bytes]) -> list[bytes]:
        """Of the names at these sites, those in the functions reached, by first use."""
        rank = np.full(len(self._functions.start) + 1, -1)
        rank[list(self._seen)[1:]] = np.arange(len(self._seen) - 1)
        rank = rank[self._functions.index(site)]
        rows = np.lexsort((site, rank))
        return list(dict.fromkeys(names[row] for row in rows[rank[rows] >= 0].tolist()))

    @cached_property
    def _imports(self) -> tuple[Ints, list[bytes]]:
        """The sites that call a stub or use a bound pointer, and the name that each leads to."""
        by_stub = {address: name for name, address in stubs(self.image).items()}
        calls = self._calls[among(self._calls.target, ints(sorted(by_stub)))]
        fixups, (site, slot) = self.image.fixups.winners(), self._uses
        symbol = np.append(fixups.symbol, -1)[find(fixups.address, slot)]
        names = [by_stub[target] for target in calls.target.tolist()]
        names += [fixups.imports[row].name for row in symbol[symbol >= 0].tolist()]
        return joined([calls.site, site[symbol >= 0]]), names

    @cached_property
    def _selectors(self) -> tuple[Ints, list[bytes]]:
        sent = list(self._messages.selectors(*self._uses))
        return ints([site for site, _ in sent]), [selector for _, selector in sent]


def follow_imports(estimates: Sequence[Estimate]) -> None:
    """Carries each launch into the libraries that it calls, and on from those. Earlier estimates lead."""
    libraries, pending = [each for each in estimates if each.install_name], list(estimates)
    while pending:
        caller = pending.pop(0)
        callees = [each for each in libraries if each is not caller and _may_load(caller.image, each.image)]
        grown = [each for each in callees if each.enter_from(caller)]
        pending = list(dict.fromkeys([*grown, *pending]))


def _may_load(one: Image, other: Image) -> bool:
    return FAMILY.get(one.arch, one.arch) == FAMILY.get(other.arch, other.arch)


def _async_calls(image: Image, functions: Functions, site: Ints, slot: Ints) -> tuple[Ints, Ints]:
    """Swift calls an async function, `main` included, through a record that starts with a relative pointer to it."""
    is_record = (functions.index(slot) < 0) & (slot % 4 == 0)
    site, slot = site[is_record], slot[is_record]
    target = slot + image.read(slot, "<i4")
    is_function = among(target, functions.start[functions.movable])
    return site[is_function], target[is_function]
