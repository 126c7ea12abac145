# mypy: disable-error-code="valid-type"
"""Splits x86_64 code by a table of forms. Encodings of one form differ only in their registers and numbers.

capstone is asked about one example of each form, and about each instruction that has no form or that it may reject.
"""

from __future__ import annotations

from collections.abc import Callable

from ...support import cython
from ...support.cython import Cells

# A form's number holds, from the top: its prefixes, its opcode map, its opcode, and four bits of its ModRM byte.
FORMS = 64 << 14
# The table's entry for a form is 0 until it is known, then ASK or what `entry_for` gives.
ASK = -1
_PREFIXES = (b"", b"\x66", b"\xf2", b"\xf3", b"\xf0", b"\x65", b"\x66\x2e")
_REX, _MAPS = (b"", b"\x40", b"\x48"), (b"", b"\x0f", b"\x0f\x38", b"\x0f\x3a")
_PLAIN, _GROUP, _IRREGULAR = range(3)


def _kinds(groups: str, irregular: str) -> bytes:
    """A group's mnemonic depends on ModRM's register field. Of an irregular opcode still more matters."""
    kinds = dict.fromkeys(bytes.fromhex(groups), _GROUP) | dict.fromkeys(bytes.fromhex(irregular), _IRREGULAR)
    return bytes(kinds.get(opcode, _PLAIN) for opcode in range(256))


_OTHER_PREFIXES = "26 2e 36 3e 62 64 65 66 67 8f c4 c5 f0 f2 f3" + bytes(range(0x40, 0x50)).hex()
_KINDS = b"".join([
    _kinds("80 81 82 83 8c 8e c0 c1 c6 c7 d0 d1 d2 d3 f6 f7 fe ff", _OTHER_PREFIXES + "d8 d9 da db dc dd de df"),
    _kinds("00 0d 18 1f 71 72 73 ba", "01 0f 1a 1b 1c 1e 20 21 22 23 78 a6 a7 ae c2 c7"),
    _kinds("", ""),
    _kinds("", ""),
    # The same with VEX, where the opcodes for mask registers refuse those over 7.
    _kinds("", bytes(range(256)).hex()),
    _kinds("71 72 73", "41 42 44 45 46 47 4a 4b 90 91 92 93 98 99 ae c2"),
    _kinds("f3", ""),
    _kinds("", "30 31 32 33"),
])  # fmt: skip


def example_of(form: int) -> bytes:
    """Up to its ModRM byte, which names RIP where the form reads memory."""
    prefixes, space, opcode = form >> 14, form >> 12 & 3, form >> 4 & 255
    if prefixes & 32:
        vex = (prefixes & 16) << 3 | (0x70 if prefixes & 8 else 0x78) | prefixes & 7
        head = bytes([0xC4, 0xE0 | space, vex])
    else:
        head = _PREFIXES[prefixes >> 2] + _REX[prefixes & 3] + _MAPS[space]
    return head + bytes([opcode, (form & 7) << 3 | (0xC0 if form & 8 else 5)])


def entry_for(mnemonic: int, rest: int, reads_memory: bool) -> int:
    """`rest` counts the bytes after the opcode, but for those that spell an address in memory."""
    return mnemonic << 8 | reads_memory << 7 | rest


