"""Abbreviations, each turned into the few steps that skip an entry and find its addresses."""

from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ...macho.leb import read_sleb, read_uleb, uleb
from ...support import MalformedError
from ...support.columns import ints
from .scans import LEB, TEXT, UNKNOWN

# fmt: off
DW_TAG_compile_unit, DW_TAG_subprogram, DW_TAG_partial_unit, DW_TAG_skeleton_unit = 0x11, 0x2E, 0x3C, 0x4A
DW_TAG_GNU_call_site, DW_AT_description, DW_FORM_addr = 0x4109, 0x5A, 0x01
(DW_FORM_block2, DW_FORM_block4, DW_FORM_data2, DW_FORM_data4, DW_FORM_data8, DW_FORM_string, DW_FORM_block,
 DW_FORM_block1, DW_FORM_data1, DW_FORM_flag, DW_FORM_sdata, DW_FORM_strp, DW_FORM_udata, DW_FORM_ref_addr,
 DW_FORM_ref1, DW_FORM_ref2, DW_FORM_ref4, DW_FORM_ref8, DW_FORM_ref_udata, DW_FORM_indirect, DW_FORM_sec_offset,
 DW_FORM_exprloc, DW_FORM_flag_present, DW_FORM_strx, DW_FORM_addrx, DW_FORM_ref_sup4, DW_FORM_strp_sup,
 DW_FORM_data16, DW_FORM_line_strp, DW_FORM_ref_sig8, DW_FORM_implicit_const, DW_FORM_loclistx, DW_FORM_rnglistx,
 DW_FORM_ref_sup8, DW_FORM_strx1, DW_FORM_strx2, DW_FORM_strx3, DW_FORM_strx4, DW_FORM_addrx1, DW_FORM_addrx2,
 DW_FORM_addrx3, DW_FORM_addrx4) = range(0x03, 0x2D)
_ADDRESSING = (
    DW_AT_stmt_list, DW_AT_low_pc, DW_AT_high_pc, DW_AT_ranges, DW_AT_addr_base, DW_AT_rnglists_base,
    DW_AT_call_return_pc, DW_AT_loclists_base, DW_AT_LLVM_stmt_sequence,
) = 0x10, 0x11, 0x12, 0x55, 0x73, 0x74, 0x7D, 0x8C, 0x3E0C
LOCATIONS = (
    DW_AT_location, DW_AT_string_length, DW_AT_return_addr, DW_AT_data_member_location, DW_AT_frame_base,
    DW_AT_segment, DW_AT_static_link, DW_AT_use_location, DW_AT_vtable_elem_location, DW_AT_call_value,
    DW_AT_call_target, DW_AT_call_target_clobbered, DW_AT_call_data_location, DW_AT_call_data_value,
    DW_AT_GNU_call_site_value, DW_AT_GNU_call_site_target,
) = 0x02, 0x19, 0x2A, 0x38, 0x40, 0x46, 0x48, 0x4A, 0x4D, 0x7E, 0x83, 0x84, 0x85, 0x86, 0x2111, 0x2113

UNIT_TAGS = DW_TAG_compile_unit, DW_TAG_partial_unit, DW_TAG_skeleton_unit
ADDRESSES = DW_FORM_addr, DW_FORM_addrx, DW_FORM_addrx1, DW_FORM_addrx2, DW_FORM_addrx3, DW_FORM_addrx4
BLOCKS = {DW_FORM_block1: 1, DW_FORM_block2: 2, DW_FORM_block4: 4, DW_FORM_block: LEB, DW_FORM_exprloc: LEB}
"""By form, the size of the length that precedes the block."""
SIZES = {
    DW_FORM_flag_present: 0, DW_FORM_implicit_const: 0, DW_FORM_data16: 16, DW_FORM_string: TEXT,
    **dict.fromkeys((DW_FORM_data1, DW_FORM_flag, DW_FORM_ref1, DW_FORM_strx1, DW_FORM_addrx1), 1),
    **dict.fromkeys((DW_FORM_data2, DW_FORM_ref2, DW_FORM_strx2, DW_FORM_addrx2), 2),
    **dict.fromkeys((DW_FORM_strx3, DW_FORM_addrx3), 3),
    **dict.fromkeys((DW_FORM_data4, DW_FORM_strp, DW_FORM_ref_addr, DW_FORM_ref4, DW_FORM_sec_offset,
                     DW_FORM_ref_sup4, DW_FORM_strp_sup, DW_FORM_line_strp, DW_FORM_strx4, DW_FORM_addrx4), 4),
    **dict.fromkeys((DW_FORM_addr, DW_FORM_data8, DW_FORM_ref8, DW_FORM_ref_sig8, DW_FORM_ref_sup8), 8),
    **dict.fromkeys((DW_FORM_sdata, DW_FORM_udata, DW_FORM_ref_udata, DW_FORM_strx, DW_FORM_addrx, DW_FORM_loclistx,
                     DW_FORM_rnglistx), LEB),
}
# fmt: on
_FORMS = range(DW_FORM_addrx4 + 1)
FORM_SIZES = ints([(SIZES | BLOCKS).get(form, UNKNOWN) for form in _FORMS])
IS_BLOCK, IS_ADDRESS = np.isin(_FORMS, list(BLOCKS)), np.isin(_FORMS, ADDRESSES)
_WATCHED = frozenset(_ADDRESSING + LOCATIONS)


