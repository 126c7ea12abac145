"""The exceptions that callers see."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

_MOST_REUSE = 256


class RewriteError(Exception):
    """The job was refused, or a check failed. No file was changed."""


class MalformedError(RewriteError):
    """The input breaks the rules of its format."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem}. The file looks damaged: rebuild it or fetch it again.")


class SelfCheckError(RewriteError):
    """The output did not mean what the input meant, so it was thrown away."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"self-check failed: {problem}. Nothing was written. Please report this, with the binary.")


def check_reuse(structure: str, decoded: int, size: int) -> None:
    """Entries may share bytes, so a few bytes could otherwise decode to the square of their number."""
    if decoded > _MOST_REUSE * size:
        raise MalformedError(f"{structure}: its entries share the same bytes over {_MOST_REUSE} times")


@contextmanager
def reading(structure: str) -> Iterator[None]:
    """Turns a read past the end of `structure` into the library's own error. Also works as a decorator."""
    try:
        yield
    except (struct.error, IndexError, ValueError, OverflowError) as error:
        raise MalformedError(f"{structure}: truncated, or holds a value out of range") from error


@contextmanager
def located(place: str) -> Iterator[None]:
    """Puts the name of a file or slice in front of any refusal."""
    try:
        yield
    except RewriteError as error:
        error.args = (f"{place}: {error}",)
        raise
