"""Assembles text with keystone, which is the optional `asm` extra.

Keystone truncates distances in silence, or ends the process. So it never sees an address: a statement that names a
symbol becomes a marker of the right length, and is filled in afterwards.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ..arch.arm64 import encoding
from ..arch.arm64.encoding import PAGE_OFFSET_MASK, WORD, Form
from ..support import RewriteError, shown
from ..support.columns import Ints, ints

_LONGEST_SOURCE = 1 << 20
_STRING_OR_COMMENT = re.compile(r'\.asci([iz])\s+"((?:[^"\\\n]|\\.)*)"|//[^\n]*|/\*(?s:.*?)\*/|(?<!\S)#[ \t][^\n]*')
_SYMBOL = re.compile(r"(?<![\w.$@])(_[\w.$]+)(@\w+)?(?:\s*([+-])\s*(0[xX][0-9a-fA-F]+|[1-9]\d*)\b)?")
_LABEL = re.compile(r"([\w.$]+):")
_STATEMENT = re.compile(r"((?:[ \t]*[\w.$]+:)*)([^\n;]*)")
# These read files, repeat without bound, or leave the one section that there is.
_DIRECTIVES = re.compile(r"(?<![\w.$])\.(?!(?:byte|short|long|quad|inst)\b|L)[a-zA-Z_]\w*")
_ATT = re.compile(r"%|(?<![\w.$])\$[-\d]")
_DECIMAL = re.compile(r"(?<![\w.])\d+(?![\w:.])")
_RIP_OPERAND = re.compile(r"\[\s*rip\s*\+\s*\0\s*\]|(?<![^\s,*])\0\(%rip\)", re.IGNORECASE)
_X86_64_BRANCH = re.compile(r"(callq?|j(?![er]?cxz)[a-z]+)\s+\0", re.IGNORECASE)
_REL32, _MARKER = 4, 0x7E5A0000


class _Reference(NamedTuple):
    statement: str
    code: bytes
    """With a distance of zero."""
    field: int
    target: int


def assemble(source: str, is_x86_64: bool, address: int = 0, locate: Callable[[str], int] | None = None) -> bytes:
    """x86_64 is in Intel or AT&T syntax. `locate` gives the address of a symbol. The length depends on no address."""
    if (
        len(source) > _LONGEST_SOURCE
        or not (text := _STRING_OR_COMMENT.sub(_as_bytes, source)).isascii()
        or "\0" in text
    ):
        raise RewriteError(f"assembly must be ASCII, and under {_LONGEST_SOURCE >> 20} MiB. Shorten or retype it.")
    if directive := _DIRECTIVES.search(text):
        raise RewriteError(f"{directive[0]} cannot be used in a snippet. Keep to instructions, labels and data.")
    encode = _encoder(is_x86_64, is_x86_64 and bool(_ATT.search(text)))
    labels, references = set(_LABEL.findall(text)), list[_Reference]()

    def marked(match: re.Match[str]) -> str:
        statement = match[2].strip()
        symbols = [symbol for symbol in _SYMBOL.finditer(statement) if symbol[1] not in labels]
        if not locate or not (symbols or statement.lower().startswith("adrp")):
            return match[0]
        if len(symbols) != 1 or statement.startswith("."):
            raise _unsupported(statement, is_x86_64)
        symbol = symbols[0]
        target = locate(symbol[1]) + (int(symbol[3] + symbol[4], 0) if symbol[3] else 0)
        template = statement[: symbol.start()] + "\0" + statement[symbol.end() :]
        if symbol[2] == "@PAGEOFF" and not is_x86_64:
            return match[1] + template.replace("\0", hex(target & PAGE_OFFSET_MASK))
        found = (_x86_64 if is_x86_64 else _arm64)(template, symbol[2], encode)
        if not found:
            raise _unsupported(statement, is_x86_64)
        references.append(reference := _Reference(statement, *found, target))
        return match[1] + _data(_with_field(reference, _MARKER + len(references)))

    code = bytearray(encode(_STATEMENT.sub(marked, text)))
    markers = [_with_field(reference, _MARKER + number) for number, reference in enumerate(references, 1)]
    if any(code.count(marker) != 1 for marker in markers):
        raise RewriteError(f"a snippet holds a number near {_MARKER:#x}, which is reserved. Form it in two steps.")
    for at, reference in [(code.find(marker), reference) for marker, reference in zip(markers, references)]:
        code[at : at + len(reference.code)] = _linked(reference, address + at, is_x86_64)
    return bytes(code)


def _encoder(is_x86_64: bool, is_att: bool) -> Callable[[str], bytes]:
    try:
        import keystone
    except ImportError as error:
        raise RewriteError(
            "assembly needs keystone. Install machorewrite with its asm extra: pip install '.[asm]'."
        ) from error

    def encode(text: str) -> bytes:
        cpu = (keystone.KS_ARCH_X86, keystone.KS_MODE_64) if is_x86_64 else (keystone.KS_ARCH_ARM64, 0)
        engine, excerpt = keystone.Ks(*cpu), shown(text.strip()[:40])
        try:
            # Keystone's radix is uninitialized, and setting any option makes it 16. So it gets only hexadecimal.
            with suppress(keystone.KsError):  # arm64 has no syntax to choose.
                engine.syntax = keystone.KS_OPT_SYNTAX_ATT if is_att else keystone.KS_OPT_SYNTAX_INTEL
            text = _DECIMAL.sub(lambda number: hex(int(number[0], 8 if number[0][0] == "0" else 10)), text)
            code, _ = engine.asm(text, 0, as_bytes=True)
        except (keystone.KsError, ValueError) as error:
            raise RewriteError(f"cannot assemble {excerpt}: {error}. Check it with llvm-mc.") from error
        if not code:
            raise RewriteError(f"{excerpt!r} assembles to nothing. Check it with llvm-mc.")
        return bytes(code)

    return encode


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


def _x86_64(template: str, modifier: str | None, encode: Callable[[str], bytes]) -> tuple[bytes, int] | None:
    if not modifier and _X86_64_BRANCH.fullmatch(template):
        # Too far for the short form.
        code = encode(template.replace("\0", "Lfar") + "\n" + _data(bytes(128)) + "\nLfar:")[:-128]
        return code, len(code) - _REL32
    if not modifier and _RIP_OPERAND.search(template):
        code = encode(template.replace("\0", hex(_MARKER)))
        return code, code.index(_MARKER.to_bytes(_REL32, "little"))
    return None


def _arm64(template: str, modifier: str | None, encode: Callable[[str], bytes]) -> tuple[bytes, int] | None:
    is_page = template.lower().startswith("adrp")
    if modifier not in (None, "@PAGE" if is_page else None) or not re.search(r"[\s,]\0$", template):
        return None
    code = encode("Lhere: " + template.replace("\0", "0" if is_page else "Lhere"))
    return (code, 0) if len(code) == WORD and encoding.forms_of(_word(code))[0] <= Form.ADRP else None


def _linked(reference: _Reference, site: int, is_x86_64: bool) -> bytes:
    if is_x86_64:
        distance = reference.target - site - len(reference.code)
        field, is_reached = distance & 0xFFFFFFFF, abs(distance) < 1 << 31
    else:
        word, sites = _word(reference.code), ints([site])
        form = encoding.forms_of(word)
        target = ints([reference.target & ~PAGE_OFFSET_MASK if form[0] == Form.ADRP else reference.target])
        word = encoding.retargeted(word, form, sites, target)
        field, is_reached = int(word[0]), encoding.targets_of(word, form, sites)[0] == target[0]
    if not is_reached:
        raise RewriteError(f"{shown(reference.statement)} cannot reach its symbol. Use ADRP and ADD, and a register.")
    return _with_field(reference, field)


def _word(code: bytes) -> Ints:
    return ints([int.from_bytes(code, "little")])


def _with_field(reference: _Reference, value: int) -> bytes:
    return reference.code[: reference.field] + value.to_bytes(4, "little") + reference.code[reference.field + 4 :]


def _unsupported(statement: str, is_x86_64: bool) -> RewriteError:
    forms = "[rip + _name]" if is_x86_64 else "_name@PAGE and _name@PAGEOFF, or ADR for a label"
    return RewriteError(
        f"{shown(statement)} forms an address in a way that a snippet cannot. Use a branch, or {forms}."
    )
