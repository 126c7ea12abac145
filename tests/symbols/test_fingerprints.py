"""An order made from one build, applied to the next."""

import random
import re
from base64 import b64encode
from pathlib import Path

import pytest

import loader
import machorewrite
from benchmarks import carry
from corpus import wild
from corpus.build import Variant
from harness import apple, image_of, link, make_fat, need, relink, run_tool, write_order
from machorewrite import RewriteError
from machorewrite.inputs.order_file import OrderFile
from reordering import CPUS, codes, each_cpu, each_linker

DATA = Path(__file__).parents[1] / "data"
COUNT = 60
HOT = [f"_f{number}" for number in range(1, COUNT, 4)]


def source(later: bool) -> str:
    """Odd functions differ only in their string, or not at all. The later build adds, edits and renames some."""
    parts, names = ['#include "system.h"\nvolatile long sink;\n'], []
    for number in range(COUNT):
        steps = random.Random(number)
        body = "".join(f"sink = sink * {steps.randrange(3, 900)} + x;" for _ in range(steps.randrange(2, 30)))
        body = {1: "sink += x;", 3: f'puts("text {number}");', 5: f'puts("text {number}");'}.get(number % 8, body)
        if later and number % 10 == 0:
            names.append(f"added{number}")
            parts.append(f'OWN void added{number}(long x) {{ {"sink ^= x >> sink;" * 9 * number} puts("new"); }}')
        names.append("renamed" if later and number == 13 else f"f{number}")
        edit = "sink -= 77;" if later and number == 21 else ""
        parts.append(f"OWN void {names[-1]}(long x) {{ {body} {edit} sink++; }}")
    calls = "".join(f"{name}({at});" for at, name in enumerate(names))
    head = '#define OWN __attribute__((noinline, visibility("hidden")))\n'
    return head + "\n".join(parts) + f'\nint main(void) {{ {calls} printf("%ld\\n", sink); }}'


@pytest.fixture(scope="module", params=CPUS)
def builds(request, tmp_path_factory):
    """Two builds, each beside a stripped copy."""
    pair = []
    for later in (False, True):
        binary = link(tmp_path_factory.mktemp("build") / "App", {"main.c": source(later)}, arch=request.param,
                      link_flags=["-no_deduplicate"])  # fmt: skip
        run_tool(apple("strip"), "-x", "-o", bare(binary), binary)
        pair.append(binary)
    return pair


def bare(binary):
    return binary.with_name("Stripped")


def made_from(binary, named, folder, names=HOT):
    listed = write_order(folder, [hex(image_of(named).symbols[name]) for name in names], "run")
    machorewrite.order(binary, listed, output=folder / "app.order")
    return folder / "app.order"


def reorder(binary, order, out, **options):
    return machorewrite.reorder(binary, order, output=out, **options)["images"][0]["slices"][0]["reorder"]


def assert_gathered(new, out, address_map):
    wanted = [image_of(new).symbols["_renamed" if name == "_f13" else name] for name in HOT]
    moved = [row["translated"] for row in machorewrite.translate(address_map, wanted, to="rewritten")["addresses"]]
    starts = image_of(out).function_starts
    assert starts[starts.index(moved[0]) :][: len(HOT)] == moved
    assert loader.run(out).stdout == loader.run(new).stdout


def test_a_stripped_order_serves_the_next_stripped_build(builds, tmp_path, out):
    old, new = builds
    order = made_from(bare(old), old, tmp_path)
    result = reorder(bare(new), order, out, address_map=tmp_path / "map", min_match=100)
    assert (result["matched_by_name"], result["matched_by_content"]) == (0, len(HOT))
    assert_gathered(new, out, tmp_path / "map")
    again = machorewrite.reorder(out, order)
    assert not again["changed"]
    assert again["images"][0]["slices"][0]["reorder"]["matched"] == len(HOT) - 1, "all but the edited one are counted"


