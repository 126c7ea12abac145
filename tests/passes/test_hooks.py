"""The trampolines of `instrument`: what they keep, what they can displace, and what they leave alone."""

from pathlib import Path

import pytest

import loader
from corpus.build import SOURCES
from harness import image_of, link
from reordering import MACROS, bytes_at, each_cpu, each_linker, output_of
from tracing import instrument, numbers_in, recorded, run_traced

DATA = ".data\n.p2align 3\nnumber: .quad 41\npointer: .quad _helper\n"
# Each is called with 0 and 1. Code before ` @ ` is a function of its own, which then jumps to the one under test.
DISPLACED = {
    "arm64": {
        "helper": "add x0, x0, #100; ret",
        "only_return": "ret",
        "stack": "sub sp, sp, #16; str x0, [sp]; ldr x0, [sp], #16; ret",
        "jump": "b _helper",
        "call": "stp x29, x30, [sp, #-16]! @ bl _helper; ldp x29, x30, [sp], #16; ret",
        "call_register": "str x30, [sp, #-16]!; adr x16, _helper @ blr x16; ldr x30, [sp], #16; ret",
        "jump_register": "adr x16, _helper @ br x16",
        "conditional": "cmp x0, #0 @ b.eq 1f; mov x0, #5; ret; 1: mov x0, #6; ret",
        "compare": "cbz x0, 1f; mov x0, #7; ret; 1: mov x0, #8; ret",
        "bit": "tbnz x0, #0, 1f; mov x0, #9; ret; 1: mov x0, #10; ret",
        "page": "adrp x16, number@PAGE; ldr x0, [x16, number@PAGEOFF]; ret",
        "address": "adr x17, _helper; br x17",
        "literal": "nop @ ldr x0, 1f; ret; .p2align 3; 1: .quad 123456789012",
        "signed_literal": "nop @ ldrsw x0, 1f; ret; 1: .long -5",
        "loop": "1: add x0, x0, #3; cmp x0, #20; b.lt 1b; ret",
    },
    "x86_64": {
        "helper": "lea 100(%rdi), %rax; ret",
        "prologue": "push %rbp; mov %rsp, %rbp; mov %rdi, %rax; pop %rbp; ret",
        "padded_return": "mov %edi, %eax; ret; nop; nop",
        "jump": "jmp _helper",
        "short_jump": "mov %edi, %eax; jmp 1f; ud2; 1: inc %eax; ret",
        "call": "push %rax; call _helper; pop %rcx; ret",
        "call_memory": "push %rax; call *pointer(%rip); pop %rcx; ret",
        "call_register": "lea _helper(%rip), %rax @ push %rbp; mov %rsp, %rbp; call *%rax; pop %rbp; ret",
        "jump_memory": "jmp *pointer(%rip)",
        "short_conditional": "test %edi, %edi; je 1f; mov $5, %eax; ret; 1: mov $6, %eax; ret",
        "long_conditional": "test %edi, %edi; jne _helper; mov $7, %eax; ret",
        "flags": "test %edi, %edi @ sete %al; movzbl %al, %eax; ret",
        "load": "mov number(%rip), %rax; ret",
        "immediate": "addq $1000, number(%rip); mov number(%rip), %rax; ret",
        "address": "lea _helper(%rip), %rax; jmp *%rax",
        "loop": "1: add $3, %rdi; cmp $20, %rdi; jl 1b; mov %rdi, %rax; ret",
    },
}
SKIPPED = {
    "arm64": {
        "float_literal": "ldr d0, 1f; fmov x0, d0; ret; .p2align 3; 1: .quad 77",
        "call_link": "str x30, [sp, #-16]!; adr x30, _helper @ blr x30; ldr x30, [sp], #16; ret",
        "read": "ldr w0, _read_entry @ ret",
    },
    "x86_64": {
        "tiny": "mov %edi, %eax; ret",
        "early_loop": "xor %eax, %eax; 1: inc %eax; cmp $9, %eax; jne 1b; ret",
        "early_call": "lea _helper(%rip), %rax @ call *%rax; add $1, %rax; ret",
        "counted": "mov %edi, %ecx @ jrcxz 1f; mov $3, %eax; ret; 1: mov $4, %eax; ret",
    },
}
# Each is a valid instruction or two, and has nothing but a pointer to say what it is.
TABLE = {"arm64": ".long 0x8B010000, 0x8B020021", "x86_64": ".long 0x01C08348, 0x01C18348"}


def build(folder: Path, arch: str, bodies: dict[str, str], rest: str = "", **options: object) -> Path:
    text, jump = MACROS, "b" if arch == "arm64" else "jmp"
    for name, body in bodies.items():
        parts = [part.replace("; ", "\n") for part in body.split(" @ ")]
        if len(parts) == 2:
            text += f"function _{name}\n{parts[0]}\n{jump} _{name}_entry\n"
        # Exported code with unreached bytes, such as a literal, may be a row of entries and is not hooked.
        scope = ".private_extern" if "literal" in name else ".globl"
        text += f"{scope} {entry_of(name, body)}\n{entry_of(name, body)}:\n{parts[-1]}\n"
    calls = "".join(f'long {name}(long); printf("{name} %ld\\n", {name}(i & 1));' for name in bodies)
    main = f'#include "system.h"\nint main(void) {{ for (int i = 0; i < 4; i++) {{ {calls} }} }}'
    return link(folder / "program", {"main.c": main, "cases.s": text + rest + DATA}, arch=arch, **options)


