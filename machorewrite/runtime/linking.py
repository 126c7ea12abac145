"""Fills in the one address that a routine needs."""

import numpy as np

from ..arch.arm64 import encoding
from ..arch.arm64.encoding import Form
from ..image.model import Image
from ..support.columns import ints
from . import assembled

_X86_64_PLACEHOLDER = (0x7FFFFFFF).to_bytes(4, "little")
_AUTHENTICATING = {0xD63F0200: 0xD63F0A1F, 0xD61F0200: 0xD61F0A1F}
"""BLR and BR through x16, as arm64e needs them."""
_PACIBSP, _AUTIBSP, _NOP = 0xD503237F, 0xD50323FF, 0xD503201F


def routine_size(image: Image, name: str) -> int:
    return len(assembled(name, image.is_x86_64))


def linked(image: Image, name: str, address: int, target: int) -> bytes:
    """A routine for this address, in which each ADRP and ADD, or each placeholder displacement, reaches `target`."""
    code = assembled(name, image.is_x86_64)
    if image.is_x86_64:
        for at in [at for at in range(len(code)) if code.startswith(_X86_64_PLACEHOLDER, at)]:
            code[at : at + 4] = (target - (address + at + 4)).to_bytes(4, "little", signed=True)
        return bytes(code)
    words = ints(np.frombuffer(code, "<u4"))
    rows = np.flatnonzero(encoding.ADRP(words))
    targets, forms = np.full(len(rows), target), np.full(len(rows), Form.ADRP)
    words[rows] = encoding.retargeted(words[rows], forms, address + encoding.WORD * rows, targets)
    words[rows + 1] = encoding.with_page_offsets(words[rows + 1], targets)
    if image.arch == "arm64e":
        words = ints([_AUTHENTICATING.get(word, word) for word in words.tolist()])
    else:
        words[np.isin(words, (_PACIBSP, _AUTIBSP))] = _NOP
    return words.astype("<u4").tobytes()
