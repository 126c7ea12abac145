"""One run of a program, as what ran in it, and how several become one order."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..code import Functions
from ..image.model import Image
from ..inputs.block_comments import Ranges, united
from ..inputs.trace import Trace
from ..support import RewriteError
from ..support.columns import Ints, distinct, find, first_rows, joined

_NEVER, _WORD = np.iinfo(np.int32).max, 4


@dataclass(frozen=True)
class Run:
    """A row for each function or block, in the order of their first runs."""

    entry: Ints
    """Of its function."""
    offset: Ints
    size: Ints
    """0 for a function."""

    @classmethod
    def of_functions(cls, entries: Ints) -> Self:
        return cls(entries, np.zeros_like(entries), np.zeros_like(entries))

    @classmethod
    def of_trace(cls, image: Image, functions: Functions, trace: Trace) -> Self:
        start, size = image.base + joined([trace.offsets, trace.unhooked[0]]), joined([trace.sizes, trace.unhooked[1]])
        row = functions.index(start)
        entry = functions.start[row]
        if ((row < 0) | ((size == 0) & (start != entry))).any():
            raise RewriteError("a trace has an address where no function starts. Record it again.")
        if ((size > 0) & (image.is_x86_64 | (start + size > functions.end[row]) | ((start | size) % _WORD != 0))).any():
            raise RewriteError(f"{trace.source} has a block that is part of no function. Record it again.")
        # A block with no hook counts from just after the first of its function that ran.
        ran = len(trace.offsets)
        first = first_rows(entry[:ran])
        first = first[np.argsort(entry[first])]
        time = joined([np.arange(ran), np.append(first, -1)[find(entry[first], entry[ran:])]])
        order = np.argsort(time, kind="stable")[np.count_nonzero(time < 0) :]
        return cls(entry[order], (start - entry)[order], size[order])

    @cached_property
    def functions(self) -> Ints:
        return self.entry[first_rows(self.entry)]

    def until(self, entries: Ints) -> Self | None:
        """Up to the first block of any of these functions, or None if none ran."""
        is_last = np.isin(self.entry, entries)
        if not is_last.any():
            return None
        end = int(is_last.argmax()) + 1
        return replace(self, entry=self.entry[:end], offset=self.offset[:end], size=self.size[:end])


def merged(runs: list[Run]) -> Ints:
    """By the position that a function has reached in most runs. The rest follow, the most often seen first."""
    functions = distinct(joined([run.functions for run in runs]))
    position = np.full((len(runs), len(functions)), _NEVER, np.int32)
    for row, run in enumerate(runs):
        position[row, find(functions, run.functions)] = np.arange(len(run.functions))
    is_seen = position != _NEVER
    mean = (position * is_seen).sum(axis=0) / is_seen.sum(axis=0)
    return functions[np.lexsort((mean, -is_seen.sum(axis=0), np.sort(position, axis=0)[len(runs) // 2]))]


def merged_blocks(runs: list[Run]) -> dict[int, Ranges]:
    """By entry, all that ran in any run that has blocks: to miss one costs a page, and to add one costs its bytes."""
    entry, offset, size = (joined([getattr(run, name) for run in runs]) for name in ("entry", "offset", "size"))
    found: dict[int, list[tuple[int, int]]] = {}
    for own, start, end in np.unique(np.column_stack([entry, offset, offset + size])[size > 0], axis=0).tolist():
        found.setdefault(own, []).append((start, end))
    return {own: united(ranges) for own, ranges in found.items()}
