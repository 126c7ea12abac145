"""Order files as ld64 and lld read them: one `[arch:][object.o:]symbol` a line, and `#` comments.

A line may also be a `0x…` address. A comment `# uuid: …` says which build such addresses belong to.
After a name, a comment `# at 0x…` picks one of its namesakes, for as long as one is at that address.
`# only: NAME at 0x…` is the same, but means nothing once none is there. Linkers take it for a comment.
A comment under any of these, or at its end, may have a fingerprint, `fp1:ARCH:…`, from `symbols/fingerprints.py`.
After that, `bl1:…` says which of the function's blocks ran, as `block_comments.py` describes.
"""

import re
from base64 import b64decode, b64encode
from pathlib import Path
from typing import NamedTuple, Self
from uuid import UUID

from ..support import RewriteError, counted, shown
from ..support.records import record
from . import block_comments
from .block_comments import Blocks
from .files import lines_of, name_bytes, read_text

_ARCH = re.compile(r"(i386|x86_64|arm|arm64|ppc|ppc64|(?:arm64e|x86_64h)(?=\s*:\s*0[xX]))\s*:\s*")
_OBJECT = re.compile(r"(.*?\.o)\s*:\s*|(.*?\.o\))\s*:\s*")
_ADDRESS = re.compile(r"0[xX][0-9a-fA-F]{1,16}")
_UUID = re.compile(r"\s*uuid:?\s*([0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12})\b", re.IGNORECASE)
_HINT = re.compile(r"\s*at (0x[0-9a-f]{1,15})\s*$")
_ONLY = re.compile(r"\s*only: (\S.*) at (0x[0-9a-f]{1,15})\s*$")
_FINGERPRINT = re.compile(r"(?:^|\s)fp1:(\w+):([A-Za-z0-9+/]{72})(?=\s|#|$)")
_ABOUT_THE_LINE_ABOVE = re.compile(r"\s*(?:fp|bl)\d+:")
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
    fingerprint: bytes = b""
    fingerprint_arch: str = ""
    blocks: Blocks | None = None
    """What ran of it on arm64. Read it through `analysis.blocks.ranges_that_ran`, which knows if it is stale."""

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


@record
class OrderFile:
    source: str
    lines: list[Line]
    uuids: frozenset[UUID] = frozenset()
    warnings: tuple[str, ...] = ()
    """About block comments that could not be read."""

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_text(path), shown(path.name))

    @classmethod
    def parse(cls, text: str, source: str) -> Self:
        lines, uuids, above = [], set(), None
        damaged, newer = list[int](), list[int]()
        for number, raw in enumerate(lines_of(text), 1):
            # Files that were joined with cat have a byte-order mark at each seam.
            entry, _, comment = raw.lstrip("\ufeff").partition("#")
            is_below = bool(comment and not entry.strip() and _ABOUT_THE_LINE_ABOVE.match(comment))
            if ran := block_comments.COMMENT.search(comment):
                comment = comment[: ran.start()] + comment[ran.end() :]
            if stored := _FINGERPRINT.search(comment):
                comment = comment[: stored.start()]
            if line := (above and lines.pop()) if is_below else _commented_line(entry.strip(), comment):
                line = _with_fingerprint(line, stored[1], b64decode(stored[2])) if stored else line
                if ran and int(ran[1]) > block_comments.FORMAT:
                    newer.append(number)
                elif ran and (blocks := block_comments.parse_comment(ran[2])):
                    line = line._replace(blocks=blocks)
                elif ran:
                    damaged.append(number)
                lines.append(line)
                # Once a line has its comment, another is that of a line which was deleted.
                above = None if is_below or stored or ran else line
            if comment and _END_OF_STARTUP.match(comment):
                break
            if comment and (match := _UUID.match(comment)):
                uuids.add(UUID(match[1]))
        faults = (damaged, "damaged", "Write it again with `order`"), (newer, "too new", "Upgrade machorewrite")
        warnings = tuple(
            f"the block comments are {fault} on {counted(len(numbers), 'line')} of {source}, from line {numbers[0]}, "
            f"so those functions are taken whole. {remedy}."
            for numbers, fault, remedy in faults
            if numbers
        )
        return cls(source, lines, frozenset(uuids), warnings)

    def for_slice(self, arch: str, chosen: list[str]) -> list[Line]:
        """The lines that apply to one of the `chosen` slices of a file, without repeats."""
        return select_lines(self.lines, arch, chosen, self.source)


def _commented_line(entry: str, comment: str) -> Line | None:
    if entry and not entry.startswith("CSTR;"):
        hint = _HINT.match(comment) if comment else None
        return parse_line(entry)._replace(hint=int(hint[1], 16)) if hint else parse_line(entry)
    only = _ONLY.match(comment)
    return parse_line(only[1])._replace(hint=int(only[2], 16), needs_hint=True) if only else None


def _with_fingerprint(line: Line, arch: str, fingerprint: bytes) -> Line:
    """It also says which slice an address is from."""
    prefix = line.arch or ("" if line.address is None else arch)
    return Line(line.name, line.object, prefix, line.address, line.hint, line.needs_hint, fingerprint, arch)


def line_text(line: Line) -> bytes:
    """The long comments get a line of their own, so that `grep -v '^#'` leaves a plain list."""
    entry = b":".join(filter(None, (line.arch.encode(), line.object, line.name)))
    if line.hint is not None:
        entry = (b"# only: %s at %#x" if line.needs_hint else b"%s  # at %#x") % (entry, line.hint)
    comment = [b"fp1:%s:%s" % (line.fingerprint_arch.encode(), b64encode(line.fingerprint))] * bool(line.fingerprint)
    comment += [block_comments.comment_text(line.blocks)] if line.blocks else []
    return b" ".join([entry + b"\n#", *comment]) if comment else entry


def select_lines(lines: list[Line], arch: str, chosen: list[str], source: str) -> list[Line]:
    family = FAMILY.get(arch, arch)
    selected: dict[tuple[object, ...], Line] = {}
    for line in lines:
        if line.address is not None and not line.arch and len(chosen) > 1:
            raise RewriteError(f"{source} has the address {line}, and this file has several slices. "
                               f"Write it as {arch}:{line}, or give --arch.")  # fmt: skip
        # Names match by CPU family, as in the linkers. An address belongs to exactly one slice.
        if line.arch in ("", arch) or (line.arch == family and (line.address is None or family not in chosen)):
            if line.fingerprint and line.fingerprint_arch != arch:
                line = line._replace(fingerprint=b"", fingerprint_arch="")
            key = line.name, line.object, line.hint, line.needs_hint
            earlier = selected.get(key)
            if not earlier or (line.fingerprint and not earlier.fingerprint):
                selected[key] = line._replace(arch="") if line.arch else line
            if earlier and (blocks := _both(earlier.blocks, line.blocks)):
                selected[key] = selected[key]._replace(blocks=blocks)
    return list(selected.values())


def _both(first: Blocks | None, second: Blocks | None) -> Blocks | None:
    """Order files that were joined may each list a function."""
    if first and second and first.digest == second.digest:
        return Blocks(first.digest, block_comments.united(first.ranges + second.ranges))
    return first or second
