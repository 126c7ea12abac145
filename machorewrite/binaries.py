"""The binaries that a command which only reads is about."""

from collections.abc import Sequence
from pathlib import Path

from .bundle.contents import Contents
from .bundle.tree import open_tree
from .errors import RewriteError, located
from .inputs.files import read_bytes
from .text import shown


def read_binaries(path: Path, images: Sequence[str]) -> dict[str, memoryview]:
    """A file itself, or in a bundle the main executable or the images that are named."""
    with open_tree(path) as tree:
        if tree:
            with located(shown(path.resolve().name)):
                contents = Contents.of(tree)
                chosen = contents.named(images) if images else contents.mains
                return {str(code.binary): memoryview(tree.read(code.binary)) for code in chosen}
    if images:
        raise RewriteError(f"{shown(path.name)} is one binary, and --image chooses among a bundle's. Leave it out.")
    return {path.name: memoryview(read_bytes(path))}
