"""The arm64 instructions that depend on their position, and the few others that give them meaning."""

from typing import NamedTuple, TypeVar

import numpy as np

from ...support.columns import Column, Ints, ints, octets, signed

Words = TypeVar("Words", int, Ints)

WORD = 4
PAGE_SHIFT = 12
PAGE_OFFSET_MASK = (1 << PAGE_SHIFT) - 1
REGISTER_MASK, FRAME_POINTER = 0x1F, 29
NOP = 0xD503201F


class Pattern(NamedTuple):
    mask: int
    value: int

    def __call__(self, words: Ints | int) -> Column:
        return words & self.mask == self.value  # type: ignore[return-value]


JUMP = Pattern(0xFC000000, 0x14000000)
CALL = Pattern(0xFC000000, 0x94000000)
# The register branches, with or without pointer authentication.
JUMP_REGISTER = Pattern(0xFEFF0000, 0xD61F0000)
CALL_REGISTER = Pattern(0xFEFF0000, 0xD63F0000)
RETURN = Pattern(0xFFFF0000, 0xD65F0000)
RETURN_SIGNED_PC = Pattern(0xFFC0001F, 0x5500001F)
BREAK = Pattern(0xFFE0001F, 0xD4200000)
HALT = Pattern(0xFFE0001F, 0xD4400000)
DEBUG_TRAP = 0xD43E0000
"""The BRK that a debugger continues from."""
BRANCH_TARGET_MARK = Pattern(0xFFFFFF3F, 0xD503241F)
ADRP = Pattern(0x9F000000, 0x90000000)
ADD_IMMEDIATE = Pattern(0xFFC00000, 0x91000000)
ADD_OR_SUBTRACT_REGISTER = Pattern(0xBF000000, 0x8B000000)
MULTIPLY_ADD = Pattern(0xFF400000, 0x9B000000)
LOAD_REGISTER = Pattern(0x3E400000, 0x38400000)
LOAD_SIGNED = Pattern(0x3E800000, 0x38800000)
LOAD_PAIR = Pattern(0x3E400000, 0x28400000)
LOAD_INDEXED = Pattern(0x3F200C00, 0x38200800)
LOAD_STORE = Pattern(0x0A000000, 0x08000000)
LOAD_STORE_OFFSET = Pattern(0x3B000000, 0x39000000)
# LDRSW, and LDP or LDPSW of 32-bit values, with no offset.
LOAD_FIRST_WORD = Pattern(0xFFFFFC00, 0xB9800000)
LOAD_FIRST_PAIR = Pattern(0xBFFF8000, 0x29400000)
ADD_UNSCALED = Pattern(0xFFC01C00, 0x8B000000)
SIMD_BIT = 1 << 26
_QUAD_ACCESS = SIMD_BIT | 1 << 23
_LOW12_SHIFT = 10

# By the top byte of a literal load: the load with an unsigned offset that does the same.
_OFFSET_LOADS = {0x18: 0xB9400000, 0x58: 0xF9400000, 0x98: 0xB9800000}


class Form:
    """Plain numbers, like `Role`."""

    OTHER = 0
    BRANCH = 1
    CONDITIONAL = 2
    TEST = 3
    COMPARE = 4
    LITERAL = 5
    ADR = 6
    ADRP = 7
    REGISTER_BRANCH = 8
    EXCEPTION = 9
    UNUSUAL = 10
    """Not an instruction that compilers for Apple's systems emit: UDF, SVE, SME and Apple's own."""
    UNALLOCATED = 11


_FORM_PATTERNS = {
    Form.UNUSUAL: [Pattern(0x1E000000, 0x00000000), Pattern(0x1E000000, 0x04000000)],
    Form.UNALLOCATED: [
        Pattern(0x1A000000, 0x02000000),
        *(Pattern(0xFF000000, top << 24) for top in b"\x3e\x3f\x56\x57\x75\x76\x77\x8e\x8f\x9f\xae\xaf\xbe\xbf"),
        *(Pattern(0xFF000000, top << 24) for top in b"\xcf\xde\xdf\xee\xef\xf5\xf6\xf7\xfe\xff"),
    ],
    Form.BRANCH: [Pattern(0x7C000000, 0x14000000)],
    Form.CONDITIONAL: [Pattern(0xFF000000, 0x54000000), Pattern(0x7E000000, 0x34000000)],
    Form.TEST: [Pattern(0x7E000000, 0x36000000)],
    Form.COMPARE: [Pattern(0x7F000000, 0x74000000)],
    Form.LITERAL: [Pattern(0x3B000000, 0x18000000)],
    Form.ADR: [Pattern(0x9F000000, 0x10000000)],
    Form.ADRP: [ADRP],
    Form.EXCEPTION: [Pattern(0xFF000000, 0xD4000000)],
    Form.REGISTER_BRANCH: [Pattern(0xFE000000, 0xD6000000), Pattern(0xFF000000, 0x55000000)],
}


def _forms_by_top_byte() -> bytes:
    forms = np.zeros(256, np.uint8)
    for form, patterns in _FORM_PATTERNS.items():
        for pattern in patterns:
            forms[pattern(np.arange(256) << 24)] = form
    return forms.tobytes()


FORM_BY_TOP_BYTE = _forms_by_top_byte()

