"""The rules that keep a move safe. Each is one function, and these lists give their order.

A prefix rule finds data that belongs to the function after it. A doubt finds functions that are not provably all code.
Glue keeps neighbours together. A pin keeps a function where it is; the first to do so gives the reason.
"""

from collections.abc import Callable

from ...support.columns import Ints, Mask
from ..evidence import Evidence
from ..pins import Pins
from . import doubts, entries, glue, in_code, in_data, prefixes

PREFIXES: list[Callable[[Evidence], Ints]] = [
    prefixes.function_signature,
    prefixes.type_hash,
    prefixes.patchable_nops,
    prefixes.labelled_data,
]

DOUBTS: list[Callable[[Evidence], Mask]] = [
    doubts.undecodable, doubts.branches_astray, doubts.is_read, doubts.marked_as_data, doubts.unreached_references,
    doubts.unproved_and_unusual, doubts.unproved_and_unfinished, doubts.unproved_lone_branch, doubts.shared_jump_table,
    entries.trampolines,
]  # fmt: skip

CONSTRAINTS: list[Callable[[Evidence, Pins], None]] = [
    in_code.fixed_section, in_code.runtime_blob, in_code.unproved_page, in_code.shared_adrp, in_code.doubtful,
    in_code.beside_data, in_code.reached_from_doubtful, in_code.landing_pad_base,
    in_data.stray_pointer, in_data.relative_pointer, in_data.relative_pointer_in_code, in_data.offset_table,
    in_data.backward_table, in_data.biased_table, in_data.probe, in_data.code_in_data,
    in_data.offset_in_custom_section, in_data.offsets_from_header, in_data.offsets_from_function,
    # These look at what is held by now.
    glue.unwind_record, glue.inner_or_short_branch, glue.own_jump_table, glue.cases_under_labels,
    glue.landing_pads_under_labels, glue.fall_through, glue.entered_padding, glue.returning_call, glue.unreached_tail,
    glue.unreached_piece, glue.unproved_branch,
    entries.table_of_jumps, entries.unreferenced_entries, entries.summed_entries, entries.copied_page,
    # These look at what is glued.
    in_code.computed_jump, in_code.section_bounds, in_code.section_edge, in_code.split_address,
]  # fmt: skip
