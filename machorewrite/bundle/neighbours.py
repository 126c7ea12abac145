"""The other images that share a process with one: those of its bundle, or those that its load commands find on disk."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from ..image.model import Image
from ..inputs.files import read_bytes
from ..macho import fat
from ..passes.declaration import Neighbours
from ..passes.pipeline import is_supported
from ..support import RewriteError
from ..support.columns import Buffer
from .contents import Code, Contents
from .loading import ALSO_LOADS, Links, finder, follow
from .tree import Name, Tree


def in_bundle(tree: Tree, contents: Contents, code: Code, image: Image) -> Neighbours:
    """Every library counts, linked or not. They are read as they were found, whatever other jobs have done to them."""
    outer = next(each for each in contents.outermost if code in each.inside_out())
    load = loader(lambda path: tree.read(Name(path), edited=False), image.arch)
    others = {path: it for each in outer.inside_out() if each is not code and (it := load(path := str(each.binary)))}
    libraries = {path: other for path, other in others.items() if not other.is_executable}
    linked = _linked(finder(tree), str(code.binary), image, load)
    install_names = {Links.of(library).install_name for library in libraries.values()}
    return Neighbours(linked.libraries | libraries, [name for name in linked.missing if name not in install_names])


def on_disk(binary: Path, image: Image) -> Neighbours:
    folder = binary.resolve().parent
    load = loader(lambda path: read_bytes(folder / path), image.arch)
    return _linked(disk_finder(folder), binary.resolve().name, image, load)


def disk_finder(folder: Path) -> Callable[[str], str | None]:
    def find(place: str) -> str | None:
        # A relative install name counts from the working folder, which is most often the binary's.
        path = folder / place.removeprefix("?/")
        return os.path.relpath(path.resolve(), folder) if os.path.isfile(path) else None

    return find


def _linked(
    find: Callable[[str], str | None], path: str, image: Image, load: Callable[[str], Image | None]
) -> Neighbours:
    def links_of(other: str) -> Links | None:
        return Links.of(found) if (found := image if other == path else load(other)) else None

    (_, *loaded), missing = follow(find, path, links_of)
    libraries = {other: found for other in loaded if (found := load(other))}
    return Neighbours(libraries, list(dict.fromkeys(each["name"] for each in missing)))


def loader(read: Callable[[str], Buffer], arch: str) -> Callable[[str], Image | None]:
    @cache
    def load(path: str) -> Image | None:
        """None for what dyld would pass over. Whatever needed it is then reported as unseen."""
        try:
            pieces = {piece.arch: piece for piece in fat.read_slices(memoryview(read(path))) if is_supported(piece)}
            piece = pieces.get(arch) or pieces.get(ALSO_LOADS.get(arch, arch))
            return Image(piece.data) if piece else None
        except RewriteError:
            return None

    return load