# By form: where the immediate starts, and its width. ADR and ADRP have two more, lower bits at 29.
_SHIFT = np.array([0, 0, 5, 5, 5, 5, 5, 5])
_BITS = np.array([1, 26, 19, 14, 9, 19, 19, 19])
_BITS_ABOVE, _UNUSED_BITS = (bytes(bits.tolist()).ljust(256) for bits in (32 - _BITS - _SHIFT, 32 - _BITS))
_LOW_BITS_SHIFT = 29
REACH = np.append(WORD << _BITS[: Form.ADRP] - 1, (1 << 32) - (1 << PAGE_SHIFT)) - WORD


def forms_of(words: Ints) -> Column:
    return np.frombuffer(FORM_BY_TOP_BYTE, np.uint8).take(words >> 24)


def rd(words: Words) -> Words:
    """Also `Rt`."""
    return words & REGISTER_MASK


def rn(words: Words) -> Words:
    return words >> 5 & REGISTER_MASK


def ra(words: Words) -> Words:
    """Also `Rt2`."""
    return words >> 10 & REGISTER_MASK


def rm(words: Words) -> Words:
    """Also `Rs`."""
    return words >> 16 & REGISTER_MASK


def targets_of(words: Ints, forms: Column, sites: Ints) -> Ints:
    # As 32-bit numbers, which halves the work: shifting left drops the bits above the immediate.
    by_form = forms.astype(np.uint8).tobytes()
    above, unused = (octets(by_form.translate(table)) for table in (_BITS_ABOVE, _UNUSED_BITS))
    distance = words.astype(np.int32) << above >> unused << 2
    targets = sites + distance
    rows = np.flatnonzero(forms >= Form.ADR)
    distance = distance[rows] | words[rows] >> _LOW_BITS_SHIFT & 3
    pages = (sites[rows] >> PAGE_SHIFT) + distance << PAGE_SHIFT
    targets[rows] = np.where(forms[rows] == Form.ADRP, pages, sites[rows] + distance)
    return targets


def retargeted(words: Ints, forms: Column, sites: Ints, targets: Ints) -> Ints:
    forms = ints(forms)
    distance = np.where(forms == Form.ADRP, (targets >> PAGE_SHIFT) - (sites >> PAGE_SHIFT), targets - sites)
    field = (1 << _BITS[forms]) - 1 << _SHIFT[forms]
    words = words & ~field | distance >> 2 << _SHIFT[forms] & field
    return np.where(forms >= Form.ADR, words & ~(3 << _LOW_BITS_SHIFT) | (distance & 3) << _LOW_BITS_SHIFT, words)


def branch_target(word: int, form: int, site: int) -> int:
    bits = int(_BITS[form])
    value = word >> int(_SHIFT[form]) & (1 << bits) - 1
    return site + WORD * (value - (value >> bits - 1 << bits))


def access_shift(words: Ints) -> Ints:
    """How an ADD, or a load or store with an unsigned offset, scales its 12 bits."""
    return np.where(ADD_IMMEDIATE(words), 0, np.where(words & _QUAD_ACCESS == _QUAD_ACCESS, 4, words >> 30))


def page_offsets(words: Ints) -> Ints:
    return (words >> _LOW12_SHIFT & PAGE_OFFSET_MASK) << access_shift(words)


def with_page_offsets(words: Ints, targets: Ints) -> Ints:
    offsets = (targets & PAGE_OFFSET_MASK) >> access_shift(words)
    return words & ~(PAGE_OFFSET_MASK << _LOW12_SHIFT) | offsets << _LOW12_SHIFT


def as_offset_load(literals: Ints) -> Ints:
    """Each literal load as one through its own destination register, or 0 if it has no such form."""
    load = np.select([literals >> 24 == top for top in _OFFSET_LOADS], list(_OFFSET_LOADS.values()))
    return np.where((load != 0) & (rd(literals) != REGISTER_MASK), load | rd(literals) << 5 | rd(literals), 0)


def is_trap(words: Ints) -> Column:
    return (BREAK(words) & (words != DEBUG_TRAP)) | HALT(words)


def is_stop(words: Ints) -> Column:
    """Whether control cannot go on to the next word."""
    return JUMP(words) | JUMP_REGISTER(words) | RETURN(words) | RETURN_SIGNED_PC(words) | is_trap(words)


def is_call(words: Words) -> Column:
    return CALL(words) | CALL_REGISTER(words)


def may_write(words: Ints, registers: Ints) -> Column:
    """A quick guess at whether each word sets its general register."""
    is_load = (LOAD_REGISTER(words) | LOAD_SIGNED(words) | LOAD_PAIR(words)) & (words & SIMD_BIT == 0)
    form = forms_of(words)
    computes = (form == Form.OTHER) | ((form >= Form.LITERAL) & (form <= Form.ADRP))
    has_result = np.where(LOAD_STORE(words), is_load, computes)
    return has_result & ((rd(words) == registers) | (LOAD_PAIR(words) & (ra(words) == registers)))


def is_padding(words: Ints) -> Column:
    """Linkers pad with zeros and compilers with NOPs."""
    return (words == 0) | (words == NOP)


def is_table_entry(words: Ints) -> Column:
    """A small signed multiple of 4."""
    return (signed(words, 24) == signed(words, 32)) & (words % WORD == 0)
