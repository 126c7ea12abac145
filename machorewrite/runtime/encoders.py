"""Turns texts into bytes: with keystone, which is the optional `asm` extra, or else with clang."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..support import RewriteError
from .texts import Text

_DECIMAL = re.compile(r"(?<![\w.])\d+(?![\w:.])")


def encode_all(texts: Sequence[Text], is_x86_64: bool) -> list[bytes]:
    try:
        import keystone
    except ImportError:
        from . import clang

        if not (command := clang.find_clang()):
            raise RewriteError("assembly needs clang or keystone. Put clang on PATH, or install machorewrite with its "
                               "asm extra: pip install '.[asm]'.") from None  # fmt: skip
        codes = clang.encode_all(command, texts, is_x86_64)
    else:
        codes = [_with_keystone(keystone, text, is_x86_64) for text in texts]
    for text in (text for text, code in zip(texts, codes) if not code):
        raise text.refusal("it assembles to nothing")
    return codes


def _with_keystone(keystone: Any, text: Text, is_x86_64: bool) -> bytes:
    engine = keystone.Ks(*(keystone.KS_ARCH_X86, keystone.KS_MODE_64) if is_x86_64 else (keystone.KS_ARCH_ARM64, 0))
    try:
        # Keystone's radix is uninitialized, and setting any option makes it 16. So it gets only hexadecimal.
        with suppress(keystone.KsError):  # arm64 has no syntax to choose.
            engine.syntax = keystone.KS_OPT_SYNTAX_ATT if text.is_att else keystone.KS_OPT_SYNTAX_INTEL
        source = _DECIMAL.sub(lambda number: hex(int(number[0], 8 if number[0][0] == "0" else 10)), text.source)
        return bytes(engine.asm(source, 0, as_bytes=True)[0] or b"")
    except (keystone.KsError, ValueError) as error:
        raise text.refusal(str(error)) from error
