"""Which function may lead to which. It is a guess, good for estimates and warnings."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ..arch.cpu import Ending
from ..code import Functions, Role
from ..image.imports import stubs
from ..image.model import Image
from ..metadata.objc import Classes
from ..support.columns import Ints, among, find, ints, joined
from .messages import Messages, data_uses
from .survey import analyse

_BLOCK_FUNCTION = 16


class CallGraph:
    def __init__(self, image: Image, through_data: bool = False) -> None:
        """`through_data` also follows the function pointers and global blocks that code uses."""
        analysis = analyse(image)
        functions, found = analysis.functions, analysis.references
        self.image, self.functions, self._calls = image, functions, found[found.role == Role.BRANCH]
        self._uses, self.messages = data_uses(image, analysis), Messages(image, analysis)

        # A function whose address is taken is usually a block or callback that is about to run.
        is_edge = (analysis.reached >= 0) & functions.movable[analysis.reached] & ~analysis.is_table[analysis.reached]
        is_edge &= (found.role <= Role.SHORT_BRANCH) | (found.role == Role.ADDRESS)
        others = [self.messages.sends(*self._uses), _async_calls(image, functions, *self._uses)]
        others += [_stored_functions(image, functions, *self._uses)] if through_data else []
        runs_on = np.flatnonzero((analysis.ending == Ending.FALLS_THROUGH)[:-1] & analysis.pins.glued[:-1])
        site = joined([found.site[is_edge], *(sites for sites, _ in others), functions.end[runs_on] - 1])
        order = np.argsort(site, kind="stable")
        indirect = functions.index(joined([targets for _, targets in others]))
        self._callee = joined([analysis.reached[is_edge], indirect, runs_on + 1])[order].tolist()
        self._first = np.searchsorted(site[order], np.append(functions.start, functions.end[-1:])).tolist()

    def walk(self, roots: list[int], seen: dict[int, None]) -> None:
        """Adds the rows of the functions that these addresses lead to, depth first. `seen` starts with -1."""
        first = self._first
        stack: list[Iterator[int]] = [iter(self.functions.index(ints(roots)).tolist())]
        while stack:
            if (function := next(stack[-1], None)) is None:
                stack.pop()
            elif function not in seen:
                seen[function] = None
                stack.append(iter(self._callee[first[function] : first[function + 1]]))

    @cached_property
    def imports(self) -> tuple[Ints, list[bytes]]:
        """The sites that call a stub or use a bound pointer, and the name that each leads to."""
        by_stub = {address: name for name, address in stubs(self.image).items()}
        calls = self._calls[among(self._calls.target, ints(sorted(by_stub)))]
        fixups, (site, slot) = self.image.fixups.winners(), self._uses
        symbol = np.append(fixups.symbol, -1)[find(fixups.address, slot)]
        names = [by_stub[target] for target in calls.target.tolist()]
        names += [fixups.imports[row].name for row in symbol[symbol >= 0].tolist()]
        return joined([calls.site, site[symbol >= 0]]), names

    @cached_property
    def selectors(self) -> tuple[Ints, list[bytes]]:
        sent = list(self.messages.selectors(*self._uses))
        return ints([site for site, _ in sent]), [selector for _, selector in sent]


def _async_calls(image: Image, functions: Functions, site: Ints, slot: Ints) -> tuple[Ints, Ints]:
    """Swift calls an async function, `main` included, through a record that starts with a relative pointer to it."""
    is_record = (functions.index(slot) < 0) & (slot % 4 == 0)
    site, slot = site[is_record], slot[is_record]
    target = slot + image.read(slot, "<i4")
    is_function = among(target, functions.start[functions.movable])
    return site[is_function], target[is_function]


def _stored_functions(image: Image, functions: Functions, site: Ints, slot: Ints) -> tuple[Ints, Ints]:
    """A block that captures nothing, as `dispatch_once` is often given, is a constant that holds its function."""
    follow, fixups = Classes(image).follow, image.fixups
    blocks = fixups.address[fixups.binds_to([entry.name == b"__NSConcreteGlobalBlock" for entry in fixups.imports])]
    loaded = follow(slot)
    block = np.where(among(slot, blocks), slot, loaded)
    target = np.where(among(block, blocks), follow(block + _BLOCK_FUNCTION), loaded)
    is_function = among(target, functions.start[functions.movable])
    return site[is_function], target[is_function]
