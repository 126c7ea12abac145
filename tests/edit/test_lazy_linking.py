"""The edit that makes a library lazy, on odd links and odd instructions."""

import re

import pytest

import loader
from harness import OBJDUMP, complaints, image_of, link, run_tool
from machorewrite.analysis.library_uses.finding import uses_of
from machorewrite.arch.arm64 import encoding
from machorewrite.edit.lazy import make_lazy
from machorewrite.image.model import Image
from machorewrite.image.writer import write_image
from machorewrite.support import RewriteError
from reordering import MACROS, PRINT_PROBE
from startup import ALL, each_cpu

KIT = "@rpath/libkit.dylib"
KIT_SOURCE = "long value = 7, other = 9; int twice(int a) { return 2 * a; } int newer(void) { return 3; }"
CALLER = 'extern long value; int twice(int); int main(void) { printf("%d %ld", twice(2), value); }'
WEAK_CALLER = """
#define WEAK __attribute__((weak_import))
WEAK extern long value; WEAK int twice(int), newer(void);
NOINLINE void show(void) { printf("%ld %d %d ", &value ? value : -1, twice ? twice(2) : -1, newer ? newer() : -1); }
int main(void) { show(); show(); }
"""


def edited(binary, *names, delayed=False):
    """By the edit alone, which does not ask whether a library is at hand, or the system's."""
    image = Image(memoryview(binary.read_bytes()))
    ordinals = [ordinal for ordinal, name in enumerate(image.libraries, 1) if name.decode() in names]
    make_lazy(image, list(uses_of(image, ordinals, lambda *_: None).values()), ordinals if delayed else ())
    output = binary.with_name(f"{binary.name}.lazy")
    output.write_bytes(write_image(image, None))
    return output


def stub_library(folder, name, *symbols):
    (folder / f"{name}.tbd").write_text(
        f"--- !tapi-tbd\ntbd-version: 4\ntargets: [ x86_64-macos, arm64-macos ]\ninstall-name: '@rpath/{name}.dylib'\n"
        f"exports:\n  - targets: [ x86_64-macos, arm64-macos ]\n    symbols: [ {', '.join(symbols)} ]\n...\n"
    )
    return folder / f"{name}.tbd"


@pytest.fixture
def kit(toolchain, tmp_path):
    return toolchain.library(tmp_path / "libkit.dylib", KIT_SOURCE)


@each_cpu
def test_what_is_weak_and_missing_reads_as_null_and_is_sought_once(toolchain, kit, tmp_path, monkeypatch):
    binary = edited(toolchain.build(tmp_path / "App", WEAK_CALLER, "-weak_library", kit), KIT)
    assert loader.run(binary, on_demand=[kit]).stdout == "7 4 3 " * 2
    opened, dlopen = [], loader.dyld.dlopen
    monkeypatch.setitem(loader.dyld.libsystem.shims, "_dlopen", lambda p, path: opened.append(1) or dlopen(p, path))
    assert (loader.run(binary).stdout, len(opened)) == ("-1 -1 -1 " * 2, 1)
    older = toolchain.library(kit, KIT_SOURCE.replace("newer", "older"))
    assert loader.run(binary, on_demand=[older]).stdout == "7 4 -1 " * 2


@each_cpu
def test_a_missing_symbol_stops_the_program(toolchain, kit, tmp_path):
    binary = edited(toolchain.build(tmp_path / "App", CALLER, kit), KIT)
    with pytest.raises(loader.Fault, match="aborted") as caught:
        loader.run(binary, on_demand=[toolchain.library(kit, "long value;")])
    assert caught.value.stderr == f"cannot load {KIT} for _twice: dlsym(twice): symbol not found\n"


@each_cpu
def test_a_delayed_library_keeps_its_command_and_starts_later(toolchain, kit, tmp_path):
    binary = edited(toolchain.build(tmp_path / "App", CALLER, kit), KIT, delayed=True)
    assert [(each.install_name, each.delayed) for each in image_of(binary).dependencies][1:] == [(KIT, True)]
    result = loader.run(binary, libraries=[kit])
    assert (result.stdout, result.loads["libkit.dylib"]) == ("4 7", "later")
    assert complaints(binary) == {}


@each_cpu
def test_an_unused_library_is_only_dropped(toolchain, kit, tmp_path):
    original = toolchain.build(tmp_path / "App", 'int main(void) { puts("alone"); }', kit)
    assert loader.run(binary := edited(original, KIT)).stdout == "alone\n"
    assert image_of(binary).sections == image_of(original).sections


