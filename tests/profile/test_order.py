"""`order` on traces and lists: what it accepts, how it merges, and whether its output serves a later build."""

import json
import struct
from pathlib import Path

import pytest
from click.testing import CliRunner

import loader
import machorewrite
from corpus.build import Variant
from harness import (
    LAUNCH,
    LAUNCH_ORDER,
    apple,
    command_offset,
    each,
    image_of,
    link,
    make_fat,
    patched,
    relink,
    run,
    run_tool,
    uuid_of,
    write_order,
)
from harness.files import LC_UUID
from machorewrite import RewriteError
from machorewrite.cli.group import commands
from reordering import CPUS, each_linker
from tracing import entries_of, instrument, order, run_traced, without_fingerprints, write_trace

APP = LAUNCH.path
OTHER_CPU = Variant("launch", "x86_64", "ld64", "opcodes").path
SYMBOLS = image_of(APP).symbols
A, B, C, D, E = entries_of(LAUNCH_ORDER)[-5:]


def traces(folder: Path, *runs: list[str]) -> list[Path]:
    return [write_trace(folder / f"{index}.trace", APP, names) for index, names in enumerate(runs)]


@each("launch", linker="ld64", form="chained")
def test_the_three_commands_close_the_loop(variant: Variant, tmp_path: Path, out: Path) -> None:
    def cli(*words: object) -> str:
        result = CliRunner().invoke(commands, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    assert "record their first call" in cli("instrument", variant.path, "-o", tmp_path / "traced")
    folder, file = run_traced(tmp_path / "traced")[1].parent, tmp_path / "app.order"
    assert "from 1 trace" in cli("order", variant.path, folder, "-o", file)
    assert not json.loads(cli("order", variant.path, folder, "-o", file, "--json"))["estimated"]
    cli("reorder", variant.path, "--order", file, "-o", out)
    before, after, symbols = run(variant, variant.path), run(variant, out), image_of(variant.path).symbols
    assert [symbols[name] for name in entries_of(file)] == before.calls
    assert after.stdout == before.stdout
    assert len(after.pages) <= 2 < len(before.pages)


@each("objc", linker="ld64", form="opcodes")
def test_ld64_follows_the_output(variant: Variant, tmp_path: Path, out: Path) -> None:
    instrument(variant.path, out)
    names = order(variant.path, run_traced(out)[1], output=tmp_path / "app.order")
    relinked = image_of(relink(variant, tmp_path, "-order_file", tmp_path / "app.order"))
    assert [relinked.symbols[name] for name in names] == relinked.function_starts[: len(names)]


def test_format_1_keeps_opening(tmp_path: Path, out: Path) -> None:
    """The file lists offsets 0x1000, 0x1004, 0x1008 and 0x100c, with the numbers 7, 0, 1 and 3."""
    code = ".text\n.p2align 12\n.globl _main\n" + "".join(f"_{name}: ret\n" for name in ("main", "b", "c", "d"))
    program = link(tmp_path / "program", {"main.s": code}, linker="lld")
    assert image_of(program).symbols["_main"] == 0x100001000
    data = program.read_bytes()
    program.write_bytes(patched(data, command_offset(data, LC_UUID) + 8, bytes(range(0x10, 0x20))))
    assert order(program, Path(__file__).parents[1] / "data" / "format-1.trace", output=out) == ["_c", "_d", "_main"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: patched(data, 16, b"another"), "another build"),
        (lambda data: data[:-3], "not a whole trace"),
        (lambda data: data[:-8], "not a whole trace"),
        (lambda data: data[:10], "not a whole trace"),
        (lambda data: data[:4], "nothing in 0.trace is one of its functions"),
        (lambda data: b"", "is empty"),
        (lambda data: patched(data, 8, struct.pack("<I", 3)), "format 3 trace.*Upgrade"),
        (lambda data: patched(data, 32, struct.pack("<I", 2)), "no function starts"),
        (lambda data: patched(patched(data, 36, bytes(4)), 44, bytes(4)), "none of the traces has a function"),
    ],
)
def test_a_bad_trace_is_refused(damage: object, message: str, tmp_path: Path, out: Path) -> None:
    [trace] = traces(tmp_path, [A, B])
    trace.write_bytes(damage(trace.read_bytes()))
    with pytest.raises(RewriteError, match=message):
        order(APP, trace, output=out)
    assert not out.exists()


