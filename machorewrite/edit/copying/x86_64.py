"""Copies x86_64 atoms byte for byte, so that their short branches and their jump tables hold."""

from dataclasses import dataclass, field, replace

import numpy as np

from ...analysis.atoms import Atoms
from ...analysis.survey import Analysis
from ...code import References, Role
from ...image.copies import Copies
from ...image.model import Image
from ...support import SelfCheckError
from ...support.columns import Ints, Octets, among, expand, first_rows, ints
from .model import Code, Subjects, placed


@dataclass
class _Code:
    copies: Copies
    references: References
    """At their new sites."""
    filler: int
    stranded: Ints = field(default_factory=ints)
    labels: tuple[Ints, Ints] = (ints(), ints())

    def encoded(self, image: Image) -> Octets:
        copies, found = self.copies, self.references
        start = int(copies.entry[0])
        code = np.full(copies.end[-1] - start, self.filler, np.uint8)
        for old, new, size in zip(image.file_offsets(copies.old).tolist(), copies.new.tolist(), copies.size.tolist()):
            code[new - start : new - start + size] = image.data[old : old + size]
        distance = found.target - found.site - found.form
        if (distance != distance.astype("<i4")).any():
            raise SelfCheckError("a copied instruction cannot reach its target")
        code[(found.site - start)[:, None] + np.arange(4)] = distance.astype("<i4").view(np.uint8).reshape(-1, 4)
        return code


def lay_out(analysis: Analysis, atoms: Atoms, subjects: Subjects, top: int, takers: Ints) -> Code:
    functions, found = analysis.functions, analysis.references
    atom = atoms.of_function[subjects.function]
    atom = atom[first_rows(atom)]
    first, after = (np.searchsorted(atoms.of_function, atom, side) for side in ("left", "right"))
    owner, index = expand(after - first)
    member = first[owner] + index
    distance = placed((atoms.size - atoms.padding)[atom], atoms.modulus[atom], atoms.residue[atom], top)
    distance = (distance - atoms.start[atom])[owner]
    old = functions.start[member]
    size = np.where(member == after[owner] - 1, analysis.used_end[member], functions.end[member]) - old
    copies = Copies(old, size, old + distance, np.zeros(len(old), bool), old + distance, old + distance + size, old)

    by_function = np.zeros(len(functions) + 1, np.int64)
    by_function[member] = distance
    rows = np.flatnonzero((by_function[found.source] != 0) & (found.role != Role.SHORT_BRANCH))
    found, reached = found[rows], analysis.reached[rows]
    is_own = (reached >= 0) & (atoms.of_function[reached] == atoms.of_function[found.source])
    follows = (found.role == Role.BRANCH) & (is_own | (functions.start[reached] == found.target))
    follows |= (found.role == Role.DISPATCH) | among(found.site, takers)
    target = found.target + by_function[reached] * follows
    return _Code(
        copies, replace(found, site=found.site + by_function[found.source], target=target), analysis.cpu.FILLER
    )
