"""Assembles many texts in one run of clang, for machines that have no keystone."""

import re
import shutil
import struct
import subprocess
import tempfile
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..macho.commands import Segment, read_commands
from ..support import RewriteError, shown
from .texts import STATEMENT, Text

_NAMES = ("clang", *(f"clang-{version}" for version in range(30, 13, -1)))
_ERROR = re.compile(r"^(?:<stdin>:(\d+):\d+: )?.*?error: (.*)", re.MULTILINE)
_WORD = re.compile(r"[\w.][\w.$]*")
_LABEL = re.compile(r"([\w.$]+):")
_LITERAL = re.compile(r"(ldr\w*\s+\w+\s*,)\s*=(.*)", re.IGNORECASE)
_DATA = (".byte", ".short", ".long", ".quad", ".inst")
# Each text follows its length, at the alignment that a new function gets.
_FRAME = 16


def find_clang() -> list[str] | None:
    if path := next(filter(None, map(shutil.which, _NAMES)), None):
        return [path]
    return [path, "clang"] if (path := shutil.which("xcrun")) else None


def encode_all(clang: list[str], texts: Sequence[Text], is_x86_64: bool) -> list[bytes]:
    lines, first_lines = [".text"], []
    for number, text in enumerate(texts):
        first_lines.append(len(lines) + 1)
        name = f"Lsnippet{number}"
        if is_x86_64:
            lines.append(".att_syntax" if text.is_att else ".intel_syntax noprefix")
        lines += [".p2align 4", f".quad {name}end - {name}, 0"]
        lines += [f"{name}:", *_isolated(text, f"{name}_"), f"{name}end:"]
    target = f"{'x86_64' if is_x86_64 else 'arm64'}-apple-macos11"
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "snippets.o")
        command = [*clang, "-target", target, "-x", "assembler", "-c", "-", "-o", str(output)]
        finished = subprocess.run(command, input="\n".join([*lines, ""]).encode(), capture_output=True, check=False)
        if not finished.returncode and output.exists():
            return _split(output.read_bytes(), texts)
    messages = finished.stderr.decode(errors="replace")
    error = _ERROR.search(messages)
    reason = error[2] if error else messages.strip().partition("\n")[0] or f"status {finished.returncode}"
    if error and (renamed := re.search(r"Lsnippet(\d+)_", reason)):
        raise texts[int(renamed[1])].refusal(reason.replace(renamed[0], ""))
    # An undefined label is reported at the end of the input.
    if missing := re.search(r"symbol '(.+)' not defined", reason):
        for text in texts:
            if missing[1] in _WORD.findall(text.source) and missing[1] not in _LABEL.findall(text.source):
                raise text.refusal(reason)
    if error and error[1]:
        raise texts[bisect_right(first_lines, int(error[1])) - 1].refusal(reason)
    raise RewriteError(f"{shown(clang[0])} cannot assemble for {target}: {shown(reason)}. Check that it works.")


def _isolated(text: Text, prefix: str) -> Iterator[str]:
    """One statement a line, since `;` starts a comment on arm64. No label is shared with another text."""
    named = {label for label in _LABEL.findall(text.source) if not label.isdigit()}
    seen, literals = Counter[str](), list[str]()

    def renamed(match: re.Match[str]) -> str:
        word = match[0]
        if word[:-1].isdigit() and word[-1] in "bf":
            return f"{prefix}{word[:-1]}_{seen[word[:-1]] + (word[-1] == 'f')}"
        return prefix + word if word in named else word

    for labels, statement in STATEMENT.findall(text.source.replace("\r", "\n")):
        for label in _LABEL.findall(labels):
            seen[label] += 1
            yield f"{prefix}{label}_{seen[label]}:" if label.isdigit() else f"{prefix}{label}:"
        if not (words := statement.split(None, 1)):
            continue
        if words[0].startswith(".") and words[0] not in _DATA:
            raise text.refusal(f"{words[0]} cannot be used in a snippet")
        statement = f"{words[0]} {_WORD.sub(renamed, ''.join(words[1:]))}"
        # Clang's own pool of literals would be shared by all the texts.
        if literal := _LITERAL.fullmatch(statement):
            statement = f"{literal[1]} {prefix}0pool{len(literals)}"
            literals.append(literal[2])
        yield statement
    for number, value in enumerate(literals):
        yield from (".p2align 3", f"{prefix}0pool{number}:", f".quad {value}")


def _split(file: bytes, texts: Sequence[Text]) -> list[bytes]:
    _, commands = read_commands(memoryview(file))
    section = next(command for command in commands if isinstance(command, Segment)).sections[0]
    codes, starts, at = [], [], 0
    for _ in texts:
        starts.append(at)
        start = section.offset + at + _FRAME
        [size] = struct.unpack_from("<Q", file, start - _FRAME)
        codes.append(file[start : start + size])
        at += _FRAME + size + -size % _FRAME
    if section.nreloc:
        [site] = struct.unpack_from("<I", file, section.reloff)
        raise texts[bisect_right(starts, site) - 1].refusal("it has an undefined label, or an absolute address")
    return codes