def test_a_renamed_function_is_found_by_its_content(builds, tmp_path, out):
    old, new = builds
    result = reorder(new, made_from(old, old, tmp_path), out, address_map=tmp_path / "map")
    assert (result["matched_by_name"], result["matched_by_content"]) == (len(HOT) - 1, 1)
    assert_gathered(new, out, tmp_path / "map")


def test_the_file_may_be_saved_by_any_editor(builds, tmp_path, out):
    old, new = builds
    order = made_from(bare(old), old, tmp_path)
    reorder(bare(new), order, out)
    text = order.read_text().replace("  # ", "\t#").replace("\n", "  # mine \r\n\r\n")
    order.write_bytes(b"\xef\xbb\xbf" + text.encode())
    reorder(bare(new), order, tmp_path / "again")
    assert image_of(tmp_path / "again").function_starts == image_of(out).function_starts


@pytest.mark.parametrize("spoil", [lambda text: text + "0x100001000\n", lambda text: text.replace("fp1:", "fp2:", 1)])
def test_a_bare_address_of_another_build_is_refused(builds, spoil, tmp_path, out):
    old, new = builds
    order = made_from(bare(old), old, tmp_path)
    order.write_text(spoil(order.read_text()))
    with pytest.raises(RewriteError, match="belong to build"):
        reorder(bare(new), order, out)


def test_a_fingerprint_never_chooses_a_pin(builds, tmp_path, out):
    old, new = builds
    order = write_order(tmp_path, ["_main"], "main.order")
    with pytest.raises(RewriteError, match="belong to build"):
        reorder(new, order, out, pin=made_from(bare(old), old, tmp_path))
    with pytest.raises(RewriteError, match="pins _f13, which"):
        reorder(new, order, out, pin=made_from(old, old, tmp_path))


def test_the_order_of_another_program_matches_nothing(builds, tmp_path, out):
    old, _ = builds
    order = made_from(bare(old), old, tmp_path, [f"_f{number}" for number in range(0, COUNT, 2)])
    arch = re.search(r"fp1:(\w+)", order.read_text())[1]
    other = Variant("exceptions", arch, "ld64", "chained").path
    with pytest.raises(RewriteError, match="by name or by content"):
        reorder(other, order, out)


def test_a_function_that_is_gone_is_reported(builds, tmp_path, out):
    old, new = builds
    order = made_from(bare(new), new, tmp_path, ["_f2", "_added30", "_f40"])
    result = reorder(bare(old), order, out)
    assert codes(result["unknown"]) == {hex(image_of(new).symbols["_added30"]): "no-likeness"}
    with pytest.raises(RewriteError, match="only 2 of 3 lines"):
        reorder(bare(old), order, out, min_match=70)


def twins(names, folder, arch):
    """An object for each name, with a static `_twin` and an outlined function of a length of its own."""
    step = "add x0, x0, #{}\n" if arch == "arm64" else "addq ${}, %rax\n"
    folder.mkdir()
    sources = {"main.c": "int main(void) { return 0; }"}
    for at, name in enumerate(names):
        body = "".join(step.format(number * 7 + ord(name)) for number in range(ord(name) - 90)) + "ret\n"
        sources[f"{name}.s"] = f".p2align 2\n_twin:\n{body}_OUTLINED_FUNCTION_{at}:\n{step.format(1) * 3}{body}"
        sources[f"{name}.s"] += f".globl _{name}\n_{name}: ret\n.subsections_via_symbols\n"
    return link(folder / "App", sources, arch=arch, link_flags=["-no_deduplicate"])


