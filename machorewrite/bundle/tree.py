"""A folder or a zip archive as one list of entries, with edits held in memory. No link is ever followed."""

import os
import shutil
import stat
import unicodedata
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from functools import cached_property
from io import BytesIO
from pathlib import Path, PurePosixPath
from threading import Lock
from typing import IO, NoReturn

from ..inputs.files import LARGEST_BINARY
from ..macho.fat import is_macho
from ..support import RewriteError, shown
from ..support.attributes import inherit
from ..support.storage import STAGING_PREFIX, Staging, write_new_file

Name = PurePosixPath
TOP = Name()
_NEW_FILE_MODE = stat.S_IFREG | 0o644
_MOST_ENTRIES, _LARGEST_ARCHIVE, _LONGEST_LINK = 1_000_000, 32 << 30, 4096


class Tree(ABC):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.modes: dict[Name, int] = {}
        """Every entry as it was found, parents first."""
        self.edits: dict[Name, bytes] = {}
        self._lock = Lock()

    @abstractmethod
    def link_target(self, name: Name) -> str: ...

    @abstractmethod
    def save(self, stage: Staging, output: Path, is_earlier_output: Callable[[Path], bool]) -> None: ...

    @abstractmethod
    def _open(self, name: Name) -> IO[bytes]: ...

    def is_file(self, name: Name) -> bool:
        return stat.S_ISREG(self.modes.get(name, 0)) or name in self.edits

    def is_link(self, name: Name) -> bool:
        return stat.S_ISLNK(self.modes.get(name, 0))

    def is_folder(self, name: Name) -> bool:
        return name == TOP or stat.S_ISDIR(self.modes.get(name, 0))

    def children(self, folder: Name) -> list[Name]:
        with self._lock:
            return sorted(self._children.get(folder, ()))

    def open(self, name: Name) -> AbstractContextManager[IO[bytes]]:
        return BytesIO(self.edits[name]) if name in self.edits else self._reading(name)

    def read(self, name: Name, limit: int = LARGEST_BINARY, edited: bool = True) -> bytes:
        with self.open(name) if edited else self._reading(name) as file:
            data = b"".join(_blocks(file, limit + 1))
        if len(data) > limit:
            raise RewriteError(f"{shown(str(name))} is over the limit of {limit >> 20:,} MiB. Check the bundle.")
        return data

    def edit(self, name: Name, content: bytes) -> None:
        """Content that is what the tree started with is no edit."""
        in_the_way = [name] if name in self.modes and not self.is_file(name) else []
        in_the_way += [parent for parent in name.parents if parent in self.modes and not self.is_folder(parent)]
        if in_the_way:
            raise RewriteError(f"cannot write {shown(str(name))}: {shown(str(in_the_way[0]))} is a link, or the wrong "
                               "kind of entry. Remove it.")  # fmt: skip
        self.edits.pop(name, None)
        if name not in self.modes or self.read(name) != content:
            self.edits[name] = content
            with self._lock:
                for entry in (name, *name.parents[:-1]):
                    self._children.setdefault(entry.parent, set()).add(entry)

    def _record(self, name: Name, mode: int) -> None:
        self.modes[name] = mode
        if len(self.modes) > _MOST_ENTRIES:
            raise RewriteError(f"it has over {_MOST_ENTRIES:,} entries. Give the bundle itself, not a folder above it.")

    @cached_property
    def _children(self) -> dict[Name, set[Name]]:
        children: dict[Name, set[Name]] = {}
        for name in self.modes:
            children.setdefault(name.parent, set()).add(name)
        return children

    @contextmanager
    def _reading(self, name: Name) -> Iterator[IO[bytes]]:
        with _reading(str(name)), self._open(name) as file:
            yield file


class Folder(Tree):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        pending = [TOP]
        while pending:
            folder = pending.pop()
            with _reading(str(path / folder)), os.scandir(path / folder) as entries:
                for entry in (entry for entry in entries if not entry.name.startswith(STAGING_PREFIX)):
                    self._record(folder / entry.name, entry.stat(follow_symlinks=False).st_mode)
                    pending += [folder / entry.name] if entry.is_dir(follow_symlinks=False) else []

    def link_target(self, name: Name) -> str:
        return os.readlink(self.path / name)

    def _open(self, name: Name) -> IO[bytes]:
        return (self.path / name).open("rb")

    def save(self, stage: Staging, output: Path, is_earlier_output: Callable[[Path], bool]) -> None:
        if output.exists() and output.samefile(self.path):
            return self._replace_edits(stage, self.path.resolve())
        # A copy must hold nothing else, so what was there is deleted.
        if output.is_dir() and any(output.iterdir()) and not is_earlier_output(output):
            refuse_folder(output)
        with stage.path_for(output, is_folder=True) as new:
            self._copy_to(new)

    def _replace_edits(self, stage: Staging, root: Path) -> None:
        """Binaries go last, and the innermost last of all, so that a run which follows a kill has work to finish."""
        for name in sorted(self.edits, key=lambda name: (is_macho(self.edits[name][:8]), len(name.parts), name)):
            stage.make_folders(root / name.parent, top=root)
            stage.write(root / name, [self.edits[name]], outside=root)

    def _copy_to(self, new: Path) -> None:
        new.mkdir()
        for name in self.modes:
            if self.is_folder(name):
                (new / name).mkdir()
            elif self.is_link(name):
                (new / name).symlink_to(self.link_target(name))
            elif name not in self.edits:
                shutil.copyfile(self.path / name, new / name)
        for name, content in self.edits.items():
            (new / name).parent.mkdir(exist_ok=True)
            write_new_file(new / name, [content], None)
        for name in [*reversed(self.modes), TOP]:
            inherit(new / name, self.path / name)
            if name not in self.edits and not self.is_link(name):
                status = (self.path / name).stat()
                os.utime(new / name, ns=(status.st_atime_ns, status.st_mtime_ns))


