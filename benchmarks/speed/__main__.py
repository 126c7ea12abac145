"""python -m benchmarks.speed [--runs N] [--keep FOLDER] [PART...]

Exits with 1 if a target is missed. docs/performance.md has the targets and the tools that this needs.
"""

import argparse
import compileall
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from corpus import build

from . import generated, real, release
from .measuring import OURS, Bench

PARTS = {
    "relinks": real.relinks,
    "release-step": real.release_step,
    "dsyms": real.dsyms,
    "generated": generated.against_linkers,
    "scaling": generated.scaling,
    "history": release.against_release,
}


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the inputs here")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}. Choose from: {', '.join(PARTS)}")
    if missing := build.missing_tools():
        sys.exit(f"{missing[0]} is not on PATH. corpus/README.md says how to install it.")

    compileall.compile_dir(build.CORPUS.parent / "machorewrite", quiet=1)  # As pip does on installing.
    print(subprocess.check_output([*OURS, "--version"], text=True).strip())
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench((arguments.keep or Path(temporary)).resolve(), arguments.runs)
        bench.folder.mkdir(parents=True, exist_ok=True)
        for name in arguments.parts or PARTS:
            PARTS[name](bench)
    return 1 if bench.missed else 0


sys.exit(main())
