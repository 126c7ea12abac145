"""Unusual ways for one piece of code to reach another. Each program prints the same after any reorder."""

import re
from pathlib import Path

import pytest

from corpus import build
from harness import OBJDUMP, image_of, link, relink, run_tool
from reordering import (
    MACROS,
    assert_survives_scrambling,
    each_cpu,
    each_linker,
    filler,
    fillers,
    output_of,
    probe_program,
    reorder,
    scrambled,
)

# Words that are no instruction, so many that their function is mostly data.
POOL = ".fill 32, 4, 0xff00ff00\n"
TARGET = "function _target\nmov x0, #0\nLinside:\nadd x0, x0, #7\nret\n"
FRAME = """.cfi_startproc
stp x29, x30, [sp, #-16]!
mov x29, sp
.cfi_def_cfa w29, 16
.cfi_offset w30, -8
.cfi_offset w29, -16
"""
ARM64 = {
    "branch-before-a-pool": ("b Linside\n" + POOL, "7 8"),
    "split-adrp-before-a-pool": (
        "adrp x1, _target@PAGE\nmov x0, #3\nadd x2, x1, _target@PAGEOFF\nbr x2\n" + POOL,
        "7 7",
    ),
    "branch-after-a-pool": ("b 1f\n" + POOL + "1: b Linside\n", "7 8"),
    "load-before-a-pool": (
        "ldr w0, Lword\nret\n" + POOL + fillers("c") + "Lword: .long 0x2a2a2a2a\n",
        "707406378 707406378",
    ),
    "spilled-page": (
        "adrp x1, _target@PAGE\nstr x1, [sp, #-16]!\nldr x2, [sp], #16\nadd x2, x2, _target@PAGEOFF\nbr x2\n",
        "7 7",
    ),
    "page-across-a-call": (
        """stp x19, x30, [sp, #-16]!
        adrp x19, _target@PAGE
        bl _a0
        add x1, x19, _target@PAGEOFF
        ldp x19, x30, [sp], #16
        br x1
        """,
        "7 7",
    ),
    "label-after-an-indirect-call": (
        FRAME + "adr x1, Linside\nblr x1\n.alt_entry .Lback\n.Lback:\nldp x29, x30, [sp], #16\nret\n.cfi_endproc\n",
        "7 8",
    ),
    "label-after-a-call-that-returns-by-tail-call": (
        f"""stp x29, x30, [sp, #-16]!
        bl _checked
        .Lback:
        ldp x29, x30, [sp], #16
        ret
        {fillers("c")}
        function _checked
        tbnz x0, #63, 1f
        b _target
        1: bl _abort
        """,
        "7 7",
    ),
    "table-of-calls-with-a-heading": (
        f"""adrp x1, _table@PAGE
        add x1, x1, _table@PAGEOFF
        add x1, x1, #8
        ldrsw x2, [x1, x0, lsl #2]
        add x2, x2, x1
        str x30, [sp, #-16]!
        blr x2
        ldr x30, [sp], #16
        ret
        {fillers("c")}
        function _other
        mov x0, #9
        ret
        .const
        .p2align 2
        _table: .long 0, 1, _target - _table - 8, _other - _table - 8
        .text
        """,
        "7 9",
    ),
    "table-read-from-its-second-entry": (
        f"""adrp x1, _table@PAGE
        add x1, x1, _table@PAGEOFF
        add x0, x0, #1
        ldrsw x2, [x1, x0, lsl #2]
        add x2, x2, x1
        br x2
        {fillers("c")}
        function _other
        mov x0, #9
        ret
        .const
        .p2align 2
        _table: .long 0x7fffffff, _target - _table, _other - _table
        .text
        """,
        "7 9",
    ),
}


@pytest.mark.parametrize(
    ("case", "linker"), [*((case, "ld64") for case in ARM64), ("label-after-an-indirect-call", "lld")]
)
def test_arm64_assembly(case: str, linker: str, tmp_path: Path) -> None:
    body, expected = ARM64[case]
    source = "function _probe\n" + body + fillers("a") + TARGET + fillers("b") + filler("large", 8192) + fillers("d")
    assert_survives_scrambling(probe_program(tmp_path, source, linker=linker), expected + "\n")


