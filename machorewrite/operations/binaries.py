"""The binaries that a command which only reads is about."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..bundle.contents import Code, Contents
from ..bundle.tree import Tree, open_tree
from ..dsym.collection import Dsyms, open_dsyms
from ..inputs.files import read_bytes
from ..support import RewriteError, located, shown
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


@contextmanager
def read_binaries(path: Path, options: Mapping[str, Any]) -> Iterator[tuple[dict[str, memoryview], Dsyms]]:
    """The main executable or the named images, with every dSYM that the options or an archive lead to."""
    with (
        open_binaries(path, options.get("images", ()), or_all=False) as (tree, chosen),
        open_dsyms(dsym_sources(options, path), tree) as dsyms,
    ):
        with located(shown(path.resolve().name)):
            files = {str(code.binary): memoryview(tree.read(code.binary)) for code in chosen if tree}
        yield files or {path.name: memoryview(read_bytes(path))}, dsyms
