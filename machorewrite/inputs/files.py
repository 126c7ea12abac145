"""Reads a user's file, with one kind of message for everything that can go wrong."""

import re
from pathlib import Path

from ..support import RewriteError, shown

LARGEST_TEXT_FILE = 1 << 30
LARGEST_BINARY = 4 << 30


def read_bytes(path: Path, limit: int = LARGEST_BINARY) -> bytes:
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > limit
            data = b"" if too_large else file.read() if path.is_file() else file.read(limit + 1)
    except OSError as error:
        raise RewriteError(f"cannot read {shown(str(path))}: {error.strerror}. Check the path.") from error
    if too_large or len(data) > limit:
        raise RewriteError(f"{shown(str(path))} is over the limit of {limit >> 20:,} MiB. Check the path.")
    return data


def read_text(path: Path, limit: int = LARGEST_TEXT_FILE) -> str:
    return as_text(read_bytes(path, limit), path)


def as_text(data: bytes, path: Path) -> str:
    """Symbol names need not be UTF-8, so other bytes survive as surrogates: see `name_bytes`."""
    text = data.decode("utf-8-sig", "surrogateescape")
    if "\0" in text[:256]:
        raise RewriteError(f"{shown(str(path))} is UTF-16 or not text. Save it as UTF-8.")
    return text


def lines_of(text: str) -> list[str]:
    return re.split(r"\r\n?|\n", text) if "\r" in text else text.split("\n")


def name_bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")