X86_TARGET = "function _target\nxorl %edi, %edi\nLinside:\nleaq 7(%rdi), %rax\nret\n"
X86_TABLE = """leaq Ltable(%rip), %rcx
movslq (%rcx,%rdi,4), %rax
addq %rcx, %rax
jmp *%rax
L0: movl $5, %eax
ret
L1: jmp _target
"""
X86_ENTRIES = ".p2align 2\nLtable: .long L0 - Ltable, L1 - Ltable\n"
X86_64 = {
    "marked-table": (X86_TABLE + ".data_region jt32\n" + X86_ENTRIES + ".end_data_region\n", "5 7"),
    "unmarked-table": (X86_TABLE + X86_ENTRIES, "5 7"),
    "table-in-const": ((X86_TABLE + ".const\n" + X86_ENTRIES + ".text\n").replace("Ltable", "_table"), "5 7"),
    "table-with-a-start-of-its-own": (X86_TABLE + ".p2align 2\n_own:\n" + X86_ENTRIES, "5 7"),
    "table-into-another-function": (X86_TABLE + "Ltable: .long L0 - Ltable, Linside - Ltable\n", "5 8"),
    "conditional-tail-call": ("testq %rdi, %rdi\njne _target\nmovl $5, %eax\nret\n", "5 7"),
    "jump-inside": ("jmp Linside\n", "7 8"),
    "jump-past-undecodable-bytes": ("jmp 1f\n.byte 0x06, 0x07\n1: jmp Linside\n", "7 8"),
    "jump-hidden-by-a-prefix": ("jmp 1f\n.byte 0x48, 0xb8\n1: jmp Linside\n.fill 8, 1, 0x90\nret\n", "7 8"),
    "immediates-after-displacements": (
        "movl $5, _n(%rip)\naddw $0x100, _n(%rip)\naddb $1, _n(%rip)\nmovl _n(%rip), %eax\nret\n.lcomm _n, 8\n",
        "262 262",
    ),
    "own-program-counter": ("call 1f\n1: popq %rax\naddq $(2f - 1b), %rax\njmp *%rax\n2: jmp Linside\n", "7 8"),
    "table-behind-undecodable-bytes": (
        ("jmp 1f\n.byte 0x06\n1:\n" + X86_TABLE.replace("L1: jmp _target", "") + ".const\n" + X86_ENTRIES + ".text\n")
        .replace("Ltable", "_table")
        .replace("L1", "_target"),
        "5 7",
    ),
}


@pytest.mark.parametrize("case", X86_64)
def test_x86_64_assembly(case: str, tmp_path: Path) -> None:
    body, expected = X86_64[case]
    source = "function _probe\n" + body + fillers("a", "x86_64") + X86_TARGET + fillers("b", "x86_64")
    assert_survives_scrambling(probe_program(tmp_path, source, arch="x86_64"), expected + "\n")


RELATIVE_VTABLES = """
#include "system.h"
struct Shape { virtual int a(), b(), c(), d(); };
struct Other : Shape { int b() override, d() override; };
int Shape::a() { return 1; }
int Shape::b() { return 2; }
int Shape::c() { return 3; }
int Shape::d() { return 4; }
int Other::b() { return 5; }
int Other::d() { return 6; }
NOINLINE void show(Shape *s) { printf("%d%d%d%d\\n", s->a(), s->b(), s->c(), s->d()); }
int main() { Shape shape; Other other; show(&shape); show(&other); }
"""


@each_cpu
def test_relative_vtables(arch: str, out: Path) -> None:
    flags = ["-fexperimental-relative-c++-abi-vtables", "-fno-rtti"]
    sources = {"main.cpp": RELATIVE_VTABLES, "more.s": fillers("a", arch)}
    assert_survives_scrambling(link(out, sources, arch=arch, compile_flags=flags), "1234\n1536\n")


