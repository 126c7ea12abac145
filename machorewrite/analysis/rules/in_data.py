"""Pins that data calls for. A scan has false hits, so it can only keep a function in place."""

import numpy as np

from ...code import scans
from ...image.section_kinds import executable_sections, is_custom
from ...image.sections import in_sections
from ...macho import commands
from ...macho.fixups.table import POINTER_SIZE
from ...support.columns import Ints, among, blocks, distinct, expand, ints, joined, latest
from .. import offsets
from ..evidence import Evidence
from ..offsets import Entries
from ..pins import Pins, Reason

_LARGEST_BIAS = 4
_LONGEST_BACKWARD_TABLE, _FARTHEST_BACK, _TABLES_AT_ONCE = 256, 0xFFFF, 1024
_MOST_BASES = 64


def stray_pointer(evidence: Evidence, pins: Pins) -> None:
    """It may mean the function, or be an array's address less its first index. Both hold while the function stays."""
    pins.pin_at(evidence.stray_pointers, Reason.POINTER)


def relative_pointer(evidence: Evidence, pins: Pins) -> None:
    """Only exact function starts count: hits inside functions are chance, and would pin a third of a C library."""
    image, functions, explained = evidence.image, evidence.functions, evidence.explained
    site, target = scans.relative_hits(
        image, scans.data_sections(image), int(functions.start[0]), int(functions.end[-1])
    )
    is_start = among(target, functions.start)
    is_left = (is_start | ~functions.movable[functions.index(target)]) & ~scans.overlaps(site, explained, 4)
    pins.hold(target[is_left & is_start], Reason.RELATIVE)
    # In a relative vtable, the later entries count from the first one too.
    later = _table_targets(evidence, site[is_left & (site % 4 == 0)], Entries("<i4"))
    pins.hold(later[among(later, functions.start)], Reason.RELATIVE)


def relative_pointer_in_code(evidence: Evidence, pins: Pins) -> None:
    """Data among functions can hold relative pointers like any other."""
    functions = evidence.functions
    rows = np.flatnonzero(evidence.doubtful)
    for batch in functions[rows].batches(scans.BLOCK_BYTES):
        owner, index = expand(np.maximum(functions.size[rows[batch]] - 3, 0))
        site = functions.start[rows[batch]][owner] + index
        target = site + evidence.image.read(site, "<i4")
        pins.hold(target[among(target, functions.start) & (target != site)], Reason.RELATIVE)


def offset_table(evidence: Evidence, pins: Pins) -> None:
    """From each address that the program forms, reads entries for as long as the address plus the entry is code."""
    functions, bases = evidence.functions, _table_bases(evidence)
    alignment = evidence.cpu.INSTRUCTION_ALIGNMENT
    pins.hold(_table_targets(evidence, bases, Entries("<i4", alignment=alignment)), Reason.TABLE)
    pins.hold(_table_targets(evidence, bases[functions.index(bases) < 0], Entries("<i8", alignment=alignment)),
              Reason.TABLE)  # fmt: skip
    # So many small numbers land in code that they count only where they hit entries.
    pins.hold(_table_targets(evidence, bases, Entries("<i2", only_entries=True)), Reason.TABLE)


