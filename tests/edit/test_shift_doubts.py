"""A shift, and so `instrument`, changes only what surely means the Mach header, and moves all the rest."""

from pathlib import Path

import pytest

import machorewrite
from harness import image_of, link
from machorewrite.edit.shift import shift
from machorewrite.image.model import Image
from machorewrite.image.writer import write_image
from reordering import MACROS, bytes_at, each_cpu, each_linker, fillers, output_of, reorder, scrambled
from tracing import instrument, recorded, run_traced


def shifted(program: Path) -> Path:
    out = program.with_name("shifted")
    image = Image(memoryview(program.read_bytes()))
    shift(image, 1, "a test")
    out.write_bytes(write_image(image, None))
    assert image_of(out).symbols["_main"] > image_of(program).symbols["_main"]
    return out


def offset_of(program: Path, name: str) -> int:
    image = image_of(program)
    return image.symbols[name] - image.base


BIASED = """#include "system.h"
const char letters[] = "abc";
const char *volatile biased = letters - BIAS;
const void *volatile header = &_mh_execute_header;
NOINLINE const char *formed(void) {
    const char *address;
#ifdef __x86_64__
    __asm("lea _letters - %c1(%%rip), %0" : "=r"(address) : "i"(BIAS));
#else
    address = biased;  // The arm64 assembler cannot encode a negative addend.
#endif
    return address;
}
int main(void) { printf("%s %s %x\\n", biased + BIAS, formed() + BIAS, *(unsigned *)header); }
"""


@each_cpu
@pytest.mark.parametrize("lands_at", [-0x100, 0x80], ids=["below-the-image", "in-the-load-commands"])
def test_a_biased_address_moves_with_its_data(arch: str, lands_at: int, out: Path) -> None:
    def built(bias: int) -> Path:
        return link(out, {"main.c": BIASED}, arch=arch, linker="lld", compile_flags=[f"-DBIAS={bias}"])

    program = built(offset_of(built(0x400), "_letters") - lands_at)
    assert output_of(program) == output_of(shifted(program)) == "abc abc feedfacf\n"


SLOTS = {
    "arm64": ".p2align 14\n_slots:\n.rept 16\nadr x17, . - 0x4000\nldr x16, [x17]\nbr x16\nnop\n.endr\n",
    "x86_64": ".p2align 12\n_slots:\n.rept 16\n.byte 0x4c, 0x8b, 0x15\n.long -0x1007\njmp *%r10\n.p2align 4\n.endr\n",
}


@each_cpu
def test_trampolines_that_reach_the_header_keep_their_bytes(arch: str, out: Path) -> None:
    main = "extern char slots[]; char *volatile page = slots; int main(void) { return !page; }"
    sources = {"slots.s": ".globl _slots\n" + SLOTS[arch], "main.c": main}
    program = link(out.with_name("program"), sources, arch=arch, linker="lld")
    assert offset_of(program, "_slots") == (0x4000 if arch == "arm64" else 0x1000)
    instrument(program, out)
    assert recorded(run_traced(out)[1], program) == [image_of(program).symbols["_main"]]
    before = image_of(program)
    for after in map(image_of, (out, shifted(program), *scrambled(program, 1))):
        assert bytes_at(after, after.symbols["_slots"], 256) == bytes_at(before, before.symbols["_slots"], 256)


READS = (
    '#include "system.h"\nextern unsigned word; unsigned *volatile at = &word; int main(void) { printf("%x", *at); }'
)


@pytest.mark.parametrize("kind", ["adrp", "adr"])
def test_a_constant_that_looks_like_a_reference_to_the_header_is_left(kind: str, out: Path) -> None:
    def built(word: int) -> Path:
        source = f"{MACROS}function _fail\nbl _abort\nfunction _word\n.long {word}\n" + fillers("a")
        return link(out, {"main.c": READS, "word.s": source}, linker="lld")

    word = 0x90000000 if kind == "adrp" else 0x10000000 | (-offset_of(built(0), "_word") >> 2 & 0x7FFFF) << 5
    assert output_of(shifted(built(word))) == f"{word:x}"


@pytest.mark.parametrize(("arch", "word"), [("arm64", 0xD65F03C0), ("x86_64", 0xC3C0FF48)])
def test_a_constant_that_looks_like_a_whole_function_is_not_hooked(arch: str, word: int, out: Path) -> None:
    source = f"{MACROS}{fillers('a', arch)}function _word\n.long {word}\n.p2align 4\n{fillers('b', arch)}"
    instrument(link(out.with_name("program"), {"main.c": READS, "word.s": source}, arch=arch), out)
    assert run_traced(out)[0].stdout == f"{word:x}"


@pytest.mark.parametrize("section", ["__TEXT,__const", "__DATA,__mine"])
def test_distances_from_the_header_refuse_a_shift(section: str, out: Path) -> None:
    table = f".section {section}\n.p2align 2\n_table: .long _a3 - __mh_execute_header, _a5 - __mh_execute_header\n"
    program = link(out, {"main.s": MACROS + "function _main\nret\n" + fillers("a") + table})
    with pytest.raises(machorewrite.RewriteError, match=r"distance from the Mach header.*-headerpad"):
        shifted(program)


UNFLAGGED = """#include "system.h"
NOINLINE int twice(int x) { return 2 * x; }
NOINLINE int thrice(int x) { return 3 * x; }
#define MINE __attribute__((noinline, section("__TEXT,__mine")))
MINE int first(int x) { return twice(x) + (*(volatile unsigned *)&_mh_execute_header == 0xfeedfacf); }
MINE int second(int x) { int (*volatile pointer)(int) = thrice; return pointer(x) + first(x); }
int main(int count, char **words) { printf("%d\\n", second(count)); }
"""


@each_cpu
@each_linker
def test_code_without_the_instruction_flag_is_patched(arch: str, linker: str, out: Path) -> None:
    program = link(
        out.with_name("program"), {"main.c": UNFLAGGED, "more.s": fillers("a", arch)}, arch=arch, linker=linker
    )
    instrument(program, out)
    assert run_traced(out)[0].stdout == "6\n"
    assert reorder(program, ["_a5", "_main", "_twice", "_a1"], out)["not_honoured"] == []
    assert {output_of(output) for output in (program, shifted(program), *scrambled(program))} == {"6\n"}


@each_cpu
def test_unflagged_code_with_no_unwind_record_refuses_a_shift_that_it_would_not_survive(arch: str, out: Path) -> None:
    flags = ["-fno-unwind-tables", "-fno-asynchronous-unwind-tables"]
    program = link(out, {"main.c": UNFLAGGED, "more.s": fillers("a", arch)}, arch=arch, compile_flags=flags)
    assert {output_of(output) for output in scrambled(program)} == {"6\n"}
    with pytest.raises(machorewrite.RewriteError, match=r"__mine.* the Mach header"):
        shifted(program)
