"""Assembly: users' snippets, and the routines that ship assembled."""

import importlib.util
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

import loader
import machorewrite
from harness import complaints, image_of, link, make_fat, need, write_order
from machorewrite import RewriteError, runtime
from machorewrite.runtime.assembler import assemble, assemble_all
from machorewrite.runtime.snippet import Shape, Snippet
from startup import ALL, Toolchain, some_toolchains, task_file


@pytest.fixture(autouse=True, params=["keystone", "clang"])
def assembler(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> str:
    if request.param == "clang":
        need("clang-19")
        monkeypatch.setitem(sys.modules, "keystone", None)
    elif not importlib.util.find_spec("keystone"):
        pytest.skip("needs the asm extra")
    return request.param


only_clang = pytest.mark.parametrize("assembler", ["clang"], indirect=True)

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
        ("arm64", "ldrb w0, [x0, _far@PAGEOFF+3]\nldrsh x0, [x0, _far@PAGEOFF+6]\nstr q0, [x0, _far@PAGEOFF+32]"),
        ("x86_64", "call _main\nleaq _far(%rip), %rdi\ncmpw $300, _beyond(%rip)\nmovl $010, 16(%rax,%rbx,4)"),
        ("x86_64", "jne _main\nmov byte ptr [rip + _far + 17], 10\nlea rax, [rip + _beyond]\njmp _main"),
    ],
)
def test_bytes_are_those_of_clang_and_the_linker(arch: str, text: str, out: Path) -> None:
    syntax = ".intel_syntax noprefix\n" * ("rip +" in text)
    sources = {
        "main.c": "_Alignas(16) char far[70000] = {1}; int beyond; int main(void) { return 0; }",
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
        ("ldr x0, [x0, _far@PAGEOFF+4]", False, "aligned address"),
        ("ldur x0, [x0, _far@PAGEOFF]", False, "forms an address"),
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


@pytest.mark.parametrize(
    ("is_x86_64", "sources"),
    [
        (False, ["Lx: nop; b Lx", ".byte 1", "b Lx; nop; Lx: ret", "add: add x0, x0, #1; b add"]),
        (True, ["Lx: nop; jmp Lx", "movl $1, %eax", "jmp Lx; mov eax, 2 # a; b\nLx: ret", "loop: loop loop"]),
    ],
)
def test_snippets_of_a_batch_share_nothing(is_x86_64: bool, sources: list[str]) -> None:
    together = [snippet.code for snippet in assemble_all(sources, is_x86_64)]
    assert together == [assemble(source, is_x86_64) for source in sources]


@pytest.mark.parametrize("is_x86_64", [False, True])
@pytest.mark.parametrize("wrong", ["frobnicate", "{jump} Lmine", "{jump} mine", "Lx: nop; Lx: nop"])
def test_an_error_names_its_snippet(wrong: str, is_x86_64: bool) -> None:
    wrong = wrong.format(jump="jmp" if is_x86_64 else "b")
    with pytest.raises(RewriteError, match=f"the snippet '{wrong}': cannot assemble"):
        assemble_all(["Lmine: mine: nop; nop", wrong, "Lmine: mine: ret"], is_x86_64)


@only_clang
def test_numbered_labels_and_literals_stay_in_their_snippet() -> None:
    with pytest.raises(RewriteError, match="the snippet 'b 1f'"):
        assemble_all(["b 1f", "1: ret"], False)
    first, second = assemble_all(["ldr x0, =0x123456789; ret"] * 2, False)
    assert first.code == second.code == bytes.fromhex("40000058 c0035fd6 8967452301000000")


def many(count: int, start: int = 0) -> str:
    """Each adds its number to `count[2]`."""
    return 'stage = "go"\n' + "".join(
        f'[[task]]\nasm.x86_64 = "add dword ptr [rip + _count + 8], {n}"\nasm.arm64 = "adrp x8, _count@PAGE; '
        f'ldr w9, [x8, _count@PAGEOFF+8]; add w9, w9, #{n}; str w9, [x8, _count@PAGEOFF+8]"\n'
        for n in range(start, start + count)
    )


@pytest.mark.parametrize("toolchain", [ALL[0], ALL[7]], ids=str)
def test_work_grows_with_the_number_of_snippets(
    toolchain: Toolchain, out: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    calls = Counter[str]()
    for owner, name in ((Snippet, "linked"), (Shape, "key")):

        def counting(*arguments: object, name: str = name, inner: object = getattr(owner, name)) -> object:
            calls[name] += 1
            return inner(*arguments)

        monkeypatch.setattr(owner, name, counting)
    machorewrite.inject(toolchain.build(out, APP), task_file=task_file(out.parent, many(60)))
    machorewrite.inject(out, task_file=task_file(out.parent, many(60, start=30)))
    assert loader.run(out).stdout == f"{sum(range(90))}\n"
    assert calls.total() <= 6 * 120


@only_clang
@pytest.mark.parametrize("name", ["clang", "clang-19", "xcrun"])
def test_clang_is_found_and_run_once(name: str, out: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    ALL[0].build(out, APP)
    tools, log, tasks = out.with_name("tools"), out.with_name("log"), task_file(out.parent, many(5))
    tools.mkdir()
    drop_name = '[ "$1" = clang ] && shift || exit 1\n' * (name == "xcrun")
    (tools / name).write_text(f'#!/bin/sh\necho run >>"{log}"\n{drop_name}exec {shutil.which("clang-19")} "$@"\n')
    monkeypatch.setenv("PATH", os.fspath(tools))
    with pytest.raises(RewriteError, match="needs clang or keystone"):
        machorewrite.inject(out, task_file=tasks)
    (tools / name).chmod(0o755)
    machorewrite.inject(out, task_file=tasks)
    assert (log.read_text(), loader.run(out).stdout) == ("run\n", "10\n")
