"""Order files as people and their tools save them. Each is judged by where the functions end up."""

from dataclasses import replace
from pathlib import Path

import pytest

import loader
import machorewrite
from harness import LAUNCH, image_of, link, make_fat, write_order
from machorewrite.passes.reorder.result import ReorderResult

NAMES = ["_window_draw", "_cache_open", "_maps_configure"]
ADDRESSES = [image_of(LAUNCH.path).symbols[name] for name in NAMES]
SPELLINGS = {
    "plain": "_window_draw\n_cache_open\n_maps_configure\n",
    "crlf": "_window_draw\r\n_cache_open\r\n_maps_configure\r\n",
    "cr": "_window_draw\r_cache_open\r_maps_configure\r",
    "bom": "\ufeff_window_draw\n_cache_open\n_maps_configure\n",
    "joined-boms": "\ufeff_window_draw\r\n\ufeff_cache_open\r\n_maps_configure\r\n",
    "no-final-newline": "_window_draw\n_cache_open\n_maps_configure",
    "blanks": "\n  _window_draw \n\n\t_cache_open\t\n_maps_configure\n\n",
    "comments": "# launch, café\n_window_draw # first\n#_feed_load\n_cache_open#second\n_maps_configure\n",
    "no-underscore": "window_draw\n_cache_open\nmaps_configure\n",
    "duplicates": "_window_draw\n_cache_open\n_window_draw\n_maps_configure\n_cache_open\n",
    "arch": "x86_64:_maps_configure\narm64:_window_draw\nx86_64:_feed_load\narm64: _cache_open\n_maps_configure\n",
    "object": "launch.o:_window_draw\narm64:launch.o:_cache_open\nlibapp.a(launch.o):_maps_configure\n",
    "llvm-suffix": "_window_draw.llvm.123\n_cache_open.llvm.4567890123456789\n_maps_configure\n",
    "remaining": "_window_draw\n_cache_open\n_maps_configure\n# begin remaining symbols\n_feed_load\n_absent\n",
    "addresses": "{:#x}\n0X{:016X}\narm64:{:#x}\n".format(*ADDRESSES),
    "names-and-addresses": f"_window_draw\n{ADDRESSES[1]:#x}\n_maps_configure\n",
}


def reorder(binary: Path, order: Path, output: Path) -> ReorderResult:
    return machorewrite.reorder(binary, order, output=output)["images"][0]["slices"][0]["reorder"]


def layout_from(path: Path, first: str, count: int) -> list[str]:
    symbols = image_of(path).symbols
    layout = sorted(symbols, key=symbols.__getitem__)
    return layout[layout.index(first) :][:count]


@pytest.fixture(scope="module")
def plain_layout(tmp_path_factory: pytest.TempPathFactory) -> dict[str, int]:
    output = tmp_path_factory.mktemp("plain") / "out"
    reorder(LAUNCH.path, write_order(output.parent, NAMES), output)
    return image_of(output).symbols


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_layout(spelling: str, plain_layout: dict[str, int], out: Path) -> None:
    order = out.with_name("app.order")
    order.write_bytes(SPELLINGS[spelling].encode())
    result = reorder(LAUNCH.path, order, out)
    assert (result["lines"], result["matched"], result["unknown"]) == (3, 3, [])
    assert layout_from(out, NAMES[0], 3) == NAMES
    assert image_of(out).symbols == plain_layout


def test_lines_that_match_no_function_are_reported_with_reasons(out: Path) -> None:
    inside = hex(ADDRESSES[0] + 4)
    result = reorder(LAUNCH.path, write_order(out.parent, ["_absent", *NAMES, "_salt", inside]), out)
    reasons = {note["line"]: note["code"] for note in result["unknown"]}
    assert reasons == {"_absent": "no-symbol", "_salt": "not-code", inside: "not-a-start"}
    assert layout_from(out, NAMES[0], 3) == NAMES


def test_too_few_matches_can_be_made_an_error(out: Path) -> None:
    order = write_order(out.parent, [*NAMES, "_absent"])
    assert machorewrite.reorder(LAUNCH.path, order, min_match=75, dry_run=True)["changed"]
    with pytest.raises(machorewrite.RewriteError, match="only 3 of 4 lines"):
        machorewrite.reorder(LAUNCH.path, order, min_match=76, output=out)


def test_utf16_is_refused_with_the_remedy(out: Path) -> None:
    order = out.with_name("app.order")
    order.write_text(SPELLINGS["plain"], encoding="utf-16")
    with pytest.raises(machorewrite.RewriteError, match="Save it as UTF-8"):
        reorder(LAUNCH.path, order, out)


def test_an_address_in_a_fat_file_needs_its_architecture(out: Path) -> None:
    make_fat(out, LAUNCH.path, replace(LAUNCH, arch="x86_64").path)
    with pytest.raises(machorewrite.RewriteError, match=f"arm64:{ADDRESSES[0]:#x}, or give --arch"):
        machorewrite.reorder(out, write_order(out.parent, map(hex, ADDRESSES)))


def assert_means(program: Path, lines: list[str], addresses: list[int]) -> None:
    """The lines move the program's functions just as these addresses do."""
    by_name, by_address = program.with_name("by-name"), program.with_name("by-address")
    assert reorder(program, write_order(program.parent, lines), by_name)["matched"] == len(lines)
    reorder(program, write_order(program.parent, map(hex, addresses)), by_address)
    assert image_of(by_name).symbols == image_of(by_address).symbols != image_of(program).symbols


def functions_named(*names: str) -> str:
    """A program with these symbols, each for a function of the same size."""
    definitions = "".join(
        f'int f{number}(int) __asm("{name}");\nint f{number}(int x) {{ return x + {number + 1}; }}\n'
        for number, name in enumerate(names)
    )
    return definitions + "int main(void) { return 0; }\n"


@pytest.mark.parametrize(
    ("symbol", "line"),
    [
        ("_f.llvm.456", "_f.llvm.123"),
        ("_f.llvm.456", "_f"),
        ("-[Feed load:into:]", "-[Feed load:into:]"),
        ("+[Feed(Cache) load]", "arm64:main.o:+[Feed(Cache) load]"),
        ("_" + "x" * 5000, "_" + "x" * 5000),
    ],
    ids=["other-suffix", "suffix-only-in-binary", "method", "prefixed-method", "long"],
)
def test_awkward_names(symbol: str, line: str, out: Path) -> None:
    program = link(out.with_name("program"), {"main.c": functions_named("_a", "_b", "_c", symbol)})
    symbols = image_of(program).symbols
    assert_means(program, [line, "_a"], [symbols[symbol], symbols["_a"]])


@pytest.mark.parametrize("linker", ["ld64", "lld"])
def test_object_prefix_picks_one_of_two_statics(linker: str, out: Path) -> None:
    unit = "__attribute__((noinline)) static int helper(int x) {{ return x * {1}; }}\n"
    unit += "int {0}(int x) {{ return helper(x) + 1; }}\n"
    sources = {
        "one.c": unit.format("one", 3),
        "two.c": unit.format("two", 5),
        "main.c": "int one(int), two(int);\nint main(int count, char **_) { return one(count) + two(count); }\n",
    }
    program = link(out.with_name("program"), sources, linker=linker, compile_flags=["-g"])
    main, _, first_helper, _, second_helper = loader.run(program).calls
    assert_means(program, ["two.o:_helper", "_main", "one.o:_helper"], [second_helper, main, first_helper])
