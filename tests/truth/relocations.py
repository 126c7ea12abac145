"""Turns an object's relocations into references in the linked file, and checks each against the bytes there."""

from collections.abc import Iterator
from dataclasses import dataclass

from loader.cursor import signed

from .linked import NOP, PAGE, Form, form_of, is_memory_access, offset_in
from .objects import Relocation, Section
from .placement import Atom, Placed, Placement
from .references import NOWHERE, Origin, Reference, Truth

UNSIGNED = 0
ARM64_SUBTRACTOR, ARM64_POINTER_TO_GOT, ARM64_ADDEND = 1, 7, 10
ARM64_PAGES, ARM64_THROUGH_SLOT = (3, 5, 8), (5, 6, 7, 8, 9)
X86_64_SUBTRACTOR, X86_64_THROUGH_SLOT = 5, (3, 4, 9)
X86_64_TRAILING_BYTES = {6: 1, 7: 2, 8: 4}
_VTABLE = "__ZTV"
_HEADER_SYMBOLS = ("__mh_execute_header", "___dso_handle")
X86_64_LEA, X86_64_BRANCH = 0x8D, 2


@dataclass(frozen=True)
class _Target:
    symbol: int | None
    addend: int = 0

    def meant_by(self, landing: int) -> int:
        return self.symbol if self.symbol is not None and landing == self.symbol + self.addend else NOWHERE


