"""Replaces files so that a kill or a full disk leaves the old one or the new one.

Nothing is overwritten in place for a second reason too: Apple's kernel caches a signature by file, and would kill a
program whose pages changed under it.
"""

import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .columns import Buffer
from .errors import RewriteError
from .text import shown


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RewriteError(f"cannot write {shown(str(path))}: {error.strerror or error}. "
                           "Check the folder, its permissions and its free space.") from error  # fmt: skip


def replace_file(path: Path, pieces: Iterable[Buffer], mode: int) -> None:
    target = Path(os.path.realpath(path))
    with writing(path):
        if target.exists() and not target.is_file():
            raise RewriteError(f"{shown(str(path))} is not a regular file. Give -o the name of a file.")
        descriptor, temporary = tempfile.mkstemp(prefix=".machorewrite-", dir=target.parent)
        try:
            with open(descriptor, "wb") as file:
                file.writelines(pieces)
                os.fchmod(descriptor, stat.S_IMODE(mode))
            os.replace(temporary, target)
        except BaseException:
            Path(temporary).unlink(missing_ok=True)
            raise
