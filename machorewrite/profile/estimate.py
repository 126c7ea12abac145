"""Guesses the startup functions with no run, by walking calls depth first from what dyld and the system call."""

from collections.abc import Sequence

import numpy as np

from ..analysis.calls import CallGraph
from ..analysis.launch import Launch
from ..image.model import Image
from ..inputs.order_file import FAMILY
from ..macho.commands import LC
from ..macho.linkedit import Table
from ..macho.trie import find_export
from ..support.columns import Ints, ints
from .delegates import delegate_methods


class Estimate:
    """Of one slice. It grows as other images are found to call this one."""

    def __init__(self, image: Image, extra_roots: Sequence[int]) -> None:
        self.image, self._graph = image, CallGraph(image)
        self._functions = self._graph.functions
        self._seen: dict[int, None] = {-1: None}
        self._graph.walk([*Launch.of(image).addresses, *delegate_methods(image), *extra_roots], self._seen)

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
        exports = [find_export(trie, name) for name in caller._used(*caller._graph.imports) if name in wanted]
        addresses = [self.image.base + each.offset for each in exports if each and each.offset is not None]
        methods = self._graph.messages.answers(addresses, caller._used(*caller._graph.selectors))
        self._graph.walk([*addresses, *methods], self._seen)
        return len(self._seen) > before

    def _used(self, site: Ints, names: list[bytes]) -> list[bytes]:
        """Of the names at these sites, those in the functions reached, by first use."""
        rank = np.full(len(self._functions.start) + 1, -1)
        rank[list(self._seen)[1:]] = np.arange(len(self._seen) - 1)
        rank = rank[self._functions.index(site)]
        rows = np.lexsort((site, rank))
        return list(dict.fromkeys(names[row] for row in rows[rank[rows] >= 0].tolist()))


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
