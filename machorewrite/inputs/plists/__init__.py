"""Property lists, as Apple's parser takes them: entitlements, Info.plist and seals."""

import codecs
import plistlib
import re
from pathlib import Path
from typing import Any

from ...support import RewriteError, shown
from ..files import read_bytes
from .old_style import parse_old_style
from .xml_form import parse_xml

LARGEST_PLIST = 64 << 20
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32", codecs.BOM_UTF16_LE: "utf-16",
          codecs.BOM_UTF16_BE: "utf-16", codecs.BOM_UTF8: "utf-8-sig",
          b"<\0": "utf-16-le", b"\0<": "utf-16-be"}  # fmt: skip


def read_plist(path: Path) -> dict[str, Any]:
    return parse_plist(read_bytes(path, LARGEST_PLIST), shown(str(path)))


def parse_plist(data: bytes, source: str) -> dict[str, Any]:
    try:
        if data.startswith(b"bplist"):
            value = plistlib.loads(data)
        else:
            if not (text := _decoded(data)).strip():
                raise ValueError("it is empty")
            value = parse_xml(text) if text.lstrip().startswith("<") else parse_old_style(text)
    except Exception as error:  # plistlib lets many kinds of error escape, and deep nesting is one more.
        raise RewriteError(
            f"{source} is not a valid property list ({shown(str(error))}). Check it with plutil."
        ) from error
    if not isinstance(value, dict):
        raise RewriteError(f"{source} must hold a dictionary. Put its keys inside <dict>.")
    return value


def _decoded(data: bytes) -> str:
    """A byte that is not UTF-8 does no harm in a comment, so it is left for a string to refuse."""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    if not encoding:
        declared = re.match(rb"""\s*<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""", data)
        encoding = declared[1].decode().lower() if declared else "utf-8"
        # The declaration was legible byte by byte, so an editor has saved it in a narrower form than it says.
        encoding = "utf-8" if encoding.startswith(("utf", "ucs")) else encoding.removeprefix("x-")
    return data.decode(encoding, "surrogateescape")