def backward_table(evidence: Evidence, pins: Pins) -> None:
    """Assembly also keeps 16-bit distances back from a table that follows the code."""
    if not evidence.decoded.computes_jumps.any():
        return
    functions, bases = evidence.functions, _table_bases(evidence)
    bases = bases[functions.index(bases) >= 0]
    # Nearly any 16 bits lead to code, so what ends such a table is the next function that plainly is code.
    code = np.append(functions.start[evidence.is_code & ~evidence.doubtful], functions.end[-1])
    lengths = np.minimum((code[np.searchsorted(code, bases, "right")] - bases) // 2, _LONGEST_BACKWARD_TABLE)
    for some in blocks(len(bases), _TABLES_AT_ONCE):
        table, index = expand(lengths[some])
        base = bases[some][table]
        entry = evidence.image.read(base + 2 * index, "<u2")
        target = base - entry
        ends = (target % evidence.cpu.INSTRUCTION_ALIGNMENT != 0) | (target < functions.start[0])
        is_entry = latest(ends) < np.arange(len(table)) - index
        pins.hold(target[is_entry & (entry != 0)], Reason.TABLE)
        unfinished = base[is_entry & (index == _LONGEST_BACKWARD_TABLE - 1)]
        pins.pin_ranges(unfinished - _FARTHEST_BACK, unfinished, Reason.TABLE)


def biased_table(evidence: Evidence, pins: Pins) -> None:
    """Where the lowest index is not 0, entries count from an address a little before them."""
    if evidence.decoded.computes_jumps.any():
        functions, bases = evidence.functions, distinct(evidence.decoded.addresses.target)
        targets = _table_targets(evidence, bases[functions.index(bases) < 0], Entries("<i4", skipped=_LARGEST_BIAS))
        pins.hold(targets[among(targets, functions.start)], Reason.TABLE)


def probe(evidence: Evidence, pins: Pins) -> None:
    """DTrace records a probe's site as a distance from the start of its section."""
    image = evidence.image
    for section in image.sections:
        if section.type == commands.S_DTRACE_DOF:
            pins.pin_at(section.addr + image.read(np.arange(section.addr, section.end, 4), "<i4"), Reason.PROBE)


def code_in_data(evidence: Evidence, pins: Pins) -> None:
    """Executable bytes that nothing marks as code may still be: in a custom section, or where code branches."""
    image, functions, found = evidence.image, evidence.functions, evidence.found
    rows = np.flatnonzero(evidence.is_branch & (evidence.reached < 0))
    entered = found.target[rows[(evidence.is_code & ~evidence.decoded.undecodable)[found.source[rows]]]]
    for section in executable_sections(image.segments):
        if section not in functions.sections and (is_custom(section) or in_sections(entered, [section]).any()):
            possible, likely = evidence.cpu.targets_in_data(image, section)
            pins.hold(joined([possible[among(possible, functions.start)], likely]), Reason.FROM_DATA)


def offset_in_custom_section(evidence: Evidence, pins: Pins) -> None:
    """No layout is known, so a number of any usual width may count from any usual place."""
    image, functions = evidence.image, evidence.functions
    formed = joined([evidence.decoded.addresses.target, evidence.pointers])
    for section in filter(is_custom, scans.data_sections(image)):
        tables = distinct(formed[in_sections(formed, [section])])[:_MOST_BASES]
        anchors = joined([_anchors(evidence)[:_MOST_BASES], ints([s.addr for s in functions.sections])])
        for targets in offsets.in_custom_section(image, functions, section, tables, anchors):
            pins.hold(targets[targets % evidence.cpu.INSTRUCTION_ALIGNMENT == 0], Reason.OFFSET)


def offsets_from_header(evidence: Evidence, pins: Pins) -> None:
    pins.hold(offsets.from_header(evidence.image, evidence.functions)[1], Reason.OFFSET)


def offsets_from_function(evidence: Evidence, pins: Pins) -> None:
    """Code that adds to a function's address may take the distance from a table, whose address it also forms."""
    image, functions, decoded = evidence.image, evidence.functions, evidence.decoded
    source, anchor = (column[among(decoded.summed.target, _anchors(evidence))] for column in decoded.summed)
    rows = np.flatnonzero(functions.mask(source)[decoded.addresses.source])
    rows = rows[np.argsort(decoded.addresses.source[rows], kind="stable")]
    first, after = (np.searchsorted(decoded.addresses.source[rows], source, side) for side in ("left", "right"))
    pair, index = expand(np.minimum(after - first, _MOST_BASES))
    table, origin = decoded.addresses.target[rows[first[pair] + index]], anchor[pair]
    for dtype in ("u1", "<i2", "<i4", "<i8"):
        entries = Entries(dtype, only_entries=True)
        pins.pin_at(offsets.read_tables(image, functions, table, origin, entries, ints()), Reason.OFFSET)
    pins.pin_at(anchor, Reason.OFFSET)


def _anchors(evidence: Evidence) -> Ints:
    """The functions whose addresses code adds to."""
    functions, summed = evidence.functions, distinct(evidence.decoded.summed.target)
    return summed[functions.starts_at(summed) & ~evidence.decoded.is_table[functions.index(summed)]]


def _table_bases(evidence: Evidence) -> Ints:
    """The addresses that the program forms, of data or of what may be."""
    bases = distinct(joined([evidence.decoded.addresses.target, evidence.pointers]))
    bases = bases[np.append(evidence.doubtful, True)[evidence.functions.index(bases)]]
    is_pointer = scans.overlaps(bases, evidence.image.fixups.address, POINTER_SIZE)
    return bases[~is_pointer & ~scans.overlaps(bases, evidence.explained, 4)]


def _table_targets(evidence: Evidence, bases: Ints, entries: Entries) -> Ints:
    return offsets.read_tables(evidence.image, evidence.functions, bases, bases, entries, evidence.explained)