def entry_of(name: str, body: str) -> str:
    return f"_{name}_entry" if " @ " in body else f"_{name}"


@each_cpu
@each_linker
def test_each_kind_of_first_instruction_is_displaced(arch: str, linker: str, tmp_path: Path, out: Path) -> None:
    program = build(tmp_path, arch, DISPLACED[arch], linker=linker)
    instrument(program, out)
    result, trace = run_traced(out)
    assert result.stdout == output_of(program)
    symbols, calls = image_of(program).symbols, recorded(trace, program)
    assert [name for name, body in DISPLACED[arch].items() if symbols[entry_of(name, body)] not in calls] == []


@each_cpu
def test_what_cannot_be_hooked_is_skipped_and_counted(arch: str, tmp_path: Path, out: Path) -> None:
    program = build(tmp_path, arch, SKIPPED[arch] | {"helper": DISPLACED[arch]["helper"]})
    counts = instrument(program, out)
    result, trace = run_traced(out)
    assert result.stdout == output_of(program)
    image, hooked = image_of(program), numbers_in(trace, program)
    left = {image.symbols[entry_of(name, body)] for name, body in SKIPPED[arch].items()}
    assert set(image.function_starts) - set(hooked) == left
    assert sum(counts["skipped"].values()) == len(left)


@each_cpu
@each_linker
def test_a_table_among_the_code_is_not_overwritten(arch: str, linker: str, tmp_path: Path, out: Path) -> None:
    reader = {
        "arm64": "adrp x0, where@PAGE; ldr x0, [x0, where@PAGEOFF]; ldr x0, [x0]; ret",
        "x86_64": "mov where(%rip), %rax; mov (%rax), %rax; ret",
    }
    rest = f"_table:\n{TABLE[arch]}\nfunction _after\nret\n.data\n.p2align 3\nwhere: .quad _table\n"
    program = build(tmp_path, arch, {"helper": DISPLACED[arch]["helper"], "reader": reader[arch]}, rest, linker=linker)
    assert instrument(program, out)["skipped"]["it may be data"]
    assert output_of(out) == output_of(program)


def test_a_table_is_left_alone_on_a_page_that_is_pinned_already(tmp_path: Path, out: Path) -> None:
    """The page is pinned first, because its address is stored. The table ends in what looks like a return."""
    reader = "adrp x1, _table@PAGE; str x1, [sp, #-8]; adr x0, _table; ldr x0, [x0]; ret"
    rest = "_table:\n.long 0x00001234, 0xD65F03C0\n"
    program = build(tmp_path, "arm64", {"helper": "ret", "reader": reader}, rest)
    assert instrument(program, out)["skipped"] == {"it may be data": 1}
    assert output_of(out) == output_of(program)


@each_cpu
def test_a_callback_that_ends_in_a_call_is_hooked(arch: str, tmp_path: Path, out: Path) -> None:
    main = """#include "system.h"
        void abort(void);
        static void callback(int n) { if (n > 5) abort(); puts("called"); }
        void (*volatile pointer)(int) = callback;
        int main(int count, char **words) { pointer(count); }"""
    flags = ["-fno-unwind-tables", "-fno-asynchronous-unwind-tables", "-mllvm", "-hot-cold-split=false"]
    program = link(tmp_path / "program", {"main.c": main}, arch=arch, compile_flags=flags)
    instrument(program, out)
    assert image_of(program).symbols["_callback"] in recorded(run_traced(out)[1], program)


@pytest.mark.parametrize(
    "first",
    [".inst 0xDAC1A7FE", "hint #39", "adr xzr, _helper", "ldxr x1, [x0]; _label: stxr w2, x1, [x0]"],
    ids=["pacibsppc", "pacm", "adr-xzr", "exclusive"],
)
def test_arm64_instructions_that_depend_on_their_place_stay(first: str, tmp_path: Path, out: Path) -> None:
    rest = "function _caller\ncbz x0, 1f\nb _label\n1: ret\n" if "_label" in first else ""
    program = build(tmp_path, "arm64", {"helper": "ret", "odd": f"{first}; ret"}, rest)
    assert instrument(program, out)["skipped"]["its first instruction cannot be displaced"] == 1
    before, after, name = image_of(program), image_of(out), "_label" if rest else "_odd"
    assert bytes_at(after, after.symbols[name], 4) == bytes_at(before, before.symbols[name], 4)


