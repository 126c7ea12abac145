"""A function that something unexplained reaches still moves, and leaves a branch at its old entry."""

from pathlib import Path

import pytest

import loader
from harness import complaints, image_of, link
from reordering import MACROS, bytes_at, codes, each_cpu, filler, fillers, number_at, output_of, reorder

MAIN = """
#include "system.h"
extern const int private_pointer;
int hot(int);
int (*volatile in_data)(int) = hot;
int main(void) {
    int (*unexplained)(int) = (int (*)(int))((char *)&private_pointer + private_pointer - OFFSET);
    printf("%d %d %d %d\\n", hot(1), unexplained(2), unexplained == hot, in_data == unexplained);
}
"""
IDENTITY = {"arm64": "add w0, w0, #0\nret\n", "x86_64": "movl %edi, %eax\naddl $0, %eax\nret\n"}
EXPECTED = "1 2 1 1\n"


def program(folder: Path, arch: str, hot: str, offset: int = 0, *flags: str) -> Path:
    source = f"""{MACROS}{fillers("a", arch)}{filler("large", 40000, arch)}
        .p2align 2
        .globl _hot
        _hot: {hot}
        .globl _next
        _next: ret
        {fillers("b", arch)}
        .const
        .p2align 2
        .globl _private_pointer
        _private_pointer: .long _hot + {offset} - _private_pointer
        """
    sources = {"main.c": MAIN, "hot.s": source}
    return link(folder / "program", sources, arch=arch, compile_flags=[f"-DOFFSET={offset}"], link_flags=flags)


def branch_target(image: loader.Image, address: int) -> int:
    if image.arch == "x86_64":
        assert bytes_at(image, address, 1) == b"\xe9"
        return address + 5 + number_at(image, address + 1, signed=True)
    word = number_at(image, address)
    assert word >> 26 == 0b000101
    return address + 4 * ((word & 0x1FFFFFF) - (word & 0x2000000))


@each_cpu
@pytest.mark.parametrize("padding", ["0x1000", "0"])
def test_calls_follow_the_body_and_pointers_keep_the_entry(arch: str, padding: str, out: Path) -> None:
    binary = program(out.parent, arch, IDENTITY[arch], 0, "-headerpad", padding)
    result = reorder(binary, ["_main", "_hot", *(f"_a{index}" for index in range(12))], out)
    assert (result["branches_left"], result["branch_pages"], result["pinned"]) == (1, 1, [])
    before, after = image_of(binary), image_of(out)
    entry = before.symbols["_hot"] + after.symbols["_private_pointer"] - before.symbols["_private_pointer"]
    body, text = after.symbols["_hot"], after.section("__text")
    assert branch_target(after, entry) == body
    assert after.export("_hot").address == entry
    assert all(text.address <= address < text.address + text.size for address in (entry, body))
    run = loader.run(out)
    assert run.stdout == EXPECTED
    assert run.calls.index(body) < run.calls.index(entry)
    assert complaints(out) == {}

    reorder(out, ["_hot", "_b3", "_main"], out)
    assert output_of(out) == EXPECTED


@each_cpu
def test_function_with_a_table_entry_inside_it_stays(arch: str, out: Path) -> None:
    binary = program(out.parent, arch, ("nop\n" if arch == "arm64" else "nopl 1(%rax)\n") + IDENTITY[arch], 4)
    result = reorder(binary, ["_main", "_hot"], out)
    assert (result["branches_left"], codes(result["pinned"])) == (0, {"_hot": "table"})
    assert output_of(out) == EXPECTED


def test_x86_64_function_too_short_for_a_branch_stays(out: Path) -> None:
    result = reorder(program(out.parent, "x86_64", "movl %edi, %eax\nret\n"), ["_main", "_hot"], out)
    assert (result["branches_left"], list(codes(result["pinned"]))) == (0, ["_hot"])
    assert output_of(out) == EXPECTED
