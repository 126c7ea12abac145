"""The analysis against the relocations of the objects that were linked. `python -m benchmarks.truth` runs it all."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from corpus import build
from harness import need
from machorewrite.analysis import survey as analysis
from machorewrite.analysis.pins import FREE
from machorewrite.code.references import Role
from machorewrite.layout import arrange
from machorewrite.metadata.interface import Fields
from switching import without
from truth import building, libraries
from truth.building import Cell, Link, build_cell
from truth.derive import derive
from truth.linked import Form, Linked
from truth.shuffle import Shuffled
from truth.trial import Outcome, try_link

QUICK = [
    "O2/arm64/ld64/assembly",
    "O2/x86_64/lld/assembly",
    "outliner/arm64/lld/compiled",
    "thin-lto/x86_64/ld64/compiled",
    "cfi-icall/arm64/lld/compiled",
    "function/x86_64/lld/compiled",
    "relative-vtables/arm64/ld64/compiled",
    "unflagged-section/arm64/ld64/compiled",
    "folded/x86_64/lld/compiled",
]
PLAIN = ["O2/arm64/lld/compiled", "O2/x86_64/ld64/compiled"]

Built = Callable[[str], Link]


@pytest.fixture(scope="module")
def built(tmp_path_factory: pytest.TempPathFactory) -> Built:
    need(*building.TOOLS)
    workspace = tmp_path_factory.mktemp("matrix")
    return cache(lambda name: build_cell(Cell(*name.split("/")), workspace))


@pytest.mark.parametrize("name", QUICK)
def test_cell_has_no_fault(built: Built, name: str) -> None:
    outcome = try_link(built(name), shuffles=2, executes=True)
    assert outcome.faults == []
    assert outcome.comparison.at_stake > outcome.functions > 100


@pytest.mark.wild
@pytest.mark.parametrize("library", libraries.libraries(), ids=str)
def test_library_has_no_fault(library: libraries.Library, tmp_path: Path) -> None:
    need(*libraries.TOOLS)
    outcome = try_link(libraries.link_library(library, tmp_path), shuffles=1, executes=False)
    assert outcome.faults == []
    assert outcome.comparison.at_stake > outcome.functions > 500


def test_the_truth_is_derived_without_machorewrite() -> None:
    script = "import sys, truth.derive; print([name for name in sys.modules if name.startswith('machorewrite')])"
    finished = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert finished.stdout == "[]\n", finished.stderr


@pytest.mark.parametrize(
    ("name", "rule", "kind"),
    [
        ("O2/arm64/lld/assembly", "entered_padding", "missed: ADJACENT"),
        ("O2/x86_64/lld/assembly", "fall_through", "missed: ADJACENT"),
        ("O2/arm64/lld/compiled", "stray_pointer", "invented: follows the wrong thing: POINTER"),
        ("xray/arm64/lld/compiled", "offset_in_custom_section", "missed: INT64"),
    ],
)
def test_a_rule_that_is_switched_off_leaves_faults(built: Built, name: str, rule: str, kind: str) -> None:
    link = built(name)
    assert try_link(link, shuffles=0, executes=False).faults == []
    with without(rule):
        assert any(fault.startswith(kind) for fault in try_link(link, shuffles=0, executes=False).faults)


def spoiled(link: Link, spoil: Callable[[analysis.Analysis], analysis.Analysis], shuffles: int = 1) -> Outcome:
    """The outcome when both the comparison and the rewriter get an analysis with a planted fault."""
    genuine = analysis.analyse
    with pytest.MonkeyPatch.context() as patch:
        for module in (analysis, arrange):
            patch.setattr(module, "analyse", lambda *arguments: spoil(genuine(*arguments)))
        return try_link(link, shuffles, executes=shuffles > 0)


def reports(outcome: Outcome, kind: str, site: int) -> bool:
    return any(kind in fault and f"{site:#x}" in fault for fault in outcome.faults)


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize("role", [Role.BRANCH, Role.ADDRESS], ids=["branch", "address"])
def test_a_dropped_reference_is_missed(built: Built, name: str, role: int) -> None:
    link, dropped = built(name), []

    def drop(found: analysis.Analysis) -> analysis.Analysis:
        references, is_free = found.references, np.append(found.pins.body == FREE, False)
        is_wanted = (references.role == role) & is_free[found.reached] & (found.reached != references.source)
        dropped.append(int(references.site[is_wanted][0]))
        kept = references.site != dropped[-1]
        return replace(found, references=references[kept], reached=found.reached[kept])

    outcome = spoiled(link, drop)
    assert reports(outcome, "missed", dropped[0])
    assert reports(outcome, "stale", dropped[0])
    if role == Role.BRANCH:  # The first call is in `main`, so it surely runs.
        assert any(fault.startswith(("shuffled-0 prints", "shuffled-0 crashes")) for fault in outcome.faults)


@pytest.mark.parametrize("name", PLAIN)
def test_a_field_in_place_of_an_instruction_is_invented(built: Built, name: str) -> None:
    link = built(name)
    symbols = Linked(link.binary).image.symbols
    site, target = np.array([symbols["_twin_one"]]), np.array([symbols["_mix"]])
    invented = SimpleNamespace(fields=[Fields(site, target)])
    outcome = spoiled(link, lambda found: replace(found, metadata=[*found.metadata, invented]), shuffles=0)
    assert reports(outcome, "invented: no reference", site[0])


@pytest.mark.parametrize("name", PLAIN)
def test_a_changed_byte_of_a_moved_function_is_reported(built: Built, name: str) -> None:
    link = built(name)
    truth = derive(link.binary, link.map, link.inputs, {})
    site = truth.linked.image.symbols["_mix"]
    shuffled = Shuffled(link.binary, truth.linked.image.function_starts, seed=0)
    data = bytearray(shuffled.path.read_bytes())
    data[shuffled.now(site) - truth.linked.image.base] ^= 1
    shuffled.path.write_bytes(data)
    assert any(f"yet changed: {site:#x}" in fault for fault in shuffled.faults(truth))


@pytest.mark.parametrize("name", PLAIN)
def test_following_another_function_is_invented(built: Built, name: str) -> None:
    link = built(name)
    symbols = Linked(link.binary).image.symbols

    def misdirect(found: analysis.Analysis) -> analysis.Analysis:
        right, wrong = found.functions.index(np.array([symbols["_twin_one"], symbols["_mix"]]))
        return replace(found, reached=np.where(found.reached == right, wrong, found.reached))

    assert reports(spoiled(link, misdirect, shuffles=0), "follows the wrong thing", symbols["_twin_one"])


@pytest.mark.parametrize("arch", build.ARCHITECTURES)
def test_what_the_assembler_resolved_is_missed_without_pins_and_glue(built: Built, arch: str) -> None:
    link = built(f"O2/{arch}/lld/assembly")
    symbols = Linked(link.binary).image.symbols

    def loosen(found: analysis.Analysis) -> analysis.Analysis:
        found.pins.body[found.functions.movable] = found.pins.entry[found.functions.movable] = FREE
        found.pins.glued[:] = False
        return found

    missed = spoiled(link, loosen, shuffles=0).comparison.missed
    run_into = {reference.meaning for reference in missed if reference.form == Form.ADJACENT}
    assert {symbols["_fallen_into"], symbols["_after_padding"]} <= run_into
    assert symbols["_constant_in_code"] not in run_into


@pytest.mark.parametrize("name", PLAIN)
def test_an_object_that_is_not_given_leaves_a_gap(built: Built, name: str) -> None:
    link = built(name)
    assert derive(link.binary, link.map, link.inputs, {}).gaps == []
    gaps = derive(link.binary, link.map, [path for path in link.inputs if path.name != "pointers.o"], {}).gaps
    assert any("accounts for the code" in gap for gap in gaps)
    assert any("accounts for the pointer" in gap for gap in gaps)