def split(
    data: cython.const[cython.uchar][::1],
    ranges: cython.const[cython.longlong][:, ::1],
    table: cython.int[::1],
    learn: Callable[[int], int],
    ask: Callable[[int, int, int, int, int], tuple[int, int]],
    addresses: Cells,
    ends: Cells,
    operands_at: Cells,
    mnemonics: cython.ushort[::1],
    octets: cython.uchar[:, ::1],
) -> int:
    """Fills the columns of `Instructions`, and returns how many rows. A range is an offset, a start and an end.

    `learn(form)` gives an entry. `ask(row, offset, address, room, most)` takes charge of at most so many rows, and
    gives their count and their size.
    """
    kinds: cython.const[cython.uchar][::1] = _KINDS
    piece: cython.Py_ssize_t
    row: cython.Py_ssize_t = 0
    last: cython.longlong = len(data) - 1
    for piece in range(len(ranges)):
        first: cython.longlong = ranges[piece, 0]
        slide: cython.longlong = ranges[piece, 1] - first
        limit: cython.longlong = min(ranges[piece, 2] - slide, last + 1)
        while first < limit:
            # Reading may go on past the limit, but then the size does too, and capstone is asked.
            at: cython.longlong = first
            byte: cython.int = data[at]
            prefixes: cython.int = 0
            rex: cython.int = 0
            space: cython.int = 0
            if byte == 0x66:
                prefixes, at = 1 << 2, at + 1
                nop: cython.longlong = at
                while nop < first + 6 and data[min(nop, last)] == 0x66:
                    nop += 1
                if nop + 2 < limit and data[nop] == 0x2E and data[nop + 1] == 0x0F and data[nop + 2] == 0x1F:
                    prefixes, at = 6 << 2, nop + 1
            elif byte in (0xF2, 0xF3, 0xF0, 0x65):
                prefixes, at = (2 if byte == 0xF2 else 3 if byte == 0xF3 else 4 if byte == 0xF0 else 5) << 2, at + 1
            byte = data[min(at, last)]
            if byte & 0xF0 == 0x40:
                rex, prefixes, at = byte, prefixes + 1 + (byte >> 3 & 1), at + 1
                byte = data[min(at, last)]
            opens: cython.longlong = at
            second: cython.int = data[min(at + 1, last)]
            if byte == 0x0F:
                space = 2 if second == 0x38 else 3 if second == 0x3A else 1
                at += 1 + (space > 1)
            elif prefixes == 0 and (byte == 0xC5 or (byte == 0xC4 and 1 <= second & 31 <= 3)):
                vex: cython.int = second & 0x7F if byte == 0xC5 else data[min(at + 2, last)]
                prefixes = 32 | vex >> 7 << 4 | (vex & 0x78 != 0x78) << 3 | vex & 7
                space, at = 1 if byte == 0xC5 else second & 31, at + 2 + (byte == 0xC4)
            opcode: cython.int = data[min(at, last)]
            modrm: cython.int = data[min(at + 1, last)]
            at += 1

            kind: cython.int = kinds[(prefixes & 32) << 5 | space << 8 | opcode]
            entry: cython.int = -1
            # With REX, NOP may be an exchange. XABORT and XBEGIN take the whole ModRM byte.
            if kind != 2 and not (space == 0 and ((opcode == 0x90 and rex) or (opcode | 1 == 0xC7 and modrm >= 0xF8))):
                form: cython.int = prefixes << 14 | space << 12 | opcode << 4 | (modrm >= 0xC0) << 3
                form |= (modrm >> 3 & 7) * kind
                entry = table[form]
                if entry == 0:
                    entry = table[form] = learn(form)
            end: cython.longlong = at + (entry & 127)
            is_rip_relative: cython.bint = False
            if entry & 128:
                has_sib: cython.bint = modrm & 7 == 4
                base: cython.int = data[min(at + 1, last)] & 7 if has_sib else modrm & 7
                end += 1 + has_sib + (1 if modrm >> 6 == 1 else 4 if modrm >> 6 == 2 or base == 5 else 0)
                is_rip_relative = modrm & 0xC7 == 5

            if entry < 0 or end > limit:
                # AVX-512 has no forms, and comes in crowds.
                count, size = ask(row, first, first + slide, limit - first, 32 if byte == 0x62 else 1)
                if not count:
                    break
                row, first = row + count, first + size
            else:
                addresses[row], ends[row], operands_at[row] = first + slide, end + slide, at + slide
                mnemonics[row] = entry >> 8
                octets[0, row], octets[1, row] = byte, second if opens + 1 < end else 0
                octets[2, row], octets[3, row] = rex, is_rip_relative
                row, first = row + 1, end
    return row
