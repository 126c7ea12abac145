"""Really shuffles a file, and reads every true reference back through the address map. It uses no internals."""

import json
import random
from bisect import bisect_right
from pathlib import Path

import numpy as np

import machorewrite

from .linked import PAGE, WIDTH, Form, Linked, form_of
from .references import NOWHERE, Reference, Truth

_SHOWN = 6


class Shuffled:
    def __init__(self, binary: Path, starts: list[int], seed: int) -> None:
        self.path = binary.with_name(f"shuffled-{seed}")
        order, address_map = self.path.with_suffix(".order"), self.path.with_suffix(".json")
        order.write_text("".join(f"{start:#x}\n" for start in random.Random(seed).sample(starts, len(starts))))
        machorewrite.reorder(binary, order, output=self.path, address_map=address_map)
        images = json.loads(address_map.read_text())["images"]
        self._ranges = sorted(images[0]["ranges"]) if images else []
        self._starts = [start for start, _, _ in self._ranges]
        self._branches = dict(images[0]["branches"]) if images else {}
        self._original_starts = starts

    def now(self, address: int) -> int | None:
        """None for bytes that were given up as padding."""
        if address == NOWHERE or not self._ranges:
            return address
        start, size, new = self._ranges[bisect_right(self._starts, address) - 1]
        return new + address - start if start <= address < start + size else None

    @property
    def moved_share(self) -> float:
        """The share of functions that no longer keep their distance from the first byte of the code."""
        distances = [(self.now(start) or 0) - start for start in self._original_starts]
        return 1 - max(np.unique(distances, return_counts=True)[1]) / len(distances)

    def faults(self, truth: Truth) -> list[str]:
        after, expanded = Linked(self.path), []
        stale = [found for found in truth.references if not self._holds(found, truth.linked, after, expanded)]
        changed = self._changed_bytes(truth, after, expanded)
        return [
            *(f"{self.path.name}: stale export {name}" for name in self._stale_exports(truth, after)[:_SHOWN]),
            *(f"{self.path.name}: stale {found.form.name} from {truth.describe(found.site)} to "
              f"{truth.describe(found.meaning)}" for found in stale[:_SHOWN]),
            *(f"{self.path.name}: no reference, yet changed: {truth.describe(at)}" for at in changed[:_SHOWN]),
        ]  # fmt: skip

    def _holds(self, reference: Reference, before: Linked, after: Linked, expanded: list[int]) -> bool:
        site, form = self.now(reference.site), reference.form
        if (frames := before.image.section("__eh_frame")) and 0 <= reference.site - frames.address < frames.size:
            # This section may be put elsewhere to make room, which the map does not record.
            site = after.image.section("__eh_frame").address + reference.site - frames.address
        if site is None:
            return False
        # What a reference means may be the end of a section, which nothing in the map covers.
        meanings = [self.now(reference.meaning) or (self.now(reference.meaning - 1) or 0) + 1]
        if reference.landing == reference.meaning and not reference.needs_body and reference.meaning in self._branches:
            meanings.append(self._branches[reference.meaning])
        is_own = reference.base == reference.site
        base = site if is_own else self._branches.get(reference.base, self.now(reference.base))
        if reference.meaning == NOWHERE:
            moves = self._data_moves(reference.landing, before)
        else:
            moves = [meaning - reference.meaning for meaning in meanings]
        landings = [reference.landing + move for move in moves]

        if form == Form.ADJACENT:
            return reference.landing + site - reference.site in landings
        if form < Form.INT8 and form_of(after.word(site)) != form:
            # `adr; nop` or `nop; ldr` has become an ADRP and its user.
            first = site if form == Form.ADR else site - 4
            expanded += [first, first + 4]
            return (first & -PAGE) + after.value(first, Form.ADRP) + after.value(
                first + 4, Form.PAGE_OFFSET
            ) in landings
        value = after.value(site, form)
        if form == Form.ADRP:
            return (site & -PAGE) + value in [landing & -PAGE for landing in landings]
        if form == Form.PAGE_OFFSET:
            return value in [landing % PAGE for landing in landings]
        return value is not None and value - before.value(reference.site, form) + base - reference.base in moves

    def _stale_exports(self, truth: Truth, after: Linked) -> list[str]:
        stale = []
        for address, name in truth.labels.items():
            is_code = (section := truth.linked.section_at(address)) and section.name in truth.code_sections
            if is_code and (old := truth.linked.image.export(name)):
                new = after.image.export(name)
                if not new or new.address not in (self.now(old.address), self._branches.get(old.address)):
                    stale.append(name)
        return stale

    def _data_moves(self, landing: int, before: Linked) -> list[int]:
        """Data stays, unless all of it slides to make room. The Mach header never does."""
        last = before.sections[-1].address
        slide = (self.now(last) or last) - last
        return [slide, 0] if landing == before.image.base else [slide]

    def _changed_bytes(self, truth: Truth, after: Linked, expanded: list[int]) -> list[int]:
        """The old addresses of bytes in the code that differ and belong to no reference."""
        before, changed = truth.linked, []
        allowed = {found.site + byte for found in truth.references for byte in range(WIDTH.get(found.form, 4))}
        rewritten = {site + byte for site in expanded for byte in range(4)}
        for start, size, new in self._ranges:
            for section in before.sections:
                low, high = max(start, section.address), min(start + size, section.address + section.size)
                if low < high and section.name in truth.code_sections:
                    old_bytes, new_bytes = before.read(low, high - low), after.read(new + low - start, high - low)
                    differing = np.flatnonzero(np.frombuffer(old_bytes, "u1") != np.frombuffer(new_bytes, "u1")) + low
                    changed += [
                        at for at in differing.tolist() if at not in allowed and at + new - start not in rewritten
                    ]
        return changed
