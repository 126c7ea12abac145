"""The binaries that a command which only reads is about."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..bundle.contents import Code, Contents
from ..bundle.tree import Tree, open_tree
from ..inputs.files import read_bytes
from ..support import RewriteError, located, shown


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


def read_binaries(path: Path, images: Sequence[str]) -> dict[str, memoryview]:
    with open_binaries(path, images, or_all=False) as (tree, chosen):
        if not tree:
            return {path.name: memoryview(read_bytes(path))}
        with located(shown(path.resolve().name)):
            return {str(code.binary): memoryview(tree.read(code.binary)) for code in chosen}
