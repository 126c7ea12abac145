"""A copy unwinds as its original does, in the loader and in the eyes of LLVM's and Apple's tools."""

import re
from bisect import bisect_right

import pytest

import loader
from copied import copied_places, copy_everything, frame_rules
from corpus import build
from harness import apple, complaints, each, image_of, link, run, run_tool
from reordering import MACROS, probe_program, reorder, shifted
from verifying import faults

MODE, FRAME_OFFSET, DWARF_MODES = 0x0F000000, 0xFFFFFF, {"arm64": 0x03000000, "x86_64": 0x04000000}
X86_64_INDIRECT = 0x03000000


def records(binary, arch, addresses):
    """Each one's compact encoding, and the rule of its FDE if that is what the encoding says, as LLVM reads them."""
    listing = run_tool("llvm-objdump-19", "--macho", "--unwind-info", binary)
    rows = re.findall(r"function offset=(0x\w+), encoding(?:\[\d+\])?=(0x\w+)", listing)
    starts, base = [int(start, 16) for start, _ in rows], 1 << 32
    found = [int(rows[bisect_right(starts, address - base) - 1][1], 16) for address in addresses]
    return [
        (encoding, None) if encoding & MODE != DWARF_MODES[arch] else (encoding & ~FRAME_OFFSET if rule else 0, rule)
        for encoding, rule in zip(found, frame_rules(binary, addresses))
    ]


def assert_same_records(binary, folder, arch):
    old, new = zip(*copied_places(folder / "map.json"), *copied_places(folder / "map.json", "added"))
    before, after = records(binary, arch, old), records(folder / "New", arch, new)
    assert len({rule for _, rule in before}) > 2 and before == after


@pytest.mark.sweep(5)
@each("exceptions")
def test_exceptions_pass_through_whole_copies(variant, tmp_path):
    assert not copy_everything(variant.path, tmp_path, variant.arch)["left"]
    assert run(variant, tmp_path / "New").stdout == variant.expected_output
    assert_same_records(variant.path, tmp_path, variant.arch)
    assert not complaints(tmp_path / "New")
    listing = run_tool(apple("unwinddump"), tmp_path / "New")
    names = re.findall(r"lsdaOffset=0x\w+, +(\w+)", listing)
    assert names and all(names.count(name) == 2 for name in names) and "MISSING" not in listing


@pytest.mark.sweep(7)
@pytest.mark.parametrize("seed", range(4))
@each("exceptions", arch="arm64")
def test_exceptions_pass_through_random_blocks(variant, seed, tmp_path):
    copy_everything(variant.path, tmp_path, "arm64", seed)
    assert run(variant, tmp_path / "New").stdout == variant.expected_output
    assert_same_records(variant.path, tmp_path, "arm64")


@each("exceptions", linker="ld64", form="chained")
def test_a_later_shift_keeps_them(variant, tmp_path, out):
    copy_everything(variant.path, tmp_path, variant.arch)
    assert run(variant, shifted(tmp_path / "New", out)).stdout == variant.expected_output


@pytest.mark.sweep(2)
@each("exceptions", linker="ld64", form="opcodes")
def test_copies_follow_a_reorder(variant, tmp_path, out):
    """It may have left `__unwind_info` below the code."""
    starts = image_of(variant.path).function_starts
    reorder(variant.path, map(hex, starts[::-2]), out)
    lines = [name for name, address in image_of(variant.path).symbols.items() if address in starts]
    assert reorder(out, lines, tmp_path / "New", copy=True)["copies"]["functions"] > len(starts) // 2
    assert run(variant, tmp_path / "New").stdout == variant.expected_output and not faults(out, tmp_path / "New")


# An early exit in the middle, as GCC writes it, and rules that come and go.
BRANCHING_RULES = """
function _probe
.cfi_startproc
.cfi_escape 0
    cbz x0, 2f
    hint #25
.cfi_negate_ra_state
    stp x29, x30, [sp, #-32]!
.cfi_def_cfa_offset 32
.cfi_offset 29, -32
.cfi_offset 30, -24
    mov x29, sp
.cfi_def_cfa_register 29
    tbz x0, #1, 1f
.cfi_remember_state
    ldp x29, x30, [sp], #32
.cfi_def_cfa 31, 0
.cfi_restore 29
.cfi_restore 30
    hint #29
.cfi_negate_ra_state
    ret
1:
.cfi_restore_state
    str d8, [sp, #16]
.cfi_offset 72, -16
    .fill 70, 4, 0x91000400
    tbnz x0, #9, 2f
    ldr d8, [sp, #16]
.cfi_restore 72
    ldp x29, x30, [sp], #32
.cfi_def_cfa 31, 0
.cfi_same_value 29
.cfi_same_value 30
    hint #29
.cfi_negate_ra_state
2:  ret
.cfi_endproc
"""