class Relocator:
    def __init__(self, placed: Placed, placement: Placement, truth: Truth) -> None:
        self.placed, self.placement, self.truth, self.linked = placed, placement, truth, truth.linked
        self._pages: dict[int, _Target] = {}
        self._offsets: dict[int, _Target] = {}
        self._later_steps = {address for hint in placed.source.hints for address in hint[1:]}

    def references(self) -> Iterator[Reference]:
        for number in self.placed.atoms:
            section, before = self.placed.source.sections[number - 1], None
            for relocation in section.relocations:
                if self._qualifies_next(relocation):
                    before = relocation
                    continue
                atom = self.placed.atom_at(number, relocation.address)
                if atom.address is not None:
                    site = atom.address + relocation.address - atom.start
                    if reference := self._reference(site, relocation, before, section, atom):
                        yield reference
                elif not atom.names and (section.is_code or self._reaches_code(relocation)):
                    self._gap(f"cannot place a relocation in {section.name}")
                before = None
        yield from self._shortened()

    def _qualifies_next(self, relocation: Relocation) -> bool:
        return relocation.kind in ((ARM64_SUBTRACTOR, ARM64_ADDEND) if self.linked.is_arm64 else (X86_64_SUBTRACTOR,))

    def _reaches_code(self, relocation: Relocation) -> bool:
        source = self.placed.source
        number = source.symbols[relocation.index].section if relocation.is_external else relocation.index
        return bool(number) and source.sections[number - 1].is_code

    def _gap(self, text: str) -> None:
        self.truth.gaps.append(f"{self.placed.source.name}: {text}")

    def _reference(
        self, site: int, relocation: Relocation, before: Relocation | None, section: Section, atom: Atom
    ) -> Reference | None:
        symbol = self.placement.resolve(self.placed, relocation.index) if relocation.is_external else None
        stored = section.integer(relocation.address, relocation.width)
        if relocation.kind == UNSIGNED and before:
            return self._difference(site, relocation, before, _Target(symbol, stored), atom)
        if relocation.kind == UNSIGNED:
            landing = self.linked.value(site, Form.POINTER)
            if landing is None:
                return None
            meaning = self._meaning(site, relocation, _Target(symbol, signed(stored & (1 << 56) - 1, 56)), landing)
            return Reference(site, Form.POINTER, landing, meaning, NOWHERE, Origin.RELOCATION)
        if self.linked.is_arm64 and relocation.kind != ARM64_POINTER_TO_GOT:
            return self._arm64(site, relocation, _Target(symbol, signed(before.index, 24) if before else 0))
        if self.linked.is_arm64 or not section.is_code:
            landing = site + self.linked.value(site, Form.INT32)
            return Reference(site, Form.INT32, landing, NOWHERE, site, Origin.RELOCATION)
        trailing = X86_64_TRAILING_BYTES.get(relocation.kind, 0)
        landing = site + 4 + trailing + self.linked.value(site, Form.INT32)
        meaning = self._meaning(site, relocation, _Target(symbol, stored + trailing), landing)
        reads = relocation.kind != X86_64_BRANCH and self.linked.read(site - 2, 1)[0] != X86_64_LEA
        return Reference(site, Form.INT32, landing, meaning, site, Origin.RELOCATION, reads)

    def _meaning(self, site: int, relocation: Relocation, target: _Target, landing: int) -> int:
        if not relocation.is_external:
            return landing if self._reaches_code(relocation) else NOWHERE
        meaning = target.meant_by(landing)
        if meaning == NOWHERE and target.symbol is not None and not self._is_redirected(landing):
            self._gap(f"{site:#x} reaches {landing:#x}, not {target.symbol:#x}{target.addend:+#x}")
        return meaning

    def _is_redirected(self, landing: int) -> bool:
        """To a stub or a slot, or to Objective-C metadata that the linker merged."""
        section = self.linked.section_at(landing)
        return section is not None and (self.linked.is_synthesized(section) or section.name == "__objc_const")

    def _difference(self, site: int, plus: Relocation, minus: Relocation, target: _Target, atom: Atom) -> Reference:
        form = Form.INT64 if plus.width == 8 else Form.INT32
        value = self.linked.value(site, form)
        if minus.is_external:
            base = self.placement.resolve(self.placed, minus.index)
        else:
            base = site if self.placed.atom_at(minus.index, plus.address) is atom else None
        if minus.is_external and self.placed.source.symbols[minus.index].name in _HEADER_SYMBOLS:
            base = self.linked.image.base
        if base is None:
            if target.symbol is not None or self._reaches_code(plus) or self._reaches_code(minus):
                self._gap(f"cannot tell what {site:#x} counts from")
            return Reference(site, form, site + value, NOWHERE, site, Origin.RELOCATION)
        if target.symbol is not None and minus.is_external and value != target.symbol + target.addend - base:
            return Reference(site, form, site + value, self._meaning(site, plus, target, base + value), base,
                             Origin.RELOCATION)  # fmt: skip
        # `A - .` is written as A, less the site's own symbol, less the site's offset from that.
        counts_from_site = base == atom.address and (target.symbol is None or target.addend != 0)
        landing = (site if counts_from_site else base) + value
        if target.symbol is not None and any(_VTABLE in name for name in atom.names):
            landing = target.symbol  # The addend is the way from a vtable's start to its address point.
        meaning = self._meaning(site, plus, _Target(None), landing) if target.symbol is None else target.symbol
        return Reference(site, form, landing, meaning, base, Origin.RELOCATION)

    def _arm64(self, site: int, relocation: Relocation, target: _Target) -> Reference | None:
        word = self.linked.word(site)
        form, through_slot = form_of(word), relocation.kind in ARM64_THROUGH_SLOT
        (self._pages if relocation.kind in ARM64_PAGES else self._offsets)[relocation.address] = target
        if form is None:
            if word != NOP:
                self._gap(f"{site:#x} holds {word:#010x}, which takes no relocation")
            return None
        if form == Form.PAGE_OFFSET and relocation.address in self._later_steps:
            return None  # Whether this is still half of an address depends on the rest of its hint.
        if form in (Form.ADRP, Form.PAGE_OFFSET):
            is_slot = through_slot and form == Form.PAGE_OFFSET and is_memory_access(word)
            return self._half(site, form, _Target(None) if is_slot else target, may_differ=through_slot)
        landing = site + self.linked.value(site, form)
        meaning = (
            self._meaning(site, relocation, target, landing) if form == Form.BRANCH26 else self._near(target, landing)
        )
        return Reference(site, form, landing, meaning, site, Origin.RELOCATION, is_memory_access(word))

    def _near(self, target: _Target, landing: int) -> int:
        """A shortened sequence may have taken in the offset of its last load."""
        return NOWHERE if target.symbol is None or self._is_redirected(landing) else target.symbol

    def _half(self, site: int, form: Form, target: _Target, may_differ: bool) -> Reference | None:
        value = self.linked.value(site, form)
        if target.symbol is not None:
            landing = target.symbol + target.addend
            if value == ((landing & -PAGE) - (site & -PAGE) if form == Form.ADRP else landing % PAGE):
                reads = is_memory_access(self.linked.word(site))
                base = site if form == Form.ADRP else NOWHERE
                return Reference(site, form, landing, target.symbol, base, Origin.RELOCATION, reads)
            if not may_differ:
                self._gap(f"{site:#x} does not hold its part of {landing:#x}")
        if form == Form.ADRP:
            return Reference(site, form, (site & -PAGE) + value, NOWHERE, site, Origin.RELOCATION)
        return None

    def _shortened(self) -> Iterator[Reference]:
        """What linker optimization hints leave in instructions other than the one that had the relocation."""
        hints = []
        for hint in self.placed.source.hints:
            sites = [self.placed.linked(self.placed.section_at(hint[0]), address) for address in hint]
            if None not in sites and hint[0] in self._pages:
                hints.append((hint, sites, [form_of(self.linked.word(site)) for site in sites]))
        needs_no_page = {hint[0] for hint, _, forms in hints if Form.ADR in forms or Form.RELATIVE19 in forms}
        for hint, sites, forms in hints:
            target = self._pages[hint[0]]
            if hint[1] in self._pages:
                # The first ADRP of two now serves the second's users as well.
                if forms == [Form.ADRP, None] and hint[1] not in needs_no_page:
                    yield self._half(sites[0], Form.ADRP, self._pages[hint[1]], may_differ=True)
            elif hint[0] not in needs_no_page:
                site = sites[1] if forms[1] else sites[-1]
                extra = 0 if forms[1] else self._stored_offset(hint[-1])
                if half := self._half(site, Form.PAGE_OFFSET, _Target(target.symbol, target.addend + extra), True):
                    yield half
            elif forms[-1] == Form.RELATIVE19 and hint[-1] not in self._offsets:
                landing = sites[-1] + self.linked.value(sites[-1], Form.RELATIVE19)
                yield Reference(sites[-1], Form.RELATIVE19, landing, self._near(target, landing), sites[-1],
                                Origin.RELOCATION, needs_body=True)  # fmt: skip

    def _stored_offset(self, address: int) -> int:
        section = self.placed.source.sections[self.placed.section_at(address) - 1]
        return offset_in(section.integer(address, 4) & 0xFFFFFFFF)
