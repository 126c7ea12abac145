"""The DWARF files that `--dsym` names: one file, one .dSYM, or a folder or zip archive of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from ..bundle.tree import TOP, Name, Tree, open_tree
from ..image.debug_file import DebugFile, DebugFiles
from ..inputs.files import read_bytes
from ..macho import fat
from ..macho.commands import MH_DSYM, MH_MAGIC_64
from ..macho.fat import Slice
from ..passes.pipeline import Moved
from ..support import RewriteError, located, shown
from ..support.columns import Buffer
from ..support.storage import Staging
from .writer import write_debug_file

_SEAL = "_CodeSignature/CodeResources"


@dataclass(frozen=True)
class Collection:
    path: Path
    tree: Tree | None
    files: dict[Name, memoryview]
    slices: DebugFiles

    def follow_moves(self, moves: Sequence[Moved]) -> dict[Name, bytes]:
        """The files that change. A tree also gets them as edits."""
        by_uuid, changed = {moved.old_uuid: moved for moved in moves}, {}
        for name, file in self.files.items():
            pieces = _slices(file)
            found = [(debug, by_uuid.get(debug.uuid)) if debug else (None, None) for _, debug in pieces]
            if not any(moved for _, moved in found):
                continue
            with located(shown(str(self.path / name))):
                contents: list[Buffer] = [
                    write_debug_file(debug, moved.image, moved.composed_map) if debug and moved else piece.data
                    for (piece, _), (debug, moved) in zip(pieces, found)
                ]
                changed[name] = b"".join(fat.write_slices(file, contents, keep_offsets=False))
            if tree := self.tree:
                tree.edit(name, changed[name])
                # Debuggers look for source path remappings in a file named after the UUID.
                for moved in (moved for _, moved in found if moved):
                    if tree.is_file(remapping := name.parent.parent / f"{str(moved.old_uuid).upper()}.plist"):
                        tree.edit(remapping.with_stem(str(moved.new_uuid)), tree.read(remapping))
        return changed

    def save(self, changed: dict[Name, bytes], output: Path, stage: Staging) -> None:
        if self.tree:
            self.tree.save(stage, output)
        else:
            stage.write(output, [changed.get(TOP, self.files[TOP])], self.path.stat().st_mode)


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
    by_uuid: dict[UUID | None, DebugFile] = {}
    for name, file in files.items():
        with located(shown(str(path / name))):
            by_uuid |= {debug.uuid: debug for _, debug in _slices(file) if debug}
    return Collection(path, tree, files, DebugFiles(shown(path.resolve().name), by_uuid, is_required))


def _is_dwarf_file(tree: Tree, name: Name) -> bool:
    """One inside an app or framework is a sealed resource, which must not change after sealing."""
    is_dwarf = name.parts[-2:-1] in ((), ("DWARF",)) and (tree.path.resolve() / name).parent.name == "DWARF"
    return is_dwarf and tree.is_file(name) and not any(tree.is_file(parent / _SEAL) for parent in name.parents[3:])


def _slices(file: memoryview) -> list[tuple[Slice, DebugFile | None]]:
    slices = fat.read_slices(file) if fat.is_macho(bytes(file[:8])) else []
    parsed = [DebugFile(piece.data) if piece.data[:4] == MH_MAGIC_64 else None for piece in slices]
    return [
        (piece, debug if debug and debug.header.filetype == MH_DSYM else None) for piece, debug in zip(slices, parsed)
    ]
