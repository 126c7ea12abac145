"""Compares what would be patched with what has to be, for every order at once.

A field must change by the move of one atom, less the move of another. Atoms move independently, so a patch is right
under every order only if it names the same two, or if both pairs cancel.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from .belief import STAYS, Belief
from .linked import Form
from .references import NOWHERE, Origin, Reference, Truth

_SHOWN = 12


@dataclass(frozen=True)
class Comparison:
    at_stake: int = 0
    """How many true references some order would change."""
    missed: list[Reference] = field(default_factory=list)
    misled: list[Reference] = field(default_factory=list)
    """Patched, but to follow the wrong thing."""
    invented: list[int] = field(default_factory=list)
    """Sites that would be patched and hold no reference."""
    excused: Counter[Origin] = field(default_factory=Counter)
    """Patches that have no relocation, by the evidence for them."""

    def faults(self, truth: Truth) -> list[str]:
        def describe(reference: Reference) -> str:
            base = "" if reference.base in (reference.site, NOWHERE) else f" less {truth.describe(reference.base)}"
            lands = (
                "" if reference.landing == reference.meaning else f", landing at {truth.describe(reference.landing)}"
            )
            return (f"{reference.form.name} at {truth.describe(reference.site)} means "
                    f"{truth.describe(reference.meaning)}{base}{lands} [{reference.origin.name}]")  # fmt: skip

        return [
            *(f"missed: {describe(reference)}" for reference in self.missed[:_SHOWN]),
            *(f"invented: follows the wrong thing: {describe(reference)}" for reference in self.misled[:_SHOWN]),
            *(f"invented: no reference at {truth.describe(site)}" for site in self.invented[:_SHOWN]),
        ]


def compare(truth: Truth, belief: Belief) -> Comparison:
    site, form, landing, meaning, base, origin, needs_body = np.array(truth.references, np.int64).T
    target, source = belief.mover(meaning), belief.mover(base)

    changes = belief.follows != belief.counts_from
    order = np.argsort(belief.site[changes], kind="stable")
    patched, follows, counts_from = (
        np.append(column[changes][order], last)
        for column, last in (
            (belief.site, np.iinfo(np.int64).max),
            (belief.follows, STAYS),
            (belief.counts_from, STAYS),
        )
    )
    row = np.searchsorted(patched, site)
    is_patched = (patched[row] == site) & (form != Form.ADJACENT)
    follows, counts_from = (np.where(is_patched, column[row], STAYS) for column in (follows, counts_from))

    def agrees(plus: np.ndarray, minus: np.ndarray) -> np.ndarray:
        return np.where(is_patched, (follows == plus) & (counts_from == minus), plus == minus)

    # A held entry stays callable where it was, so whatever only calls it may keep that address.
    is_held = np.isin(meaning, belief.held_entries) & (landing == meaning) & (needs_body == 0)
    old_target = np.where(is_held, STAYS, target)
    old_source = np.where(np.isin(base, belief.held_entries) & (base != site), STAYS, source)
    is_right = agrees(target, old_source) | agrees(old_target, old_source)

    return Comparison(
        at_stake=int(np.count_nonzero(target != source)),
        missed=[truth.references[at] for at in np.flatnonzero(~is_right & ~is_patched)],
        misled=[truth.references[at] for at in np.flatnonzero(~is_right & is_patched)],
        invented=np.setdiff1d(patched[:-1], site[is_patched]).tolist(),
        excused=Counter(map(Origin, origin[is_patched & (origin >= Origin.LISTING)].tolist())),
    )
