"""Assembles snippets, all in one batch.

Keystone truncates distances in silence, or ends the process. So no assembler sees an address: a statement that names a
symbol becomes a marker of the right length, and is filled in afterwards.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..arch.arm64 import encoding
from ..arch.arm64.encoding import WORD, Form
from ..support import RewriteError, located, shown
from .encoders import encode_all
from .snippet import REL32, Field, Locate, Reference, Snippet, page_offset_scale, word_of
from .texts import STATEMENT, Text

_LONGEST_SOURCE = 1 << 20
_STRING_OR_COMMENT = re.compile(r'\.asci([iz])\s+"((?:[^"\\\n]|\\.)*)"|//[^\n]*|/\*(?s:.*?)\*/|(?<!\S)#[ \t][^\n]*')
_SYMBOL = re.compile(r"(?<![\w.$@])(_[\w.$]+)(@\w+)?(?:\s*([+-])\s*(0[xX][0-9a-fA-F]+|[1-9]\d*)\b)?")
_LABEL = re.compile(r"([\w.$]+):")
# These read files, repeat without bound, or leave the one section that there is.
_DIRECTIVES = re.compile(r"(?<![\w.$])\.(?!(?:byte|short|long|quad|inst)\b|L)[a-zA-Z_]\w*")
_ATT = re.compile(r"%|(?<![\w.$])\$[-\d]")
_RIP_OPERAND = re.compile(r"\[\s*rip\s*\+\s*\0\s*\]|(?<![^\s,*])\0\(%rip\)", re.IGNORECASE)
_X86_64_BRANCH = re.compile(r"(callq?|j(?![er]?cxz)[a-z]+)\s+\0", re.IGNORECASE)
_MARKER = 0x7E5A0000
# Puts a label too far for a branch's short form.
_FAR = 128


class _Marked(NamedTuple):
    """A statement that names a symbol."""

    statement: str
    symbol: re.Match[str]
    alone: str
    """Text that gives its encoding."""
    marker: bytes
    """What stands for it in the snippet. Empty if it stands for itself, with the marker as its displacement."""
    number: int


def assemble(source: str, is_x86_64: bool, address: int = 0, locate: Locate | None = None) -> bytes:
    """`locate` gives the address of a symbol."""
    [snippet] = assemble_all([source], is_x86_64, has_symbols=bool(locate))
    return snippet.linked(address, locate) if locate else snippet.code


def assemble_all(sources: Sequence[str], is_x86_64: bool, has_symbols: bool = True) -> list[Snippet]:
    """x86_64 is in Intel or AT&T syntax. No length depends on an address."""
    drafts, texts = [], list[Text]()
    for source in sources:
        name = f"the snippet {shown(' '.join(source.split())[:60])!r}"
        with located(name):
            text = _plain(source, is_x86_64)
            body, marks = _marked(text, is_x86_64) if has_symbols else (text, [])
        is_att = is_x86_64 and bool(_ATT.search(text))
        texts += [Text(each, is_att, name) for each in (body, *(mark.alone for mark in marks))]
        drafts.append((name, marks))
    codes = iter(encode_all(texts, is_x86_64) if texts else ())
    return [_snippet(name, marks, codes, is_x86_64) for name, marks in drafts]


def _plain(source: str, is_x86_64: bool) -> str:
    if (
        len(source) > _LONGEST_SOURCE
        or not (text := _STRING_OR_COMMENT.sub(_as_bytes, source)).isascii()
        or "\0" in text
    ):
        raise RewriteError(f"assembly must be ASCII, and under {_LONGEST_SOURCE >> 20} MiB. Shorten or retype it.")
    text = re.sub("#.*", "", text) if is_x86_64 else text
    if directive := _DIRECTIVES.search(text):
        raise RewriteError(f"{directive[0]} cannot be used in a snippet. Keep to instructions, labels and data.")
    return text


def _marked(text: str, is_x86_64: bool) -> tuple[str, list[_Marked]]:
    labels, marks = set(_LABEL.findall(text)), list[_Marked]()

    def marked(match: re.Match[str]) -> str:
        statement = match[2].strip()
        symbols = [symbol for symbol in _SYMBOL.finditer(statement) if symbol[1] not in labels]
        if not symbols and not statement.lower().startswith("adrp"):
            return match[0]
        if len(symbols) != 1 or statement.startswith("."):
            raise _unsupported(statement, is_x86_64)
        symbol, number = symbols[0], _MARKER + len(marks) + 1
        template = statement[: symbol.start()] + "\0" + statement[symbol.end() :]
        if not (found := (_x86_64 if is_x86_64 else _arm64)(template, symbol[2], number)):
            raise _unsupported(statement, is_x86_64)
        marks.append(mark := _Marked(statement, symbol, *found, number))
        return match[1] + (_data(mark.marker) or mark.alone)

    return STATEMENT.sub(marked, text), marks


def _snippet(name: str, marks: list[_Marked], codes: Iterator[bytes], is_x86_64: bool) -> Snippet:
    """`codes` gives the snippet's bytes, and then those of each marked statement."""
    body = next(codes)
    code, references = bytearray(body), []
    with located(name):
        for mark, alone in zip(marks, codes):
            marker, symbol, form = mark.marker or alone, mark.symbol, None
            instruction, is_page_offset = alone[: len(marker)], symbol[2] == "@PAGEOFF"
            offset = marker.find(mark.number.to_bytes(REL32, "little"))
            if is_x86_64:
                is_known = len(alone) == len(marker) + _FAR * bool(mark.marker) and offset >= 0
            elif is_page_offset:
                is_known = len(alone) == WORD and page_offset_scale(int(word_of(alone)[0])) is not None
            else:
                is_known = len(alone) == WORD and (form := int(encoding.forms_of(word_of(alone))[0])) <= Form.ADRP
            if not is_known:
                raise _unsupported(mark.statement, is_x86_64)
            if body.count(marker) != 1:
                raise RewriteError(f"it holds a number near {_MARKER:#x}, which is reserved. Form it in two steps.")
            field = Field(body.find(marker), len(marker), offset, form)
            code[field.at : field.at + field.size] = instruction
            addend = int(symbol[3] + symbol[4], 0) if symbol[3] else 0
            references.append(Reference(mark.statement, symbol[1], addend, field, is_page_offset))
    return Snippet(name, bytes(code), tuple(references))


