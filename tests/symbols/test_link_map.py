"""A stripped binary takes its names from a link map or a dSYM."""

import re
from collections.abc import Callable
from pathlib import Path

import pytest

import loader
import machorewrite
from harness import apple, image_of, link, run_tool
from reordering import codes, each_cpu, each_linker, reorder

LONG = "long_" + "x" * 4096
PART = """
__attribute__((noinline)) static int helper(int x) { return x * x + %(n)d; }
__attribute__((noinline)) int %(name)s(int x) { return helper(x + 1) * %(n)d; }
"""
MAIN = f"""
#include "system.h"
int one(int), two(int), {LONG}(int);
int main(int count) {{ printf("%d", one(count) + two(count) + {LONG}(count)); }}
"""
SOURCES = {
    "main.c": MAIN.replace("(int count)", "(int count, char **words)"),
    "one.c": PART % {"name": "one", "n": 3},
    "two.c": PART % {"name": "two", "n": 5},
    "long.c": PART % {"name": LONG, "n": 7},
}
ORDER = [f"_{LONG}", "two.o:_helper", "_two", "_main", "one.o:_helper", "_one"]
# The same functions, counted in the order that they first run.
POSITIONS = [5, 4, 3, 0, 2, 1]


def build(folder: Path, *flags: str, **options: str) -> Path:
    """Leaves `full`, `stripped` and `app.map` in the folder."""
    folder.mkdir(exist_ok=True)
    link_flags = ["-map", folder / "app.map", "-exported_symbol", "__mh_execute_header", *flags]
    full = link(folder / "full", SOURCES, compile_flags=["-g"], link_flags=link_flags, **options)
    run_tool(apple("strip"), full, "-o", folder / "stripped")
    assert "_one" not in image_of(folder / "stripped").symbols
    return folder


