"""Link maps as ld64, ld-prime and lld write them. Dead-stripped symbols are not read."""

import re
from pathlib import Path
from typing import Self

from ..support import RewriteError, shown
from ..support.records import record
from .files import lines_of, name_bytes, read_text

_HEADING = re.compile(r"#\s*(Path|Arch|Object files|Sections|Symbols|Dead Stripped Symbols):\s*(.*)")
_RANGE = r"0[xX]([0-9a-fA-F]{1,15})\s+0[xX]([0-9a-fA-F]{1,15})\s+"
_ROWS = {
    "Object files": re.compile(r"\[\s*(\d{1,9})\]\s*(.*)"),
    "Sections": re.compile(_RANGE + r"(\S+)\s+(\S+)"),
    "Symbols": re.compile(_RANGE + r"\[\s*(\d{1,9})\]\s*(.+)"),
}


@record
class LinkMap:
    source: str
    binary: str
    """The file name in `# Path:`."""
    arch: str
    sections: dict[str, tuple[int, int]]
    """The address and size of each `segment,section`."""
    names: list[bytes]
    addresses: list[int]
    objects: list[bytes]
    """For each name, as the linker spelled it."""

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_text(path), shown(path.name))

    @classmethod
    def parse(cls, text: str, source: str) -> Self:
        values, pattern, found = {"Path": "", "Arch": ""}, None, list[re.Match[str]]()
        rows: dict[str, list[re.Match[str]]] = {heading: [] for heading in _ROWS}
        for line in map(str.strip, lines_of(text)):
            # A string literal among the symbols can have a line that looks like an earlier heading.
            heading = _HEADING.match(line) if line[:1] == "#" else None
            if heading and (not rows["Symbols"] or heading[1] == "Dead Stripped Symbols"):
                values[heading[1]] = heading[2]
                pattern, found = _ROWS.get(heading[1]), rows.get(heading[1], [])
            elif pattern and (row := pattern.match(line)):
                found.append(row)
        if not (symbols := rows["Symbols"]):
            raise RewriteError(f"{source} is not a link map: it lists no symbols. Link with -map to get one.")
        files = {int(row[1]): name_bytes(row[2]) for row in rows["Object files"]}
        return cls(
            source,
            values["Path"].rpartition("/")[2],
            values["Arch"],
            {f"{row[3]},{row[4]}": (int(row[1], 16), int(row[2], 16)) for row in rows["Sections"]},
            [name_bytes(row[4]) for row in symbols],
            [int(row[1], 16) for row in symbols],
            [files.get(int(row[3]), b"") for row in symbols],
        )
