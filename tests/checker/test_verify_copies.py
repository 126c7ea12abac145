"""`verify` proves copies of code, and finds a fault that is planted in any part of one."""

import struct
from collections.abc import Callable
from pathlib import Path

import capstone
import pytest

import machorewrite
from corpus.build import Variant
from harness import apple, copy_of, image_of, link, patched, run_tool, uuid_of, write_order
from machorewrite.analysis.blocks import digests
from machorewrite.code import Functions
from machorewrite.image.model import Image
from machorewrite.inputs.block_comments import Blocks, comment_text, united
from reordering import MACROS, bytes_at, number_at, output_of
from verifying import faults

NOP, B, BL = 0xD503201F, 0x14000000, 0x94000000
MAIN = """
#include "system.h"
long probe(long), leaf(long), twin(long), held(long);
long (*volatile pointers[])(long) = {held, held};
long counter;
NOINLINE long held(long n) { return n + 40; }
NOINLINE long gotos(long n) {
    static void *const labels[] = {&&one, &&two, &&three};
    goto *labels[n % 3];
    one: return leaf(n) + 1;
    two: return twin(n) + 2;
    three: return leaf(n) - 3;
}
NOINLINE long choose(long n) {
    switch (n) {
    case 0: return leaf(n) + 7;
    case 1: return twin(n) * 3;
    case 2: return held(n) - 1;
    case 3: return leaf(n) ^ 9;
    case 4: return twin(n) << 2;
    default: return 0;
    }
}
int main(void) {
    long (*volatile formed)(long) = held;
    for (long n = 0; n < 5; n++) printf("%ld %ld %ld\\n", probe(n), gotos(n), choose(n));
    printf("%d %d\\n", pointers[0] == pointers[1], formed == pointers[0]);
}
"""
PROBES = {
    "arm64": """
function _probe
    .cfi_startproc
    stp x29, x30, [sp, #-16]!
    mov x29, sp
    .cfi_def_cfa w29, 16
    .cfi_offset w30, -8
    .cfi_offset w29, -16
    cmp x0, #3
    b.ls 1f
    movn x0, #99
    b 9f
1:  adrp x9, Ltable@PAGE
    add x9, x9, Ltable@PAGEOFF
    adr x10, 2f
    ldrb w11, [x9, x0]
    add x10, x10, x11, lsl #2
    br x10
2:  bl _leaf
    b 9f
3:  adrp x1, _counter@PAGE
    add x1, x1, _counter@PAGEOFF
4:  ldxr x0, [x1]
    add x0, x0, #5
    stxr w3, x0, [x1]
    cbnz w3, 4b
    b 9f
5:  bl _twin
    movn x0, #98
    b 9f
6:  movn x0, #97
9:  ldp x29, x30, [sp], #16
    ret
    .cfi_endproc
function _other_register
    adrp x8, _held@PAGE
    add x0, x8, _held@PAGEOFF
    mov x8, #0
    ret
function _leaf
    add x0, x0, #1
    ret
function _twin
    add x0, x0, #1
    ret
.const
Ltable: .byte (2b - 2b) / 4, (3b - 2b) / 4, (5b - 2b) / 4, (6b - 2b) / 4
""",
    "x86_64": """
function _probe
    testq %rdi, %rdi
    je 1f
    addq _counter(%rip), %rdi
1:  jmp _leaf
function _leaf
    leaq 1(%rdi), %rax
    retq
function _twin
    leaq 1(%rdi), %rax
    retq
""",
}
COPIED = ["_main", "_probe", "_leaf", "_twin", "_held", "_gotos", "_choose"]