@pytest.fixture(scope="module")
def built(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return build(tmp_path_factory.mktemp("built"))


def assert_ordered(binary: Path) -> None:
    run = loader.run(binary)
    assert run.stdout == "143"
    addresses = [run.calls[position] for position in POSITIONS]
    assert addresses == sorted(addresses)


@each_cpu
@each_linker
def test_names_and_objects_come_from_the_map(arch: str, linker: str, out: Path) -> None:
    folder = build(out.parent, arch=arch, linker=linker)
    result = reorder(folder / "stripped", [*ORDER, "main.o:_helper"], out, maps=[folder / "app.map"])
    assert (result["matched"], list(codes(result["unknown"]))) == (len(ORDER), ["main.o:_helper"])
    assert_ordered(out)


SAVED: dict[str, Callable[[str], bytes]] = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "byte-order-mark": lambda text: text.encode("utf-8-sig"),
    "tabs-as-spaces": lambda text: text.expandtabs().encode(),
    "indented-with-blank-lines": lambda text: ("Link map\n\n  " + text.replace("\n", " \n\n  ")).encode(),
    "no-final-newline": lambda text: text.rstrip().encode(),
    "binary-strings": lambda text: text.encode() + b"0x100004F00\t0x00000004\t[  1] literal string: \xff\xfe\n\r#\n",
    "dead-symbols": lambda text: (text + "# Dead Stripped Symbols:\n<<dead>> \t0x00000008\t[  1] _two\n").encode(),
    "heading-in-a-string": lambda text: re.sub(
        r"(?m)^(0x\w+)(.*\] _main)$", r"\1\2\n0x100004F00\t0x00000010\t[  1] literal string: a\n# Sections:", text
    ).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_map_as_people_save_it(form: str, built: Path, out: Path) -> None:
    saved = out.with_name("saved.map")
    saved.write_bytes(SAVED[form]((built / "app.map").read_text()))
    assert reorder(built / "stripped", ORDER, out, maps=[saved])["matched"] == len(ORDER)
    assert_ordered(out)


MEMBERS = ["lib x.a(two.o)", "lib x.a[3](two.o)", "lib x.a[arm64][3](two.o)", "My (old)/lib x.a(objects/two.o)"]


@pytest.mark.parametrize("spelling", [*MEMBERS, "/elsewhere/lib x.a[7](two.o)", "two.o"])
@pytest.mark.parametrize("member", MEMBERS)
def test_archive_members(member: str, spelling: str, built: Path, out: Path) -> None:
    saved = out.with_name("saved.map")
    saved.write_text((built / "app.map").read_text().replace("/two.o", f"/{member}"))
    lines = [line.replace("two.o", spelling) for line in ORDER]
    result = reorder(built / "stripped", [*lines, "liby.a(two.o):_helper"], out, maps=[saved])
    assert list(codes(result["unknown"])) == ["liby.a(two.o):_helper"]
    assert_ordered(out)


@pytest.mark.parametrize(
    ("one", "two"), [("a/x/same.o", "b/x/same.o"), ("x.a[2](same.o)", "x.a[3](same.o)"), ("x.a(same.o)", "same.o")]
)
def test_objects_of_one_name_are_told_apart(one: str, two: str, built: Path, out: Path) -> None:
    def respelled(text: str) -> str:
        return text.replace("one.o", one).replace("two.o", two)

    saved = out.with_name("saved.map")
    saved.write_text(respelled((built / "app.map").read_text()))
    reorder(built / "stripped", list(map(respelled, ORDER)), out, maps=[saved])
    assert_ordered(out)


def test_paths_match_the_debug_map(built: Path, out: Path) -> None:
    reorder(built / "full", [f"{built}/{line}" if ":" in line else line for line in ORDER], out)
    assert_ordered(out)


def test_map_of_another_layout_is_refused(built: Path, out: Path) -> None:
    """The sections of all three are the same size, at the same address."""
    order = out.with_name("linker.order")
    order.write_text("_two\n_main\n")
    other = build(out.parent / "other", "-order_file", str(order))
    reorder(built / "stripped", ORDER, out, maps=[built / "app.map"])
    for binary in (other / "stripped", other / "full", out):
        with pytest.raises(machorewrite.RewriteError, match="does not describe this binary"):
            reorder(binary, ["_one"], out.with_name("never"), maps=[built / "app.map"])


def test_map_of_an_output_is_not_needed_twice(built: Path, out: Path) -> None:
    reorder(built / "stripped", ORDER, out, maps=[built / "app.map"])
    assert reorder(out, ORDER, out, maps=[built / "app.map"])["already_applied"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: b"_main\n", "is not a link map"),
        (lambda text: text.encode("utf-16"), "UTF-16"),
        (lambda text: text.replace("arm64", "x86_64").encode(), "no x86_64 slice"),
    ],
    ids=["order-file", "utf-16", "other-cpu"],
)
def test_unusable_map(edit: Callable[[str], bytes], message: str, built: Path, out: Path) -> None:
    out.with_name("bad.map").write_bytes(edit((built / "app.map").read_text()))
    with pytest.raises(machorewrite.RewriteError, match=message):
        reorder(built / "stripped", ORDER, out, maps=[out.with_name("bad.map")])


def test_stripped_binary_asks_for_names(built: Path, out: Path) -> None:
    with pytest.raises(machorewrite.RewriteError, match="--map or --dsym"):
        reorder(built / "stripped", ORDER, out)


def test_names_come_from_a_dsym(built: Path, out: Path) -> None:
    dsym = out.with_name("App.dSYM")
    run_tool("dsymutil-19", built / "full", "-o", dsym)
    assert reorder(built / "stripped", ["_two", "_main", "_one"], out, dsym=dsym)["matched"] == 3
    calls = loader.run(out).calls
    assert calls[3] < calls[0] < calls[1]
    again = reorder(out, ["_two", "_main", "_one"], out, dsym=dsym)
    assert again["already_applied"] and again["matched"] == 3
    with pytest.raises(machorewrite.RewriteError, match="dSYM that was made with it"):
        reorder(build(out.parent / "other", linker="lld") / "stripped", ["_two"], out, dsym=dsym)
