"""Readable names for the page. C++ and Rust go through the system's C++ runtime; Swift gets its dotted path only."""

import ctypes
import re
import sys
from collections.abc import Callable
from functools import cache

from ..support import shown

_LONGEST = 1000
"""A longer name can expand beyond all use."""
_SWIFT_PREFIX, _DIGITS = re.compile(r"_\$[sS]"), re.compile(r"[1-9]\d{0,3}")
_WORD = re.compile(r"[A-Z]+[^A-Z_]*|[^A-Z_\d][^A-Z_]*")
_MOST_WORDS = 26
_SWIFT_ROLES = {"vg": "getter", "vs": "setter", "vM": "modify", "fC": "init", "fc": "init", "fD": "deinit",
                "fd": "deinit", "Ma": "metadata accessor", "TW": "protocol witness", "To": "@objc", "Tj": "dispatch",
                "TA": "partial apply", "Wl": "witness table accessor", "fU_": "closure",
                "WZ": "one-time initializer"}  # fmt: skip
_SWIFT_MARKERS = "CVOPE"


def demangled(name: bytes) -> str:
    text = shown(name)
    if len(name) > _LONGEST:
        return text
    if name.startswith(b"__Z"):
        return _cxx(name[1:]) or text
    return (_swift(text[3:]) or text) if _SWIFT_PREFIX.match(text) else text.removeprefix("_")


@cache
def _runtime() -> tuple[Callable[..., int | None], Callable[[int], None]] | None:
    try:
        library = ctypes.CDLL("libc++abi.dylib" if sys.platform == "darwin" else "libstdc++.so.6")
    except OSError:
        return None
    demangle = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, *[ctypes.c_void_p] * 3)(("__cxa_demangle", library))
    return demangle, ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", library))


def _cxx(name: bytes) -> str:
    if not (runtime := _runtime()):
        return ""
    demangle, free = runtime
    if not (result := demangle(name, None, None, None)):
        return ""
    text = shown(ctypes.string_at(result))
    free(result)
    return text[:_LONGEST]


def _swift(mangled: str) -> str:
    """The leading identifiers: module, types and member. What follows them is the signature."""
    parts, words, at = list[str](), list[str](), 0

    def literal() -> str:
        nonlocal at
        if not (length := _DIGITS.match(mangled, at)):
            return ""
        at = length.end() + int(length[0])
        text = mangled[length.end() : at]
        words.extend(word for word in _WORD.findall(text) if len(word) > 1)
        return text

    at += 2 * mangled.startswith("So")
    while at < len(mangled) and mangled[at].isdigit() and not mangled.startswith("00", at):
        if mangled[at] != "0":
            parts.append(literal())
        else:
            # Letters stand for earlier words, and a capital is the last of them.
            at, part, is_last = at + 1, "", False
            while not is_last:
                if mangled[at : at + 1].isalpha():
                    number, is_last = ord(mangled[at].lower()) - ord("a"), mangled[at].isupper()
                    if not 0 <= number < min(len(words), _MOST_WORDS):
                        return ""
                    part, at = part + words[number], at + 1
                elif text := literal():
                    part += text
                else:
                    return ""
            at += (is_done := mangled.startswith("0", at))
            parts.append(part + ("" if is_done else literal()))
        is_context = mangled[at : at + 1] in _SWIFT_MARKERS
        if len(parts) > 1 and not is_context:
            break
        at += is_context
    role = next((role for suffix, role in _SWIFT_ROLES.items() if mangled.endswith(suffix)), "")
    return ".".join(parts) + (f" ({role})" if role and parts else "")
