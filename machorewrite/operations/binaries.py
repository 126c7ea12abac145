"""The binaries that a command which only reads is about."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..bundle.contents import Code, Contents
from ..bundle.tree import Tree, open_tree
from ..dsym.collection import Dsyms, open_dsyms
from ..inputs.files import read_bytes
from ..inputs.link_map import LinkMap
from ..inputs.options import ChoosingOptions, check_values
from ..support import RewriteError, located, shown
from ..symbols.maps import maps_by_image
from .paths import dsym_sources


@contextmanager
def open_binaries(path: Path, images: Sequence[str], or_all: bool) -> Iterator[tuple[Tree | None, list[Code]]]:
    """A bundle with the images that are named, or else with all or its main executable. No tree for one file."""
    with open_tree(path) as tree:
        chosen = []
        with located(shown(path.resolve().name)):
            if tree:
                contents = Contents.of(tree)
                chosen = contents.named(images) if images else contents.inside_out if or_all else contents.mains
            elif images:
                raise RewriteError("it is one binary, and --image chooses among those of a bundle. Leave it out.")
        yield tree, chosen


@dataclass(frozen=True)
class Binaries:
    files: dict[str, memoryview]
    maps: Mapping[str, Sequence[LinkMap]]
    dsyms: Dsyms
    in_bundle: Sequence[str] = ()
    """The paths of all the bundle's images, chosen or not."""
    mains: Sequence[str] = ()


@contextmanager
def read_binaries(path: Path, options: Mapping[str, Any]) -> Iterator[Binaries]:
    """The main executable, the named images or all, with every dSYM that the options or an archive lead to."""
    check_values(options, ChoosingOptions)
    maps = [LinkMap.read(Path(each)) for each in options.get("maps", ())]
    with (
        open_binaries(path, options.get("images", ()), or_all=bool(options.get("all_images"))) as (tree, chosen),
        open_dsyms(dsym_sources(options, path), tree) as dsyms,
    ):
        if not tree:
            file = memoryview(read_bytes(path))
            with located(shown(path.name)):
                own = maps_by_image(maps, {path.name: lambda: file})
            yield Binaries({path.name: file}, own, dsyms)
            return
        with located(shown(path.resolve().name)):
            files = {str(code.binary): memoryview(tree.read(code.binary)) for code in chosen}
            by_image = maps_in(tree, contents := Contents.of(tree), maps)
        every, mains = ([str(code.binary) for code in group] for group in (contents.inside_out, contents.mains))
        yield Binaries(files, by_image, dsyms, every, mains)


def maps_in(tree: Tree, contents: Contents, maps: Sequence[LinkMap]) -> Mapping[str, tuple[LinkMap, ...]]:
    return maps_by_image(maps, {str(code.binary): partial(tree.read, code.binary) for code in contents.inside_out})
