"""Order files as ld64 and lld read them: one `[arch:][object.o:]symbol` a line, and `#` comments.

A line may also be a `0x…` address. A comment `# uuid: …` says which build such addresses belong to.
After a name, a comment `# at 0x…` picks one of its namesakes, for as long as one is at that address.
`# only: NAME at 0x…` is the same, but means nothing once none is there. Linkers take it for a comment.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self
from uuid import UUID

from ..support import RewriteError, shown
from .files import lines_of, name_bytes, read_text

_ARCH = re.compile(r"(i386|x86_64|arm|arm64|ppc|ppc64|(?:arm64e|x86_64h)(?=\s*:\s*0[xX]))\s*:\s*")
_OBJECT = re.compile(r"(.*?\.o)\s*:\s*|(.*?\.o\))\s*:\s*")
_ADDRESS = re.compile(r"0[xX][0-9a-fA-F]{1,16}")
_UUID = re.compile(r"\s*uuid:?\s*([0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12})\b", re.IGNORECASE)
_HINT = re.compile(r"\s*at (0x[0-9a-f]{1,15})\s*$")
_ONLY = re.compile(r"\s*only: (\S.*) at (0x[0-9a-f]{1,15})\s*$")
_END_OF_STARTUP = re.compile(r"\s*begin\s+remaining\s+symbols", re.IGNORECASE)
FAMILY = {"arm64e": "arm64", "x86_64h": "x86_64"}


class Line(NamedTuple):
    name: bytes
    object: bytes = b""
    arch: str = ""
    address: int | None = None
    hint: int | None = None
    """Of several functions with the name, the one that is meant."""
    needs_hint: bool = False

    def __str__(self) -> str:
        return shown(self.object + b":" + self.name if self.object else self.name)


def parse_line(text: str) -> Line:
    arch = object_file = ""
    if ":" in text:
        if match := _ARCH.match(text):
            arch, text = match[1], text[match.end() :]
        if match := _OBJECT.match(text):
            object_file, text = match[1] or match[2], text[match.end() :]
    address = min(int(text, 16), (1 << 63) - 1) if text[:1] == "0" and _ADDRESS.fullmatch(text) else None
    return Line(name_bytes(text), name_bytes(object_file), arch, address)


@dataclass(frozen=True)
class OrderFile:
    source: str
    lines: list[Line]
    uuids: frozenset[UUID] = frozenset()

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_text(path), shown(path.name))

    @classmethod
    def parse(cls, text: str, source: str) -> Self:
        lines, uuids = [], set()
        for raw in lines_of(text):
            # Files that were joined with cat have a byte-order mark at each seam.
            entry, _, comment = raw.lstrip("\ufeff").partition("#")
            if (entry := entry.strip()) and not entry.startswith("CSTR;"):
                hint = _HINT.match(comment) if comment else None
                lines.append(parse_line(entry)._replace(hint=int(hint[1], 16)) if hint else parse_line(entry))
            elif comment and (match := _ONLY.match(comment)):
                lines.append(parse_line(match[1])._replace(hint=int(match[2], 16), needs_hint=True))
            if comment and _END_OF_STARTUP.match(comment):
                break
            if comment and (match := _UUID.match(comment)):
                uuids.add(UUID(match[1]))
        return cls(source, lines, frozenset(uuids))

    def for_slice(self, arch: str, chosen: list[str]) -> list[Line]:
        """The lines that apply to one of the `chosen` slices of a file, without repeats."""
        return select_lines(self.lines, arch, chosen, self.source)


def select_lines(lines: list[Line], arch: str, chosen: list[str], source: str) -> list[Line]:
    family = FAMILY.get(arch, arch)
    selected = []
    for line in lines:
        if line.address is not None and not line.arch and len(chosen) > 1:
            raise RewriteError(f"{source} has the address {line}, and this file has several slices. "
                               f"Write it as {arch}:{line}, or give --arch.")  # fmt: skip
        # Names match by CPU family, as in the linkers. An address belongs to exactly one slice.
        if line.arch in ("", arch) or (line.arch == family and (line.address is None or family not in chosen)):
            selected.append(line._replace(arch="") if line.arch else line)
    return list(dict.fromkeys(selected))