@each_cpu
def test_a_library_that_is_linked_twice(toolchain, kit, tmp_path):
    stubs = stub_library(tmp_path, "libkit", "_twice"), stub_library(tmp_path, "libtik", "_value")
    binary = toolchain.build(tmp_path / "App", CALLER, *stubs)
    binary.write_bytes(binary.read_bytes().replace(b"libtik", b"libkit"))
    result = loader.run(edited(binary, KIT), on_demand=[kit])
    assert (result.stdout, result.loads["libkit.dylib"]) == ("4 7", "later")


@pytest.mark.parametrize("toolchain", ALL[:2], ids=str)
def test_later_ordinals_are_renumbered_in_binds_and_re_exports(toolchain, tmp_path):
    """Past 15, an ordinal in the lazy stream is a number of its own."""
    stubs = [stub_library(tmp_path, f"lib{n}", f"_f{n}", f"_g{n}") for n in range(17)]
    source = "".join(f"void f{n}(void);" for n in range(17)) + "void all(void) { f0(); f1(); f14(); f15(); f16(); }"
    (tmp_path / "names").write_text("_g16\n")
    library = toolchain.library(tmp_path / "own.dylib", source, *stubs, "-reexported_symbols_list", tmp_path / "names")
    listing = run_tool(OBJDUMP, "--macho", "--lazy-bind", "--dyld-info", "--exports-trie",
                       edited(library, "@rpath/lib0.dylib", "@rpath/lib2.dylib"))  # fmt: skip
    assert re.findall(r"lib(\d+) +_f(\d+)", listing) == [(n, n) for n in ("1", "14", "15", "16")]
    assert re.search(r"_g16 \(from lib16\)", listing)


@each_cpu
def test_a_backtrace_can_pass_the_routine(toolchain, kit, tmp_path):
    binary = edited(toolchain.build(tmp_path / "App", CALLER, kit, compile_flags=["-funwind-tables"]), KIT)
    image = image_of(binary)
    listing = run_tool(OBJDUMP, "--macho", "--unwind-info", binary)
    records = {int(a, 16): int(b, 16) for a, b in re.findall(r"function offset=(\w+), encoding\[\d+\]=(\w+)", listing)}
    start = image.section("__lazy_code1").address - image.base
    assert records[start] >> 24 == (4 if toolchain.arch == "arm64" else 1), "a frame pointer"


ODD_LOADS = """
function _probe
    mov x15, x30
    adrp x30, _value@GOTPAGE
    ldr x30, [x30, _value@GOTPAGEOFF]
    adrp x16, _other@GOTPAGE
    ldr x16, [x16, _other@GOTPAGEOFF]
    ldr x1, [x30]
    ldr x2, [x16]
    madd x0, x1, x2, x0
    adrp x3, reference@PAGE
    add x3, x3, reference@PAGEOFF
    ldr x3, [x3]
    ldr x3, [x3]
    add x0, x0, x3
    mov x30, x15
    ret
.section __DATA,__objc_classrefs,regular,no_dead_strip
.p2align 3
reference: .quad _value + 8
"""


@pytest.mark.parametrize("toolchain", ALL[3:4], ids=str)
def test_loads_through_the_thunks_own_registers_and_a_slots_address(toolchain, kit, tmp_path):
    binary = link(tmp_path / "App", {"main.c": PRINT_PROBE, "probe.s": MACROS + ODD_LOADS}, **toolchain._asdict(),
                  link_flags=[kit])  # fmt: skip
    assert loader.run(binary, libraries=[kit]).stdout == "72 73\n"
    assert loader.run(edited(binary, KIT), on_demand=[kit]).stdout == "72 73\n"


@pytest.mark.parametrize("toolchain", ALL[:1], ids=str)
def test_a_load_that_is_already_too_far_blocks_its_library(toolchain, kit, tmp_path, monkeypatch):
    image = Image(memoryview(toolchain.build(tmp_path / "App", CALLER, kit).read_bytes()))
    ordinal = image.libraries.index(KIT.encode()) + 1
    assert not uses_of(image, [ordinal], lambda *_: None)[ordinal].blockers
    monkeypatch.setattr("machorewrite.analysis.library_uses.finding._BRANCH_REACH", 512)
    blockers = uses_of(image, [ordinal], lambda *_: None)[ordinal].blockers
    assert ("reach", b"_value") in [each[:2] for each in blockers]


@pytest.mark.parametrize("toolchain", ALL[:1], ids=str)
def test_a_load_that_no_branch_can_reach_is_refused(toolchain, kit, tmp_path, monkeypatch):
    binary = toolchain.build(tmp_path / "App", CALLER, kit)
    monkeypatch.setattr(encoding, "REACH", encoding.REACH.clip(max=512))
    with pytest.raises(RewriteError, match=r"uses _value more than 128 MiB .* Leave that library out"):
        edited(binary, KIT)
