"""Compares shuffling every function of a binary with reordering a random tenth, in processor time and peak memory.

    python -m benchmarks.shuffle [NAME|PATH...]

A name is one of corpus/wild.json, and a path is a thin binary. Exits with 1 if a target is missed.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from corpus import wild

from .pages import random_order
from .speed.measuring import OURS, cost_of

USUAL = ("swiftlint-arm64", "metadata-generator-x86-64", "llvmlite-arm64", "node-arm64")
MOST_TIMES_A_TENTH, MOST_TIMES_THE_FILE = 5, 12


def main(names: list[str]) -> int:
    print("| Binary | MB | A tenth, s | All, s | Times a tenth | Peak MB | Times the file |\n" + "|---" * 7 + "|")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        order, out = Path(folder, "order"), Path(folder, "out")
        for name in names or USUAL:
            binary, costs = Path(name) if Path(name).is_file() else wild.fetch(name), []
            arch = subprocess.check_output(["llvm-lipo-19", "-archs", binary], text=True).strip()
            for share in 10, 1:
                order.write_text(random_order(binary, arch, share))
                costs.append(cost_of([*OURS, "reorder", binary, "--order", order, "-o", out]))
            tenth, everything = (cost.processor_seconds for cost in costs)
            size, peak = binary.stat().st_size / 1e6, costs[1].megabytes
            slower, larger = everything / tenth, peak / size
            missed |= slower > MOST_TIMES_A_TENTH or larger > MOST_TIMES_THE_FILE
            print(f"| `{Path(name).name}` | {size:.0f} | {tenth:.1f} | {everything:.1f} | {slower:.1f} "
                  f"| {peak:,.0f} | {larger:.1f} |", flush=True)  # fmt: skip
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
