"""Runs of a program, each as its functions in the order of their first calls, and how several become one order."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from uuid import UUID

import numpy as np

from ..code.functions import Functions
from ..columns import Ints, among, distinct, find, ints, joined
from ..errors import RewriteError
from ..image.identity import check_addresses
from ..image.model import Image
from ..inputs.files import LARGEST_TEXT_FILE, as_text, read_bytes
from ..inputs.order_file import OrderFile, parse_line
from ..inputs.trace import MAGIC, Trace
from ..passes.names import Original
from ..passes.targets import no_such_symbol
from ..text import counted, shown

_NEVER = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Recordings:
    paths: list[Path]
    traces: list[Trace]
    lists: list[OrderFile]

    @classmethod
    def read(cls, given: Sequence[Path], builds: list[UUID | None]) -> Self:
        paths = [path for entry in given for path in (sorted(entry.glob("*.trace")) if entry.is_dir() else [entry])]
        if given and not paths:
            raise RewriteError(f"{shown(str(given[0]))} holds no .trace file. Run the instrumented binary first.")
        traces, lists = [], []
        for path in paths:
            data, source = read_bytes(path, LARGEST_TEXT_FILE), shown(path.name)
            if data.startswith(MAGIC):
                traces.append(Trace.parse(data, source))
            else:
                lists.append(OrderFile.parse(as_text(data, path), source))
        for trace in (trace for trace in traces if trace.uuid not in builds):
            raise RewriteError(f"{trace.source} is from another build or image, {str(trace.uuid).upper()}. Give the "
                               "binary that was instrumented, and only its own traces.")  # fmt: skip
        return cls([path.resolve() for path in paths], traces, lists)

    def runs(self, image: Image, original: Original) -> list[Ints]:
        functions = Functions.of(image)
        runs = [image.base + trace.offsets for trace in self.traces if trace.uuid == original.uuid]
        if not all(among(run, functions.start).all() for run in runs):
            raise RewriteError("a trace has an address where no function starts. Record it again.")
        runs += [
            _listed(image, original, functions, file)
            for file in self.lists
            if file.for_slice(image.arch, original.chosen)
        ]
        if empty := next((file for file in self.lists if not file.lines), None):
            raise RewriteError(f"{empty.source} is empty. Leave it out.")
        return list(map(_first_of_each, runs))


def _listed(image: Image, original: Original, functions: Functions, file: OrderFile) -> Ints:
    """Coverage tools give an address inside the function, and some give it as an offset from the Mach header."""
    lines = file.for_slice(image.arch, original.chosen)
    if any(line.address is not None for line in lines):
        check_addresses(original.uuid, file.uuids, file.source, "add the line: # uuid:")
    resolved = original.names.resolve(lines)
    addresses = ints([address for found in resolved for address in found])
    rows = functions.index(np.where(addresses < image.base, addresses + image.base, addresses))
    if not (rows >= 0).any():
        raise RewriteError(f"nothing in {file.source} is one of its functions (it starts with {lines[0]}). Give "
                           "mangled names, or addresses with the slide taken off.")  # fmt: skip
    if unknown := sum(not found for found in resolved) + int((rows < 0).sum()):
        image.warnings.append(f"left out {counted(unknown, 'line')} of {file.source}, which it has no function for.")
    return functions.start[rows[rows >= 0]]


def until(image: Image, original: Original, runs: list[Ints], symbol: str) -> list[Ints]:
    line = parse_line(symbol.strip())
    if not (found := original.names.resolve([line])[0]):
        raise no_such_symbol(original, line)
    ends = [np.flatnonzero(np.isin(run, found))[:1] for run in runs]
    if missing := sum(not len(end) for end in ends):
        image.warnings.append(f"{line} never ran in {missing} of {counted(len(runs), 'run')}, so those count whole.")
    return [run[: end[0] + 1] if len(end) else run for run, end in zip(runs, ends)]


def merged(runs: list[Ints]) -> Ints:
    """By the position that a function has reached in most runs. The rest follow, the most often seen first."""
    functions = distinct(joined(runs))
    position = np.full((len(runs), len(functions)), _NEVER, np.int32)
    for row, run in enumerate(runs):
        position[row, find(functions, run)] = np.arange(len(run))
    is_seen = position != _NEVER
    mean = (position * is_seen).sum(axis=0) / is_seen.sum(axis=0)
    return functions[np.lexsort((mean, -is_seen.sum(axis=0), np.sort(position, axis=0)[len(runs) // 2]))]


def _first_of_each(run: Ints) -> Ints:
    return run[np.sort(np.unique(run, return_index=True)[1])]
