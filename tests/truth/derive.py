"""Every true reference into and out of code in a linked file. Nothing here knows how machorewrite finds them."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from .instructions import Decoder
from .linked import POINTER_TABLE_TYPES, S_INIT_FUNC_OFFSETS, S_SYMBOL_STUBS, Form, Linked
from .objects import read_inputs
from .placement import Atom, Placed, Placement
from .references import NOWHERE, Origin, Reference, Truth
from .relocations import Relocator
from .resolved import frame_fields, resolved_references

_METHOD_LIST_HEADER, _METHOD, _IMPLEMENTATION = 8, 12, 8
_IS_RELATIVE_LIST = 0x80000000
_PADDING_BYTES = {*b"\x00\x90\xcc\x1f\x20\x03\xd5"}  # Zeros, and each CPU's NOP or trap.


def derive(binary: Path, link_map: Path, inputs: list[Path], listed: dict[str, list[int]]) -> Truth:
    truth = Truth(Linked(binary))
    placement = Placement(read_inputs(inputs), link_map, truth.linked)
    for placed in placement.objects:
        truth.references += Relocator(placed, placement, truth).references()
        for atoms in placed.atoms.values():
            truth.labels |= {atom.address: atom.names[0] for atom in atoms if atom.names and atom.address is not None}
    truth.code_sections = _check_code(placement, truth)
    truth.references += list(resolved_references(placement, truth, listed))
    truth.references += [*_attachments(placement), *_synthesized(truth.linked), *_other_pointers(truth)]
    # Folded functions yield each of their references twice.
    truth.references = sorted({reference[:5]: reference for reference in reversed(truth.references)}.values())
    return truth


def _check_code(placement: Placement, truth: Truth) -> set[str]:
    """Proves that the placed atoms are all of the code, byte for byte. Returns the names of the sections of code."""
    linked, covered = truth.linked, {}
    for placed in placement.objects:
        for number, atoms in placed.atoms.items():
            if not placed.source.sections[number - 1].is_code:
                continue
            changed = _changed_by_linker(placed, number, linked.is_arm64)
            for atom in atoms:
                if atom.address is not None and atom.size:
                    covered.setdefault(linked.section_at(atom.address).name, []).append(atom)
                    if not _is_intact(placed, number, atom, changed, linked):
                        truth.gaps.append(f"{placed.source.name}: other bytes are at {truth.describe(atom.address)}")
    for name, atoms in covered.items():
        section = linked.image.section(name)
        at = section.address
        for start, size in [*sorted((a.address, a.size) for a in atoms), (at + section.size, 0)]:
            if start > at and not set(linked.read(at, start - at)) <= _PADDING_BYTES:
                truth.gaps.append(f"no object accounts for the code at {truth.describe(at)}")
            at = max(at, start + size)
    return set(covered)


def _changed_by_linker(placed: Placed, number: int, is_arm64: bool) -> set[int]:
    changed = set()
    for relocation in placed.source.sections[number - 1].relocations:
        # On x86_64, a load from a slot may become an LEA.
        changed.update(range(relocation.address - (0 if is_arm64 else 2), relocation.address + relocation.width))
    for hint in placed.source.hints:
        changed.update(address + byte for address in hint for byte in range(4))
    return changed


def _is_intact(placed: Placed, number: int, atom: Atom, changed: set[int], linked: Linked) -> bool:
    section = placed.source.sections[number - 1]
    before = section.data[atom.start - section.address : atom.end - section.address]
    after = linked.read(atom.address, len(before))
    return all(at in changed for at, (old, new) in enumerate(zip(before, after), atom.start) if old != new)


def _attachments(placement: Placement) -> Iterator[Reference]:
    """`.alt_entry` is how prefix data and the slots of a jump table are tied to what precedes them."""
    for placed in placement.objects:
        for number, atoms in placed.atoms.items():
            for before, atom in pairwise(atoms if placed.source.sections[number - 1].is_code else ()):
                # ld64 parts a cold function from its prefix all the same.
                if (
                    atom.is_attached
                    and atom.size
                    and before.address is not None
                    and atom.address == before.address + before.size
                ):
                    yield Reference(before.address, Form.ADJACENT, atom.address, atom.address, before.address,
                                    Origin.RELOCATION)  # fmt: skip


def _synthesized(linked: Linked) -> Iterator[Reference]:
    """In what the linker made, an address means whatever it reaches."""

    def relative(site: int, form: Form, base: int, needs_body: bool = False) -> Reference:
        landing = (linked.image.base if base == NOWHERE else base) + linked.value(site, form)
        return Reference(site, form, landing, landing, base, Origin.LINKER, needs_body)

    for section in linked.sections:
        start, end = section.address, section.address + section.size
        if section.type == S_INIT_FUNC_OFFSETS:
            yield from (relative(site, Form.INT32, NOWHERE) for site in range(start, end, 4))
        elif section.name == "__eh_frame":
            for at, width in frame_fields(linked.read(start, section.size)):
                yield relative(start + at, Form.INT64 if width == 8 else Form.INT32, start + at, needs_body=True)
        elif section.name == "__objc_methlist":
            yield from (relative(site, Form.INT32, site) for site in _implementations(linked, start, end))
        elif section.type == S_SYMBOL_STUBS or section.name in ("__stub_helper", "__objc_stubs"):
            for instruction in Decoder(linked).run(start, end):
                if found := instruction.operand:
                    yield Reference(found.site, found.form, found.target, found.target, found.site, Origin.LINKER)


def _implementations(linked: Linked, at: int, end: int) -> Iterator[int]:
    while at < end:
        if not linked.word(at) & _IS_RELATIVE_LIST:
            at += 4
            continue
        first, at = at + _METHOD_LIST_HEADER, at + _METHOD_LIST_HEADER + _METHOD * linked.word(at + 4)
        yield from (site for site in range(first + _IMPLEMENTATION, at, _METHOD) if linked.word(site))


def _other_pointers(truth: Truth) -> Iterator[Reference]:
    """Every pointer into code must come from a relocation, or lie in a table that the linker made or merged."""
    linked, known = truth.linked, {reference.site for reference in truth.references}
    for site, landing in linked.rebases.items():
        if site not in known:
            holder, reached = linked.section_at(site), linked.section_at(landing)
            if holder.type in POINTER_TABLE_TYPES or holder.name in ("__objc_const", "__objc_data"):
                yield Reference(site, Form.POINTER, landing, landing, NOWHERE, Origin.LINKER)
            elif reached and reached.name in truth.code_sections:
                truth.gaps.append(f"no relocation accounts for the pointer at {truth.describe(site)}")
