"""Reads traces and lists of functions as runs of a program, and cuts them where launch ends."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from uuid import UUID

import numpy as np

from ..code import Functions
from ..image.identity import check_addresses
from ..image.model import Image
from ..inputs import timings
from ..inputs.files import LARGEST_TEXT_FILE, as_text, read_bytes
from ..inputs.order_file import Line, OrderFile, parse_line, select_lines
from ..inputs.trace import MAGIC, Trace, is_of_another_build
from ..support import RewriteError, counted, shown
from ..support.columns import Ints, among, ints
from ..symbols.names import Original
from ..symbols.targets import no_such_symbol
from .runs import Run

# With or without 0x, and with or without a name after it. Short words such as `add` are more likely names.
_LOOSE_ADDRESS = re.compile(rb"(0[xX][0-9a-fA-F]{1,15}|(?=\d|\w{8})[0-9a-fA-F]{4,16})(?:[\s,].*)?")
_HIGHEST_ADDRESS = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Recordings:
    paths: list[Path]
    traces: list[Trace]
    lists: list[OrderFile]

    @classmethod
    def read(cls, given: Sequence[Path], builds: list[UUID | None]) -> Self:
        paths, traces, lists, named, timed = trace_paths(given), [], [], set(given), []
        for path in paths:
            data, source = read_bytes(path, LARGEST_TEXT_FILE), shown(path.name)
            # Every instrumented image of a process writes to the one folder.
            if path not in named and is_of_another_build(data, builds):
                continue
            if data.startswith(timings.MAGIC):
                timed.append(path)
            elif data.startswith(MAGIC):
                traces.append(Trace.parse(data, source))
            else:
                lists.append(OrderFile.parse(as_text(data, path), source))
        for path in (path for path in timed if path in named or not (traces or lists)):
            raise RewriteError(f"{shown(path.name)} has times, for `timeline`, and not every function. Record again "
                               "after `instrument` without --time.")  # fmt: skip
        if given and not traces and not lists:
            raise RewriteError(f"every trace in {shown(str(given[0]))} is from another build or image. Give the binary "
                               "that was instrumented, or record it again.")  # fmt: skip
        if empty := next((file for file in lists if not file.lines), None):
            raise RewriteError(f"{empty.source} is empty. Leave it out.")
        for trace in (trace for trace in traces if trace.uuid not in builds):
            raise RewriteError(f"{trace.source} is from another build or image, {str(trace.uuid).upper()}. Give the "
                               "binary that was instrumented, and only the traces named after it.")  # fmt: skip
        return cls([path.resolve() for path in paths], traces, lists)

    def runs(self, image: Image, original: Original) -> list[Run]:
        functions = Functions.of(image)
        runs = [Run.of_trace(image, functions, trace) for trace in self.traces if trace.uuid == original.uuid]
        if idle := sum(not len(run.entry) for run in runs):
            image.warnings.append(f"left out {counted(idle, 'trace')} in which none of its functions ran.")
        for file in self.lists:
            lines = [_as_address(line, original) for line in file.lines]
            if lines := select_lines(lines, image.arch, original.chosen, file.source):
                runs.append(Run.of_functions(_listed(image, original, functions, file, lines)))
        return [run for run in runs if len(run.entry)]


def trace_paths(given: Sequence[Path]) -> list[Path]:
    paths = [path for entry in given for path in (_traces_in(entry) if entry.is_dir() else [entry])]
    if given and not paths:
        raise RewriteError(f"{shown(str(given[0]))} holds no .trace file. Run the instrumented binary first.")
    return paths


def _traces_in(folder: Path) -> list[Path]:
    """A copy from a Mac can leave an AppleDouble file beside each."""
    return sorted(path for path in folder.glob("*.trace") if not path.name.startswith("._"))


def _as_address(line: Line, original: Original) -> Line:
    """Scripts print addresses in more ways than an order file allows."""
    match = _LOOSE_ADDRESS.fullmatch(line.name) if line.address is None else None
    if not match or (match[1][:1].isalpha() and original.names.resolve([line])[0]):
        return line
    address = min(int(match[1], 16), _HIGHEST_ADDRESS)
    return Line(b"%#x" % address, arch=line.arch, address=address)


def _listed(image: Image, original: Original, functions: Functions, file: OrderFile, lines: list[Line]) -> Ints:
    """Coverage tools give an address inside the function, and some give it as an offset from the Mach header."""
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


def until(image: Image, original: Original, runs: list[Run], symbol: str) -> list[Run]:
    if not (lines := select_lines([parse_line(symbol.strip())], image.arch, original.chosen, "--until")):
        image.warnings.append("--until is for another architecture, so its runs count whole.")
        return runs
    [line], [found] = lines, original.names.resolve(lines)
    if not found:
        raise no_such_symbol(original, line)
    if not among(ints(found), Functions.of(image).start).any():
        raise RewriteError(f"no function starts at {line}. Give --until a function that runs as launch ends.")
    cut = [run.until(ints(found)) for run in runs]
    if missing := sum(part is None for part in cut):
        image.warnings.append(f"{line} is missing from {missing} of {counted(len(runs), 'run')}, so those count whole.")
    return [part or run for run, part in zip(runs, cut)]
