"""Copies of code run as their old bodies do."""

import pytest

import machorewrite
from copied import copy_everything, random_block_lines
from corpus import build
from harness import LAUNCH, OBJDUMP, complaints, each, image_of, link, run, run_tool, write_order
from loader.system import long_jumps  # noqa: F401 (it adds shims)
from machorewrite.analysis.blocks import digests
from machorewrite.code import Functions
from machorewrite.image.model import Image
from machorewrite.inputs.block_comments import Blocks, comment_text, united
from machorewrite.support.columns import ints
from reordering import codes, each_cpu, filler, output_of, probe_program, reorder
from tracing import run_traced
from verifying import faults

LAUNCH_X86_64 = build.Variant("launch", "x86_64", "ld64", "opcodes")


def line(binary, name, *ranges):
    """An order line for a function of which these words ran."""
    image = Image(memoryview(binary.read_bytes()))
    functions = Functions.of(image)
    [digest] = digests(image, functions[functions.index(ints([image_of(binary).symbols[name]]))])
    return f"{name} # {comment_text(Blocks(digest, united((4 * a, 4 * b) for a, b in ranges))).decode()}"


def copied(binary, lines, **options):
    """The new binary, which must verify and print the same, and what `reorder` says of its copies."""
    output = binary.with_name("New")
    result = reorder(binary, lines, output, **options)
    assert output_of(output) == output_of(binary) and not faults(binary, output)
    return output, result["copies"]


def mnemonics(binary):
    listing = run_tool(OBJDUMP, "-d", "--no-show-raw-insn", "--section=__text_copies", binary)
    return [row.split("\t")[1] for row in listing.splitlines() if row.startswith("1") and "\t" in row[:20]]


def without_old_body(binary, original, name):
    """A program that fails if control comes to that function's old body."""
    old, new = (Image(memoryview(path.read_bytes())) for path in (original, binary))
    functions, data = Functions.of(old), bytearray(binary.read_bytes())
    [row] = functions.index(ints([image_of(original).symbols[name]]))
    at, size = new.section("__text").offset + functions.start[row] - old.section("__text").addr, functions.size[row]
    data[at : at + size] = bytes(int(size))
    (path := binary.with_name("Gutted")).write_bytes(data)
    machorewrite.sign(path)
    return path


@pytest.mark.sweep(4)
@each("launch", "assembly", "objc", "fixups")
def test_corpus_programs_run_as_whole_copies(variant, tmp_path):
    assert copy_everything(variant.path, tmp_path, variant.arch)["functions"]
    assert run(variant, tmp_path / "New").stdout == variant.expected_output
    assert not complaints(tmp_path / "New")


@pytest.mark.sweep(5)
@pytest.mark.parametrize("seed", range(3))
@each("launch", "assembly", "objc", "fixups", arch="arm64")
def test_corpus_programs_run_with_random_blocks(variant, seed, tmp_path):
    assert copy_everything(variant.path, tmp_path, "arm64", seed)["by_blocks"]
    assert run(variant, tmp_path / "New").stdout == variant.expected_output


@pytest.mark.sweep(2)
@each("launch", "exceptions", "assembly", arch="arm64")
def test_corpus_programs_run_with_the_blocks_that_ran(variant, tmp_path):
    machorewrite.instrument(variant.path, blocks=True, output=tmp_path / "Traced")
    _, traces = run_traced(tmp_path / "Traced")
    machorewrite.order(variant.path, [traces], output=tmp_path / "order")
    result = machorewrite.reorder(variant.path, tmp_path / "order", output=tmp_path / "New")
    copies = result["images"][0]["slices"][0]["reorder"]["copies"]
    assert copies["by_blocks"] and 0 < copies["bytes_added"] <= 1.5 * copies["bytes_listed"]
    assert run(variant, tmp_path / "New").stdout == variant.expected_output


# Branches

TESTS = {"tbnz": ("tbnz x0, #0,", 1 << 15), "cbnz": ("cbnz x0,", 1 << 20), "b.ne": ("b.ne", 1 << 20)}


