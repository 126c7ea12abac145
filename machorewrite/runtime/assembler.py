"""Assembles text with keystone, which is the optional `asm` extra."""

import re
from collections.abc import Callable

from ..errors import RewriteError
from ..text import shown

_LONGEST_SOURCE = 1 << 20
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/|(?<!\S)#\s[^\n]*", re.DOTALL)
_SYMBOL = re.compile(r"(?<![\w.$])(_[\w.$]+)(@PAGEOFF|@PAGE)?")
_LABEL = re.compile(r"([\w.$]+):")
# These read files, repeat without bound, or leave the one section that there is.
_DIRECTIVES = re.compile(r"(?<![\w.$])\.(?!(?:byte|short|long|quad|inst|ascii|asciz)\b|L)[a-zA-Z_]\w*")
_PAGE_OFFSET_MASK = 0xFFF


def assemble(source: str, is_x86_64: bool, address: int = 0, locate: Callable[[str], int] | None = None) -> bytes:
    """x86_64 is in Intel syntax, or AT&T if it has a `%`. `locate` gives the address of a symbol in the image."""
    try:
        import keystone
    except ImportError as error:
        raise RewriteError(
            "assembly needs keystone. Install machorewrite with its asm extra: pip install '.[asm]'."
        ) from error
    text = _COMMENT.sub("", source)
    if len(text) > _LONGEST_SOURCE or not text.isascii():
        raise RewriteError(f"assembly must be ASCII, and under {_LONGEST_SOURCE >> 20} MiB. Shorten or retype it.")
    if directive := _DIRECTIVES.search(text):
        raise RewriteError(f"{directive[0]} cannot be used in a snippet. Keep to instructions, labels and data.")
    labels = set(_LABEL.findall(text))

    def resolved(match: re.Match[str]) -> str:
        if match[1] in labels or not locate:
            return match[0]
        target = locate(match[1])
        if match[2]:
            return hex(target & _PAGE_OFFSET_MASK if match[2] == "@PAGEOFF" else target & ~_PAGE_OFFSET_MASK)
        return f"Lsnippet{target - address:+d}"

    text = "Lsnippet:\n" + _SYMBOL.sub(resolved, text)
    engine = keystone.Ks(*((keystone.KS_ARCH_X86, keystone.KS_MODE_64) if is_x86_64 else (keystone.KS_ARCH_ARM64, 0)))
    if is_x86_64 and "%" in text:
        engine.syntax = keystone.KS_OPT_SYNTAX_ATT
    try:
        code, _ = engine.asm(text, address, as_bytes=True)
    except keystone.KsError as error:
        raise RewriteError(f"cannot assemble {shown(source.strip()[:40])}: {error}. Check it with llvm-mc.") from error
    if not code:
        raise RewriteError(f"{shown(source.strip()[:40])!r} assembles to nothing. Check it with llvm-mc.")
    return bytes(code)
