"""What machorewrite would do to a file under any order. This is the only module that knows its internals."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from machorewrite.analysis import survey as analyser
from machorewrite.analysis.atoms import Atoms
from machorewrite.analysis.pins import FREE
from machorewrite.arch.arm64.encoding import Form as Arm64Form
from machorewrite.code.references import Role
from machorewrite.image.model import Image

STAYS = -1


@dataclass(frozen=True)
class Belief:
    """The patch at `site` adds the move of the atom `follows`, less that of `counts_from`. Pinned atoms are STAYS."""

    start: np.ndarray
    end: np.ndarray
    is_pinned: np.ndarray
    held_entries: np.ndarray
    site: np.ndarray
    follows: np.ndarray
    counts_from: np.ndarray
    functions: int
    free_functions: int

    def mover(self, addresses: np.ndarray) -> np.ndarray:
        row = np.searchsorted(self.start, addresses, "right") - 1
        return np.where((row >= 0) & (addresses < self.end[row]) & ~self.is_pinned[row], row, STAYS)


def belief_about(path: Path) -> Belief:
    image = Image(memoryview(path.read_bytes()))
    analysis = analyser.analyse(image)
    atoms = Atoms.of(analysis)
    is_pinned = atoms.pinned != FREE
    held = atoms.start[~is_pinned & (atoms.entry_held != FREE)]
    of_function = np.append(np.where(is_pinned[atoms.of_function], STAYS, atoms.of_function), STAYS)

    def mover(addresses: np.ndarray) -> np.ndarray:
        return of_function[analysis.functions.index(addresses)]

    def pointed_to(addresses: np.ndarray) -> np.ndarray:
        return np.where(np.isin(addresses, held), STAYS, mover(addresses))

    def absolute(sites: np.ndarray) -> np.ndarray:
        return np.full(len(sites), STAYS)

    found = analysis.references
    keeps_entry = (found.role == Role.ADDRESS) & np.isin(found.target, held)
    follows = np.where(keeps_entry, STAYS, of_function[analysis.reached])
    rows = np.ones(len(found), bool) if image.is_x86_64 else found.form != Arm64Form.OTHER
    patches = [(found.site[rows], follows[rows], of_function[found.source[rows]])]
    if not image.is_x86_64:
        rows = (found.form == Arm64Form.ADRP) & (found.partner >= 0)
        patches.append((found.partner[rows], follows[rows], absolute(found.partner[rows])))
    for fields in (fields for kind in analysis.metadata for fields in kind.fields):
        target = pointed_to(fields.target) if fields.takes_address else mover(fields.target)
        patches.append((fields.site, target, absolute(fields.site) if fields.from_header else mover(fields.site)))
    slots, values = image.fixups.address[image.fixups.is_rebase], image.fixups.value[image.fixups.is_rebase]
    patches.append((slots, pointed_to(values), absolute(slots)))

    site, follows, counts_from = (np.concatenate(column) for column in zip(*patches))
    is_listed = np.isin(analysis.functions.start, image.function_starts)
    return Belief(atoms.start, atoms.start + atoms.size, is_pinned, held, site, follows, counts_from,
                  int(is_listed.sum()), int((is_listed & (of_function[:-1] != STAYS)).sum()))  # fmt: skip
