"""The largest real binaries, against release 0.1.0 as this clone's history has it."""

import compileall
import subprocess
import sys
from pathlib import Path

from corpus import build, wild

from ..pages import random_order
from .measuring import OURS, Bench, megabytes

RELEASE = "75fe067"
SHARES = {"codex-arm64": {"reorder": 0.4}, "metadata-generator-x86-64": {"reorder": 0.4, "verify": 0.25}}


def against_release(bench: Bench) -> None:
    released = _checked_out(bench.folder / "release")
    for name, shares in SHARES.items():
        binary, order = wild.fetch(name), bench.folder / f"{name}.order"
        order.write_text(random_order(binary, "arm64" if name.endswith("arm64") else "x86_64", 10))
        arguments = {"reorder": bench.reorder(binary, order)[len(OURS) :], "verify": ["verify", binary, bench.out]}
        for job, share in shares.items():
            commands = {RELEASE: [*released, *arguments[job]], "now": [*OURS, *arguments[job]]}
            then, now = bench.compare(f"{job} of {name}, {megabytes(binary):.0f} MB", commands, runs=3).values()
            bench.hold(f"{job}: share of the release's time", now.seconds / then.seconds, share)
            bench.hold_memory(job, now, binary, *[bench.out] * (job == "verify"))


def _checked_out(folder: Path) -> list[object]:
    folder.mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "-C", build.CORPUS.parent, "archive", RELEASE, "machorewrite"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    compileall.compile_dir(folder, quiet=1)
    return ["env", f"PYTHONPATH={folder}", sys.executable, "-P", "-m", "machorewrite"]
