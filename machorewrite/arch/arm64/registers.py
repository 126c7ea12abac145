"""Which general registers an instruction reads and overwrites.

It errs one way only: a register field that is not understood counts as read, and never as overwritten.
"""

from functools import lru_cache

import numpy as np

from ...support.columns import Ints, ints
from .encoding import LOAD_STORE, SIMD_BIT, Pattern, ra, rd, rm, rn

# The first match decides. Letters name the fields: d for Rd or Rt, n for Rn, m for Rm or Rs, a for Ra or Rt2.
_EFFECTS = [
    # Data processing with an immediate
    (Pattern(0x1F000000, 0x10000000), "", "d"),  # ADR, ADRP
    (Pattern(0x7F800000, 0x72800000), "d", ""),  # MOVK
    (Pattern(0x1F800000, 0x12800000), "", "d"),  # MOVZ, MOVN
    (Pattern(0x7F800000, 0x33000000), "dn", ""),  # BFM
    (Pattern(0x7F800000, 0x13800000), "nm", "d"),  # EXTR
    (Pattern(0x1F800000, 0x13800000), "dnm", ""),
    (Pattern(0x1C000000, 0x10000000), "n", "d"),
    # Branches and system instructions
    (Pattern(0x7C000000, 0x14000000), "", ""),  # B, BL
    (Pattern(0xFF000000, 0x54000000), "", ""),  # B.cond
    (Pattern(0x7C000000, 0x34000000), "d", ""),  # CBZ, TBZ
    (Pattern(0xFF000000, 0xD4000000), "", ""),  # BRK, SVC
    (Pattern(0xFFFFFC1F, 0xD503201F), "", ""),  # NOP and the hints that use no register
    (Pattern(0xFFF00000, 0xD5300000), "", "d"),  # MRS
    (Pattern(0xFFC00000, 0xD5000000), "d", ""),
    (Pattern(0xFF000000, 0xD6000000), "n", ""),  # BR, BLR, RET
    # Loads and stores of general registers
    (Pattern(0xFF000000, 0xD8000000), "", ""),  # PRFM literal
    (Pattern(0x3F000000, 0x18000000), "", "d"),  # LDR literal
    (Pattern(0x3E400000, 0x28400000), "n", "da"),  # LDP
    (Pattern(0x3E400000, 0x28000000), "nda", ""),  # STP
    (Pattern(0xFE800000, 0xF8800000), "dnm", ""),  # PRFM, LDRAB
    (Pattern(0x3FC00000, 0x39000000), "nd", ""),  # STR, unsigned offset
    (Pattern(0x3F000000, 0x39000000), "n", "d"),
    (Pattern(0x3FE00000, 0x38000000), "nd", ""),  # STUR, and STR with write-back
    (Pattern(0x3F200000, 0x38000000), "n", "d"),
    (Pattern(0x3FE00C00, 0x38200800), "ndm", ""),  # STR, register offset
    (Pattern(0x3F200C00, 0x38200800), "nm", "d"),
    # Loads and stores of SIMD registers
    (Pattern(0x3F000000, 0x1C000000), "", ""),
    (Pattern(0x3F200000, 0x3C200000), "nm", ""),
    (Pattern(0x3E000000, 0x0C000000), "nm", ""),
    (Pattern(LOAD_STORE.mask | SIMD_BIT, LOAD_STORE.value | SIMD_BIT), "n", ""),
    # Data processing with registers
    (Pattern(0x1E000000, 0x0A000000), "nm", "d"),  # logical, add and subtract
    (Pattern(0x1F000000, 0x1B000000), "nma", "d"),  # multiply and add
    (Pattern(0x1FE00000, 0x1A800000), "nm", "d"),  # CSEL
    (Pattern(0x5FE00000, 0x1AC00000), "nm", "d"),  # divide, shift
    (Pattern(0x1E000000, 0x1A000000), "dnm", ""),
    # SIMD and floating point: only the transfers touch general registers
    (Pattern(0x5F20FC00, 0x1E200000), "dn", ""),
    (Pattern(0x5F200000, 0x1E000000), "dn", ""),
    (Pattern(0x9FE08400, 0x0E000400), "dn", ""),
    (Pattern(0x0E000000, 0x0E000000), "", ""),
]
_FIELDS = {"d": rd, "n": rn, "m": rm, "a": ra}


@lru_cache(maxsize=1 << 16)
def effects(word: int) -> tuple[frozenset[int], frozenset[int]]:
    """The registers that may be read, and those that are certainly overwritten."""
    for pattern, read, written in _EFFECTS:
        if pattern(word):
            return frozenset(_FIELDS[f](word) for f in read), frozenset(_FIELDS[f](word) for f in written)
    # Some atomics also use the register after the one that they name.
    return frozenset(field(word) + extra for field in _FIELDS.values() for extra in (0, 1)), frozenset()


_MASKS, _VALUES = (ints([*(row[0][part] for row in _EFFECTS), 0]) for part in range(2))
_READS, _WRITES = (
    {letter: ints([*(letter in row[part] for row in _EFFECTS), part == 1]) for letter in _FIELDS} for part in (1, 2)
)


def effect_bits(words: Ints) -> tuple[Ints, Ints]:
    """`effects` for a column of words, with a bit for each register."""
    row = (words[:, None] & _MASKS == _VALUES).argmax(axis=1)
    read, written = np.zeros((2, len(words)), np.int64)
    for letter, field in _FIELDS.items():
        read |= _READS[letter][row] << field(words)
        written |= _WRITES[letter][row] << field(words)
    return np.where(row == len(_EFFECTS), read | read << 1, read), written