@each_cpu
def test_shared_and_numbered_names_follow_their_code(arch, tmp_path, out):
    old, new = twins("abcd", tmp_path / "old", arch), twins("eabcd", tmp_path / "new", arch)

    def own(binary, name):
        image = image_of(binary)
        at = image.function_starts.index(image.symbols[name])
        return image.function_starts[at - 2 : at]

    machorewrite.order(old, write_order(tmp_path, map(hex, own(old, "_c")), "run"), output=tmp_path / "order")
    reorder(new, tmp_path / "order", out, address_map=tmp_path / "map")
    # The name's new owner is taken too.
    wanted = [own(new, "_c")[0], own(new, "_b")[1], own(new, "_c")[1]]
    moved = [row["translated"] for row in machorewrite.translate(tmp_path / "map", wanted, to="rewritten")["addresses"]]
    starts = image_of(out).function_starts
    assert starts[starts.index(moved[0]) :][:3] == moved


@each_linker
def test_linkers_read_past_the_fingerprints(linker, tmp_path):
    variant = Variant("launch", "arm64", linker, "chained")
    machorewrite.order(variant.path, output=tmp_path / "order")
    lines = [line for line in (tmp_path / "order").read_text().splitlines() if not line.startswith("#")]
    assert all(f"\n{line}\n# fp1:arm64:" in (tmp_path / "order").read_text() for line in lines)
    relinked = image_of(relink(variant, tmp_path, "-order_file", tmp_path / "order"))
    assert [relinked.symbols[line] for line in lines] == relinked.function_starts[: len(lines)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("_a\n# A\n_b\n# B", ["A", "B"]),
        ("_a\r\n\r\n# a note\r\n  #A\r\n_b", ["A", ""]),
        ("_a  # A\n_b  # at 0x10 B", ["A", "B"]),
        ("# only: _a at 0x10\n# A", ["A"]),
        ("# B\n_a\n# A\n# B", ["A"]),  # The lines above these were deleted.
        ("_a  # A\n# B", ["A"]),
        ("_a\n# _b  # B", [""]),
    ],
)
def test_a_fingerprint_belongs_to_the_line_above_it(text, expected):
    for letter in "AB":
        text = re.sub(rf"\b{letter}\b", f"fp1:arm64:{letter * 72}", text)
    assert [b64encode(line.fingerprint).decode()[:1] for line in OrderFile.parse(text, "").lines] == expected


def test_each_slice_uses_only_its_own_fingerprints(tmp_path, out):
    arm, intel = (Variant("launch", arch, "ld64", "chained").path for arch in CPUS)
    machorewrite.order(arm, output=tmp_path / "order")
    (tmp_path / "order").write_text((tmp_path / "order").read_text().replace("\n_main\n", "\n_lost\n"))
    slices = machorewrite.reorder(make_fat(tmp_path / "fat", arm, intel), tmp_path / "order", output=out)
    found = {piece["arch"]: piece["reorder"]["matched_by_content"] for piece in slices["images"][0]["slices"]}
    assert found == {"arm64": 1, "x86_64": 0}


@each_cpu
def test_format_1_is_still_what_is_written(arch, tmp_path):
    machorewrite.order(Variant("objc", arch, "ld64", "chained").path, output=tmp_path / "order")
    stored = set(re.findall(r"fp1:\S+", (DATA / f"fingerprints-1-{arch}.order").read_text()))
    assert len(stored) > 3
    assert stored <= set(re.findall(r"fp1:\S+", (tmp_path / "order").read_text()))


def test_an_order_without_fingerprints_still_works(tmp_path, out):
    result = reorder(Variant("launch", "arm64", "ld64", "chained").path, DATA / "names-only.order", out)
    assert result["matched_by_name"] == result["lines"] > 10


@pytest.mark.wild
@pytest.mark.parametrize("strip", [False, True])
@pytest.mark.parametrize(("old", "new", "arch"), carry.PAIRS)
def test_real_releases(old, new, arch, strip, tmp_path):
    need(carry.STRIP, "llvm-nm-19")
    outcome = carry.carry(wild.fetch(old), wild.fetch(new), arch, strip, tmp_path)
    assert outcome.gathered >= (0.9 if strip else 0.98)
