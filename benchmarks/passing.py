"""Measures the processor time that `machorewrite-ld` adds to a link that it only passes through.

python -m benchmarks.passing
"""

import compileall
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent / "machorewrite"
LAUNCHER = "import re, sys\nfrom machorewrite.cli.linker import main\nsys.exit(main())\n"
RUNS = 41


def milliseconds(command: list[str | Path], environment: dict[str, str]) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, env=environment, check=True)
    return 1000 * (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        # As pip installs it: compiled, behind a script that imports `re`.
        compileall.compile_dir(shutil.copytree(PACKAGE, folder / PACKAGE.name), quiet=1)
        (folder / "ld.py").write_text(LAUNCHER)
        (folder / "objects").write_text("".join(f'"/Build Products/arm64/file{n}.o"\n' for n in range(5000)))
        linker = shutil.which("true") or "true"
        environment = os.environ | {"MACHOREWRITE_LD": linker}
        wrapper = [sys.executable, folder / "ld.py"]
        cases = {
            "starting Python": [sys.executable, "-c", "import re"],
            "a short line": [*wrapper, "a.o", "-o", "a"],
            "a response file of 5,000 objects": [*wrapper, f"@{folder / 'objects'}", "-o", "a"],
        }
        # In turn, so that a busy moment costs every case alike.
        rounds = [[milliseconds(each, environment) for each in ([linker], *cases.values())] for _ in range(RUNS)]
        alone, *times = map(statistics.median, zip(*rounds))
        for name, time in zip(cases, times):
            print(f"{name:<34} {time - alone:5.1f} ms")


if __name__ == "__main__":
    main()