@pytest.mark.sweep(1)
@pytest.mark.parametrize("form", TESTS)
def test_a_branch_back_at_the_limit_of_its_reach(form, tmp_path):
    """The gap between a copy and its old body grows by a word, from the last that the branch spans."""
    branch, reach = TESTS[form]

    def built(gap):
        body = f"function _probe\ncmp x0, #0\n{branch} 1f\nmov x0, #7\nret\n1: mov x0, #9\nret\n"
        binary = probe_program(tmp_path, filler("gap", gap) + body, linker="lld", link_flags=["-headerpad", "0x1000"])
        output, _ = copied(binary, [line(binary, "_probe", (0, 4))])
        listing = run_tool(OBJDUMP, "-d", "--no-show-raw-insn", "--section=__text_copies", output)
        row = next(row for row in listing.splitlines() if f"\t{form}\t" in row)
        return mnemonics(output), int(row.split(", 0x" if "," in row else "\t0x")[1].split()[0], 16) - int(
            row.split(":")[0], 16
        )

    gap = reach - 0x2000
    gap += reach - 4 - built(gap)[1]
    assert built(gap) == (["cmp", form, "mov", "ret"], reach - 4)
    assert built(gap + 4) == (["cmp", form, "mov", "ret", "b"], 12)


def test_a_test_that_cannot_reach_its_island_skips_a_branch(tmp_path):
    body = "function _probe\ntbnz x0, #0, 1f\nb 2f\n1: mov x0, #9\nret\n2: .fill 9000, 4, 0x91000400\nret\n"
    binary = probe_program(tmp_path, body)
    output, _ = copied(binary, [line(binary, "_probe", (0, 2), (4, 9005))])
    assert mnemonics(output)[:3] == ["tbz", "b", "add"]


def test_a_test_is_inverted_to_go_on_to_its_target(tmp_path):
    binary = probe_program(tmp_path, "function _probe\ncbz x0, 1f\nmov x0, #9\nret\n1: mov x0, #7\nret\n")
    output, _ = copied(binary, [line(binary, "_probe", (0, 1), (3, 5))])
    assert mnemonics(output) == ["cbnz", "mov", "ret"]


def test_far_addresses_and_literals_are_those_of_the_old_body(tmp_path):
    body = (
        "function _probe\nadr x1, 1f\nldr x2, 1f\nldr x1, [x1]\nadd x0, x1, x2\nldr d0, 1f\nfmov x1, d0\n"
        "add x0, x0, x1\nret\n.p2align 3\n1: .quad 1000\n"
    )
    output, _ = copied(probe_program(tmp_path, filler("gap", 1 << 20) + body), ["_probe"], copy=True)
    assert output_of(output) == "3000 3000\n"
    assert mnemonics(output) == ["adrp", "add", "adrp", "ldr", "ldr", "add", "b"]


def test_an_exclusive_pair_stays_together(tmp_path):
    body = (
        "function _probe\nstr x0, [sp, #-16]!\n1: ldxr x0, [sp]\nadd x0, x0, #5\nstxr w1, x0, [sp]\ncbnz w1, 1b\n"
        "ldr x0, [sp], #16\nret\n"
    )
    binary = probe_program(tmp_path, body)
    output, _ = copied(binary, [line(binary, "_probe", (0, 2))])
    assert mnemonics(output) == ["str", "ldxr", "add", "stxr", "b"]


def test_a_call_whose_callee_reads_what_follows_it_is_made_from_the_old_body(tmp_path):
    body = (
        "function _probe\nmov x9, x30\nbl _reader\nmov w0, #1\nret x9\n"
        "function _reader\nmov x1, x30\nldr w0, [x1]\nadd x30, x1, #4\nret\n"
    )
    binary = probe_program(tmp_path, body)
    output, _ = copied(binary, [line(binary, "_probe", (0, 2))])
    assert mnemonics(output) == ["mov", "b"]


