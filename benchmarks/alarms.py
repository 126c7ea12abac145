"""Reorders real binaries at random, and shows what `verify` says of each result. A correct rewrite must raise no alarm.

    python -m benchmarks.alarms [NAME or PATH ...] [--orders 5] [--seed 1] [--largest MB] [--instrument] [--copy]

With no name, it takes the whole catalog. Each order lists a random tenth of the functions. In a small binary, the last
lists them all, unless they are copied.
"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import machorewrite
from corpus import wild
from machorewrite.checker.readers.binary import Binary
from machorewrite.checker.readers.container import Slice, read_slices

MEGABYTE = 10**6
LARGEST_SHUFFLED = 10 * MEGABYTE
ROW = "{:44}{:>10}{:>9}{:>7}{:>9}{:>9}"


@dataclass
class Outcome:
    rewrites: int = 0
    seconds: float = 0
    most_unproved: int = 0
    alarms: list[str] = field(default_factory=list)

    def verify(self, original: Path, output: Path, label: str) -> None:
        began = time.process_time()
        (checked,) = machorewrite.verify(original, output)["checked"]
        self.seconds += time.process_time() - began
        self.rewrites += 1
        self.most_unproved = max(self.most_unproved, len({item["address"] for item in checked["unproved"]}))
        if checked["faults"]:
            self.alarms.append(f"{label}, {len(checked['faults'])} faults: {checked['faults'][0]}")


def orders(starts: list[int], is_small: bool, options: argparse.Namespace) -> Iterator[tuple[str, list[int]]]:
    for seed in range(options.seed, options.seed + options.orders):
        is_whole = is_small and seed == options.seed + options.orders - 1
        count = len(starts) if is_whole else min(len(starts) // 10 + 2, len(starts))
        yield f"{'all' if is_whole else 'tenth'}-{seed}", random.Random(seed).sample(starts, count)


def try_slice(piece: Slice, starts: list[int], folder: Path, options: argparse.Namespace) -> Outcome:
    original, outcome = folder / "original", Outcome()
    original.write_bytes(piece.data)

    def check(label: str) -> None:
        known = len(outcome.alarms)
        outcome.verify(original, folder / label, label)
        if len(outcome.alarms) == known:
            (folder / label).unlink()

    for label, order in orders(starts, len(piece.data) <= LARGEST_SHUFFLED and not options.copy, options):
        (folder / f"{label}.order").write_text("".join(f"{address:#x}\n" for address in order))
        machorewrite.reorder(original, folder / f"{label}.order", output=folder / label, copy=options.copy)
        check(label)
    if options.instrument:
        try:
            machorewrite.instrument(original, output=folder / "instrumented")
        except machorewrite.RewriteError as error:
            print(f"  instrument refuses the next: {error}")
        else:
            check("instrumented")
    return outcome


def slices(options: argparse.Namespace) -> Iterator[tuple[str, Slice]]:
    for name in options.names or [entry.name for entry in wild.binaries() if "dsym" not in entry.traits]:
        path = wild.fetch(name) if name in wild.entries() else Path(name)
        if path.stat().st_size <= options.largest * MEGABYTE:
            found = read_slices(path.read_bytes())
            yield from ((f"{Path(name).name} ({piece.arch})", piece) for piece in found if piece.is_supported)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME or PATH")
    parser.add_argument("--orders", type=int, default=5)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--largest", type=float, default=float("inf"), metavar="MB", help="leave out larger files")
    parser.add_argument("--instrument", action="store_true", help="also verify each after `instrument`")
    parser.add_argument("--copy", action="store_true", help="copy the listed functions, and move nothing")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to keep the files of each alarm")
    options = parser.parse_args()
    print(ROW.format("slice", "functions", "rewrites", "alarms", "unproved", "CPU s"))
    rewrites = alarms = 0
    for title, piece in slices(options):
        starts = Binary(piece).starts.tolist()
        with tempfile.TemporaryDirectory() as scratch:
            try:
                outcome = try_slice(piece, starts, Path(scratch), options)
            except machorewrite.RewriteError as error:
                print(f"{title:44}skipped: {error}", flush=True)
                continue
            if outcome.alarms and options.keep:
                shutil.copytree(scratch, options.keep / title.replace(" (", "-").rstrip(")"), dirs_exist_ok=True)
        each = f"{outcome.seconds / max(outcome.rewrites, 1):.1f}"
        print(ROW.format(title, len(starts), outcome.rewrites, len(outcome.alarms), outcome.most_unproved, each))
        print("".join(f"  {alarm}\n" for alarm in outcome.alarms), end="", flush=True)
        rewrites, alarms = rewrites + outcome.rewrites, alarms + len(outcome.alarms)
    print(f"{alarms} alarms in {rewrites} rewrites")
    return int(alarms > 0 or not rewrites)


if __name__ == "__main__":
    sys.exit(main())
