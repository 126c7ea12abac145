"""Puts one linked file through everything: the comparison, real shuffles and, for a program, execution."""

from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

import loader
import machorewrite

from .belief import belief_about
from .building import Link
from .compare import Comparison, compare
from .derive import derive
from .shuffle import Shuffled

LEAST_MOVED = 0.5


@dataclass
class Outcome:
    digest: bytes = b""
    """Of the linked file."""
    functions: int = 0
    free_functions: int = 0
    comparison: Comparison = field(default_factory=Comparison)
    runs: int = 0
    least_moved: float = 1.0
    faults: list[str] = field(default_factory=list)


def try_link(link: Link, shuffles: int, executes: bool) -> Outcome:
    truth = derive(link.binary, link.map, link.inputs, link.listed)
    outcome = Outcome(
        sha256(truth.linked.image.data).digest(), faults=[f"the truth has a gap: {gap}" for gap in truth.gaps[:8]]
    )
    try:
        belief = belief_about(link.binary)
        outcome.functions, outcome.free_functions = belief.functions, belief.free_functions
        outcome.comparison = compare(truth, belief)
        outcome.faults += outcome.comparison.faults(truth)

        rewritten = []
        for seed in range(shuffles):
            shuffled = Shuffled(link.binary, truth.linked.image.function_starts, seed)
            outcome.faults += shuffled.faults(truth)
            outcome.least_moved = min(outcome.least_moved, shuffled.moved_share)
            rewritten.append(shuffled.path)
        if outcome.least_moved <= LEAST_MOVED:
            outcome.faults.append(f"a shuffle moved only {outcome.least_moved:.0%} of the functions")
        if executes:
            rewritten.append(link.binary.with_name("instrumented"))
            machorewrite.instrument(link.binary, output=rewritten[-1])
            outcome.faults += _differences(link.binary, rewritten)
            outcome.runs = len(rewritten)
    except machorewrite.RewriteError as error:
        outcome.faults.append(f"refused: {error}")
    return outcome


def _differences(original: Path, rewritten: list[Path]) -> list[str]:
    try:
        expected = _output(original)
    except loader.LoaderError as error:
        return [f"the original does not run: {error}"]
    if not {"done 0", "status 0"} <= set(expected):
        return [f"the original does not reach its end: {expected[-2:]}"]
    faults = []
    for path in rewritten:
        try:
            if (output := _output(path)) != expected:
                wrong, right = next(pair for pair in zip(output, expected) if pair[0] != pair[1])
                faults.append(f"{path.name} prints {wrong!r} for {right!r}")
        except loader.LoaderError as error:
            faults.append(f"{path.name} crashes: {error}")
    return faults


def _output(path: Path) -> list[str]:
    result = loader.run(path)
    return [*result.stdout.splitlines(), f"status {result.status}"]
