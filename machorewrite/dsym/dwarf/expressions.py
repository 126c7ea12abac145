"""Location expressions, which hold the addresses of global variables and of functions."""

from ...edit.composed_map import ComposedMap
from ...support.columns import Ints, Octets, at_every_byte, ints
from .common import U64
from .records import put
from .scans import BLOCK, LEB, scan_expressions

# fmt: off
DW_OP_addr, DW_OP_pick, DW_OP_plus_uconst, DW_OP_bra, DW_OP_skip, DW_OP_breg0 = 0x03, 0x15, 0x23, 0x28, 0x2F, 0x70
(DW_OP_const1u, DW_OP_const1s, DW_OP_const2u, DW_OP_const2s, DW_OP_const4u, DW_OP_const4s, DW_OP_const8u,
 DW_OP_const8s, DW_OP_constu, DW_OP_consts) = range(0x08, 0x12)
(DW_OP_regx, DW_OP_fbreg, DW_OP_bregx, DW_OP_piece, DW_OP_deref_size, DW_OP_xderef_size, _, _, DW_OP_call2,
 DW_OP_call4, DW_OP_call_ref, _, _, DW_OP_bit_piece, DW_OP_implicit_value, _,
 DW_OP_implicit_pointer, DW_OP_addrx, DW_OP_constx, DW_OP_entry_value, DW_OP_const_type, DW_OP_regval_type,
 DW_OP_deref_type, DW_OP_xderef_type, DW_OP_convert, DW_OP_reinterpret) = range(0x90, 0xAA)
(DW_OP_GNU_implicit_pointer, DW_OP_GNU_entry_value, DW_OP_GNU_const_type,
 DW_OP_GNU_regval_type, DW_OP_GNU_deref_type, DW_OP_GNU_convert, _, DW_OP_GNU_reinterpret, DW_OP_GNU_parameter_ref,
 DW_OP_GNU_addr_index, DW_OP_GNU_const_index) = range(0xF2, 0xFD)
# Operands by operator: a digit is that many bytes, `n` a LEB128 number, and `b` a block. The rest have none.
_OPERANDS = {
    **dict.fromkeys((DW_OP_const1u, DW_OP_const1s, DW_OP_pick, DW_OP_deref_size, DW_OP_xderef_size), "1"),
    **dict.fromkeys((DW_OP_const2u, DW_OP_const2s, DW_OP_bra, DW_OP_skip, DW_OP_call2), "2"),
    **dict.fromkeys((DW_OP_const4u, DW_OP_const4s, DW_OP_call4, DW_OP_call_ref, DW_OP_GNU_parameter_ref), "4"),
    **dict.fromkeys((DW_OP_addr, DW_OP_const8u, DW_OP_const8s), "8"),
    **dict.fromkeys((DW_OP_constu, DW_OP_consts, DW_OP_plus_uconst, *range(DW_OP_breg0, DW_OP_breg0 + 32), DW_OP_regx,
                     DW_OP_fbreg, DW_OP_piece, DW_OP_addrx, DW_OP_constx, DW_OP_convert, DW_OP_reinterpret,
                     DW_OP_GNU_convert, DW_OP_GNU_reinterpret, DW_OP_GNU_addr_index, DW_OP_GNU_const_index), "n"),
    **dict.fromkeys((DW_OP_bregx, DW_OP_bit_piece, DW_OP_regval_type, DW_OP_GNU_regval_type), "nn"),
    **dict.fromkeys((DW_OP_implicit_value, DW_OP_entry_value, DW_OP_GNU_entry_value), "b"),
    **dict.fromkeys((DW_OP_deref_type, DW_OP_xderef_type, DW_OP_GNU_deref_type), "1n"),
    DW_OP_implicit_pointer: "4n", DW_OP_GNU_implicit_pointer: "4n", DW_OP_const_type: "nb", DW_OP_GNU_const_type: "nb",
}
# fmt: on
_KINDS = "".join(_OPERANDS.get(operator, "").ljust(2, "0") for operator in range(256))
_SIZES = ints([{"n": LEB, "b": BLOCK}.get(kind) or int(kind) for kind in _KINDS])


def move_expressions(data: Octets, starts: Ints, ends: Ints, move: ComposedMap) -> None:
    """In place."""
    has_room = ends - starts > U64.size
    sites = ints(scan_expressions(data.data, starts[has_room].data, ends[has_room].data, _SIZES.data))
    put(data, sites, move.points(at_every_byte(data, "<i8")[sites]), U64.size)
