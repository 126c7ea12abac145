"""How many links from real apps and frameworks to embedded libraries can be lazy, and what blocks the rest.

    python -m benchmarks.lazy [NAME...]

By default: every bundle and folder in corpus/wild.json, and each framework that is not in one of those. arm64 only.
Each link that can be lazy is then made so, in its image alone, and verified.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import machorewrite
from corpus import wild
from machorewrite.bundle.contents import Contents
from machorewrite.bundle.lazy.effects import Effects
from machorewrite.bundle.lazy.jobs import scope_of_binary, scope_of_bundle
from machorewrite.bundle.lazy.naming import is_essential, short_name
from machorewrite.bundle.lazy.plan import link_for
from machorewrite.bundle.lazy.process import Edge, Process
from machorewrite.bundle.tree import Folder
from machorewrite.passes.lazy.links import uses_by_name

ARCH = "arm64"
FRAMEWORKS = ("appinvoke-ios", "expo-core-ios", "expo-image-sim", "tnswidgets-catalyst")


def links(path: Path) -> Iterator[tuple[Process, Edge]]:
    if path.is_dir():
        scope = scope_of_bundle(tree := Folder(path), Contents.of(tree))
    else:
        scope = scope_of_binary(path, path.read_bytes(), path.name)
    files, seen = scope.files(ARCH), set()
    for main in sorted(filter(files.member, scope.editable), key=lambda it: not files.member(it).image.is_executable):
        process = Process(files, main)
        for edge in process.edges(process.launch.loaded):
            if edge not in seen and edge[1].startswith("@") and not is_essential(edge[1]):
                seen.add(edge)
                yield process, edge


def judged(process: Process, edge: Edge) -> tuple[int, Counter]:
    """Its imports, and its blockers by code: the image's own, and those of the library leaving the launch."""
    (uses,) = uses_by_name(process[edge[0]].image, [link_for(process, edge)]).values()
    blockers = {blocker for use in uses for blocker in use.blockers}
    blockers |= {each.blocker for each in Effects(process, process.edges_to([process.library(edge)])).obstacles()}
    return sum(len(use.imports) for use in uses), Counter(blocker.code for blocker in blockers)


def rewritten(binary: Path, library: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        try:
            machorewrite.lazy(binary, library, archs=[ARCH], output=Path(folder, "out"), verify=True)
        except machorewrite.RewriteError as error:
            print(error, file=sys.stderr)
            return "failed"
    return "verified"


def main(names: list[str]) -> int:
    usual = [entry.name for entry in wild.entries().values() if entry.is_bundle]
    outcomes, causes = Counter(), Counter()
    print("| Image | Library | At hand | Imports | Outcome |\n" + "|---" * 5 + "|")
    for path in map(wild.fetch, names or [*usual, *FRAMEWORKS]):
        for process, edge in links(path):
            imports, blockers = judged(process, edge)
            outcome = "blocked" if blockers else rewritten(path / edge[0] if path.is_dir() else path, edge[1])
            outcomes[outcome] += 1
            causes.update(blockers.keys())
            detail = ", ".join(f"{code} ({count})" for code, count in blockers.most_common()) or outcome
            at_hand = "yes" if edge in process.whole.found else "no"
            print(f"| {short_name(edge[0])} | {short_name(edge[1])} | {at_hand} | {imports} | {detail} |", flush=True)
    print(f"\n{outcomes['verified']} of {outcomes.total()} links can be lazy. {outcomes['failed']} failed.")
    print("Links blocked by each cause:", ", ".join(f"{code} {count}" for code, count in causes.most_common()))
    return int(bool(outcomes["failed"]))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
