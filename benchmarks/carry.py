"""Orders one release of a real binary by an order made from the release before, and prints what was gathered.

    python -m benchmarks.carry          the table of pairs
    python -m benchmarks.carry --time   what matching adds to a reorder of SwiftLint

The judge is `llvm-nm` on the unstripped files: a function still exists if the newer one has its name, as often.
"""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from bisect import bisect_right
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import machorewrite
from corpus import wild

STRIP = "arm64-apple-darwin20.0.0-strip"
LONGEST_REGION = 1.25
"""Against the size of the functions that still exist."""
PAIRS = [
    ("expo-core-ios", "expo-core-next-ios", "arm64"),
    ("expo-image-sim", "expo-image-next-sim", "arm64"),
    ("expo-image-sim", "expo-image-next-sim", "x86_64"),
    ("crypto-previous-arm64", "crypto-arm64", "arm64"),
    ("pillow-imaging-previous-ios", "pillow-imaging-ios", "arm64"),
]
DISTANT = ("swiftlint-old-arm64", "swiftlint-arm64", "arm64")


class Outcome(NamedTuple):
    surviving: int
    gathered: float
    region: float
    """Its size, against that of the surviving functions."""
    result: dict


def function_starts(binary: Path, arch: str) -> list[int]:
    command = ["llvm-objdump-19", "--macho", "--function-starts", f"--arch={arch}", binary]
    return [int(line, 16) for line in subprocess.check_output(command, text=True).split("\n") if len(line) == 16]


def functions_by_name(binary: Path, arch: str) -> dict[bytes, list[int]]:
    starts, found = set(function_starts(binary, arch)), defaultdict(list)
    for line in subprocess.check_output(["llvm-nm-19", "-nU", f"--arch={arch}", binary]).splitlines():
        fields = line.split(b" ", 2)
        if fields[1:2] in ([b"t"], [b"T"]) and int(fields[0], 16) in starts:
            found[fields[2]].append(int(fields[0], 16))
    return found


def stripped(binary: Path, output: Path) -> Path:
    subprocess.run([STRIP, "-x", "-o", output, binary], check=True, capture_output=True)
    return output


def order_of_a_fifth(binary: Path, arch: str, folder: Path) -> tuple[list[int], Path]:
    starts = function_starts(binary, arch)
    listed = random.Random(0).sample(starts, len(starts) // 5)
    (folder / "run").write_text("\n".join(map(hex, listed)))
    machorewrite.order(binary, folder / "run", output=folder / "order", archs=[arch])
    return listed, folder / "order"


def carry(old: Path, new: Path, arch: str, strip: bool, folder: Path) -> Outcome:
    before, after = functions_by_name(old, arch), functions_by_name(new, arch)
    successors = defaultdict(set)
    for name, addresses in before.items():
        for was, now in zip(addresses, after[name]) if len(addresses) == len(after[name]) else ():
            successors[was].add(now)
    if strip:
        old, new = stripped(old, folder / "old"), stripped(new, folder / "new")
    listed, order = order_of_a_fifth(old, arch, folder)
    rewritten = machorewrite.reorder(new, order, archs=[arch], output=folder / "out", address_map=folder / "map")
    [result] = [piece["reorder"] for piece in rewritten["images"][0]["slices"] if "reorder" in piece]

    starts = function_starts(new, arch)
    rows = machorewrite.translate(folder / "map", starts, to="rewritten", arch=arch)["addresses"]
    moved = {start: row["translated"] for start, row in zip(starts, rows)}
    sizes = {start: end - start for start, end in zip(starts, [*starts[1:], starts[-1]])}
    surviving = [successors[address] for address in listed if address in successors]
    size = sum(sizes[min(each)] for each in surviving)
    # The region lies wherever it holds the most.
    length = int(size * LONGEST_REGION)
    places = sorted(moved[min(each)] for each in surviving)
    low = places[max(range(len(places)), key=lambda at: bisect_right(places, places[at] + length) - at)]
    gathered = sum(any(low <= moved[at] <= low + length - sizes[at] for at in each) for each in surviving)
    high = max(
        moved[at] + sizes[at] for each in surviving for at in each if low <= moved[at] <= low + length - sizes[at]
    )
    return Outcome(len(surviving), gathered / len(surviving), (high - low) / size, result)


def print_pairs(folder: Path) -> None:
    print("| Releases | CPU | Symbols | Still exist | Gathered | Region | By name | By content | Not at all |")
    print("|---" * 9 + "|")
    for old, new, arch in [*PAIRS, DISTANT]:
        first, second = wild.entries()[old], wild.entries()[new]
        for strip in (False, True):
            surviving, gathered, region, result = carry(wild.fetch(old), wild.fetch(new), arch, strip, folder)
            counts = result["matched_by_name"], result["matched_by_content"], result["lines"] - result["matched"]
            cells = [f"{first.package} {first.version} to {second.version}", arch, "Stripped" if strip else "Kept",
                     f"{surviving:,}", f"{gathered:.1%}", f"{region:.2f}", *map("{:,}".format, counts)]  # fmt: skip
            print(f"| {' | '.join(cells)} |", flush=True)


def print_times(folder: Path) -> None:
    """The same fifth of one stripped build, by its own addresses and as if they were another build's."""
    binary = stripped(wild.fetch("swiftlint-arm64"), folder / "binary")
    _, own = order_of_a_fifth(binary, "arm64", folder)
    (foreign := folder / "foreign").write_text(own.read_text().replace("# uuid:", "#"))
    seconds = defaultdict(list)
    for order in [own, foreign] * 5:
        began = time.perf_counter()
        command = [sys.executable, "-m", "machorewrite", "reorder", binary, "--order", order, "-o", folder / "out"]
        subprocess.run(command, check=True, capture_output=True)
        seconds[order].append(time.perf_counter() - began)
    plain, matched = statistics.median(seconds[own]), statistics.median(seconds[foreign])
    print(f"{plain:.2f} s with no matching, {matched:.2f} s with it: {matched / plain - 1:.0%} more")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        (print_times if "--time" in sys.argv else print_pairs)(Path(temporary))