def test_a_function_that_signs_with_its_own_address_is_left(tmp_path, out):
    binary = probe_program(tmp_path, "function _probe\nnop\n.long 0xD50324FF\npacibsp\nretab\n")
    assert codes(reorder(binary, ["_main", "_probe"], out, copy=True)["copies"]["left"]) == {"_probe": "position"}


def test_a_branch_into_the_middle_of_another_function_stays_in_the_copies(tmp_path):
    body = "function _probe\nadd x0, x0, #1\nb 1f\nfunction _other\nmov x0, #0\n1: add x0, x0, #2\nret\n"
    binary = probe_program(tmp_path, body)
    output, _ = copied(binary, [line(binary, "_probe", (0, 2)), line(binary, "_other", (1, 3))])
    assert output_of(without_old_body(output, binary, "_other")) == output_of(binary)


def test_the_last_page_is_filled_with_short_detours(tmp_path):
    body = "function _probe\ncbz x0, 1f\nadd x0, x0, #7\n1: .fill 4200, 4, 0x91000400\nret\n"
    binary = probe_program(tmp_path, body + filler("gap", 0x8000))
    output, _ = copied(binary, [line(binary, "_probe", (0, 1), (2, 4203))])
    assert output_of(without_old_body(output, binary, "_probe")) == output_of(binary)


# Switches

CASES = 12
EVERY_CASE = """#include "system.h"
long probe(long);
int main(void) { for (long n = 0; n < 12; n++) printf("%ld ", probe(n)); }
"""
LOADS = {
    "byte": ("ldrb w11, [x9, x0]", ", lsl #2", "(Lcase{} - Lbase) / 4"),
    "short": ("ldrh w11, [x9, x0, lsl #1]", ", lsl #2", "(Lcase{} - Lbase) / 4"),
    "long": ("ldrsw x11, [x9, x0, lsl #2]", "", "Lcase{} - Lbase"),
}


def switch_program(folder, width):
    """Each case returns what it finds in the registers of the dispatch. Wide entries are far apart, or negative."""
    (load, shift, entry), base = LOADS[width], 6 if width == "long" else 0
    gap = "" if width == "byte" else ".fill 1200, 4, 0xD4200020\n"
    cases = "".join(
        f"{'Lbase:' * (n == base)}\nLcase{n}: sub x0, x10, x9\nadd x0, x0, x11\nadd x0, x0, x12\nret\n{gap}"
        for n in range(CASES)
    )
    text = (
        ".globl _probe\n.p2align 2\n_probe:\n.cfi_startproc\nadrp x9, Ltable@PAGE\nadd x9, x9, Ltable@PAGEOFF\n"
        f"adr x10, Lbase\n{load}\nadd x10, x10, x11{shift}\nmov x12, #3\nbr x10\n{cases}.cfi_endproc\n"
        ".const\n.p2align 2\nLtable:\n" + "".join(f".{width} {entry.format(n)}\n" for n in range(CASES))
    )
    return link(folder / "program", {"main.c": EVERY_CASE, "probe.s": text})


@pytest.mark.parametrize("width", LOADS)
def test_a_jump_table_leads_into_the_copy(width, tmp_path):
    binary = switch_program(tmp_path, width)
    output, _ = copied(binary, ["_probe"], copy=True)
    assert output_of(without_old_body(output, binary, "_probe")) == output_of(binary)


def test_cases_that_were_not_copied_run_in_the_old_body(tmp_path):
    binary = switch_program(tmp_path, "byte")
    output, _ = copied(binary, [line(binary, "_probe", (0, 7), (11, 19), (27, 29), (35, 51))])
    assert mnemonics(output).count("ret") == 6


def in_code_program(folder):
    """Its table lies in its function."""
    entries = "".join(f".long Lcase{n % 3} - Lbase\n" for n in range(CASES))
    text = (
        ".globl _probe\n.p2align 2\n_probe:\n.cfi_startproc\nb 1f\nLcase0: mov x0, x11\nret\n"
        "1: adrp x9, Ltable@PAGE\nadd x9, x9, Ltable@PAGEOFF\nLbase: adr x10, Lbase\nldrsw x11, [x9, x0, lsl #2]\n"
        "add x10, x10, x11\nbr x10\nLcase1: sub x0, x10, x9\nret\nLcase2: add x0, x0, x11\nret\n"
        f"Ltable:\n{entries}.cfi_endproc\n"
    )
    return link(folder / "program", {"main.c": EVERY_CASE, "probe.s": text})


