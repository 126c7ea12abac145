"""Functions really move, to where the order says, and the program cannot tell."""

import random
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

import loader
import machorewrite
from corpus import build
from corpus.build import Variant
from harness import LAUNCH, LAUNCH_ORDER, copy_of, each, image_of, make_fat, relink, run, uuid_of, write_order
from machorewrite.passes.reorder.result import ReorderResult

CPUS = ("arm64", "x86_64")
LAUNCH_NAMES = [line for line in LAUNCH_ORDER.read_text().splitlines() if not line.startswith("#")]
EVERY_FEATURE_OUTPUT = (build.EXPECTED / "launch-all.txt").read_text()


def reorder(binary: Path, order: Path, output: Path | None = None, pin: Path | None = None) -> ReorderResult:
    return machorewrite.reorder(binary, order, output=output, pin=pin)["images"][0]["slices"][0]["reorder"]


def functions_of(path: Path) -> dict[str, int]:
    image = image_of(path)
    starts = set(image.function_starts)
    return {name: address for name, address in sorted(image.symbols.items()) if address in starts}


def shuffle(binary: Path, seed: int, output: Path) -> Path:
    """Lists all of the functions, or a half or a third of them, in a random order."""
    names = list(functions_of(binary))
    chosen = random.Random(seed).sample(names, min(len(names), max(len(names) // (seed % 3 + 1), 10)))
    reorder(binary, write_order(output.parent, chosen), output)
    assert functions_of(output) != functions_of(binary)
    return output


@each("launch", arch=CPUS)
def test_launch_touches_fewer_pages_and_runs_the_same(variant: Variant, out: Path) -> None:
    result = reorder(variant.path, LAUNCH_ORDER, out)
    before, after = run(variant, variant.path), run(variant, out)
    assert after.stdout == variant.expected_output
    assert run(variant, out, "all").stdout == EVERY_FEATURE_OUTPUT
    assert len(after.pages) == 1 < len(before.pages)
    assert (result["pages_before"], result["pages_after"]) == (len(before.pages), len(after.pages))


@each("launch", arch=CPUS)
def test_listed_functions_are_together_and_in_order(variant: Variant, out: Path) -> None:
    result = reorder(variant.path, LAUNCH_ORDER, out)
    assert result["matched"] == len(LAUNCH_NAMES)
    assert result["unknown"] == result["pinned"] == result["not_honoured"] == []
    functions = functions_of(out)
    layout = sorted(functions, key=functions.__getitem__)
    assert layout[layout.index(LAUNCH_NAMES[0]) :][: len(LAUNCH_NAMES)] == LAUNCH_NAMES
    assert run(variant, out).calls == [functions[name] for name in LAUNCH_NAMES]


@each("launch", arch=CPUS, form="chained")
@pytest.mark.sweep(3)
def test_as_few_pages_as_the_linker_gets_from_the_same_file(variant: Variant, out: Path) -> None:
    relinked = relink(variant, out.parent, "-order_file", LAUNCH_ORDER)
    reorder(variant.path, LAUNCH_ORDER, out)
    assert len(run(variant, out).pages) <= len(run(variant, relinked).pages)


@each("launch", arch=CPUS)
def test_code_moves_within_its_section(variant: Variant, out: Path) -> None:
    reorder(variant.path, LAUNCH_ORDER, out)
    before, after = image_of(variant.path), image_of(out)
    old, new = before.section("__text"), after.section("__text")
    assert new.address + new.size == old.address + old.size
    # The last x86_64 function has no padding, and needs some once it is no longer last.
    assert new.size - old.size <= (32 if variant.arch == "x86_64" else 0)
    assert [(s.address, s.offset) for s in after.segments] == [(s.address, s.offset) for s in before.segments]


@each("launch", arch=CPUS)
def test_exports_follow_their_functions(variant: Variant, out: Path) -> None:
    before, after = image_of(variant.path), image_of(shuffle(variant.path, 0, out))
    exported = [name for name in before.symbols if before.export(name)]
    assert len(exported) > 256
    assert [after.export(name) for name in exported] == [
        replace(before.export(name), address=after.symbols[name]) for name in exported
    ]


@each(arch=CPUS)
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.sweep(5)
def test_random_order_runs_the_same(variant: Variant, seed: int, tmp_path: Path) -> None:
    program = shuffle(variant.path, seed, tmp_path / "program")
    libraries = [shuffle(library.path, seed, tmp_path / library.program) for library in variant.libraries]
    if variant.program == "launch":
        assert run(variant, program, "all").stdout == EVERY_FEATURE_OUTPUT
    else:
        assert run(variant, program, libraries=libraries).stdout == variant.expected_output


@each(arch=CPUS)
@pytest.mark.sweep(3)
def test_reordered_output_can_be_reordered_again(variant: Variant, tmp_path: Path) -> None:
    program = variant.path
    for seed in (10, 11, 12):
        program = shuffle(program, seed, tmp_path / str(seed))
    assert run(variant, program).stdout == variant.expected_output


@each("launch", arch=CPUS)
def test_every_pass_at_once(variant: Variant, out: Path) -> None:
    to = "chained" if variant.form == "opcodes" else "opcodes"
    machorewrite.apply(variant.path, to=to, order=LAUNCH_ORDER, tasks=["_task_one"], output=out)
    assert run(variant, out, "all").stdout == EVERY_FEATURE_OUTPUT.replace("services", "task one\nservices")
    assert not machorewrite.apply(out, to=to, order=LAUNCH_ORDER, tasks=["_task_one"])["changed"]


def test_fat_file(out: Path) -> None:
    make_fat(out, replace(LAUNCH, arch="x86_64").path, LAUNCH.path)
    machorewrite.reorder(out, LAUNCH_ORDER, archs=CPUS)
    for arch in build.ARCHITECTURES:
        result = loader.run(out, arch=arch)
        assert result.stdout == LAUNCH.expected_output
        assert (len(result.pages) == 1) == (arch in CPUS)


@each("launch", arch=CPUS, linker="ld64", form="chained")
def test_pinned_function_stays_and_is_reported(variant: Variant, out: Path) -> None:
    result = reorder(variant.path, LAUNCH_ORDER, out, pin=write_order(out.parent, ["_settings_load"]))
    assert [note["line"] for note in result["pinned"]] == ["_settings_load"]
    assert functions_of(out)["_settings_load"] == functions_of(variant.path)["_settings_load"]
    assert run(variant, out).stdout == variant.expected_output


@each("launch", arch=CPUS, linker="ld64", form="chained")
def test_each_layout_has_its_own_uuid(variant: Variant, tmp_path: Path) -> None:
    first, again, other = (shuffle(variant.path, seed, tmp_path / str(n)) for n, seed in enumerate((1, 1, 2)))
    assert first.read_bytes() == again.read_bytes()
    assert len({uuid_of(variant.path), uuid_of(first), uuid_of(other)}) == 3


@each("launch", arch=CPUS, form="chained")
@pytest.mark.parametrize("by_address", [False, True], ids=["names", "addresses"])
def test_repeating_an_order_changes_nothing(variant: Variant, by_address: bool, out: Path) -> None:
    order = write_order(out.parent, map(hex, run(variant, variant.path).calls)) if by_address else LAUNCH_ORDER
    assert not reorder(variant.path, order, out)["already_applied"]
    once = out.read_bytes()
    assert reorder(out, order)["already_applied"]
    assert out.read_bytes() == once


def test_addresses_are_refused_after_code_has_moved_unless_they_name_the_build(out: Path) -> None:
    reorder(LAUNCH.path, LAUNCH_ORDER, out)
    before, functions = out.read_bytes(), functions_of(out)
    addresses = [hex(functions[name]) for name in reversed(LAUNCH_NAMES)]
    for heading, message in [("", "may be stale"), (f"# uuid: {uuid_of(LAUNCH.path)}", "belong to build")]:
        with pytest.raises(machorewrite.RewriteError, match=message):
            reorder(out, write_order(out.parent, [heading, *addresses]))
        assert out.read_bytes() == before

    reorder(out, write_order(out.parent, [f"# uuid: {uuid_of(out)}", *addresses]))
    assert sorted(LAUNCH_NAMES, key=functions_of(out).__getitem__) == LAUNCH_NAMES[::-1]


def test_addresses_from_another_build_are_refused(tmp_path: Path) -> None:
    other = replace(LAUNCH, linker="lld")
    with pytest.raises(machorewrite.RewriteError, match="another build"):
        reorder(copy_of(LAUNCH, tmp_path), write_order(tmp_path, map(hex, run(other, other.path).calls)))


@pytest.mark.parametrize(
    ("lines", "message"),
    [(["_absent", "_gone"], "nothing in app.order matches"), (["_salt"], "nothing in"), (["# no"], "lists nothing")],
    ids=["unknown", "data", "empty"],
)
def test_order_that_matches_nothing_is_an_error(lines: list[str], message: str, tmp_path: Path) -> None:
    binary = copy_of(LAUNCH, tmp_path)
    with pytest.raises(machorewrite.RewriteError, match=message):
        reorder(binary, write_order(tmp_path, lines))
    assert binary.read_bytes() == LAUNCH.path.read_bytes()


@pytest.mark.parametrize(("percent", "passes"), [(75, True), (75.1, False)])
def test_minimum_match(percent: float, passes: bool, out: Path) -> None:
    order = write_order(out.parent, [*LAUNCH_NAMES[:3], "_renamed", "x86_64:_elsewhere"])
    with nullcontext() if passes else pytest.raises(machorewrite.RewriteError, match="only 3 of 4 lines"):
        machorewrite.reorder(LAUNCH.path, order, output=out, min_match=percent)
    assert out.exists() == passes


def test_pin_that_names_no_function_is_an_error(out: Path) -> None:
    with pytest.raises(machorewrite.RewriteError, match="pins _misspelt"):
        reorder(LAUNCH.path, LAUNCH_ORDER, out, pin=write_order(out.parent, ["_settings_load", "_misspelt"]))
    assert not out.exists()


@each("assembly", "exceptions", "fixups", "objc", arch=CPUS, form="chained")
@pytest.mark.sweep(3)
def test_small_programs_touch_at_most_one_page_more_than_relinked(variant: Variant, out: Path) -> None:
    names = {address: name for name, address in functions_of(variant.path).items()}
    order = write_order(out.parent, [names[call] for call in run(variant, variant.path).calls if call in names])
    relinked = relink(variant, out.parent, "-order_file", order)
    reorder(variant.path, order, out)
    after = run(variant, out)
    assert after.stdout == variant.expected_output
    assert len(after.pages) <= len(run(variant, relinked).pages) + 1


@each("objc", arch=CPUS, form="chained")
def test_methods_move_with_no_branch_left_behind(variant: Variant, out: Path) -> None:
    before = functions_of(variant.path)
    methods = sorted((name for name in before if name[0] in "+-"), key=before.__getitem__, reverse=True)
    result = reorder(variant.path, write_order(out.parent, methods), out)
    assert (result["matched"], result["pinned"], result["branches_left"]) == (len(methods), [], 0)
    assert "-[Square(Scaling) areaScaledBy:plus:]" in methods
    assert sorted(methods, key=functions_of(out).__getitem__) == methods
    assert run(variant, out).stdout == variant.expected_output
