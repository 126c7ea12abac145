"""Reads a linker's command line, with its response files, and takes the wrapper's own flag out of it."""

import os
import re
from collections.abc import Iterator

CONFIG_FLAG = "-machorewrite_config"
_VALUED = {CONFIG_FLAG, "-o", "-map", "-dependency_info", "-final_output", "-install_name", "-dylib_install_name"}
_NO_IMAGE = {"-r", "-version_details", "-version", "--version", "-help", "--help"}
_NOTED = {*_VALUED, *_NO_IMAGE, "-v"}
# ld64 and lld agree: quotes may open anywhere in a word, and a backslash escapes even inside single quotes.
_PART = rb"""(?s)\\(.)|"((?:[^"\\]++|\\.)*+)"?|'((?:[^'\\]++|\\.)*+)'?"""
_WORD = rb"""(?s)"([^"\\]++)"(?!\S)|((?:[^\s"'\\]++|\\.|"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?)++)"""
_MARKS = b"\"'\\"
_NESTED = rb"@(?<!\S@)(?!rpath|loader_path|executable_path)"
_DEEPEST_NESTING = 64


class Arguments:
    def __init__(self, given: list[str]) -> None:
        self._groups = [(argument, _expanded(argument, ())) for argument in given]
        self._own: set[int] = set()
        self._found: dict[str, str] = {}
        words = enumerate(word for _, group in self._groups for word in group)
        for place, word in words:
            if word in _NOTED:
                self._found[word] = next(words, (0, ""))[1] if word in _VALUED else ""
                self._own.update((place, place + 1) if word == CONFIG_FLAG else ())
        self.config = self._found.get(CONFIG_FLAG)
        self.output = self._found.get("-o", "a.out")
        self.link_map = self._found.get("-map")
        self.dependency_info = self._found.get("-dependency_info")
        self.makes_no_image = not _NO_IMAGE.isdisjoint(self._found)
        self.prints_version = "-v" in self._found

    @property
    def image_paths(self) -> list[str]:
        """Where the image will end up. With several architectures the output is only a thin file on the way there."""
        flags = ("-final_output", "-install_name", "-dylib_install_name")
        return [os.path.abspath(self.output), *filter(None, map(self._found.get, flags))]

    @property
    def needs_scratch(self) -> bool:
        return any(isinstance(each, list) for each in self._kept())

    def for_linker(self, scratch: str) -> list[str]:
        """A response file that held the flag is copied to `scratch` without it: its words may not fit on a line."""
        return [
            each if isinstance(each, str) else _response_file(os.path.join(scratch, f"{number}.resp"), each)
            for number, each in enumerate(self._kept())
        ]

    def _kept(self) -> Iterator[str | list[str]]:
        """Each argument as it came, or the words that remain of it."""
        start = 0
        for argument, group in self._groups:
            if self._own.isdisjoint(range(start, start + len(group))):
                yield argument
            elif rest := [word for place, word in enumerate(group, start) if place not in self._own]:
                yield rest
            start += len(group)


def may_name_config(given: list[str]) -> bool:
    """Never wrongly false, and much quicker than cutting a long response file into words."""
    for text in filter(None, map(_contents, given)):
        bare = text.translate(None, _MARKS)
        if CONFIG_FLAG.encode() in bare or (b"@" in bare and re.search(_NESTED, bare)):
            return True
    return CONFIG_FLAG in given


def is_own_file(path: str) -> bool:
    """Whether an output may be replaced or removed. `/dev/null` may not, nor `/dev/stdout`, wherever it leads."""
    return os.path.isfile(path) and not re.match(r"/dev/(std(out|err)$|fd/)|/proc/", os.path.abspath(path))


def _response_file(path: str, words: list[str]) -> str:
    with open(path, "wb") as file:
        file.writelines(b'"%s"\n' % re.sub(rb'["\\]', rb"\\\g<0>", os.fsencode(word)) for word in words)
    return f"@{path}"


def _contents(word: str) -> bytes | None:
    """Of a response file. `@rpath/x` names no file, and a pipe can be read only once, so those stay the linker's."""
    if word[:1] != "@" or not os.path.isfile(word[1:]):
        return None
    try:
        with open(word[1:], "rb") as file:
            return file.read().removeprefix(b"\xef\xbb\xbf")
    except OSError:
        return None


def _expanded(word: str, parents: tuple[str, ...]) -> list[str]:
    if word in parents or len(parents) > _DEEPEST_NESTING or (text := _contents(word)) is None:
        return [word]
    words = []
    for inner in map(os.fsdecode, _split(text)):
        words += _expanded(inner, (*parents, word)) if inner[:1] == "@" else [inner]
    return words


def _split(text: bytes) -> list[bytes]:
    if not any(mark in text for mark in _MARKS):
        return text.split()
    return [plain or re.sub(_PART, _unquoted, other) for plain, other in re.findall(_WORD, text)]


def _unquoted(part: re.Match[bytes]) -> bytes:
    return part[1] or re.sub(rb"(?s)\\(.)", rb"\1", part[2] or part[3] or b"")