def moved_table_program(folder):
    """Its table's address goes through another register, and a branch leads to one of its cases too."""
    text = (
        ".globl _probe\n.p2align 2\n_probe:\n.cfi_startproc\ntbnz x0, #9, 2f\nadrp x8, Ltable@PAGE\n"
        "add x8, x8, Ltable@PAGEOFF\nmov x9, x8\nadr x10, 1f\nldrb w11, [x9, x0]\nadd x10, x10, x11, lsl #2\nbr x10\n"
        "1: add x0, x0, #7\n2: ret\n.cfi_endproc\n.const\nLtable: .fill 6, 2, 1\n"
    )
    return link(folder / "program", {"main.c": EVERY_CASE, "probe.s": text})


def bare_jump_program(folder):
    """It jumps to a sum of its own, with a value in the red zone, the flags, and the registers that a copy borrows."""
    cases = "".join(
        f"cinc x0, x16, lo\nldur x1, [sp, #-128]\nmadd x0, x1, x17, x0\nadd x0, x0, #{n}\nret\n" for n in range(CASES)
    )
    text = (
        ".globl _probe\n.p2align 2\n_probe:\nstur x0, [sp, #-128]\nmov x16, #100\nmov x17, #20\ncmp x0, #5\n"
        f"adr x9, 1f\nmadd x9, x0, x17, x9\nbr x9\n1: {cases}"
    )
    return link(folder / "program", {"main.c": EVERY_CASE, "probe.s": text})


@pytest.mark.parametrize("program", [in_code_program, moved_table_program, bare_jump_program])
def test_other_dispatches_have_no_use_for_the_old_body(program, tmp_path):
    binary = program(tmp_path)
    output, _ = copied(binary, ["_probe"], copy=True)
    assert output_of(without_old_body(output, binary, "_probe")) == output_of(binary)
    copied(binary, [line(binary, "_probe", (0, 17 if program is bare_jump_program else 10))])


@pytest.mark.parametrize(
    ("program", "word", "wrong"),
    [
        (in_code_program, 0xD280020B, 0xD280030B),  # Another entry than the table has.
        (in_code_program, 0xD100040A, 0xD100080A),  # For another index.
        (in_code_program, 0xCB0A012A, 0xCB0A010A),  # Of a table that may be another.
        (bare_jump_program, 0xF8170FF0, 0xF81F0FF0),  # A spill into the red zone.
        (bare_jump_program, 0xF84907F0, 0xF84907F1),  # Restored to another register.
        (bare_jump_program, 0xCB100130, 0xCB100110),  # A search for another register's address.
    ],
)
def test_verify_catches_a_wrong_search(program, word, wrong, tmp_path):
    binary = program(tmp_path)
    output, _ = copied(binary, ["_probe"], copy=True)
    data = output.read_bytes()
    output.write_bytes(data.replace(word.to_bytes(4, "little"), wrong.to_bytes(4, "little"), 1))
    machorewrite.sign(output)
    assert "does something else" in str(faults(binary, output))


INTERPRETER = """#include "system.h"
NOINLINE long interpret(const volatile char *code) {
    static const void *const labels[] = {&&add, &&twice, &&negate, &&stop};
    long value = 0;
    goto *labels[*code++];
add: value += 3; goto *labels[*code++];
twice: value *= 2; goto *labels[*code++];
negate: value = -value; goto *labels[*code++];
stop: return value;
}
int main(void) { printf("%ld\\n", interpret("\\0\\1\\0\\2\\1\\3")); }
"""


def test_computed_gotos_lead_into_the_copy(tmp_path):
    binary = link(tmp_path / "program", {"main.c": INTERPRETER})
    output, _ = copied(binary, ["_interpret"], copy=True)
    assert output_of(without_old_body(output, binary, "_interpret")) == "-18\n"
    for seed in range(3):
        copied(binary, random_block_lines(binary, seed, 0.7))