C_FEATURES = """
#include "system.h"
#define CASE(n) case n: printf("%d ", n * x); break;
NOINLINE int twice(int x) { return 2 * x; }
NOINLINE static int thrice(int x) { return 3 * x; }
char *volatile tagged = (char *)twice + 0x8000000000000000, *volatile odd = (char *)thrice + 1;
NOINLINE void choose(int x) { switch (x) { CASE(0) CASE(1) CASE(2) CASE(3) case 4: puts("four"); CASE(5) CASE(6) } }
NOINLINE int interpret(const char *code) {
    static const void *const pointers[] = {&&add, &&doubled, &&end};
    static const int distances[] = {&&add - &&add, &&doubled - &&add, &&end - &&add};
    int x = 1;
    goto *pointers[*code++];
add: x += 3; goto *(&&add + distances[*code++]);
doubled: x = twice(x); goto *pointers[*code++];
end: return x;
}
int main(void) {
    for (volatile int i = 2; i < 6; i++) choose(i);
    int (*one)(int) = (int (*)(int))((unsigned long)tagged << 1 >> 1), (*other)(int) = (int (*)(int))(odd - 1);
    printf("%d %d %d %d\\n", one(1), other(1), one == twice && other == thrice, interpret("\\0\\1\\0\\1\\2"));
}
"""


@each_cpu
@pytest.mark.parametrize("flags", ["-O0", "-O2", "-Oz", "-O2 -fpatchable-function-entry=4,2"])
def test_switches_computed_gotos_and_tagged_pointers(arch: str, flags: str, out: Path) -> None:
    sources = {"main.c": C_FEATURES, "more.s": fillers("a", arch)}
    program = link(out, sources, arch=arch, form="chained", compile_flags=flags.split())
    assert_survives_scrambling(program, "4 9 four\n20 25 2 3 1 22\n")


def listing(binary: Path) -> dict[str, list[str]]:
    """llvm-objdump's reading of each function, with every address of code as a symbol and offset."""
    image, functions, pages, body = image_of(binary), {}, {}, []
    code = image.section("__text")

    def place(address: int) -> str:
        return image.describe(address).split()[-1] if 0 <= address - code.address < code.size else hex(address)

    for line in run_tool(OBJDUMP, "-d", "--no-show-raw-insn", "--section=__text", binary).splitlines():
        if label := re.fullmatch(r"\w+ <(.*)>:", line):
            body = functions[label[1]] = []
        elif (text := line.partition("\t")[2].partition(";")[0].strip()) and not text.startswith("udf"):
            if page := re.match(r"adrp\t(\w+), (\w+)", text):
                pages[page[1]], text = int(page[2], 16), "adrp"
            elif (add := re.fullmatch(r"add\t\w+, (\w+), #(\w+)", text)) and add[1] in pages:
                text = place(pages.pop(add[1]) + int(add[2], 16))
            body.append(re.sub(r"(0x\w+) <.*>", lambda match: place(int(match[1], 16)), text))
    return functions


def test_arm64e_code_reads_the_same(out: Path) -> None:
    flags = ["-fptrauth-calls", "-fptrauth-returns"]
    untagged = C_FEATURES.replace(" + 0x8000000000000000", "").replace("thrice + 1", "thrice")
    sources = {"main.c": untagged, "more.s": fillers("a")}
    program = link(out, sources, arch="arm64e", compile_flags=flags, link_flags=["-ignore_optimization_hints"])
    before = listing(program)
    assert {"retab", "paciza\tx16"} <= {text for body in before.values() for text in body}
    for output in scrambled(program, 2):
        after = listing(output)
        assert after == before and list(after) != list(before)


BOUNDS = """
#include "system.h"
extern char start[] __asm("section$start$__TEXT$%(name)s"), end[] __asm("section$end$__TEXT$%(name)s");
#define IN(name) __attribute__((noinline, section("__TEXT," name ",regular,pure_instructions")))
#define THREE(p, name) IN(name) int p##1(int x) { return x + 1; } IN(name) int p##2(int x) { return x * x + 2; } \\
    IN(name) int p##3(int x) { return x * x * x + 3; }
THREE(a, "__text") THREE(b, "__one") THREE(c, "__two")
int main(void);
void *volatile all[] = {a1, a2, a3, main, b1, b2, b3, c1, c2, c3};
int main(void) {
    for (int i = 0; i < 10; i++) printf("%%d", (char *)all[i] >= start && (char *)all[i] < end);
}
"""