def test_a_folder_may_hold_the_traces_of_other_images(tmp_path: Path, out: Path) -> None:
    [own] = traces(tmp_path, [B, A])
    other = write_trace(tmp_path / "Kit.trace", OTHER_CPU, [C])
    (tmp_path / "Cut.trace").write_bytes(other.read_bytes()[:-3])
    (tmp_path / "._0.trace").write_bytes(b"\0\5\26\7")
    assert order(APP, tmp_path, output=out, strict=True) == [B, A]
    with pytest.raises(RewriteError, match=r"Kit\.trace is from another build"):
        order(APP, tmp_path, other, output=out)
    own.unlink()
    with pytest.raises(RewriteError, match=r"every trace in .* another build"):
        order(APP, tmp_path, output=out)


def test_mistaken_arguments_are_refused(tmp_path: Path, out: Path) -> None:
    [trace], empty = traces(tmp_path, [A]), tmp_path / "empty"
    empty.mkdir()
    instrument(APP, tmp_path / "traced")
    for binary, given, options, message in [
        (tmp_path / "traced", trace, {}, "it is instrumented"),
        (APP, empty, {}, "holds no .trace file"),
        (APP, trace, {"output": trace}, "would change the input"),
        (APP, trace, {"roots": [A]}, "--root is for the static estimate"),
        (APP, trace, {"until": "_mian"}, "Did you mean _main"),
        (APP, trace, {"until": hex(SYMBOLS[A] + 4)}, "no function starts"),
    ]:
        with pytest.raises(RewriteError, match=message):
            order(binary, given, **{"output": out} | options)


def test_what_runs_early_in_most_traces_comes_first(tmp_path: Path, out: Path) -> None:
    runs = traces(tmp_path, [E, D, C, B, A], [A, B, C], [A, B, C, D], [])
    assert order(APP, *runs, output=out) == [A, B, C, D, E]
    assert order(APP, *reversed(runs), output=out) == [A, B, C, D, E]


def test_until_cuts_each_trace(tmp_path: Path, out: Path) -> None:
    runs = traces(tmp_path, [A, B, C, D], [A, C, B, E], [D])
    assert sorted(order(APP, *runs[:2], output=out, until=C)) == sorted([A, B, C])
    assert order(APP, runs[1], output=out, until=hex(SYMBOLS[C])) == [A, C]
    [warning] = machorewrite.order(APP, runs, output=out, until=C)["warnings"]
    assert "missing from 1 of 3 runs" in warning
    assert D in entries_of(out)


@pytest.mark.parametrize(
    "spell",
    [
        lambda name: name,
        lambda name: f"  {name[1:]}\t\r",
        lambda name: f"\ufeff{name}  # seen\n\n{name}",
        lambda name: hex(SYMBOLS[name]),
        lambda name: hex(SYMBOLS[name] + 8),
        lambda name: hex(SYMBOLS[name] - 0x100000000),
        lambda name: f"{SYMBOLS[name]:016x} T {name}",
        lambda name: f"{SYMBOLS[name]:X}",
        lambda name: f"{SYMBOLS[name]:#x} {name}",
    ],
    ids=["names", "dladdr", "untidy", "addresses", "inside", "offsets", "nm", "bare", "both"],
)
def test_plain_lists(spell: object, tmp_path: Path, out: Path) -> None:
    assert order(APP, write_order(tmp_path, map(spell, [C, A, C, B])), output=out, strict=True) == [C, A, B]


def test_a_list_merges_with_traces_and_its_strangers_are_counted(tmp_path: Path, out: Path) -> None:
    listed = write_order(tmp_path, [A, "_gone", "0xffffffffffff", "ffffffffffffffff", B])
    [warning] = machorewrite.order(APP, [listed, *traces(tmp_path, [A, B, C])], output=out)["warnings"]
    assert "left out 3 lines" in warning
    assert entries_of(out) == [A, B, C]