def test_the_rules_of_each_block_are_carried(tmp_path):
    binary = probe_program(tmp_path, BRANCHING_RULES)
    seen = set()
    for seed in (None, *range(2)):
        copy_everything(binary, tmp_path, "arm64", seed)
        assert_same_records(binary, tmp_path, "arm64")
        seen |= set(frame_rules(tmp_path / "New", [new for _, new in copied_places(tmp_path / "map.json")]))
    assert len(seen) > 8


THROWER = (
    'extern "C" long probe(long);\nextern "C" void fail() { throw 1; }\nint main(int n, char **) { return probe(n); }'
)
TWO_CALLS = """
function _probe
.cfi_startproc
.cfi_personality 155, ___gxx_personality_v0
.cfi_lsda 16, table
    stp x29, x30, [sp, #-16]!
    mov x29, sp
.cfi_def_cfa 29, 16
.cfi_offset 30, -8
.cfi_offset 29, -16
    tbz x0, #0, Luncovered
Lcovered:
    bl _fail
Luncovered:
    bl _fail
Lpad:
    mov x0, #7
    ldp x29, x30, [sp], #16
    ret
.cfi_endproc
.section __TEXT,__gcc_except_tab
.p2align 2
table:
    {header}, 0x9b, 21, 3, 13
    .long Lcovered - _probe, 4, Lpad - _probe
    .byte 1, 1, 0
    .long 0
.subsections_via_symbols
"""


def two_calls(folder, header=".byte 255"):
    """GCC's form of call sites. With an argument it throws from a call that has none, as in a noexcept function."""
    sources = {"main.cpp": THROWER, "probe.s": MACROS + TWO_CALLS.format(header=header)}
    return link(folder / "App", sources, link_flags=[build.SOURCES / "stubs" / "libc++.tbd"])


def test_a_call_with_no_site_stays_without_one(tmp_path):
    binary = two_calls(tmp_path)
    assert not copy_everything(binary, tmp_path, "arm64")["left"]
    for path in binary, tmp_path / "New":
        assert loader.run(path).status == 7
        with pytest.raises(loader.LoaderError, match="would terminate"):
            loader.run(path, arguments=["uncovered"])


def test_a_table_with_its_own_base_is_a_reason_to_leave(tmp_path, out):
    binary = two_calls(tmp_path, ".byte 0x1b\n.long _probe - .\n.byte 0")
    [note] = reorder(binary, ["_probe", "_main"], out, copy=True)["copies"]["left"]
    assert note["line"] == "_probe" and "exception table" in note["reason"]


def test_rules_that_are_not_understood_are_a_reason_to_leave(tmp_path, out):
    binary = probe_program(tmp_path, "function _probe\n.cfi_startproc\nnop\n.cfi_escape 0x2c\nret\n.cfi_endproc\n")
    [note] = reorder(binary, ["_probe", "_main"], out, copy=True)["copies"]["left"]
    assert note["line"] == "_probe" and "unwind rules" in note["reason"]


# The unwinder reads the frame's size from the code. The compact record covers the jump table, unlike the FDE.
LARGE_FRAME = """
long fail(void);
long probe(long n) {
    volatile char buffer[3000];
    buffer[n] = 0;
    switch (n) {
    case 1: return buffer[9] = fail();
    case 2: return buffer[2] * 3;
    case 3: return buffer[5] = 8;
    case 4: return buffer[7] + n;
    case 5: return buffer[1] ^ buffer[3];
    }
    return 0;
}
"""
CATCHER = """extern "C" long probe(long);\nextern "C" long fail() { throw 7; }
int main(int n, char **) { try { return probe(n); } catch (int code) { return code; } }"""


def test_an_indirect_record_is_not_parted_by_an_unused_fde(tmp_path):
    sources = {"probe.c": LARGE_FRAME, "main.cpp": CATCHER}
    flags = [build.SOURCES / "stubs" / "libc++.tbd", "-keep_dwarf_unwind"]
    options = ["-fomit-frame-pointer", "-fno-stack-protector", "-femit-dwarf-unwind=always"]
    binary = link(tmp_path / "App", sources, arch="x86_64", compile_flags=options, link_flags=flags)
    entry = [image_of(binary).symbols["_probe"]]
    assert frame_rules(binary, entry)[0] and records(binary, "x86_64", entry)[0][0] & MODE == X86_64_INDIRECT
    copy_everything(binary, tmp_path, "x86_64")
    assert entry[0] in dict(copied_places(tmp_path / "map.json"))
    assert loader.run(tmp_path / "New").status == 7 and not faults(binary, tmp_path / "New")
