"""From the lines of an order file to functions: by name, and then by fingerprint."""

import re
from collections.abc import Set
from typing import Self

import numpy as np

from ...code import Functions
from ...image import identity
from ...image.model import Image
from ...inputs.order_file import Line, OrderFile
from ...support import RewriteError
from ...support.columns import Ints, Mask, among, distinct, expand, ints, joined
from ...support.records import record
from ...symbols.fingerprints import RECORD, fingerprints
from ...symbols.matching import Namesakes, match
from ...symbols.names import Names, Original
from .result import LineNote

# Compilers number these as they make them, so in the next build the name may be another function's.
_NUMBERED = re.compile(rb"_?OUTLINED_FUNCTION_\d|___unnamed_\d|.*\.\d+(?:Tm)?$", re.DOTALL)
_NEAR_ITS_NEIGHBOURS = 64


@record
class Matches:
    """One row per function that a line means."""

    lines: list[Line]
    line: Ints
    address: Ints
    """As the image was read."""
    elsewhere: frozenset[int]
    """The lines that name something other than code."""
    by_content: int = 0
    """How many lines only their fingerprint has matched."""

    @classmethod
    def of(cls, image: Image, names: Names, lines: list[Line], stale: Set[int] = frozenset()) -> Self:
        """The `stale` lines have the addresses of another layout."""
        resolved = [[] if number in stale else found for number, found in enumerate(names.resolve(lines))]
        line, _ = expand(ints([len(addresses) for addresses in resolved]))
        address = ints([address for addresses in resolved for address in addresses])
        by_address = np.array([entry.address is not None for entry in lines], bool)[line]
        functions = Functions.of(image)
        is_code = functions.index(image.moved(address)) >= 0
        is_code &= ~by_address | among(image.moved(address), functions.start)
        return cls(lines, line[is_code], address[is_code], frozenset(line[~is_code].tolist()))

    @classmethod
    def checked(
        cls, image: Image, original: Original, file: OrderFile, lines: list[Line], stale: Set[int] = frozenset()
    ) -> Self:
        """Refuses any other address that is stale."""
        matches = cls.of(image, original.names, lines, stale)
        if numbers := _by_address(lines) - stale:
            identity.check_addresses(original.uuid, file.uuids, file.source, "add the line: # uuid:")
            missed = numbers & matches.elsewhere
            if len(missed) > max(len(numbers) // 2, 1):
                raise RewriteError(f"{len(missed):,} of the {len(numbers):,} addresses in {file.source} start no "
                                   "function, so they are from another build. Take them from this one.")  # fmt: skip
        return matches

    @classmethod
    def guessed(cls, image: Image, original: Original, file: OrderFile, lines: list[Line]) -> "Matches":
        """Only for placing functions, where a wrong guess costs a page. Refuses a stale address with no fingerprint."""
        is_this_build = file.uuids == {original.uuid}
        stale = set() if is_this_build else {number for number in _by_address(lines) if lines[number].fingerprint}
        return cls.checked(image, original, file, lines, stale)._with_content(image, is_applied=False)

    @classmethod
    def applied(cls, image: Image, names: Names, lines: list[Line]) -> "Matches":
        """In the binary that these lines have ordered."""
        named = cls.of(image, names.since_a_move(), lines, _by_address(lines))
        return named._with_content(image, is_applied=True)

    def _with_content(self, image: Image, is_applied: bool) -> "Matches":
        numbers = ints([number for number, line in enumerate(self.lines) if line.fingerprint])
        if not len(numbers):
            return self
        wanted = np.frombuffer(b"".join(line.fingerprint for line in self.lines), RECORD).copy()
        read = Image(image.source) if image.is_changed else image
        functions = Functions.of(read)
        row, named = functions.index(self.address), np.bincount(self.line, minlength=len(self.lines))[numbers]
        found = np.where(named == 1, np.append(row, -1)[np.searchsorted(self.line, numbers)], -1)
        is_numbered = np.array([bool(_NUMBERED.match(self.lines[n].name)) for n in numbers.tolist()]) & (found >= 0)
        if (found >= 0).all() and (functions.size[found] == wanted["size"])[is_numbered].all():
            return self

        own = fingerprints(read, functions)
        found[is_numbered & (own["content"][found] != wanted["content"])] = -1
        is_shared = among(self.line, numbers[named > 1])
        namesakes = Namesakes(np.searchsorted(numbers, self.line[is_shared]), row[is_shared])
        if is_applied:
            wanted["position"], wanted["landmark"], wanted["neighbour"] = numbers, 0, 0
        is_new = found < 0
        found = match(wanted, found, namesakes, own, functions.movable)
        is_new &= found >= 0
        if is_applied:
            is_new &= (own["content"][found] == wanted["content"]) & _is_among_neighbours(found)

        is_kept = ~among(self.line, numbers[is_new & (named > 1)])
        line = joined([self.line[is_kept], numbers[is_new]])
        address = joined([self.address[is_kept], functions.start[found[is_new]]])
        order = np.argsort(line, kind="stable")
        return Matches(self.lines, line[order], address[order], self.elsewhere, int((is_new & (named == 0)).sum()))

    @property
    def count(self) -> int:
        return len(distinct(self.line))

    def unknown(self) -> list[LineNote]:
        def note(number: int) -> LineNote:
            line = self.lines[number]
            if line.address is not None and number not in self.elsewhere:
                return {"line": str(line), "code": "no-likeness", "reason": "no function of this build is like it"}
            if line.address is not None:
                return {"line": str(line), "code": "not-a-start", "reason": "no function starts there"}
            if number in self.elsewhere:
                return {"line": str(line), "code": "not-code", "reason": "it is not code"}
            return {"line": str(line), "code": "no-symbol", "reason": "there is no such symbol"}

        return [
            note(number) for number in np.flatnonzero(np.bincount(self.line, minlength=len(self.lines)) == 0).tolist()
        ]


def _by_address(lines: list[Line]) -> set[int]:
    return {number for number, line in enumerate(lines) if line.address is not None}


def _is_among_neighbours(found: Ints) -> Mask:
    """A far one would be counted as a page of its own, and is more likely a twin of the function than the function."""
    is_near = np.zeros(len(found), bool)
    rows = np.flatnonzero(found >= 0)
    is_close = np.abs(np.diff(found[rows])) <= _NEAR_ITS_NEIGHBOURS
    is_near[rows[1:][is_close]] = is_near[rows[:-1][is_close]] = True
    return is_near
