"""An instrumented binary is compared with its original."""

from itertools import pairwise
from pathlib import Path

import pytest

from planting import Rewrite, words
from reordering import each_cpu
from verifying import faults

OPENINGS = {
    "arm64": [
        "mov x0, #1", "b _main", "bl _main", "blr x3", "adrp x2, _value@PAGE", "cbz x0, 1f",
        "tbnz x0, #40, 1f", "b.ne 1f",
    ],
    "x86_64": [
        "push %rbp; mov %rsp, %rbp; push %rbx", "call _main", "push %rax; call *_value(%rip)",
        "test %edi, %edi; jz 1f; jmp 1f", "test %edi, %edi; jz _main", "cmpl $7, _value(%rip)", "lea _main(%rip), %rax",
    ],
}  # fmt: skip
DATA = ".data\n.p2align 3\n_value: .quad 0\n"


def function(name: str, body: str) -> str:
    return f"function _{name}\n.cfi_startproc\n{body}\n.cfi_endproc\n"


def hooked(folder: Path, arch: str, *bodies: str, rest: str = "") -> Rewrite:
    step = "mov x5, #5" if arch == "arm64" else "mov $5, %ecx"
    # Code that nothing reaches would keep a function from being hooked.
    tails = {"b _main": "", "jmp 1f": f"1: {step}\nret"}
    endings = [tails.get(body.rpartition("; ")[2], f"{step}\n1: {step}\nret") for body in bodies]
    functions = [function(f"f{n}", f"{body}\n{ending}") for n, (body, ending) in enumerate(zip(bodies, endings))]
    return Rewrite(folder, function("main", f"{step}\nret") + "".join(functions) + DATA + rest, None, arch)


def trampoline_of(case: Rewrite, symbol: str, arch: str) -> int:
    entry = case.new.symbols[symbol]
    if arch == "arm64":
        offset = int.from_bytes(case.read(case.after, entry, 4), "little") % 2**26
        return entry + 4 * (offset - 2**26)
    return entry + 5 + int.from_bytes(case.read(case.after, entry + 1, 4), "little", signed=True)


@each_cpu
def test_no_byte_of_a_trampoline_can_change(arch: str, tmp_path: Path) -> None:
    case = hooked(tmp_path, arch, *OPENINGS[arch], OPENINGS[arch][0])
    starts = [trampoline_of(case, f"_f{n}", arch) for n in range(len(OPENINGS[arch]) + 1)]
    section = case.new.section("__trace_code")
    assert [n for n, start in enumerate(starts) if not 0 <= start - section.address < section.size] == []
    good, missed = case.after.read_bytes(), []
    # Each trampoline opens alike, so the opening is tried once. Zero words are room that is never run.
    opening, step = (28, 4) if arch == "arm64" else (37, 3)
    places = [*range(starts[0], starts[0] + opening, step)]
    places += [at for start, end in pairwise(starts) for at in range(start + opening, end, step)]
    for at in places:
        (old,) = case.read(case.after, at, 1)
        if arch == "x86_64" or any(case.read(case.after, at, 4)):
            case.write(case.after, at, bytes([old ^ 1]))
            missed += [] if faults(case.before, case.after) else [hex(at)]
            case.after.write_bytes(good)
    assert missed == []


@each_cpu
def test_other_code_must_not_change(arch: str, tmp_path: Path) -> None:
    case = hooked(tmp_path, arch, OPENINGS[arch][0])
    case.write(case.after, case.new.symbols["_f0"] + 6, b"\x01")
    assert "the instructions of _f0" in case.faults()


def test_a_hook_must_not_cover_the_target_of_a_branch(tmp_path: Path) -> None:
    case = hooked(tmp_path, "x86_64", "push %rbp; mov %rsp, %rbp; push %rbx; jnz 1f")
    case.plant("_f0", 6, (-6).to_bytes(1, signed=True))
    assert "the hook at _f0" in case.faults()
    assert "covers a place where control arrives" in case.faults()


@pytest.mark.parametrize("literal", [0x18000000, 0x58000000], ids=["w", "x"])
def test_a_hook_must_not_overwrite_what_is_loaded(literal: int, tmp_path: Path) -> None:
    case = hooked(tmp_path, "arm64", "mov x0, #1", "mov x0, #2")
    distance = case.old.symbols["_f1"] - case.old.symbols["_f0"] - 4
    case.plant("_f0", 4, words(literal | distance // 4 << 5))
    assert "the hook at _f1" in case.faults()
    assert "overwrites what may be data" in case.faults()
