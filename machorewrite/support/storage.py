"""Replaces files and folders together or not at all. A kill or a full disk leaves each one old or new, never mixed.

Nothing is overwritten in place for a second reason too: Apple's kernel caches a signature by file, and would kill a
program whose pages changed under it.
"""

import ctypes
import os
import shutil
import signal
import stat
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from .attributes import inherit
from .errors import RewriteError
from .text import shown

if TYPE_CHECKING:
    from .columns import Buffer

STAGING_PREFIX = ".machorewrite-"
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
"""RENAME_SWAP on macOS has the same value."""


class Staging:
    """New contents wait near their destinations until all of them are complete."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._moves: dict[Path, Path] = {}
        self.last_step: Callable[[], None] | None = None
        """Runs with everything in place. If it fails, the old files come back."""

    @contextmanager
    def path_for(self, destination: Path, is_folder: bool = False, outside: Path | None = None) -> Iterator[Path]:
        """Where to build what will replace `destination`, or the target of that link.

        It is built `outside` a bundle where possible, as litter from a kill would get into the seal.
        """
        target = Path(os.path.realpath(destination))
        with _writing(destination):
            if target in self._moves:
                raise RewriteError(f"two outputs are both {shown(str(destination))}. Give each a name of its own.")
            if target.exists() and not (target.is_dir() if is_folder else target.is_file()):
                kind = "a folder" if is_folder else "a regular file"
                raise RewriteError(f"{shown(str(destination))} exists and is not {kind}. Choose another name.")
            near = outside.parent if outside else target.parent
            is_usable = os.access(near, os.W_OK) and near.stat().st_dev == target.parent.stat().st_dev
            folder = tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=near if is_usable else target.parent)
            self._cleanup.callback(_discard, folder)
            yield Path(folder, "new")
        self._moves[target] = Path(folder, "new")

    def write(
        self, destination: Path, pieces: Iterable["Buffer"], like: Path | None = None, outside: Path | None = None
    ) -> None:
        """It takes its owner, attributes and mode from `like`, or else from the file that it replaces."""
        with self.path_for(destination, outside=outside) as path:
            write_new_file(path, pieces, like or (destination if destination.exists() else None))

    def make_folders(self, folder: Path, top: Path) -> None:
        """Those from `top` down that are missing. They go again if nothing is put in them."""
        for each in reversed([folder, *folder.parents]):
            if each.is_relative_to(top) and not each.is_dir():
                with _writing(each):
                    each.mkdir(exist_ok=True)
                self._cleanup.callback(_remove_if_empty, each)

    def commit(self) -> None:
        with ExitStack() as undo:
            for number, (target, staged) in enumerate(self._moves.items(), 1):
                with _writing(target):
                    if not target.exists():
                        _move(Path.rename, staged, target)
                        undo.callback(_move, Path.rename, target, staged)
                    elif number == len(self._moves) and staged.is_file() and not self.last_step:
                        staged.replace(target)
                    else:
                        _move(_exchange, staged, target)
                        undo.callback(_move, _exchange, staged, target)
            if self.last_step:
                self.last_step()
            undo.pop_all()


Saver = Callable[[Staging], None]


@contextmanager
def staging() -> Iterator[Staging]:
    with ExitStack() as cleanup:
        yield (stage := Staging(cleanup))
        with _signals_held(), cleanup:
            stage.commit()


def write_new_file(path: Path, pieces: Iterable["Buffer"], like: Path | None) -> None:
    with path.open("xb") as file:
        file.writelines(pieces)
    if like:
        inherit(path, like)


def _link_or_copy(source: Path, destination: Path) -> None:
    with suppress(OSError):
        return destination.hardlink_to(source)
    shutil.copy2(source, destination)


def _move(how: Callable[[Path, Path], object], one: Path, other: Path) -> None:
    """A folder must be writable to change its parent, and Bazel and Nix leave theirs read-only."""
    with ExitStack() as restore:
        for path in (one, other):
            if path.is_dir() and not (mode := stat.S_IMODE(path.stat().st_mode)) & stat.S_IWUSR:
                restore.callback(os.close, folder := os.open(path, os.O_RDONLY))
                os.fchmod(folder, mode | stat.S_IWUSR)
                restore.callback(os.fchmod, folder, mode)
        how(one, other)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _discard(folder: str) -> None:
    """Unlocks read-only folders, and no file: a file here may be a hard link to one that lives on."""
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _signals_held() -> Iterator[None]:
    """A cancelled build must not part a binary from its dSYM. A signal mask would leave other threads open."""
    held: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    try:
        with ExitStack() as restore:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if is_main else ():
                if (handler := signal.getsignal(number)) is not None:
                    restore.callback(signal.signal, number, handler)
                    signal.signal(number, lambda caught, _: held.append(caught))
            yield
    finally:
        for caught in held:
            signal.raise_signal(caught)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RewriteError(f"cannot write {shown(str(path))}: {error.strerror or error}. "
                           "Check the folder, its permissions and its free space.") from error  # fmt: skip


def _exchange(staged: Path, target: Path) -> None:
    """In one step where the file system can. Elsewhere a folder is missing for an instant."""
    libc, one, other = ctypes.CDLL(None), bytes(staged), bytes(target)
    if sys.platform == "darwin":
        failed = libc.renamex_np(one, other, _RENAME_EXCHANGE)
    else:
        failed = not hasattr(libc, "renameat2") or libc.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _RENAME_EXCHANGE)
    if failed and staged.is_file():
        _link_or_copy(target, old := staged.with_name("old"))
        staged.replace(target)
        old.rename(staged)
    elif failed:
        old = target.rename(staged.with_name("old"))
        try:
            staged.rename(target)
        except BaseException:
            old.rename(target)
            raise
        old.rename(staged)
