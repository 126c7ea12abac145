# mypy: disable-error-code="valid-type"
"""Steps through x86_64 instructions one at a time, by the tables of `x86_lengths`. It pays only when compiled."""

from __future__ import annotations

from ...support import cython

IS_COMPILED = cython.compiled
PREFIX, UNDEFINED, MODRM, SIZED, MAY_BE_WIDE, ADDRESS, ESCAPE = range(7)
"""The bits of an operation's traits."""


def sweep(
    code: cython.const[cython.uchar][::1],
    starts: cython.longlong[::1],
    limits: cython.longlong[::1],
    marks: cython.uchar[::1],
    traits: cython.uchar[::1],
    immediates: cython.schar[::1],
    escapes: cython.short[:, :, ::1],
    mark_of: cython.uchar[:, ::1],
) -> None:
    """`escapes` has a map and a size for any two bytes. `mark_of` has a row for what is undefined or refers by RIP."""
    row: cython.Py_ssize_t
    start: cython.Py_ssize_t
    at: cython.Py_ssize_t
    size: cython.Py_ssize_t
    operation: cython.int
    trait: cython.int
    modrm: cython.int
    immediate: cython.int
    is_narrow: cython.bint
    is_wide: cython.bint
    has_short_address: cython.bint
    is_special: cython.bint
    prefix: cython.int = 1 << PREFIX
    undefined: cython.int = 1 << UNDEFINED
    has_modrm: cython.int = 1 << MODRM
    sized: cython.int = 1 << SIZED
    may_be_wide: cython.int = 1 << MAY_BE_WIDE
    has_address: cython.int = 1 << ADDRESS
    escape: cython.int = 1 << ESCAPE
    with cython.nogil:
        for row in range(starts.shape[0]):
            start = starts[row]
            while start < limits[row]:
                at = start
                is_narrow = is_wide = has_short_address = is_special = False
                operation = code[at]
                while traits[operation] & prefix and at - start < 14:
                    is_narrow |= operation == 0x66
                    has_short_address |= operation == 0x67
                    is_wide = operation & 0xF8 == 0x48
                    at += 1
                    operation = code[at]
                if traits[operation] & escape:
                    modrm = code[at + 1]
                    at += escapes[operation, modrm, 1]
                    operation = escapes[operation, modrm, 0] + code[at]
                trait, modrm, immediate = traits[operation], code[at + 1], immediates[operation]
                size = at + 1 - start
                if trait & has_modrm:
                    is_special = modrm & 0xC7 == 5
                    size += 1 + (modrm >> 6 == 1) + 4 * (modrm >> 6 == 2) + 4 * is_special
                    if modrm & 7 == 4 and modrm >> 6 != 3:
                        size += 1 + 4 * (modrm >> 6 == 0 and code[at + 2] & 7 == 5)
                if is_wide and trait & may_be_wide:
                    immediate = 8
                elif is_narrow and not is_wide and trait & sized:
                    immediate = 2
                elif has_short_address and trait & has_address:
                    immediate = 4
                if operation & ~1 == 0xF6 and modrm & 0x38 > 8:
                    immediate = 0
                size += immediate
                if (
                    trait & undefined
                    or size > 15
                    or (operation == 0xFE and modrm & 0x38 > 8)
                    or (operation == 0xFF and modrm & 0x38 == 0x38)
                ):
                    size, is_special = 1, True
                marks[start] = mark_of[cython.cast(cython.int, is_special), operation]
                start += size