def namesakes(folder: Path, count: int, padding: int = 0, **options: object) -> Path:
    """`count` static functions called `_twin`, with `_main` and `_last`."""
    twin = ".text\n.p2align 4\n_twin: nop\nret\n.subsections_via_symbols\n"
    sources = {"main.s": ".text\n.globl _main\n_main: ret\n.subsections_via_symbols\n", "twin.s": twin}
    sources["last.s"] = twin.replace("_twin", "_last")
    if padding:  # Linkers lay code out from either end, so it takes both to be sure that the twins move.
        sources["main.s"] = sources["main.s"].replace("ret", "nop\n" * padding + "ret") + f".const\n.space {padding}\n"
    folder.mkdir(exist_ok=True)
    flags = [*[folder / "twin.o"] * (count - 1), *options.pop("link_flags", [])]
    return link(folder / "program", sources, link_flags=flags, **options)


def listed_by_reorder(binary: Path, file: Path) -> int:
    """How many functions end up before `_main`, when it is listed last."""
    output = binary.with_name("reordered")
    machorewrite.reorder(binary, file, output=output)
    image = image_of(output)
    return image.function_starts.index(image.symbols["_main"])


@pytest.mark.parametrize(
    ("arch", "count", "line", "later"), [("x86_64", 3, "_twin  # at %#x", 3), ("arm64", 20, "# only: _twin at %#x", 0)]
)
def test_a_shared_name_is_exact_now_and_harmless_later(
    arch: str, count: int, line: str, later: int, tmp_path: Path, out: Path
) -> None:
    program = namesakes(tmp_path, count, arch=arch)
    twin = image_of(program).function_starts[-1]
    order(program, write_trace(tmp_path / "t.trace", program, [twin, "_main"]), output=out)
    out.write_text(without_fingerprints(out))
    assert out.read_text().splitlines()[-2:] == [line % twin, "_main"]
    assert listed_by_reorder(program, out) == 1
    assert listed_by_reorder(namesakes(tmp_path / "next", count, 2000, arch=arch), out) == later


@each_linker
def test_linkers_read_hints_prefixes_and_addresses(linker: str, tmp_path: Path, out: Path) -> None:
    thin = [namesakes(tmp_path / arch, 2, arch=arch, linker=linker) for arch in CPUS]
    runs = [write_trace(path.with_name("t.trace"), path, ["_last", "_twin", "_main"]) for path in thin]
    assert "  # at 0x" in order(make_fat(tmp_path / "fat", *thin), *runs, output=out)[1]
    out.write_text(out.read_text() + "arm64:0x100003f00\n")
    image = image_of(namesakes(tmp_path / "next", 1, linker=linker, link_flags=["-order_file", out]))
    assert image.symbols["_last"] < image.symbols["_twin"] < image.symbols["_main"]


def test_a_stripped_binary_gets_addresses_tied_to_its_build(tmp_path: Path, out: Path) -> None:
    program, stripped = namesakes(tmp_path, 1, link_flags=["-map", tmp_path / "map"]), tmp_path / "stripped"
    run_tool(apple("strip"), "-x", program, "-o", stripped)
    trace = write_trace(tmp_path / "t.trace", program, ["_last", "_main"])
    assert order(stripped, trace, output=out, maps=[tmp_path / "map"]) == ["_last", "_main"]
    assert order(stripped, trace, output=out) == [hex(image_of(program).symbols["_last"]), "_main"]
    assert f"# uuid: {str(uuid_of(program)).upper()}" in out.read_text()
    out.write_text(without_fingerprints(out))
    with pytest.raises(RewriteError, match="belong to build"):
        machorewrite.reorder(namesakes(tmp_path / "next", 1, 8), out)


def test_fat_files(tmp_path: Path, out: Path) -> None:
    fat, traced = make_fat(tmp_path / "fat", APP, OTHER_CPU), tmp_path / "traced"
    instrument(fat, traced)
    runs, names = [run_traced(traced, arch=arch)[1] for arch in CPUS], entries_of(LAUNCH_ORDER)
    # One slice's names serve the other.
    assert order(fat, runs[0], output=out) == order(fat, *runs, output=out, archs=["arm64"]) == names
    with pytest.raises(RewriteError, match="none of the traces has a function of its x86_64 code"):
        order(fat, runs[0], output=out, archs=["x86_64"])
    with pytest.raises(RewriteError, match="several slices"):
        order(fat, *runs, output=out, until=hex(SYMBOLS[A]))
    assert order(fat, *runs, output=out) == [f"{arch}:{name}" for arch in CPUS for name in names]
    machorewrite.reorder(fat, out)
    assert all(len(loader.run(fat, arch=arch).pages) <= 2 for arch in CPUS)
