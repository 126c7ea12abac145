"""The images of one process and architecture, and what loads when, with some of their links cut."""

import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import cache, cached_property
from typing import TypeAlias

from ...image.model import Image
from ...macho.trie import KIND_MASK, KIND_THREAD_LOCAL, Export
from ..loading import Links, Search
from .member import Member

Edge: TypeAlias = tuple[str, str]
"""An image's path, and an install name that it links."""
# The system's libraries look these up too.
_NEW_AND_DELETE = [b"__Znwm", b"__Znam", b"__ZdlPv", b"__ZdaPv"]


class Files:
    """The images within reach, for one architecture."""

    def __init__(self, find: Callable[[str], str | None], load: Callable[[str], Image | None]) -> None:
        self.find = cache(find)
        self.member = cache(lambda path: Member(image) if (image := load(path)) else None)


class Process:
    def __init__(self, files: Files, main: str) -> None:
        self.files, self.main = files, main
        self._answerable: dict[str, set[bytes]] = {}
        self.launch = self.launch_without(())

    def __getitem__(self, path: str) -> Member:
        member = self.files.member(path)
        assert member
        return member

    def launch_without(self, cut: Collection[Edge]) -> Search:
        def links_of(path: str) -> Links | None:
            if not (member := self.files.member(path)):
                return None
            return replace(member.links, libraries=[it for it in member.links.libraries if (path, it[0]) not in cut])

        return Search.of(self.files.find, self.main, links_of)

    @cached_property
    def whole(self) -> Search:
        """With every library that is already lazy loaded too."""
        search, opened = self.launch, set[Edge]()
        while waiting := [edge for edge in self.postponed(search.loaded) if edge not in opened]:
            opened.add(waiting[0])
            search = search.opening(*waiting[0])
        return search

    def weak_lookups(self, path: str) -> list[bytes]:
        return self[path].weak_lookups + _NEW_AND_DELETE * (path == self.main)

    def answerable_by(self, path: str) -> set[bytes]:
        """Of the names that any image looks up without naming a library, those that this one exports."""
        if path not in self._answerable:
            self._answerable[path] = self[path].exports_among(self._lookups)
        return self._answerable[path]

    @cached_property
    def _lookups(self) -> list[bytes]:
        return sorted({name for it in self.whole.loaded for name in self.weak_lookups(it) + self[it].flat_lookups})

    def edges(self, paths: Iterable[str]) -> list[Edge]:
        return list(dict.fromkeys((path, name) for path in paths for name, _ in self[path].links.libraries))

    def postponed(self, paths: Iterable[str]) -> list[Edge]:
        return [(path, name) for path in paths for name in self[path].links.postponed]

    def library(self, edge: Edge) -> str:
        """What tells one library from another: its path, or its install name if it is not at hand."""
        return self.whole.found.get(edge, edge[1])

    def edges_to(self, libraries: Collection[str]) -> list[Edge]:
        """The links to cut, so that these libraries leave the launch. An image that leaves with them keeps its own."""
        every = [edge for edge in self.edges(self.launch.loaded) if self.library(edge) in libraries]
        staying = self.launch_without(every).loaded
        return [edge for edge in every if edge[0] in staying]

    def is_function(self, edge: Edge, name: bytes) -> bool | None:
        """None if a library that may export it is not at hand."""
        path, export = self._definition(edge, name)
        if not export:
            return None if path is None else False
        return None if export.offset is None or path is None else self[path].is_code(export.offset)

    def thread_locals(self, edge: Edge) -> list[bytes]:
        """Those that the image imports by this link."""
        image = self[edge[0]].image
        ordinals = [number for number, name in enumerate(image.libraries, 1) if os.fsdecode(name) == edge[1]]
        names = sorted({entry.name for entry in image.fixups.imports if entry.ordinal in ordinals})
        found = {name: export for name in names if (export := self._definition(edge, name)[1])}
        return [name for name, export in found.items() if export.flags & KIND_MASK == KIND_THREAD_LOCAL]

    def _definition(self, edge: Edge, name: bytes) -> tuple[str | None, Export | None]:
        """The last library that was searched, or None if it is not at hand, and what that exports."""
        pending, seen, path = [edge], set(), None
        while pending and (path := self.whole.found.get(pending.pop(0))):
            if export := self[path].export(name):
                return path, export
            pending += [(path, os.fsdecode(other)) for other in self[path].reexported if path not in seen]
            seen.add(path)
        return path, None
