"""Reorders a random tenth of the functions of real binaries, verifies each result, and prints a table of pages.

    python -m benchmarks.pages [NAME...]

By default: every Swift and Objective-C binary in corpus/wild.json, and those that are large or rich in assembly.
Those of up to 40 MB are also reordered with `--copy`.
"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

import machorewrite
from corpus import wild
from machorewrite.passes.reorder.result import ReorderResult

HARD = ("dav1d-arm64", "gfortran-arm64", "openblas-arm64", "llvmlite-arm64", "node-arm64", "codex-arm64")
LARGEST_COPIED = 40_000_000


def random_order(binary: Path, arch: str, share: int) -> str:
    """One in `share` of the function starts, as LLVM lists them."""
    command = ["llvm-objdump-19", "--macho", "--function-starts", f"--arch={arch}", binary]
    starts = [line for line in subprocess.check_output(command, text=True).split("\n") if len(line) == 16]
    return "\n".join(f"0x{start}" for start in random.Random(0).sample(starts, len(starts) // share))


def verified_reorder(binary: Path, order: Path, arch: str, out: Path, **options: bool) -> ReorderResult:
    slices = machorewrite.reorder(binary, order, archs=[arch], output=out, **options)["images"][0]["slices"]
    if not machorewrite.verify(binary, out, archs=[arch])["passed"]:
        sys.exit(f"{binary.name} ({arch}) fails verify{' after --copy' if options else ''}")
    [result] = [piece["reorder"] for piece in slices if "reorder" in piece]
    return result


def main(names: list[str]) -> int:
    usual = [entry.name for entry in wild.binaries("objc") if "no-function-starts" not in entry.traits]
    print(
        "| Binary | CPU | Functions | Pages before | After | Fewest | Branches left | Pinned | `--copy` | KiB added |"
    )
    print("|---" * 10 + "|")
    with tempfile.TemporaryDirectory() as folder:
        order, out = Path(folder, "order"), Path(folder, "out")
        for name in names or [*usual, *HARD]:
            binary = wild.fetch(name)
            for arch in (arch for arch in ("arm64", "arm64e", "x86_64") if arch in wild.entries()[name].traits):
                order.write_text(random_order(binary, arch, 10))
                result = verified_reorder(binary, order, arch, out)
                keys = ("functions", "pages_before", "pages_after", "pages_fewest", "branches_left")
                cells = [f"`{name}`", arch, *(f"{result[key]:,}" for key in keys)]
                cells.append(f"{result['functions_pinned'] / result['functions']:.2%}")
                if binary.stat().st_size <= LARGEST_COPIED:
                    copied = verified_reorder(binary, order, arch, out, copy=True)
                    cells += [f"{copied['pages_after']:,}", f"{copied['copies']['bytes_added'] // 1024:,}"]
                print(f"| {' | '.join(cells)} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