@each_cpu
@each_linker
@pytest.mark.parametrize(("name", "expected"), [("__text", "1111000000"), ("__one", "0000111000")])
def test_functions_stay_within_section_bounds(arch: str, linker: str, name: str, expected: str, out: Path) -> None:
    held = MACROS + fillers("f", arch) + ".const\n.p2align 2\n_held: .long _f1 - ., _f2 - .\n"
    sources = {"main.c": BOUNDS % {"name": name}, "more.s": held}
    program = link(out, sources, arch=arch, linker=linker, link_flags=["-headerpad", "0x400"])
    assert {output_of(output) for output in (program, *scrambled(program))} == {expected}


@each_cpu
@pytest.mark.parametrize(("name", "linker"), [("exceptions", "ld64"), ("assembly", "lld")])
def test_code_in_a_renamed_segment(arch: str, name: str, linker: str, tmp_path: Path) -> None:
    """lld 19 itself writes an unsorted unwind index for such code, so its program throws nothing."""
    variant = build.Variant(name, arch, linker, "chained")
    flags = (
        "-rename_section __TEXT __text __CODE __text -segprot __CODE rx rx -rename_section __TEXT __cstring __RO __s"
    )
    program = relink(variant, tmp_path, *flags.split())
    assert image_of(program).section("__text", "__CODE")
    assert_survives_scrambling(program, variant.expected_output)


MIB = 1 << 20
HINTS = {
    "adr": ("AdrpAdd", "add x1, x1, _value@PAGEOFF", "ldr x0, [x1]"),
    "ldr-x": ("AdrpLdr", "ldr x0, [x1, _value@PAGEOFF]", ""),
    "ldr-w": ("AdrpLdr", "ldr w0, [x1, _value@PAGEOFF]", ""),
    "ldrsw": ("AdrpLdr", "ldrsw x0, [x1, _value@PAGEOFF]", ""),
    "ldr-simd": ("AdrpLdr", "ldr d0, [x1, _value@PAGEOFF]", "fmov x0, d0"),
    "adr-apart": ("AdrpAdd", "add x1, x1, _value@PAGEOFF", "ldr x0, [x1]"),
}


@pytest.mark.parametrize("case", HINTS)
def test_hint_residue_at_the_limit_of_its_reach(case: str, out: Path) -> None:
    """The hinted function starts just within reach of its data, and the order asks for it to be just beyond."""
    hint, second, rest = HINTS[case]
    between = "mov x2, #1" if case == "adr-apart" else ""
    source = f"""{fillers("a", count=40)}
        function _probe
        L0: adrp x1, _value@PAGE
        {between}
        L1: {second}
        {rest}
        ret
        .loh {hint} L0, L1
        {filler("large", MIB - 256)}
        .const
        .p2align 3
        _value: .quad 77
        """
    program = probe_program(out.parent, source)
    before = image_of(program).symbols
    assert MIB - 512 < before["_value"] - before["_probe"] < MIB
    names = [f"_a{index}" for index in range(40)]
    for position in range(0, 40, 8):
        reorder(program, [*names[:position], "_probe", *names[position:], "_large", "_main"], out)
        assert output_of(out) == "77 77\n"
        if position == 0:
            after = image_of(out).symbols
            can_expand = case not in ("ldr-simd", "adr-apart")
            assert (after["_value"] - after["_probe"] > MIB) == can_expand


def test_short_reference_to_an_entry_that_stays_behind(out: Path) -> None:
    """Both functions are asked to move out of an ADR's reach of the old entry, which the ADR must go on giving."""
    source = f"""{fillers("a")}{filler("large", MIB)}
        function _probe
        adr x1, Ltarget
        br x1
        function _target
        Ltarget: add x0, x0, #7
        ret
        {fillers("b")}
        .const
        .p2align 2
        _held: .long _target - .
        """
    program = probe_program(out.parent, source)
    reorder(program, ["_probe", "_target", "_large", "_main"], out)
    assert output_of(out) == "7 8\n"
    assert all(output_of(output) == "7 8\n" for output in scrambled(program))
