"""Sends calls and pointers to the copies, and names them."""

from dataclasses import replace

import numpy as np

from ...analysis.atoms import Atoms
from ...analysis.pins import Reason
from ...analysis.survey import Analysis
from ...code import Role
from ...image.addresses import AddressMap
from ...image.copies import Copies
from ...image.model import Image
from ...macho import functions as function_tables
from ...macho.commands import LC, Section
from ...macho.linkedit import Table
from ...macho.symbols import N_SECT
from ...metadata.interface import Use
from ...metadata.tables import StaleTables
from ...support import SelfCheckError
from ...support.columns import Ints, among, distinct, find, joined
from .choice import takers

_ILOCALSYM, _NLOCALSYM, _IEXTDEFSYM, _IUNDEFSYM = 0, 4, 8, 16


def entry_map(copies: Copies, labels: tuple[Ints, Ints], kept: Ints) -> AddressMap:
    """From entries and labels to their copies. As with an entry thunk, pointers keep to the entries in `kept`."""
    old, new = joined([copies.original, labels[0]]), joined([copies.entry, labels[1]])
    order = np.argsort(old)
    return AddressMap(old[order], old[order] + 1, (new - old)[order], kept)


def redirect(image: Image, analysis: Analysis, atoms: Atoms, to_copy: AddressMap) -> None:
    functions, found, reached, cpu = analysis.functions, analysis.references, analysis.reached, analysis.cpu
    entries = to_copy.start[functions.starts_at(to_copy.start)]
    rows = np.flatnonzero((found.role == Role.BRANCH) & np.append(functions.holding(entries), False)[reached])
    source = found.source[rows]
    # Within an atom, the analysis relies on a branch never changing: it may be a constant.
    is_proved = atoms.of_function[source] != atoms.of_function[reached[rows]]
    is_proved &= ~(analysis.pins.spaced | analysis.pins.pinned_for(Reason.RUNTIME))[source]
    calls = found[rows[is_proved & among(found.target[rows], entries)]]
    calls = replace(calls, target=to_copy(calls.target))
    formed = found[takers(analysis, functions.holding(entries[~among(entries, to_copy.entry_thunks)]))]
    formed = replace(formed, target=to_copy(formed.target))
    for each in (calls[np.abs(calls.target - calls.site) < cpu.reach(calls)], formed):
        cpu.patch(image, each)
        if len(lost := each.site[cpu.read_targets(image, each) != each.target]):
            raise SelfCheckError(f"the instruction at {image.describe(int(lost[0]))} does not reach a copy")
    for kind in analysis.metadata:
        if kind.use != Use.DESCRIBES or isinstance(kind, StaleTables):
            kind.apply(to_copy)


def name_copies(image: Image, section: Section, copies: Copies, to_copy: AddressMap) -> None:
    """A function's symbols follow its address, and its other body gets local symbols of the same names."""
    starts = distinct(joined([image.function_starts, copies.entry]))
    image.tables[Table.FUNCTION_STARTS] = function_tables.write_function_starts(starts - image.base)
    symbols, dysymtab = image.symbols, image.command(LC.DYSYMTAB)
    rows = symbols.defined[find(np.sort(copies.original), symbols.address[symbols.defined]) >= 0]
    if not len(rows):
        return
    records = symbols.records.copy()
    old, new = records[rows], records[rows]
    new["n_value"], new["n_sect"] = to_copy(symbols.address[rows]), image.sections.index(section) + 1
    is_kept = among(symbols.address[rows], to_copy.entry_thunks)
    records[rows], added = np.where(is_kept, old, new), np.where(is_kept, new, old)
    added["n_type"], added["n_desc"] = N_SECT, 0
    at = dysymtab.get(_ILOCALSYM) + dysymtab.get(_NLOCALSYM) if dysymtab else len(records)
    image.tables[Table.SYMBOLS] = b"".join(part.tobytes() for part in (records[:at], added, records[at:]))
    if dysymtab:
        for field in (_NLOCALSYM, *(each for each in (_IEXTDEFSYM, _IUNDEFSYM) if dysymtab.get(each) >= at)):
            dysymtab.set(field, dysymtab.get(field) + len(added))
        indirect = np.frombuffer(image.table(Table.INDIRECT_SYMBOLS), "<u4").copy()
        indirect[(indirect >= at) & (indirect < len(records))] += len(added)
        image.tables[Table.INDIRECT_SYMBOLS] = indirect.tobytes()