# Addresses

POINTERS = """#include "system.h"
NOINLINE long target(long n) { return n + 1; }
long (*volatile stored)(long) = target;
NOINLINE void *formed(void) { return target; }
NOINLINE void *formed_in_old_body(void) { asm volatile("nop"); return target; }
int main(void) { printf("%d %d %ld\\n", formed() == stored, formed_in_old_body() == stored, stored(1)); }
"""


@each_cpu
@pytest.mark.parametrize("is_held", [False, True])
def test_a_function_has_one_address(arch, is_held, tmp_path):
    unexplained = r'asm(".const\n.p2align 2\n_held: .long _target - _held\n.text");' * is_held
    binary = link(tmp_path / "program", {"main.c": POINTERS + unexplained}, arch=arch)
    output, copies = copied(binary, ["_main", "_formed", "_target"], copy=True)
    assert output_of(output) == "1 1 2\n" and copies["addresses_kept"] == is_held
    names = [row for row in run_tool("llvm-nm-19", "-m", output).splitlines() if row.endswith(" _target")]
    assert sorted(("__text_copies" in row, "non-external" in row) for row in names) == [
        (False, not is_held),
        (True, is_held),
    ]


def test_aligned_copies_wait_for_a_place_that_needs_no_padding(tmp_path):
    functions = "".join(
        f".p2align 8\nfunction _a{n}\n.cfi_startproc\nret\n.cfi_endproc\nfunction _b{n}\n.fill 62, 4, 0x91000400\nret\n"
        for n in range(8)
    )
    table = ".data\n.p2align 3\n" + "".join(f".quad _a{n}\n" for n in range(8))
    binary = probe_program(tmp_path, "function _probe\nret\n" + functions + table)
    output, copies = copied(binary, [f"_{kind}{n}" for kind in "ab" for n in range(8)], copy=True)
    assert copies["bytes_added"] == 8 * 256 and not copies["addresses_kept"]
    assert not any(image_of(output).symbols[f"_a{n}"] % 256 for n in range(8))


@pytest.mark.parametrize(("constant", "is_kept"), [("b Ltarget", False), ("adr x0, Ltarget", True)])
def test_bytes_that_may_be_code_keep_an_address_only_if_they_form_it(constant, is_kept, tmp_path):
    target = "function _target\n.cfi_startproc\nLtarget: add x0, x0, #1\nret\n.cfi_endproc\n"
    doubtful = f"function _doubtful\n{constant}\n.long -1, -1\n.data\n.p2align 3\n.quad _target, _doubtful\n"
    body = "function _probe\nret\n" + target + filler("gap", 0x100) + doubtful
    _, copies = copied(probe_program(tmp_path, body), ["_target"], copy=True)
    assert copies["addresses_kept"] == is_kept


@pytest.mark.parametrize("ran", [False, True])
def test_a_lone_jump_may_be_a_constant_unless_it_ran(ran, tmp_path):
    body = "function _probe\nb Lnext\n.globl _lone\n_lone: b Lnext\nfunction _next\nLnext: ret\n"
    binary = probe_program(tmp_path, body + ".data\n.p2align 3\n.quad _lone\n")
    _, copies = copied(binary, [line(binary, "_lone", (0, 1)) if ran else "_lone"], copy=not ran)
    assert copies["addresses_kept"] == (not ran)


# Leaving a frame early

LONG_JUMP = """#include "system.h"
int setjmp(long *) __attribute__((returns_twice));
void longjmp(long *, int) __attribute__((noreturn));
static long buffer[64];
NOINLINE void leave(int n) { if (n > 1) longjmp(buffer, n); printf("stayed %d\\n", n); }
int main(void) { int n = setjmp(buffer); printf("at %d\\n", n); if (!n) { leave(1); leave(2); } return 0; }
"""