def _as_bytes(match: re.Match[str]) -> str:
    """Drops a comment, and spells a string as numbers, so that nothing in it passes for a symbol."""
    if not match[1]:
        return ""
    try:
        content = match[2].encode(errors="surrogateescape").decode("unicode_escape").encode("latin-1")
    except UnicodeError as error:
        raise RewriteError(f"{shown(match[0][:40])} has an unknown escape. Write it with .byte.") from error
    return _data(content + b"\0" * (match[1] == "z"))


def _data(content: bytes) -> str:
    return ".byte " + ",".join(map(hex, content)) if content else ""


def _x86_64(template: str, modifier: str | None, number: int) -> tuple[str, bytes] | None:
    if not modifier and (branch := _X86_64_BRANCH.fullmatch(template)):
        opcode = bytes(1 if branch[1].lower().startswith(("call", "jmp")) else 2)
        alone = template.replace("\0", "Lfar") + "\n" + _data(bytes(_FAR)) + "\nLfar:"
        return alone, opcode + number.to_bytes(REL32, "little")
    if not modifier and _RIP_OPERAND.search(template):
        return template.replace("\0", hex(number)), b""
    return None


def _arm64(template: str, modifier: str | None, number: int) -> tuple[str, bytes] | None:
    is_page, marker = template.lower().startswith("adrp"), number.to_bytes(WORD, "little")
    if modifier == "@PAGEOFF":
        return template.replace("\0", "0"), marker
    if modifier not in (None, "@PAGE" if is_page else None) or not re.search(r"[\s,]\0$", template):
        return None
    return "Lhere: " + template.replace("\0", "0" if is_page else "Lhere"), marker


def _unsupported(statement: str, is_x86_64: bool) -> RewriteError:
    forms = "[rip + _name]" if is_x86_64 else "_name@PAGE and _name@PAGEOFF, or ADR for a label"
    return RewriteError(
        f"{shown(statement)} forms an address in a way that a snippet cannot. Use a branch, or {forms}."
    )
