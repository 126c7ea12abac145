"""Small programs with inlined frames, and their dSYMs."""

import re

from corpus import build
from harness import command_offset, link, need, patched, run_tool, uuid_of
from harness.files import LC_UUID

DSYMUTIL = "dsymutil-19"
FILE_TYPE, MH_DSYM = 12, 0xA
INLINING = """
int counter;
_Thread_local int per_thread;
__attribute__((noreturn, noinline)) void give_up(int code) { for (;;) counter += code; }
static inline int inner(int value) { int twice = value * counter; counter += twice; return twice ^ per_thread; }
static inline int outer(int value) { for (int i = 0; i < value; i++) { int got = inner(i); counter ^= got; } return 1; }
#define F(n) __attribute__((noinline)) int work##n(int x) { if (x == n) give_up(x); return outer(x + n) + inner(n); }
F(1) F(2)
F(3) F(4)
F(5) F(6)
"""
MAIN = """
int work1(int), work2(int), work6(int);
__attribute__((noinline)) int helper(int value) { return work2(value) * work6(value + 1); }
int main(int count, char **words) { static int calls; calls += count; return work1(count) + helper(calls); }
"""
BY_HAND = ".text\n.globl _one, _two\n_one:\n nop\n ret\n_two:\n nop\n nop\n ret\n.subsections_via_symbols\n"


def debug_build(folder, arch="arm64", dwarf=5, linker="lld", sources=None):
    need(DSYMUTIL)
    folder.mkdir(exist_ok=True)
    sources = sources or {"main.c": MAIN, "inlining.c": INLINING, "by_hand.s": BY_HAND}
    flags = {"compile_flags": [f"-gdwarf-{dwarf}"], "link_flags": ["-undefined", "dynamic_lookup"]}
    binary = link(folder / "App", sources, arch=arch, linker=linker, **flags)
    run_tool(DSYMUTIL, binary, "-o", folder / "App.dSYM")
    return binary, folder / "App.dSYM"


def build_with_the_compilers_own_dwarf(folder, arch):
    """dsymutil replaces indexed lists with offsets, so here the linker carries two units through as plain data."""
    need(build.COMPILER, "llvm-link-19")
    compiler = [build.COMPILER, "-target", f"{arch}-apple-macos{build.MINIMUM_OS}", "-O2", "-gdwarf-5"]
    compiler.append("-D_Thread_local=")  # Plain data cannot point to one.
    for name, text in ("main", MAIN), ("inlining", INLINING):
        (folder / f"{name}.c").write_text(text)
        run_tool(*compiler, "-emit-llvm", "-c", folder / f"{name}.c", "-o", folder / f"{name}.bc")
    run_tool("llvm-link-19", folder / "main.bc", folder / "inlining.bc", "-o", folder / "both.bc")
    run_tool(*compiler, "-c", folder / "both.bc", "-o", folder / "both.o")
    # The alignment gives the code the same address in both links.
    flags = ["-undefined", "dynamic_lookup", "-sectalign", "__TEXT", "__text", "1000"]
    binary = link(folder / "App", {}, arch=arch, linker="lld", link_flags=[folder / "both.o", *flags])
    debug_section = re.compile(rb"__DWARF(.{41})\0\0\0\x02", re.DOTALL)  # Its segment, up to S_ATTR_DEBUG.
    (folder / "plain.o").write_bytes(debug_section.sub(rb"__CARRY\1\0\0\0\0", (folder / "both.o").read_bytes()))
    carrier = link(folder / "App.dwarf", {}, arch=arch, linker="lld", link_flags=[folder / "plain.o", *flags])
    data = carrier.read_bytes().replace(b"__CARRY", b"__DWARF")
    data = patched(data, command_offset(data, LC_UUID) + 8, uuid_of(binary).bytes)
    (folder / "App.dwarf").write_bytes(patched(data, FILE_TYPE, bytes([MH_DSYM])))
    run_tool(DSYMUTIL, "--update", folder / "App.dwarf", "-o", folder / "App.dSYM")
    return binary, folder / "App.dSYM"
