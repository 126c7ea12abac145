"""Finds dSYMs: in what `--dsym` names, in Xcode's folder, and in the bundle or archive that is being worked on."""

import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from uuid import UUID

from ..bundle.tree import TOP, Folder, Name, Tree, open_tree
from ..image.debug_file import DebugFile
from ..inputs.files import read_bytes
from ..inputs.options import Guessed, StrPath
from ..macho import fat
from ..macho.commands import MH_DSYM, MH_MAGIC_64
from ..macho.fat import Slice
from ..support import RewriteError, located, shown
from ..support.storage import STAGING_PREFIX

_SEAL = "_CodeSignature/CodeResources"
_DWARF_FOLDER = ("Contents", "Resources", "DWARF")


@dataclass(eq=False)
class DwarfFile:
    path: Path
    tree: Tree | None = None
    name: Name = TOP

    @cached_property
    def content(self) -> memoryview:
        return memoryview(self.tree.read(self.name) if self.tree else read_bytes(self.path))

    @cached_property
    def builds(self) -> dict[UUID, str]:
        """Each slice's architecture. A folder may hold gigabytes of other dSYMs, so only headers are read."""
        with located(shown(str(self.path))):
            return {d.uuid: d.arch for _, d in debug_slices(self._mapped() or self.content) if d and d.uuid}

    def slice_for(self, uuid: UUID) -> DebugFile:
        with located(shown(str(self.path))):
            for _, debug in debug_slices(self.content):
                if debug and debug.uuid == uuid:
                    return debug
            raise RewriteError("it changed while it was being read. Run this after dsymutil has finished.")

    def _mapped(self) -> memoryview | None:
        with suppress(OSError, ValueError), self.path.open("rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return None


@dataclass(eq=False)
class Dsym:
    """What is saved as one: a .dSYM, a bare DWARF file, or a zip archive or bundle that holds some."""

    path: Path
    tree: Tree | None
    files: list[DwarfFile]
    source: StrPath | None
    """The --dsym that led to it."""

    @property
    def is_named(self) -> bool:
        return self.source is not None and not isinstance(self.source, Guessed)

    @property
    def seal_around(self) -> Path | None:
        return next((folder for folder in self.path.resolve().parents if (folder / _SEAL).is_file()), None)


def find_dsyms(stack: ExitStack, sources: Sequence[StrPath], own: Tree | None) -> list[Dsym]:
    """`own` is the bundle being worked on. Those inside it are saved with it, so they are found through it alone."""
    found: dict[Path, Dsym] = {}
    if own and (files := _files_in(own)):
        found[own.path.resolve()] = Dsym(own.path, own, files, None)
    for source in sorted(sources, key=lambda source: isinstance(source, Guessed)):
        if own and (place := Path(source).resolve()).is_relative_to(root := own.path.resolve()):
            inner = Name(place.relative_to(root))
            dsyms = [dsym for dsym in [found.get(root)] if dsym and any(f.name.is_relative_to(inner) for f in files)]
        else:
            dsyms = [found.setdefault(dsym.path.resolve(), dsym) for dsym in _in_source(stack, source, own)]
            dsyms += [found[root]] if own and root in found and root.is_relative_to(place) else []
        for dsym in dsyms:
            dsym.source = dsym.source or source
        if not dsyms and not isinstance(source, Guessed):
            raise RewriteError(f"{shown(str(source))} is not a dSYM. Give the .dSYM folder that dsymutil made.")
    return list(found.values())


def debug_slices(file: memoryview) -> list[tuple[Slice, DebugFile | None]]:
    slices = fat.read_slices(file) if fat.is_macho(bytes(file[:8])) else []
    parsed = [DebugFile(piece.data) if piece.data[:4] == MH_MAGIC_64 else None for piece in slices]
    return [
        (piece, debug if debug and debug.header.filetype == MH_DSYM else None) for piece, debug in zip(slices, parsed)
    ]


def _in_source(stack: ExitStack, source: StrPath, own: Tree | None) -> Iterator[Dsym]:
    path = Path(source)
    if not path.is_dir():
        if not isinstance(source, Guessed):
            tree = stack.enter_context(open_tree(path))
            if files := _files_in(tree) if tree else [file for file in [DwarfFile(path)] if file.builds]:
                yield Dsym(path, tree, files, source)
        return
    for root in _dsym_folders(path, own):
        # Another step of the build may be writing a dSYM of its own in a shared folder.
        with suppress(*[RewriteError] * (root != path)):
            dsym = Dsym(root, folder := Folder(root), _files_in(folder), source)
            if dsym.files and (root == path or not dsym.seal_around):
                yield dsym


def _dsym_folders(top: Path, own: Tree | None) -> Iterator[Path]:
    pending, skipped = [top], own and own.path.resolve()
    while pending:
        folder = pending.pop()
        if folder.joinpath(*_DWARF_FOLDER).is_dir() or folder.resolve().name == _DWARF_FOLDER[-1]:
            yield folder
        elif folder == top or (not folder.is_symlink() and folder.resolve() != skipped):
            with suppress(OSError), os.scandir(folder) as entries:
                inner = [Path(e.path) for e in entries if e.is_dir() and not e.name.startswith(STAGING_PREFIX)]
                pending += sorted(inner, reverse=True)


def _files_in(tree: Tree) -> list[DwarfFile]:
    top = tree.path.resolve().name
    names = [name for name in tree.modes if (name.parent.name or top) == _DWARF_FOLDER[-1] and tree.is_file(name)]
    return [file for name in sorted(names) if (file := DwarfFile(tree.path / name, tree, name)).builds]