class Copied:
    """With opcodes, so that a pointer is its plain address."""

    def __init__(self, before: Path, lines: list[str], **options: object) -> None:
        self.before, self.after = before, before.with_name(f"{before.name}.copied")
        machorewrite.reorder(before, write_order(before.parent, lines), output=self.after, sign=False, **options)
        assert not faults(before, self.after)
        self.old, self.new = image_of(before), image_of(self.after)
        self.is_arm, self.section = self.new.arch == "arm64", self.new.section("__text_copies", "__TEXT")
        self.shift = self.new.section("__text", "__TEXT").address - self.old.section("__text", "__TEXT").address
        self.symbols = [line.split() for line in run_tool("llvm-nm-19", "--defined-only", self.after).splitlines()]

    def body(self, name: str) -> int:
        return self.old.symbols[name] + self.shift

    def copy(self, name: str) -> int:
        return min(int(address, 16) for address, _, each in self.symbols if each == name)

    def find(self, start: int, text: str, skip: int = 0) -> int:
        """The first instruction from `start` on whose disassembly begins with `text`."""
        cpu = (capstone.CS_ARCH_ARM64, 0) if self.is_arm else (capstone.CS_ARCH_X86, capstone.CS_MODE_64)
        listing = capstone.Cs(*cpu).disasm_lite(bytes_at(self.new, start, 1024), start)
        return [at for at, _, mnemonic, operands in listing if f"{mnemonic} {operands}".startswith(text)][skip]

    def word(self, address: int) -> int:
        return number_at(self.new, address)

    def faults_with(self, *patches: tuple[int, int | bytes]) -> str:
        data, wrong = self.after.read_bytes(), self.after.with_name("wrong")
        for address, value in patches:
            segment = self.new.segment_at(address)
            content = value if isinstance(value, bytes) else struct.pack("<I", value % 2**32)
            data = patched(data, address - segment.address + segment.offset, content)
        assert data != self.after.read_bytes()
        wrong.write_bytes(data)
        return "\n".join(faults(self.before, wrong))

    def flipping(self, address: int, bits: int) -> str:
        return self.faults_with((address, self.word(address) ^ bits))

    def slots_for(self, low: int, high: int) -> list[int]:
        """Of the pointers that lead between these addresses."""
        data = [s for s in self.new.sections if s.name in ("__data", "__const") and s.address % 8 == 0]
        places = [at for each in data for at in range(each.address, each.address + each.size - 7, 8)]
        return [at for at in places if low <= number_at(self.new, at, 8) < high]


def branch(site: int, target: int, operation: int = B) -> tuple[int, int]:
    return site, operation | (target - site) // 4 % 2**26


def line_without(binary: Path, name: str, is_cold: Callable[[int], bool]) -> str:
    """An order's line for a function, in which every word ran but those that are cold."""
    image, loaded = Image(memoryview(binary.read_bytes())), image_of(binary)
    functions = Functions.of(image)
    function = functions[functions.start == loaded.symbols[name]]
    offsets = range(0, int(function.size[0]), 4)
    ran = united((at, at + 4) for at in offsets if not is_cold(number_at(loaded, loaded.symbols[name] + at)))
    return f"{name} # {comment_text(Blocks(digests(image, function)[0], ran)).decode()}"


def program(folder: Path, arch: str) -> Path:
    sources = {"main.c": MAIN, "probe.s": MACROS + PROBES[arch]}
    return link(folder / "program", sources, arch=arch, link_flags=["-no_adhoc_codesign", "-no_deduplicate"])


@pytest.fixture(scope="module")
def blocks(tmp_path_factory: pytest.TempPathFactory) -> Copied:
    """Each MOVN is cold: one after a test, one after a call, and one that opens a case."""
    before = program(tmp_path_factory.mktemp("blocks"), "arm64")
    copied = Copied(before, [line_without(before, name, lambda word: word >> 23 == 0x125) for name in COPIED])
    assert output_of(copied.after) == output_of(before)
    return copied


@pytest.fixture(scope="module")
def whole(tmp_path_factory: pytest.TempPathFactory) -> Copied:
    return Copied(program(tmp_path_factory.mktemp("whole"), "x86_64"), COPIED, copy=True)


