"""Assembly: users' snippets, and the routines that ship assembled."""

from pathlib import Path

import pytest

import loader
import machorewrite
from harness import complaints, image_of, link, make_fat, write_order
from machorewrite import RewriteError, runtime
from machorewrite.runtime.assembler import assemble
from startup import ALL, Toolchain, needs_keystone, some_toolchains, task_file

pytestmark = needs_keystone

APP = """
int count[3];

SAY(one)
int main(void) {
    machorewrite_run_stage("go");
    printf("%d\\n", count[2]);
    return 0;
}
"""
TASKS = r"""
stage = "go"
[[task]]
asm.arm64 = '''
    adrp x8, _count@PAGE        // no RET
    mov w9, #10
    str w9, [x8, _count@PAGEOFF+8]
'''
asm.x86_64 = "movl $10, _count+8(%rip)"
[[task]]
symbol = "one"
[[task]]
priority = -1
asm.arm64 = '''
    adr x0, Ltext
    b _puts
Ltext: .asciz "see _one; // 100%.\x21\x21"
'''
asm.x86_64 = '''
    lea rdi, [rip + Ltext]
    jmp _puts
Ltext: .asciz "see _one; // 100%.\x21\x21"
'''
[[task]]
arch = "x86_64"
asm = "jmp _one"
"""


def expected(arch: str) -> str:
    return "see _one; // 100%.!!\none\n" + "one\n" * (arch == "x86_64") + "10\n"


@some_toolchains
def test_snippets_run_and_are_added_once(toolchain: Toolchain, out: Path) -> None:
    tasks = task_file(out.parent, TASKS)
    machorewrite.inject(toolchain.build(out, APP), task_file=tasks)
    assert loader.run(out).stdout == expected(toolchain.arch)
    assert not complaints(out)
    assert not machorewrite.inject(out, task_file=tasks)["changed"]
    machorewrite.reorder(out, write_order(out.parent, ["_main", "_one"]))
    assert loader.run(out).stdout == expected(toolchain.arch)
    assert not machorewrite.inject(out, task_file=tasks)["changed"]


def test_fat_file(out: Path) -> None:
    make_fat(out, *(toolchain.build(out.with_name(toolchain.arch), APP) for toolchain in (ALL[0], ALL[7])))
    with pytest.raises(RewriteError, match="no assembly for"):
        machorewrite.inject(out, task_file=task_file(out.parent, 'task = [{ asm = "nop" }]'))
    machorewrite.inject(out, task_file=task_file(out.parent, TASKS))
    for arch in ("arm64", "x86_64"):
        assert loader.run(out, arch=arch).stdout == expected(arch)


@pytest.mark.parametrize(
    ("arch", "text"),
    [
        ("arm64", "bl _main\nadrp x0, _far@PAGE\nadd x0, x0, _far@PAGEOFF\nldr w1, [x0, _beyond@PAGEOFF]\nb _main"),
        ("x86_64", "call _main\nleaq _far(%rip), %rdi\ncmpw $300, _beyond(%rip)\nmovl $010, 16(%rax,%rbx,4)"),
        ("x86_64", "jne _main\nmov byte ptr [rip + _far + 17], 10\nlea rax, [rip + _beyond]\njmp _main"),
    ],
)
def test_bytes_are_those_of_clang_and_the_linker(arch: str, text: str, out: Path) -> None:
    syntax = ".intel_syntax noprefix\n" * ("rip +" in text)
    sources = {
        "main.c": "char far[70000] = {1}; int beyond; int main(void) { return 0; }",
        "snippet.s": f"{syntax}.globl _snippet\n.p2align 2\n_snippet:\n{text}\n.data\n.byte 0",
    }
    image = image_of(link(out, sources, arch=arch))
    start, section = image.symbols["_snippet"], image.section("__text")
    linked = image.data[start - image.base : section.address + section.size - image.base]
    assert assemble(text, arch == "x86_64", start, image.symbols.__getitem__) == linked


@pytest.mark.parametrize(
    ("text", "is_x86_64", "message"),
    [
        ("adr x0, _far", False, "cannot reach"),
        ("tbz x0, #1, _far", False, "cannot reach"),
        ("bl _far", False, "cannot reach"),
        ("ldr x0, =_far", False, "forms an address"),
        ("adrp x0, Lhere\nLhere: nop", False, "forms an address"),
        ("adrp x0, _far@GOTPAGE", False, "forms an address"),
        (".quad _far", False, "forms an address"),
        ("mov eax, [_far]", True, "forms an address"),
        ("frobnicate", True, "cannot assemble"),
        ('.incbin "file"', True, "cannot be used"),
    ],
)
def test_refusals(text: str, is_x86_64: bool, message: str) -> None:
    with pytest.raises(RewriteError, match=message):
        assemble(text, is_x86_64, 0x4000, lambda name: 1 << 30)


@pytest.mark.parametrize("source", sorted(Path(runtime.__file__).parent.glob("*.s")), ids=lambda path: path.name)
def test_shipped_bytes_match_their_source(source: Path) -> None:
    assert assemble(source.read_text(), "x86_64" in source.name) == bytes.fromhex(
        source.with_suffix(".hex").read_text()
    )