class Archive(Tree):
    """Never extracted, so an entry's name cannot reach the file system."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        super().__init__(path)
        with _reading(str(path)):
            # Apple's tools write UTF-8 names without the flag that says so.
            self._zip = zipfile.ZipFile(file, metadata_encoding="utf-8")
        self._entries: dict[Name, zipfile.ZipInfo] = {}
        if sum(entry.file_size for entry in self._zip.infolist()) > _LARGEST_ARCHIVE:
            raise RewriteError(f"it unpacks to over the limit of {_LARGEST_ARCHIVE >> 30} GiB. Check the archive.")
        for entry in self._zip.infolist():
            name = Name(entry.filename)
            if name.is_absolute() or ".." in name.parts or (name in self._entries and not entry.is_dir()):
                raise RewriteError(f"the entry {shown(entry.filename)} is repeated, or leads out of the archive. "
                                   "Export the archive again.")  # fmt: skip
            for parent in reversed(name.parents[:-1]):
                self.modes.setdefault(parent, stat.S_IFDIR)
            is_link = stat.S_ISLNK(entry.external_attr >> 16)
            if name != TOP:
                self._entries[name] = entry
                self._record(name, stat.S_IFDIR if entry.is_dir() else stat.S_IFLNK if is_link else stat.S_IFREG)
        if behind := [name for name in self.modes if not self.is_folder(name.parent)]:
            raise RewriteError(f"the entry {shown(str(behind[0]))} lies behind a link or a file, and may lead out of "
                               "the archive. Export the archive again.")  # fmt: skip

    def link_target(self, name: Name) -> str:
        return os.fsdecode(self.read(name, _LONGEST_LINK))

    def _open(self, name: Name) -> IO[bytes]:
        return self._zip.open(self._entries[name])

    def save(self, stage: Staging, output: Path, is_earlier_output: Callable[[Path], bool]) -> None:
        with stage.path_for(output) as new:
            self._write(new) if self.edits else shutil.copyfile(self.path, new)
            inherit(new, self.path)

    def _write(self, new: Path) -> None:
        with zipfile.ZipFile(new, "x") as archive:
            archive.comment = self._zip.comment
            for name in [*self._entries, *sorted(self.edits.keys() - self._entries.keys())]:
                entry = copy(self._entries.get(name)) or self._new_entry(name)
                with self.open(name) as source, archive.open(entry, "w") as destination:
                    shutil.copyfileobj(source, destination)

    def _new_entry(self, name: Name) -> zipfile.ZipInfo:
        entry = zipfile.ZipInfo(str(name), self._zip.infolist()[0].date_time)
        entry.external_attr, entry.compress_type = _NEW_FILE_MODE << 16, zipfile.ZIP_DEFLATED
        return entry


@contextmanager
def open_tree(path: Path) -> Iterator[Tree | None]:
    """None for a single file."""
    if path.is_dir():
        yield Folder(path)
        return
    with _reading(str(path)):
        file = path.open("rb")
    with file:
        yield Archive(path, file) if path.is_file() and file.read(4) == b"PK\3\4" else None


def refuse_folder(output: Path) -> NoReturn:
    raise RewriteError(f"{shown(str(output))} is a folder with other contents. Choose another name, or remove it.")


def composed(name: str) -> str:
    """Apple's file systems take both Unicode spellings of "é" for one name, and Apple's tools write either."""
    return unicodedata.normalize("NFC", name)


def _blocks(file: IO[bytes], limit: int) -> Iterator[bytes]:
    while limit > 0 and (block := file.read(min(limit, 64 << 20))):
        limit -= len(block)
        yield block


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise RewriteError(f"cannot read {shown(name)}: {error.strerror}. Check the path.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError, RuntimeError) as error:
        raise RewriteError(f"cannot unzip {shown(name)}: {shown(str(error))}. Export the archive again.") from error