def test_longjmp_crosses_between_copies_and_old_bodies(tmp_path):
    binary = link(tmp_path / "program", {"main.c": LONG_JUMP}, link_flags=["-undefined", "dynamic_lookup"])
    assert output_of(binary) == "at 0\nstayed 1\nat 2\n"
    copied(binary, ["_main"], copy=True)
    copied(binary, ["_leave"], copy=True)
    copied(binary, random_block_lines(binary, 1, 0.7))


@each("exceptions", arch="arm64", linker="ld64", form="chained")
@pytest.mark.parametrize("where", ["through a copy", "from a copy", "from an old body that a copy jumped into"])
def test_throwing(variant, where, tmp_path):
    thrower, cleanup = "__Z7throwerl", "__Z15compact_cleanupl"
    name, words = {"through a copy": (cleanup, None), "from a copy": (thrower, None)}.get(where, (thrower, (0, 3)))
    output = tmp_path / "New"
    reorder(variant.path, [line(variant.path, name, words) if words else name], output, copy=not words)
    assert ("bl" in mnemonics(output)) == (not words)
    runs = output if words else without_old_body(output, variant.path, name)
    assert run(variant, runs).stdout == variant.expected_output


# What the user sees


def test_the_result_names_what_was_taken_whole_or_left(tmp_path):
    binary = link(tmp_path / "program", {"main.c": POINTERS})
    stale = line(binary, "_formed", (0, 1)).replace("_formed", "_target")
    lines = [line(binary, "_main", (0, 4)), stale, "_formed", "_formed_in_old_body"]
    _, copies = copied(binary, lines, pin=write_order(tmp_path, ["_formed_in_old_body"], "pins"))
    assert codes(copies["whole"]) == {"_target": "changed", "_formed": "no-blocks"}
    assert codes(copies["left"]) == {"_formed_in_old_body": "user"} and copies["functions"] == 3


def test_repeating_changes_nothing_and_another_order_is_refused(tmp_path, out):
    reorder(LAUNCH.path, ["_main"], out, copy=True)
    (tmp_path / "Again").mkdir()
    assert reorder(out, ["_main"], tmp_path / "Again" / out.name, copy=True)["already_applied"]
    assert (tmp_path / "Again" / out.name).read_bytes() == out.read_bytes()
    with pytest.raises(machorewrite.RewriteError, match="Start from the binary that it was made from"):
        reorder(out, ["_main"], tmp_path / "Other")
    with pytest.raises(machorewrite.RewriteError, match="Start from the binary that it was made from"):
        machorewrite.instrument(out, output=tmp_path / "Other")


def test_tables_of_the_old_layout_are_dropped_without_a_shift(tmp_path, out):
    flags = ["-dylib", "-add_split_seg_info", "-headerpad", "0x2000"]
    binary = link(tmp_path / "library", {"main.c": POINTERS}, link_flags=flags)
    reorder(binary, ["_target"], out, copy=True)
    before, after = (run_tool(OBJDUMP, "--macho", "--private-headers", path) for path in (binary, out))
    assert "LC_SEGMENT_SPLIT_INFO" in before and "LC_SEGMENT_SPLIT_INFO" not in after
    assert not faults(binary, out)


def test_x86_64_passes_over_block_comments(tmp_path, out):
    order = write_order(tmp_path, [line(LAUNCH.path, "_main", (0, 1))])
    [piece] = machorewrite.reorder(LAUNCH_X86_64.path, order, output=out)["images"][0]["slices"]
    assert "copies" not in piece["reorder"] and any("block comments" in note for note in piece["notes"])


def test_where_a_shift_is_refused_the_padding_is_used(tmp_path):
    tie = ".const\n.p2align 2\n_tie: .long __mh_execute_header - _tie\n"
    body = "function _probe\nret\n" + filler("large", 0x8000) + tie
    binary = probe_program(tmp_path, body, linker="lld", link_flags=["-headerpad", "0x2000"])
    _, copies = copied(binary, ["_probe", "_large"], copy=True)
    assert codes(copies["left"]) == {"_large": "no-room"} and copies["functions"] == 1
