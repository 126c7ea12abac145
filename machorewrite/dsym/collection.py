"""The DWARF files that `--dsym` names: one file, one .dSYM, or a folder or zip archive of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..bundle.tree import TOP, Name, Tree, open_tree
from ..errors import RewriteError, located
from ..image.debug_file import DebugFile, DebugFiles
from ..inputs.files import read_bytes
from ..macho import fat
from ..macho.commands import MH_DSYM, MH_MAGIC_64
from ..text import shown


@dataclass(frozen=True)
class Collection:
    path: Path
    tree: Tree | None
    files: dict[Name, memoryview]
    slices: DebugFiles


@contextmanager
def open_collection(path: Path) -> Iterator[Collection]:
    with open_tree(path) as tree:
        collection = collection_in(path, tree, is_required=True)
        if not collection.slices.by_uuid:
            raise RewriteError(f"{shown(str(path))} is not a dSYM. Give the .dSYM folder that dsymutil made.")
        yield collection


def collection_in(path: Path, tree: Tree | None, is_required: bool) -> Collection:
    names = [name for name in tree.modes if _is_dwarf_file(tree, name)] if tree else [TOP]
    files = {name: memoryview(tree.read(name) if tree else read_bytes(path)) for name in names}
    by_uuid = {}
    for name, file in files.items():
        with located(shown(str(path / name))):
            for piece in fat.read_slices(file) if fat.is_macho(bytes(file[:8])) else ():
                if piece.data[:4] == MH_MAGIC_64 and (debug := DebugFile(piece.data)).header.filetype == MH_DSYM:
                    by_uuid[debug.uuid] = debug
    return Collection(path, tree, files, DebugFiles(shown(path.resolve().name), by_uuid, is_required))


def _is_dwarf_file(tree: Tree, name: Name) -> bool:
    return tree.is_file(name) and (tree.path.resolve() / name).parts[-3:-1] == ("Resources", "DWARF")