@pytest.fixture(scope="module", params=["arm64", "x86_64"])
def throwing(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Copied:
    before = copy_of(Variant("exceptions", request.param, "ld64", "opcodes"), tmp_path_factory.mktemp("throwing"))
    return Copied(before, [hex(start) for start in image_of(before).function_starts], copy=True)


def test_the_change_is_listed(blocks: Copied) -> None:
    (checked,) = machorewrite.verify(blocks.before, blocks.after, strict=True)["checked"]
    assert f"{len(COPIED)} functions copied" in checked["changes"]
    assert not any("added" in text and "section" not in text for text in checked["changes"])
    assert not checked["unproved"] and not checked["warnings"] and not faults(blocks.after)


@pytest.mark.parametrize(
    ("text", "bits", "told"),
    [
        ("add x0, x0, #5", 1 << 30, "does something else"),  # SUB
        ("add x0, x0, #5", 1, "does something else"),  # Another register
        ("b.hi", 1, "leads elsewhere"),  # The opposite condition
        ("b.hi", 2, "does something else"),
        ("b.hi", 1 << 5, "leads elsewhere"),
        ("adrp x1", 1 << 29, "does something else"),
        ("ldrb w11", 1 << 16, "does something else"),  # Another index
        ("sub w10, w10, #2", 1 << 10, "does something else"),  # The search takes one entry for another
        ("sub w10, w10, #2", 1 << 29, "does something else"),  # It sets the flags
        ("sub w10, w10, #2", 1 << 2, "does something else"),  # It uses another register
        ("cbnz w10", 1 << 24, "does something else"),
        ("adr x10", 1 << 5, "does something else"),
    ],
)
def test_a_wrong_instruction(blocks: Copied, text: str, bits: int, told: str) -> None:
    found = blocks.flipping(blocks.find(blocks.copy("_probe"), text), bits)
    assert "the copy of _probe" in found and told in found and "old body:" in found


def test_a_branch_that_leads_elsewhere(blocks: Copied) -> None:
    copy, body = blocks.copy("_probe"), blocks.body("_probe")
    call, back = blocks.find(copy, "bl "), blocks.find(copy, "bl ", 1) + 4
    cold = blocks.find(body, "bl ", 1) + 4
    assert blocks.word(back) == branch(back, cold)[1]
    assert "leads elsewhere" in blocks.faults_with(branch(back, cold + 4))
    assert "does something else" in blocks.faults_with(branch(call, blocks.copy("_held"), BL))
    assert "the copy of" in blocks.faults_with(branch(call, blocks.body("_held"), BL))
    assert blocks.faults_with(branch(back, back))
    case = blocks.find(copy, "adr x10") + 4
    assert "does something else" in blocks.faults_with(branch(case, blocks.find(copy, "adrp x1")))
    assert not blocks.faults_with(branch(call, blocks.body("_leaf"), BL))


def test_an_old_body_that_changed(blocks: Copied) -> None:
    call = blocks.find(blocks.body("_probe"), "bl ")
    assert "the copy of _leaf" in blocks.faults_with(branch(call, blocks.copy("_held"), BL))
    assert "the copy of _leaf" in blocks.faults_with(branch(call, blocks.copy("_leaf") + 4, BL))
    both = [blocks.find(start, "add x0, x0, #5") for start in (blocks.copy("_probe"), blocks.body("_probe"))]
    assert "the instructions of _probe" in blocks.faults_with(*((at, blocks.word(at) ^ 1 << 10) for at in both))


def test_a_missing_block(blocks: Copied) -> None:
    first = blocks.find(blocks.copy("_probe"), "adrp x1")
    assert "does something else" in blocks.faults_with(*((at, NOP) for at in range(first, first + 24, 4)))


def test_an_exclusive_pair_that_is_parted(blocks: Copied) -> None:
    ours, theirs = (blocks.find(start, "stxr") for start in (blocks.copy("_probe"), blocks.body("_probe")))
    assert "is parted from its exclusive store" in blocks.faults_with(branch(ours, theirs))


def test_words_that_nothing_leads_to(blocks: Copied) -> None:
    ours, theirs = (blocks.find(start, "adrp x1") for start in (blocks.copy("_probe"), blocks.body("_probe")))
    assert "nothing leads to _probe+" in blocks.faults_with(branch(ours, theirs))


@pytest.mark.parametrize("fixture", ["blocks", "whole"])
def test_a_function_has_one_address(request: pytest.FixtureRequest, fixture: str) -> None:
    copied = request.getfixturevalue(fixture)
    first, second = copied.slots_for(copied.copy("_held"), copied.copy("_held") + 1)
    old = struct.pack("<Q", copied.body("_held"))
    assert "the pointer at _pointers+0x8" in copied.faults_with((second, old))
    assert "the pointer at _pointers" in copied.faults_with((first, old), (second, old))


def test_a_label_that_leads_elsewhere(blocks: Copied) -> None:
    first, second, _ = blocks.slots_for(blocks.copy("_gotos") + 4, blocks.copy("_choose"))
    assert "the copy of _gotos+" in blocks.faults_with((first, blocks.word(first) + 4))
    assert "the copy of _gotos+" in blocks.faults_with((first, blocks.word(second)))


def test_a_symbol_that_names_another_copy(blocks: Copied) -> None:
    data, wrong = blocks.after.read_bytes(), blocks.after.with_name("wrong")
    at = data.rindex(struct.pack("<Q", blocks.copy("_gotos")))
    wrong.write_bytes(patched(data, at, struct.pack("<Q", blocks.copy("_choose"))))
    assert "_gotos" in "\n".join(faults(blocks.before, wrong))


def test_the_old_uuid(blocks: Copied) -> None:
    wrong = blocks.after.with_name("wrong")
    wrong.write_bytes(blocks.after.read_bytes().replace(uuid_of(blocks.after).bytes, uuid_of(blocks.before).bytes))
    assert "the UUID did not change" in "\n".join(faults(blocks.before, wrong))


def test_faults_in_x86_64_code(whole: Copied) -> None:
    probe, choose = whole.copy("_probe"), whole.copy("_choose")
    assert "the copy of _probe" in whole.flipping(whole.find(probe, "je"), 1)
    assert "does something else" in whole.flipping(whole.find(probe, "add") + 3, 8)
    assert "does something else" in whole.flipping(whole.find(probe, "test") + 2, 1)
    call = whole.find(choose, "call")
    assert "the copy of" in whole.faults_with((call + 1, whole.copy("_gotos") - call - 5))


def test_faults_in_an_x86_64_jump_table(whole: Copied) -> None:
    choose = whole.copy("_choose")
    lea = whole.find(choose, "lea r")
    table = lea + 7 + whole.word(lea + 3)
    assert "is a jump table with other entries" in whole.faults_with((table + 16, whole.word(table)))
    assert "does something else" in whole.flipping(whole.find(choose, "cmp") + 3, 1)  # The bound.
    assert "the copy of _choose" in whole.flipping(lea + 3, 4)
    assert "does something else" in whole.flipping(whole.find(choose, "xor rax, 9") + 3, 1)  # A case.


def test_a_wrong_exception_table(throwing: Copied) -> None:
    """In the first that has types. Its numbers are ULEB128s: a start, a length, a pad and an action for each site."""
    section = throwing.new.section("__copy_except", "__TEXT")
    at = section.address + bytes_at(throwing.new, section.address, section.size).index(b"\xff\x9b") + 2

    def number() -> tuple[int, int]:
        nonlocal at
        first, value = at, 0
        while True:
            byte = number_at(throwing.new, at, 1)
            value, at = value | (byte & 0x7F) << 7 * (at - first), at + 1
            if byte < 0x80:
                return first, value

    types, _form, _size = number(), number(), number()
    while not (site := [number() for _ in range(4)])[3][1]:
        pass
    _start, length, pad, action = site
    assert "treats an exception differently" in throwing.flipping(types[0], 4)
    assert "treats an exception differently" in throwing.flipping(action[0], 2)
    assert "treats an exception differently" in throwing.faults_with((length[0], b"\0"))
    assert "the copy of" in throwing.flipping(pad[0], 4)


def test_a_wrong_frame_description(throwing: Copied) -> None:
    old, new = (image.section("__eh_frame", "__TEXT") for image in (throwing.old, throwing.new))
    added = bytes_at(throwing.new, new.address, new.size)
    rule = added.rindex(b"\x0c\x1d\x10" if throwing.is_arm else b"\x0c\x06\x10")  # Where the frame is.
    assert rule > old.size
    assert "unwinds differently" in throwing.faults_with((new.address + rule + 2, b"\x20"))


def test_a_wrong_compact_encoding(throwing: Copied) -> None:
    info = throwing.new.section("__unwind_info", "__TEXT").address
    page = info + throwing.word(info + throwing.word(info + 20) + 4)
    assert throwing.word(page) == 3
    first = page + number_at(throwing.new, page + 4, 2)
    assert "unwinds differently" in throwing.flipping(first, 1 << 24)


def test_stripped_twins_are_told_apart(blocks: Copied, tmp_path: Path) -> None:
    stripped = tmp_path / "stripped"
    run_tool(apple("strip"), blocks.before, "-o", stripped)
    copied = Copied(stripped, [hex(start) for start in blocks.old.function_starts], copy=True)
    assert "does something else" in copied.flipping(copied.find(copied.section.address, "ldxr"), 1)
