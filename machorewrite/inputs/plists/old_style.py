"""The OpenStep form, `{ key = value; }`. Its values are strings, data, arrays and dictionaries."""

import re

_SKIPPED = re.compile(r"(?:\s+|//[^\r\n]*|/\*.*?\*/)*", re.DOTALL)
_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\w$/:.-]+|<[0-9a-fA-F\s]*>|.|""", re.DOTALL | re.ASCII)
_ESCAPE = re.compile(r"\\(?:U([0-9a-fA-F]{1,4})|([0-7]{1,3})|(.))", re.DOTALL)
_LETTERS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v"))
_END = ""


def parse_old_style(text: str) -> object:
    reader = _Reader(text)
    try:
        if reader.token not in ("{", "(", _END):  # The outer braces may be left out, as in a .strings file.
            return reader.dictionary(_END)
        value = reader.value()
        reader.expect(_END)
        return value
    except ValueError as error:
        line = text.count("\n", 0, reader.at) + 1
        raise ValueError(f"line {line}: {error}") from error


class _Reader:
    def __init__(self, text: str) -> None:
        self.text, self.at, self.token = text, 0, _END
        self._take()

    def _take(self) -> str:
        skipped = _SKIPPED.match(self.text, self.at)
        found = _TOKEN.match(self.text, skipped.end() if skipped else self.at)
        assert found  # It matches the end of the text too.
        taken, self.token, self.at = self.token, found[0], found.end()
        return taken

    def expect(self, token: str) -> None:
        if self._take() != token:
            raise ValueError(f"expected {token or 'the end'}")

    def value(self) -> object:
        token = self._take()
        if token == "{":
            return self.dictionary("}")
        if token == "(":
            items = []
            while self.token != ")":
                items.append(self.value())
                if self.token != ")":
                    self.expect(",")
            self._take()
            return items
        return bytes.fromhex("".join(token[1:-1].split())) if token[:1] + token[-1:] == "<>" else _string(token)

    def dictionary(self, end: str) -> dict[str, object]:
        entries = {}
        while (token := self._take()) != end:
            key = _string(token)
            self.expect("=")
            entries[key] = self.value()
            self.expect(";")
        return entries


def _string(token: str) -> str:
    if len(token) > 1 and token[0] in "\"'":
        return _ESCAPE.sub(_unescaped, token[1:-1]).encode("utf-16", "surrogatepass").decode("utf-16")
    if not re.fullmatch(r"[\w$/:.-]+", token, re.ASCII):
        raise ValueError("expected a string")
    return token


def _unescaped(escape: re.Match[str]) -> str:
    wide, octal, letter = escape.groups()
    if octal and int(octal, 8) > 0x7F:
        raise ValueError("write characters outside ASCII as \\U escapes")  # These are in NeXTSTEP's own encoding.
    return chr(int(wide, 16)) if wide else chr(int(octal, 8)) if octal else _LETTERS.get(letter, letter)
