"""Link maps as ld64, ld-prime and lld write them. Only the architecture, objects, sections and symbols are read."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..support import RewriteError, shown
from .files import lines_of, name_bytes, read_text

_HEADING = re.compile(r"#\s*(Arch|Object files|Sections|Symbols|Dead Stripped Symbols):\s*(.*)")
_RANGE = r"0[xX]([0-9a-fA-F]{1,15})\s+0[xX]([0-9a-fA-F]{1,15})\s+"
_ROWS = {
    "Object files": re.compile(r"\[\s*(\d{1,9})\]\s*(.*)"),
    "Sections": re.compile(_RANGE + r"(\S+)\s+(\S+)"),
    "Symbols": re.compile(_RANGE + r"\[\s*(\d{1,9})\]\s*(.+)"),
}
_MEMBER_NUMBER = re.compile(rb"\[\d+\](?=\()")


@dataclass(frozen=True)
class LinkMap:
    source: str
    arch: str
    sections: dict[str, tuple[int, int]]
    """The address and size of each `segment,section`."""
    names: list[bytes]
    addresses: list[int]
    objects: list[bytes]
    """For each name, as an order file would spell it: `a.o` or `libx.a(a.o)`."""

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_text(path), shown(path.name))

    @classmethod
    def parse(cls, text: str, source: str) -> Self:
        arch, pattern, found = "", None, list[re.Match[str]]()
        rows: dict[str, list[re.Match[str]]] = {heading: [] for heading in _ROWS}
        for line in map(str.strip, lines_of(text)):
            # A string literal among the symbols can have a line that looks like an earlier heading.
            heading = _HEADING.match(line) if line[:1] == "#" else None
            if heading and (not rows["Symbols"] or heading[1] == "Dead Stripped Symbols"):
                arch = heading[2] if heading[1] == "Arch" else arch
                pattern, found = _ROWS.get(heading[1]), rows.get(heading[1], [])
            elif pattern and (row := pattern.match(line)):
                found.append(row)
        if not (symbols := rows["Symbols"]):
            raise RewriteError(f"{source} is not a link map: it lists no symbols. Link with -map to get one.")
        files = {int(row[1]): _object_name(row[2]) for row in rows["Object files"]}
        return cls(
            source,
            arch,
            {f"{row[3]},{row[4]}": (int(row[1], 16), int(row[2], 16)) for row in rows["Sections"]},
            [name_bytes(row[4]) for row in symbols],
            [int(row[1], 16) for row in symbols],
            [files.get(int(row[3]), b"") for row in symbols],
        )


def _object_name(path: str) -> bytes:
    return _MEMBER_NUMBER.sub(b"", name_bytes(path).rpartition(b"/")[2])
