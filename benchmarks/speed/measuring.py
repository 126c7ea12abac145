"""The time and memory of a process, and the targets that they are held to."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple

Command = Sequence[object]
OURS = [sys.executable, "-m", "machorewrite"]
# A child's peak memory starts at its parent's on Linux, so the parent has to be a small process.
METER = (
    "import resource, subprocess, sys, time; start = time.perf_counter();"
    "status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL);"
    "seconds = time.perf_counter() - start; used = resource.getrusage(resource.RUSAGE_CHILDREN);"
    "print(seconds, used.ru_maxrss, used.ru_utime + used.ru_stime); sys.exit(status)"
)


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    processor_seconds: float = 0


def cost_of(command: Command) -> Cost:
    result = subprocess.run([sys.executable, "-S", "-c", METER, *map(str, command)], capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command[:6]))} failed: {result.stderr[-500:]}")
    seconds, peak, processor_seconds = map(float, result.stdout.split())
    return Cost(seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024), processor_seconds)


def megabytes(*paths: Path) -> float:
    return sum(path.stat().st_size for path in paths) / 1e6


@dataclass
class Bench:
    folder: Path
    runs: int
    missed: list[str] = field(default_factory=list)

    @property
    def out(self) -> Path:
        return self.folder / "out"

    def reorder(self, binary: Path, order: Path, *flags: object) -> Command:
        return [*OURS, "reorder", binary, "--order", order, "-o", self.out, *flags]

    def with_dsym(self, binary: Path, order: Path, dwarf: Path) -> Command:
        return self.reorder(binary, order, "--dsym", dwarf, "--dsym-output", self.folder / "out.dwarf")

    def compare(self, title: str, commands: dict[str, Command], runs: int | None = None) -> dict[str, Cost]:
        """Runs them in turn, and prints the median time and the highest peak of each."""
        rounds = [{name: cost_of(command) for name, command in commands.items()} for _ in range(runs or self.runs)]
        print(f"\n{title}")
        costs = {}
        for name in commands:
            seconds, peaks, _ = zip(*(each[name] for each in rounds))
            costs[name] = Cost(median(seconds), max(peaks))
            print(f"  {name:<40} {median(seconds):7.2f} s {max(peaks):6.0f} MB", flush=True)
        return costs

    def hold(self, what: str, value: float, limit: float | None = None) -> None:
        is_missed = limit is not None and value > limit
        target = "" if limit is None else f"   at most {limit:g}"
        print(f"  {what:<40} {value:7.2f}{target}{'   MISSED' * is_missed}", flush=True)
        self.missed += [what] * is_missed

    def hold_memory(self, name: str, cost: Cost, *inputs: Path) -> None:
        self.hold(f"{name}: peak MB", cost.megabytes, round(4 * megabytes(*inputs) + 100))