def arm64_state() -> list[str]:
    """Fills every register, the flags and the red zone, jumps to `_dump`, and copies them all to `_state`."""
    saved = [f"x{n}, x{n + 1}, [sp, #{8 * (n - 19)}]" for n in range(19, 31, 2)]
    lines = ["function _fill", "sub sp, sp, #96", *(f"stp {pair}" for pair in saved), "msr nzcv, x0"]
    for n in range(32):
        lines += [f"mov x0, #{2000 + n}", f"dup v{n}.2d, x0", f"stur x0, [sp, #-{8 + 8 * (n % 16)}]"]
    lines += [*(f"mov x{n}, #{1000 + n}" for n in range(31)), "b _dump", "function _dump", "sub sp, sp, #896"]
    lines += [*(f"str x{n}, [sp, #{8 * n}]" for n in range(31)), "mrs x0, nzcv", "str x0, [sp, #248]"]
    lines += [*(f"str q{n}, [sp, #{256 + 16 * n}]" for n in range(32)), "adrp x1, _state@PAGE"]
    lines += ["add x1, x1, _state@PAGEOFF", *(f"ldr x0, [sp, #{8 * n}]\nstr x0, [x1, #{8 * n}]" for n in range(112))]
    return [*lines, "add sp, sp, #896", *(f"ldp {pair}" for pair in saved), "add sp, sp, #96", "ret"]


def x86_64_state() -> list[str]:
    names = ["rbx", "rbp", "r12", "r13", "r14", "r15", "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11"]
    lines = ["function _fill", *(f"push %{name}" for name in names[:6]), "push %rdi", "popfq"]
    for n in range(16):
        lines += [f"mov ${2016 + n}, %eax", f"movq %rax, %xmm{n}", f"mov %rax, -{8 + 8 * n}(%rsp)"]
    lines += [*(f"mov ${1000 + n}, %{name}" for n, name in enumerate(names)), "jmp _dump", "function _dump"]
    lines += [f"mov %{name}, _state+{8 * n}(%rip)" for n, name in enumerate(names)]
    lines += [f"movups %xmm{n}, _state+{256 + 16 * n}(%rip)" for n in range(16)]
    lines += [f"mov -{128 - 8 * n}(%rsp), %rax\nmov %rax, _state+{768 + 8 * n}(%rip)" for n in range(16)]
    return [*lines, "pushfq", "popq _state+248(%rip)", "cld", *(f"pop %{name}" for name in names[5::-1]), "ret"]


@each_cpu
@pytest.mark.parametrize("is_set_first", [True, False])
def test_registers_flags_and_the_red_zone_are_kept(arch: str, is_set_first: bool, tmp_path: Path, out: Path) -> None:
    flags = [0xF0000000, 0] if arch == "arm64" else [0xCD7, 0x002]
    flags = (flags if is_set_first else flags[::-1]) * 2
    main = f"""#include "system.h"
        long state[112], flags[] = {{{", ".join(map(str, flags))}}}; void fill(long);
        int main(void) {{
            for (int run = 0; run < 4; run++) {{
                fill(flags[run]);
                for (int i = 0; i < 112; i++) printf("%ld%c", state[i], i < 111 ? ' ' : '\\n');
            }}
        }}"""
    assembly = MACROS + "\n".join(arm64_state() if arch == "arm64" else x86_64_state()) + "\n"
    program = link(tmp_path / "program", {"main.c": main, "state.s": assembly}, arch=arch)
    instrument(program, out)
    result, trace = run_traced(out)
    assert image_of(program).symbols["_dump"] in recorded(trace, program)
    assert result.stdout == output_of(program)
    count = 31 if arch == "arm64" else 15
    for line, expected in zip(result.stdout.splitlines(), flags, strict=True):
        state = list(map(int, line.split()))
        assert (state[:count], state[31]) == (list(range(1000, 1000 + count)), expected)
        assert state[96:] == list(range(2031, 2015, -1))


@each_cpu
def test_an_exception_passes_through_a_displaced_call(arch: str, tmp_path: Path, out: Path) -> None:
    """The return address must be in the function, since a trampoline has no unwind record."""
    middle = {
        "arm64": "stp x29, x30, [sp, #-16]!\nmov x29, sp\nb _hooked\n_hooked:\n.cfi_startproc\n.cfi_def_cfa w29, 16\n"
        ".cfi_offset w30, -8\n.cfi_offset w29, -16\nbl _thrower\nldp x29, x30, [sp], #16",
        "x86_64": "_hooked:\n.cfi_startproc\npush %rax\n.cfi_def_cfa_offset 16\ncall _thrower\npop %rax",
    }
    main = """#include "system.h"
        extern "C" void middle();
        struct Error { int code; };
        extern "C" void thrower() { throw Error{7}; }
        int main() { for (int i = 0; i < 2; i++) try { middle(); } catch (Error &e) { printf("%d\\n", e.code); } }"""
    sources = {"main.cpp": main, "middle.s": f"{MACROS}function _middle\n{middle[arch]}\nret\n.cfi_endproc\n"}
    program = link(tmp_path / "program", sources, arch=arch, link_flags=[SOURCES / "stubs" / "libc++.tbd"])
    instrument(program, out)
    result, trace = run_traced(out)
    assert result.stdout == loader.run(program).stdout == "7\n7\n"
    assert image_of(program).symbols["_hooked"] in recorded(trace, program)