class Step(NamedTuple):
    skip: int
    """Bytes of fixed size that come first."""
    form: int
    """0 for the end of an entry."""
    attribute: int
    """0 for one that only has to be passed."""
    declared_at: int
    """Negative where each entry gives its own form."""
    tag: int
    declaration: int
    """Where its abbreviation starts, after the code."""


class Table:
    def __init__(self, data: bytes, position: int, version: int) -> None:
        self.first_steps: dict[int, int] = {}
        """By code."""
        self.ends: dict[int, int] = {}
        """Of declarations, by their starts."""
        steps: list[Step] = []
        sizes = (
            SIZES | dict.fromkeys([*BLOCKS, DW_FORM_indirect], LEB) | ({DW_FORM_ref_addr: 8} if version == 2 else {})
        )
        while data[position]:
            code, start = read_uleb(data, position)
            tag, position = read_uleb(data, start)
            self.first_steps[code], skip, position = len(steps), 0, position + 1
            while data[position]:
                declared_at = position
                attribute, position = read_uleb(data, position)
                form, position = read_uleb(data, position)
                position = read_sleb(data, position)[1] if form == DW_FORM_implicit_const else position
                if (size := sizes.get(form)) is None:
                    raise MalformedError(f"__debug_abbrev: unknown form {form:#x} at {declared_at:#x}")
                is_watched = size != 0 and (attribute in _WATCHED or form in ADDRESSES)
                # The offset of a member, which is common, can hold an address only as a block.
                if size < 0 or (is_watched and attribute != DW_AT_data_member_location):
                    declared_at = -1 if form == DW_FORM_indirect else declared_at
                    steps.append(Step(skip, form, attribute if is_watched else 0, declared_at, tag, start))
                    skip = 0
                else:
                    skip += size
            steps.append(Step(skip, 0, 0, 0, tag, start))
            self.ends[start] = position = position + 2
        self.steps = ints(steps).reshape(-1, len(Step._fields))
        self.plan = self.steps[:, :3].ravel()
        """What the scan needs of the steps."""


class Additions:
    """Abbreviations for the end of one table."""

    def __init__(self, table: Table) -> None:
        self.ends = table.ends
        self.position = max(table.ends.values(), default=0)
        self._last, self._codes = max(table.first_steps, default=0), dict[bytes, int]()

    def code_of(self, declaration: bytes) -> int:
        return self._codes.setdefault(declaration, self._last + len(self._codes) + 1)

    def __bytes__(self) -> bytes:
        return b"".join(uleb(code) + declaration for declaration, code in self._codes.items())


def with_additions(data: bytes, tables: Iterable[Additions]) -> tuple[bytes, list[int], list[int]]:
    """The section, the old positions at which it grew, and how far it has grown before each and after the last."""
    added = sorted((table.position, bytes(table)) for table in tables)
    positions = [position for position, _ in added]
    kept = [data[low:high] for low, high in zip([0, *positions], [*positions, len(data)])]
    content = b"".join(part + addition for part, (_, addition) in zip(kept, added)) + kept[-1]
    return content, positions, list(accumulate((len(addition) for _, addition in added), initial=0))
