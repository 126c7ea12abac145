"""Which images of a bundle load at launch: dyld's search, as far as it stays inside the bundle."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Self

from ..image.model import Image
from ..image.policy import is_system_library
from ..macho.commands import DYLIB_COMMANDS, LC
from ..macho.dylibs import Link, lazy_load_paths, link_of
from ..macho.linkedit import Table
from ..metadata.lazy import lazy_libraries
from ..results import MissingLibrary
from ..support import shown
from .tree import TOP, Name, Tree, composed

ALSO_LOADS = {"x86_64h": "x86_64"}
_SWIFT_FOLDER, _SWIFT_LIBRARY = "/usr/lib/swift", "@rpath/libswift"
_MOST_LINKS = 32


@dataclass(frozen=True)
class Links:
    """What one slice's load commands say."""

    libraries: list[tuple[str, bool]] = field(default_factory=list)
    """Each install name, and whether it is weak."""
    rpaths: list[str] = field(default_factory=list)
    install_name: str | None = None
    postponed: list[str] = field(default_factory=list)
    """The install names of the libraries that wait for their first use."""

    @classmethod
    def of(cls, image: Image) -> "Links":
        linked = list(image.find_commands(*DYLIB_COMMANDS))
        eager = [each for each in linked if each.cmd != LC.LAZY_LOAD_DYLIB and Link.DELAYED not in link_of(each)]
        postponed = [each.path for each in linked if each not in eager]
        postponed += lazy_load_paths(list(image.find_commands(LC.LAZY_LOAD_DYLIB_INFO)), image.table(Table.LAZY_LOADS))
        postponed += [library.install_name for library in lazy_libraries(image)]
        return cls(
            [(os.fsdecode(command.path), Link.WEAK in link_of(command)) for command in eager],
            [os.fsdecode(command.path) for command in image.find_commands(LC.RPATH)],
            next((os.fsdecode(command.path) for command in image.find_commands(LC.ID_DYLIB)), None),
            list(map(os.fsdecode, dict.fromkeys(postponed))),
        )


@dataclass
class Search:
    """The images that a process has loaded so far."""

    find: Callable[[str], str | None]
    links_of: Callable[[str], Links | None]
    """None for a file with no fitting slice."""
    main: str
    loaded: dict[str, Links]
    """In the order that dyld loads them."""
    found: dict[tuple[str, str], str] = field(default_factory=dict)
    """The path that each image's link to an install name led to."""
    missing: list[MissingLibrary] = field(default_factory=list)

    @classmethod
    def of(cls, find: Callable[[str], str | None], main: str, links_of: Callable[[str], Links | None]) -> Self:
        search = cls(find, links_of, main, {main: links_of(main) or Links()})
        search._load(main, search.loaded[main].libraries, [])
        return search

    def opening(self, caller: str, library: str) -> Self:
        """After a `dlopen`, which has only the caller's rpaths and then the executable's."""
        after = replace(self, loaded=dict(self.loaded), found=dict(self.found), missing=list(self.missing))
        if caller in self.loaded:
            after._load(caller, [(library, False)], self._rpaths(self.main) if self._executable else [])
        return after

    def opening_all(self, links: Iterable[tuple[str, str]]) -> Self:
        return reduce(lambda search, link: search.opening(*link), links, self)

    def route(self, path: str) -> list[tuple[str, str]]:
        """The links by which an image was first reached, from the main one."""
        if path == self.main:
            return []
        link = next(link for link, found in self.found.items() if found == path)
        return [*self.route(link[0]), link]

    @property
    def _executable(self) -> str | None:
        """A library cannot know the executable that will load it."""
        return None if self.loaded[self.main].install_name else self.main

    def _rpaths(self, loader: str) -> list[str]:
        return [_anchored(path, loader, self._executable) for path in self.loaded[loader].rpaths]

    def _load(self, first: str, libraries: list[tuple[str, bool]], inherited: list[str]) -> None:
        by_name = {links.install_name: path for path, links in reversed(self.loaded.items())}
        pending = [(first, libraries, inherited)]
        while pending:
            loader, libraries, inherited = pending.pop()
            rpaths, new = [*self._rpaths(loader), *inherited], []
            for library, is_weak in libraries:
                if library in by_name:
                    self.found[loader, library] = by_name[library]
                if library in by_name or is_system_library(os.fsencode(library)):
                    continue
                for place in _places(library, loader, self._executable, rpaths):
                    if place.startswith(_SWIFT_FOLDER) and library.startswith(_SWIFT_LIBRARY):
                        break
                    if (found := self.find(place)) and (links := self.links_of(found)):
                        self.found[loader, library] = found
                        if found not in self.loaded:
                            self.loaded[found] = links
                            by_name.setdefault(links.install_name, found)
                            new.append(found)
                        break
                else:
                    self.missing.append({"name": shown(library), "needed_by": loader, "weak": is_weak})
            pending += [(path, self.loaded[path].libraries, rpaths) for path in reversed(new)]


def follow(
    find: Callable[[str], str | None], main: str, links_of: Callable[[str], Links | None]
) -> tuple[list[str], list[MissingLibrary]]:
    search = Search.of(find, main, links_of)
    return list(search.loaded), search.missing


def finder(tree: Tree | None) -> Callable[[str], str | None]:
    return lambda place: _file_at(tree, place) if tree else None


def _places(library: str, loader: str, executable: str | None, rpaths: list[str]) -> Iterator[str]:
    if library.startswith("@rpath/"):
        yield from (folder + library.removeprefix("@rpath") for folder in rpaths)
    else:
        yield _anchored(library, loader, executable)


def _anchored(path: str, loader: str, executable: str | None) -> str:
    """A place in the bundle starts with `./`. Any other depends on the machine or the working folder."""
    first, _, rest = path.partition("/")
    if anchor := {"@loader_path": loader, "@executable_path": executable}.get(first):
        return f"./{Name(anchor).parent}/{rest}"
    return path if path.startswith("/") else f"?/{path}"


def _file_at(tree: Tree, place: str) -> str | None:
    """Follows the links of a versioned framework, but none that leaves the bundle."""
    if not place.startswith("./"):
        return None
    at, parts, links = TOP, list(Name(place).parts), 0
    while parts:
        part = parts.pop(0)
        if part == "..":
            if at == TOP:
                return None
            at = at.parent
        elif not (entry := _entry(tree, at, part)):
            return None
        elif tree.is_link(entry):
            target, links = Name(tree.link_target(entry)), links + 1
            if target.is_absolute() or links > _MOST_LINKS:
                return None
            parts[:0] = target.parts
        else:
            at = entry
    return str(at) if tree.is_file(at) else None


def _entry(tree: Tree, folder: Name, name: str) -> Name | None:
    """A Mac ignores case and Unicode form."""
    if folder / name in tree.modes:
        return folder / name
    wanted = composed(name).casefold()
    return next((child for child in tree.children(folder) if composed(child.name).casefold() == wanted), None)
