"""Gathers the uses of libraries from the fixups, the stubs, the data and the code."""

from collections.abc import Iterable

import numpy as np

from ...arch import cpu_of
from ...code import Functions, is_stubs
from ...code.slot_reads import Access
from ...image.model import Image
from ...image.section_kinds import executable_sections, is_custom
from ...image.sections import in_sections
from ...macho.commands import S_SYMBOL_STUBS
from ...macho.fixups.table import Kind
from ...metadata.unwinding import Unwinding
from ...support.columns import Ints, Mask, among, distinct, ints, joined
from . import in_data
from .linkage import Linkage, image_blockers
from .model import IsFunction, LazyImport, LibraryUses, Stub
from .reasons import blocker

_BRANCH_REACH, _ANY_DISTANCE = 1 << 27, 1 << 32
"""A load becomes a branch to a thunk, which lies before all the code."""


def uses_of(image: Image, ordinals: Iterable[int], is_function: IsFunction) -> dict[int, LibraryUses]:
    """Reads the image once for all these libraries."""
    everywhere = image_blockers(image)
    found = {ordinal: LibraryUses(ordinal, [], list(everywhere)) for ordinal in ordinals}
    if found and image.form:
        finder = _Finder(image, found, Linkage(image, is_function), is_function)
        finder.read_stubs()
        finder.read_data()
        finder.read_code()
    return found


class _Finder:
    def __init__(self, image: Image, found: dict[int, LibraryUses], linkage: Linkage, is_function: IsFunction) -> None:
        self._image, self._found, self._pointers = image, found, in_data.Pointers(image)
        self._slots: dict[int, tuple[LibraryUses, LazyImport]] = {}
        self._reported: set[tuple[int, str, bytes]] = set()
        fixups = image.fixups[image.fixups.kind != Kind.WEAK].winners()
        binds = fixups[fixups.binds_to([entry.ordinal in found for entry in fixups.imports])]
        is_slot = in_sections(binds.address, list(filter(in_data.holds_slots, image.sections)))
        weak_libraries = set(filter(linkage.is_weak, found))
        imports: dict[tuple[int, bytes, int], LazyImport] = {}
        for address, row, addend, slot in zip(
            *(c.tolist() for c in (binds.address, binds.symbol, binds.value, is_slot))
        ):
            name, ordinal, weak = binds.imports[row]
            if not (entry := imports.get((ordinal, name, addend))):
                entry = LazyImport(name, addend, is_function=not addend and bool(is_function(ordinal, name)))
                imports[ordinal, name, addend] = entry
            entry.may_be_missing |= weak or ordinal in weak_libraries
            (entry.slots if slot else entry.pointers).append(address)
            if slot:
                self._slots[address] = found[ordinal], entry
        for key in sorted(imports):
            found[key[0]].imports.append(imports[key])
        for uses in found.values():
            uses.blockers += dict.fromkeys(linkage.blockers(uses))

    def read_stubs(self) -> None:
        for section in (section for section in self._image.code_sections if section.type == S_SYMBOL_STUBS):
            stubs, slots = cpu_of(self._image).stub_slots(self._image, section)
            for stub, slot in zip(stubs.tolist(), slots.tolist()):
                if slot in self._slots:
                    entry = self._slots[slot][1]
                    entry.stubs.append(Stub(stub, section.reserved2, slot))
                    entry.is_function = not entry.addend

    def read_data(self) -> None:
        if self._slots:
            for code, sites, slots in in_data.references_to(self._image, ints(sorted(self._slots))):
                self._block_slots(code, sites, slots)
        for uses in self._found.values():
            self._judge_pointers(uses, is_final=False)

    def read_code(self) -> None:
        """Only for the libraries that nothing blocks yet."""
        slots = ints(sorted(slot for slot, (uses, _) in self._slots.items() if not uses.blockers))
        if len(slots) and self._image.code_sections:
            found = cpu_of(self._image).slot_reads(self._image, *pieces_of(self._image), slots)
            farthest = self._image.base + (_ANY_DISTANCE if self._image.is_x86_64 else _BRANCH_REACH)
            for read in found.reads:
                entry = self._slots[read.slot][1]
                if any(stub.address <= read.site < stub.address + stub.size for stub in entry.stubs):
                    continue
                if read.access in (Access.CALL, Access.JUMP):
                    entry.calls.append(read)
                    entry.is_function = not entry.addend
                elif not entry.pointers:
                    entry.loads.append(read)
                    if read.site >= farthest:
                        self._block(self._slots[read.slot][0], "reach", entry, read.site)
            self._block_slots("thread-local", found.descriptors, found.descriptors)
            self._block_slots("unproved", found.unproved_site, found.unproved_slot)
            self._block_unseen(
                slots, distinct(joined([ints([read.slot for read in found.reads]), found.unproved_slot]))
            )
        for uses in self._found.values():
            if not uses.blockers:
                self._judge_pointers(uses, is_final=True)

    def _block_unseen(self, slots: Ints, seen: Ints) -> None:
        image = self._image
        for section in executable_sections(image.segments):
            if is_custom(section) and section not in image.code_sections:
                targets = distinct(cpu_of(image).targets_in_data(image, section)[0])
                targets = targets[among(targets, slots)]
                self._block_slots("unproved", np.full(len(targets), section.addr), targets)
        # A linker makes a GOT entry only for a reference. Class references stay when their users are stripped.
        unused = slots[~among(slots, seen) & in_sections(slots, [s for s in image.sections if s.sectname == "__got"])]
        for slot in unused.tolist():
            uses, entry = self._slots[slot]
            if not uses.blockers and not entry.name.startswith(b"_OBJC_CLASS_$_"):
                self._block(uses, "unexplained", entry, slot)

    def _judge_pointers(self, uses: LibraryUses, is_final: bool) -> None:
        for entry in uses.imports:
            # x86_64 code may yet show it to be a function, by a call through its slot.
            is_open = not is_final and self._image.is_x86_64 and entry.slots and not uses.blockers
            for pointer in entry.pointers:
                if (code := self._pointers.obstacle(entry, pointer)) and not (is_open and code == "pointer"):
                    self._block(uses, code, entry, pointer)

    def _block_slots(self, code: str, sites: Ints, slots: Ints) -> None:
        for site, slot in zip(sites.tolist(), slots.tolist()):
            uses, entry = self._slots[slot]
            self._block(uses, code, entry, site)

    def _block(self, uses: LibraryUses, code: str, entry: LazyImport, site: int) -> None:
        if (uses.ordinal, code, entry.name) not in self._reported:
            self._reported.add((uses.ordinal, code, entry.name))
            uses.blockers.append(blocker(code, entry.name, self._image.describe(site)))


def pieces_of(image: Image) -> tuple[Functions, Mask]:
    """The code in pieces, and which of them have landing pads."""
    unwinding, starts = Unwinding(image), image.function_starts
    unlisted = [s for s in image.code_sections if not is_stubs(s) and not in_sections(starts, [s]).any()]
    if unlisted:
        known = [
            image.base + unwinding.compact.start,
            unwinding.frame_start,
            image.symbols.address[image.symbols.defined],
        ]
        guessed = joined([*known, cpu_of(image).called_starts(image)])
        starts = distinct(joined([starts, guessed[in_sections(guessed, unlisted)]]))
    functions = Functions.of(image, starts)
    return functions, functions.holding(unwinding.lsda_function)
