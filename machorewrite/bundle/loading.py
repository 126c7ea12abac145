"""Which images of a bundle load at launch: dyld's search, as far as it stays inside the bundle."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ..image.model import Image
from ..image.policy import is_system_library
from ..macho.commands import DYLIB_COMMANDS, LC
from ..macho.dylibs import Link, link_of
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

    @classmethod
    def of(cls, image: Image) -> "Links":
        eager = (command for command in image.find_commands(*DYLIB_COMMANDS) if command.cmd != LC.LAZY_LOAD_DYLIB)
        return cls(
            [(os.fsdecode(command.path), Link.WEAK in link_of(command)) for command in eager],
            [os.fsdecode(command.path) for command in image.find_commands(LC.RPATH)],
            next((os.fsdecode(command.path) for command in image.find_commands(LC.ID_DYLIB)), None),
        )


def follow(
    find: Callable[[str], str | None], main: str, links_of: Callable[[str], Links | None]
) -> tuple[list[str], list[MissingLibrary]]:
    """The images in the order that dyld loads them. `links_of` gives None for a file with no fitting slice."""
    loaded = {main: links_of(main) or Links()}
    install_names = {loaded[main].install_name}
    # A library cannot know the executable that will load it.
    executable = None if loaded[main].install_name else main
    missing: list[MissingLibrary] = []
    pending: list[tuple[str, list[str]]] = [(main, [])]
    while pending:
        loader, inherited = pending.pop()
        rpaths = [*(_anchored(path, loader, executable) for path in loaded[loader].rpaths), *inherited]
        new = []
        for library, is_weak in loaded[loader].libraries:
            if library in install_names or is_system_library(os.fsencode(library)):
                continue
            for place in _places(library, loader, executable, rpaths):
                if place.startswith(_SWIFT_FOLDER) and library.startswith(_SWIFT_LIBRARY):
                    break
                if (found := find(place)) and (links := links_of(found)):
                    if found not in loaded:
                        loaded[found] = links
                        install_names.add(links.install_name)
                        new.append(found)
                    break
            else:
                missing.append({"name": shown(library), "needed_by": loader, "weak": is_weak})
        pending += [(path, rpaths) for path in reversed(new)]
    return list(loaded), missing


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
