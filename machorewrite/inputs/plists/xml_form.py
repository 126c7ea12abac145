"""The XML form. Apple's parser is not an XML parser: it allows `--` in comments, control characters and trailing
text, and keeps carriage returns. Files that Xcode accepts and seals that codesign writes rely on all of that.
"""

import binascii
import plistlib
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

_SKIPPED = re.compile(r"(?:\s+|<!--.*?-->|<\?.*?\?>|<!DOCTYPE[^>\[]*(?:\[.*?\]\s*)?>)*", re.DOTALL)
_TAG = re.compile(r"<(/?)(\w+)\b[^<>]*?(/?)>")
_TEXT = re.compile(r"([^<&]+)|&(#?\w+);|<!\[CDATA\[(.*?)\]\]>|<!--.*?-->", re.DOTALL)
_ENTITIES = {"lt": "<", "gt": ">", "amp": "&", "apos": "'", "quot": '"'}
_SCALARS: dict[str, Callable[[str], object]] = {
    "key": str,
    "string": str,
    "integer": lambda text: int(text, 16 if "x" in text.lower() else 10),
    "real": float,
    "true": lambda _: True,
    "false": lambda _: False,
    "data": lambda text: binascii.a2b_base64(text + "=="),
    "date": lambda text: datetime.fromisoformat(text.strip().removesuffix("Z")),
}
_ESCAPES = {code: f"&#{code};" for code in (*range(32), ord("&")) if chr(code) not in "\t\n"}


def parse_xml(text: str) -> object:
    reader = _Reader(text)
    try:
        return reader.value()
    except ValueError as error:
        line = text.count("\n", 0, reader.at) + 1
        raise ValueError(f"line {line}: {error}") from error


def write_xml(value: object, sort_keys: bool = True) -> bytes:
    """plistlib would refuse control characters, and turn the carriage return of `Icon\\r` into a line feed."""

    def escaped(item: Any) -> Any:
        if isinstance(item, dict):
            return {escaped(key): escaped(item[key]) for key in (sorted(item) if sort_keys else item)}
        if isinstance(item, list):
            return [escaped(each) for each in item]
        return item.translate(_ESCAPES) if isinstance(item, str) else item

    # Every ampersand now starts one of those escapes, and plistlib escapes it once more.
    written = plistlib.dumps(escaped(value), sort_keys=False)
    return written.replace(b"&amp;#", b"&#").replace(b"&#38;", b"&amp;")


class _Reader:
    def __init__(self, text: str) -> None:
        self.text, self.at = text, 0

    def value(self) -> object:
        is_end, name, is_empty = self._tag().groups()
        if is_end:
            raise ValueError(f"</{name}> comes where a value should")
        if name in _SCALARS:
            return _SCALARS[name]("" if is_empty else self._text(name))
        if name not in ("plist", "array", "dict"):
            raise ValueError(f"<{name}> is unknown")
        items = []
        while not is_empty and not self._closes(name):
            items.append(self.value())
        if name == "array":
            return items
        if name == "plist":
            if len(items) != 1:
                raise ValueError("<plist> must hold one value")
            return items[0]
        if len(items) % 2 or not all(isinstance(key, str) for key in items[::2]):
            raise ValueError("the keys and values of this <dict> do not pair up")
        return dict(zip(items[::2], items[1::2]))

    def _tag(self) -> re.Match[str]:
        if skipped := _SKIPPED.match(self.text, self.at):
            self.at = skipped.end()
        if not (tag := _TAG.match(self.text, self.at)):
            raise ValueError("a tag is missing")
        self.at = tag.end()
        return tag

    def _closes(self, name: str) -> bool:
        tag = self._tag()
        if not (closes := tag.group(1, 2) == ("/", name)):
            self.at = tag.start()
        return closes

    def _text(self, name: str) -> str:
        pieces = []
        while piece := _TEXT.match(self.text, self.at):
            pieces.append(_entity(piece[2]) if piece[2] else piece[1] or piece[3] or "")
            self.at = piece.end()
        if self.text.startswith("&", self.at):
            raise ValueError("& must be written &amp;")
        if not self._closes(name):
            raise ValueError(f"<{name}> is not closed")
        # Escapes may spell a surrogate pair. A stray byte is a lone surrogate, and is refused here.
        return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16")


def _entity(name: str) -> str:
    if name.startswith("#"):
        return chr(int(name[2:], 16) if name.startswith("#x") else int(name[1:]))
    if name not in _ENTITIES:
        raise ValueError(f"&{name}; is unknown")
    return _ENTITIES[name]
