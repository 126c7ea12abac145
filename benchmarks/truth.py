"""Measure the analysis against the relocations of the objects that were linked. Exits with 1 on any fault.

    python -m benchmarks.truth [PATTERN...]

A cell of the matrix is named FLAG-SET/ARCH/LINKER/PROGRAM, and a static library NAME/ARCH/LINKER. A pattern picks those
that start with it, and may hold wildcards: `kcfi/`, `'*/arm64/lld/compiled'`, `skia/x86_64`. With none, all are run.
"""

import argparse
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from corpus import build, wild
from switching import RULES, without
from truth.building import Cell, build_cell, cells
from truth.flag_sets import UNBUILDABLE
from truth.libraries import Library, libraries, link_library
from truth.trial import Outcome, try_link

_ROW = "{:<28} {:>5} {:>9} {:>6} {:>10} {:>7} {:>6} {:>8} {:>5} {:>5} {:>6}"
_HEADINGS = ("", "Links", "Functions", "Free", "References", "Excused", "Missed", "Invented", "Runs", "Moved", "Faulty")


def measure(subject: Cell | Library, workspace: Path, shuffles: int | None) -> Outcome:
    is_cell = isinstance(subject, Cell)
    try:
        link = build_cell(subject, workspace) if is_cell else link_library(subject, workspace)
    except (build.BuildError, wild.FetchError) as error:
        return Outcome(faults=[f"cannot be built: {error}"])
    return try_link(link, (3 if is_cell else 1) if shuffles is None else shuffles, executes=is_cell)


def row(name: str, outcomes: list[Outcome]) -> str:
    functions, compared = sum(one.functions for one in outcomes), [one.comparison for one in outcomes]
    return _ROW.format(
        name,
        len(outcomes),
        f"{functions:,}",
        f"{sum(one.free_functions for one in outcomes) / max(functions, 1):.1%}",
        f"{sum(one.at_stake for one in compared):,}",
        f"{sum(one.excused.total() for one in compared):,}",
        sum(len(one.missed) for one in compared),
        sum(len(one.misled) + len(one.invented) for one in compared),
        sum(one.runs for one in outcomes),
        f"{min(one.least_moved for one in outcomes):.0%}",
        sum(bool(one.faults) for one in outcomes),
    )


def _same_as(measured: dict[Cell | Library, Outcome], earlier: dict[Cell | Library, Outcome]) -> Cell | Library | None:
    """An earlier cell with the same file as one of these, if each of these has one."""
    built = {outcome.digest: subject for subject, outcome in earlier.items() if outcome.digest}
    twins = [built.get(outcome.digest) for outcome in measured.values()]
    return twins[0] if all(twins) and len(twins) > 1 else None


def report(subjects: list[Cell | Library], workspace: Path, shuffles: int | None) -> bool:
    """Prints a row for each flag set and each library, with its faults below. Returns whether all is well."""
    print(_ROW.format(*_HEADINGS))
    outcomes: dict[Cell | Library, Outcome] = {}
    for name, group in groupby(subjects, lambda subject: getattr(subject, "flag_set", str(subject))):
        measured = {subject: measure(subject, workspace, shuffles) for subject in group}
        if twin := _same_as(measured, outcomes):
            next(iter(measured.values())).faults.append(f"the flag set changes nothing: it builds what {twin} does")
        print(row(name, list(measured.values())), flush=True)
        for subject, outcome in measured.items():
            for fault in outcome.faults:
                print(f"  {subject}: {fault}", flush=True)
        outcomes |= measured
    for kind, name in ((Cell, "All of the matrix"), (Library, "All libraries")):
        if chosen := [outcome for subject, outcome in outcomes.items() if isinstance(subject, kind)]:
            excused = sum((outcome.comparison.excused for outcome in chosen), Counter())
            evidence = ", ".join(f"{count:,} by {origin.name.lower()}" for origin, count in sorted(excused.items()))
            print(f"{row(name, chosen)}\n  patched without a relocation: {evidence or 'none'}")
    for (flag_set, arch), reason in UNBUILDABLE.items():
        if any(isinstance(subject, Cell) and subject.flag_set == flag_set for subject in subjects):
            print(f"Not built: {flag_set}/{arch}, because {reason}.")
    return not any(outcome.faults for outcome in outcomes.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN")
    parser.add_argument("--only", choices=("matrix", "libraries"))
    parser.add_argument("--shuffles", type=int, help="of each file (default: 3 in the matrix, 1 for a library)")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="build here, and reuse the objects next time")
    parser.add_argument("--without", action="append", default=[], choices=RULES, metavar="RULE",
                        help="switch off a rule of machorewrite.code.rules; may be repeated")  # fmt: skip
    parser.add_argument("--list", action="store_true", help="only print the names")
    options = parser.parse_args()

    subjects = [*(cells() if options.only != "libraries" else ()), *(libraries() if options.only != "matrix" else ())]
    matches = {pattern: {s for s in subjects if fnmatchcase(str(s), f"{pattern}*")} for pattern in options.patterns}
    if unknown := [pattern for pattern, matched in matches.items() if not matched]:
        parser.error(f"nothing matches {unknown[0]}; --list shows the names")
    subjects = [s for s in subjects if not matches or any(s in matched for matched in matches.values())]
    if options.list:
        print(*subjects, sep="\n")
        return 0
    with ExitStack() as stack:
        for rule in dict.fromkeys(options.without):
            stack.enter_context(without(rule))
        workspace = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        return 0 if report(subjects, workspace.resolve(), options.shuffles) else 1


if __name__ == "__main__":
    sys.exit(main())
