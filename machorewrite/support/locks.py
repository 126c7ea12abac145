"""Makes runs that would replace the same files take turns. It leaves no lock file behind."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def exclusive(paths: Iterable[Path]) -> Iterator[None]:
    with ExitStack() as held:
        # One order for every run, so that two cannot wait for each other.
        for path in sorted({os.path.realpath(path) for path in paths}):
            # A missing input has a better message later, and some network file systems have no locks.
            with suppress(OSError):
                held.callback(os.close, _locked(path))
        yield


def _locked(path: str) -> int:
    while True:
        with ExitStack() as attempt:
            attempt.callback(os.close, descriptor := os.open(path, os.O_RDONLY | os.O_NONBLOCK))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # The run before this one may have replaced the file.
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                attempt.pop_all()
                return descriptor
