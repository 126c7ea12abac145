"""A rebound import reaches its replacement, through every kind of slot."""

from pathlib import Path

import pytest

import loader
import machorewrite
from corpus.build import Variant
from harness import complaints, each, image_of, read_slots, write_order
from machorewrite import RewriteError
from startup import ALL, Toolchain, each_cpu, every_toolchain, some_toolchains

LIBRARY = "SAY(lazy) SAY(taken) SAY(spare) SAY(optional) __attribute__((weak)) SAY(shared)"
APP = """
void lazy(void), taken(void), shared(void), optional(void) __attribute__((weak_import));
SAY(mine) SAY(other)
NOINLINE void wrapper(void) { lazy(); puts("wrapper"); }
task volatile pointer = taken;
char *volatile beyond = (char *)taken + 4, *volatile tagged = (char *)taken + 0x8000000000000000;
int main(void) {
    lazy(), taken(), pointer(), ((task)(beyond - 4))(), ((task)(tagged - 0x8000000000000000))();
    shared(), optional();
    return 0;
}
"""


def build(toolchain: Toolchain, out: Path) -> Path:
    library = toolchain.library(out.with_name("libkit.dylib"), LIBRARY)
    toolchain.build(out, APP, library)
    return library


def said(path: Path, *libraries: Path) -> list[str]:
    return loader.run(path, libraries=libraries).stdout.split()


@every_toolchain
def test_every_kind_of_slot(toolchain: Toolchain, out: Path) -> None:
    library, pairs = build(toolchain, out), ["lazy=mine", "_taken=_other", "shared=mine", "optional=other"]
    machorewrite.rebind(out, pairs)
    expected = ["mine", *["other"] * 4, "mine", "other"]
    assert said(out, library) == expected
    assert not complaints(out)
    machorewrite.reorder(out, write_order(out.parent, ["_main", "_other"]))
    machorewrite.convert(out, "chained" if toolchain.form == "opcodes" else "opcodes")
    assert said(out, library) == expected
    assert not machorewrite.rebind(out, pairs)["changed"]


@some_toolchains
def test_replacements_from_a_library(toolchain: Toolchain, out: Path) -> None:
    library = build(toolchain, out)
    hooks = toolchain.library(out.with_name("libhooks.dylib"), 'SAY(hook) void shared(void) { puts("own"); }')
    pairs = ["lazy=hook", "taken=hook", "shared=shared"]
    machorewrite.rebind(out, pairs, library="@rpath/libhooks.dylib")
    assert said(out, library, hooks) == [*["hook"] * 5, "own", "optional"]
    assert not machorewrite.rebind(out, pairs, library="@rpath/libhooks.dylib")["changed"]
    assert not complaints(out)


@some_toolchains
def test_one_import_for_another(toolchain: Toolchain, out: Path) -> None:
    library = build(toolchain, out)
    machorewrite.rebind(out, ["taken=lazy", "optional=shared"])
    assert said(out, library) == [*["lazy"] * 5, "shared", "shared"]
    assert not machorewrite.rebind(out, ["taken=lazy", "optional=shared"])["changed"]


@each_cpu
def test_a_replacement_that_calls_the_import_is_warned_of(toolchain: Toolchain, out: Path) -> None:
    build(toolchain, out)
    assert "leads back to" in machorewrite.rebind(out, ["lazy=wrapper"])["warnings"][0]


@each_cpu
def test_a_second_replacement_is_never_ignored(toolchain: Toolchain, out: Path) -> None:
    build(toolchain, out)
    machorewrite.rebind(out, ["lazy=mine", "taken=other"])
    with pytest.raises(RewriteError, match="rebound to something else"):
        machorewrite.rebind(out, ["lazy=other"])


@each_cpu
@pytest.mark.parametrize("addend", [300, -8])
def test_an_addend_that_leaves_the_function_is_refused(toolchain: Toolchain, addend: int, out: Path) -> None:
    toolchain.build(out, f"SAY(mine) char *odd = (char *)strcmp + {addend}; int main(void) {{ return 0; }}")
    with pytest.raises(RewriteError, match="points far from _strcmp"):
        machorewrite.rebind(out, ["strcmp=mine"])


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (["lazzy=mine"], "Did you mean _lazy"),
        (["lazy=_minee"], "Did you mean _mine"),
        (["lazy=pointer"], "not a function"),
        (["lazy"], "not a rebinding"),
        (["lazy=mine", "_lazy=other"], "two replacements"),
        (["lazy=taken", "taken=lazy"], "both replaced and a replacement"),
    ],
)
def test_refusals(pairs: list[str], message: str, out: Path) -> None:
    build(ALL[0], out)
    with pytest.raises(RewriteError, match=message):
        machorewrite.rebind(out, pairs)


@each("fixups", runnable=False, arch="arm64e")
def test_arm64e_slots_keep_their_signing(variant: Variant, out: Path) -> None:
    machorewrite.rebind(variant.path, ["printf=square"], output=out)
    before, square = read_slots(variant.path), image_of(out).symbols["_square"]
    changed = {
        address: slot._replace(value=square, symbol=None, ordinal=None)
        for address, slot in before.items()
        if slot.symbol == "_printf"
    }
    assert any(slot.auth for slot in changed.values())
    assert read_slots(out) == before | changed
