"""Faults that no sample of an earlier release has, near misses that must pass, and what is left unproved."""

import json
from pathlib import Path

import pytest

import machorewrite
from command_line import cli
from harness import image_of, link, patched
from planting import UNSIGNED, Rewrite, words
from reordering import FORCES_A_SHIFT, MACROS, each_cpu, filler
from verifying import faults, report

NOP, RET, BR_X1, BLR_X1 = 0xD503201F, 0xD65F03C0, 0xD61F0020, 0xD63F0020
BL, ADR, LOAD = 0x94000000, 0x10000000, 0x58000000
ORDER = ["_last", "_middle", "_main", "_first"]
HEADER, SIGNATURE = 1 << 32, 0xC105CAFE


def program(first: str = "ret\n", middle: str = "mov x0, #2\nret\n", rest: str = "") -> str:
    """`_first` and `_middle` have no unwind record, and ORDER parts them."""
    main = "function _main\n.cfi_startproc\nbl _first\nret\n.cfi_endproc\n"
    return f"{main}function _first\n{first}function _middle\n{middle}{filler('last', 64)}{rest}"


def room(count: int) -> str:
    return "mov x0, #1\n" * (count - 1) + "ret\n"


POINTER = ".data\n.p2align 3\n.globl _pointer\n_pointer: .quad _middle\n"
TABLE = ".section __DATA,__handlers\n.p2align 3\n.globl _table\n_table: .space 256\n"


@pytest.mark.parametrize("width", [2, 4, 8])
@pytest.mark.parametrize("origin", ["itself", "its section", "the Mach header", "__text"])
def test_a_stale_offset_in_a_custom_section(width: int, origin: str, tmp_path: Path) -> None:
    case = Rewrite(tmp_path, program(rest=TABLE), ORDER)
    table, text = case.old.symbols["_table"], case.old.section("__text").address
    base = {"itself": table + 8, "its section": table, "the Mach header": HEADER, "__text": text}[origin]
    case.plant("_table", 8, (case.old.symbols["_last"] - base).to_bytes(width, "little", signed=True))
    assert f"the {8 * width}-bit offset from {origin} at _table+0x8" in case.faults()


def test_a_table_of_offsets_to_labels(tmp_path: Path) -> None:
    case = Rewrite(tmp_path, program(rest=TABLE), ORDER)
    distance = case.old.symbols["_last"] - case.old.symbols["_table"]
    case.plant("_table", 0, words(distance + 8, distance + 20))
    assert "offset from its section at _table" in case.faults()


def test_one_offset_among_many_numbers_is_unproved(tmp_path: Path) -> None:
    case = Rewrite(tmp_path, program(rest=TABLE), ORDER)
    case.plant("_table", 0, words(*[0x71717171] * 40, case.old.symbols["_last"] - case.old.symbols["_table"]))
    assert "may be an offset to it" in case.unproved()["_last"]


def test_a_table_of_offsets_from_the_header_in_ordinary_data(tmp_path: Path) -> None:
    data = ".data\n.p2align 3\n.quad __mh_execute_header, _table\n.const\n.globl _table\n_table: .space 16\n"
    case = Rewrite(tmp_path, program(rest=data), ORDER)
    offsets = [case.old.symbols[name] - HEADER for name in ("_first", "_middle", "_last")]
    case.plant("_table", 0, words(*offsets, 5))
    assert case.faults() == ""
    case.plant("_table", 12, words(0))
    assert "the table of offsets from the Mach header at _table" in case.faults()


def test_a_landing_pad_under_a_label(tmp_path: Path) -> None:
    first = ".cfi_startproc\n.cfi_personality 155, _abort\n.cfi_lsda 16, _table\nret\n.cfi_endproc\n"
    table = ".section __TEXT,__gcc_except_tab\n_table: .byte 255, 255, 1, 4, 0, 4, 0, 0\n.space 32\n"
    case = Rewrite(tmp_path, program(first, rest=table).replace("bl _first", "bl _middle"), ORDER)
    for path, image in (case.before, case.old), (case.after, case.new):
        case.write(path, image.symbols["_main"], words(NOP))
    assert case.faults() == ""
    case.plant("_table", 6, b"\x04")
    assert "the exception table of _first" in case.faults()


def test_one_patched_word_after_a_last_call_is_unproved(tmp_path: Path) -> None:
    case = Rewrite(tmp_path, program("bl _abort\n", "ret\n", POINTER), ORDER)
    for path, image in (case.before, case.old), (case.after, case.new):
        site = image.symbols["_middle"]
        case.write(path, site, words(BL | (image.symbols["_last"] - site) // 4 % 2**26))
    assert "may be a constant" in case.unproved()["_middle"]


def test_a_last_call_that_returns(tmp_path: Path) -> None:
    case = Rewrite(tmp_path, program(room(2), rest=POINTER), ORDER)
    for path, image in (case.before, case.old), (case.after, case.new):
        site = image.symbols["_first"] + 4
        case.write(path, site, words(BL | (image.symbols["_last"] - site) // 4 % 2**26))
    assert "returned into _middle" in case.faults()
    case.plant("_first", 4, words(BLR_X1))
    assert "ends in a call that may return" in case.unproved()["_first"]


def test_a_last_call_that_cannot_return_is_proved(tmp_path: Path) -> None:
    case = Rewrite(tmp_path, program("bl _abort\n", rest=POINTER), ORDER)
    assert case.new.symbols["_middle"] < case.new.symbols["_first"]
    assert case.unproved() == {}


def test_data_before_an_entry(tmp_path: Path) -> None:
    case = Rewrite(tmp_path, program(room(4), rest=POINTER), ORDER)
    case.plant("_first", 0, words(RET, 7, 8, 9))
    assert "_middle" in case.faults()
    assert "lost the data before its entry" in case.faults()
    case.plant("_first", 0, words(RET, 7, 8, 0))
    assert "came before it" in case.unproved()["_middle"]


def test_one_word_before_an_entry(tmp_path: Path) -> None:
    case = Rewrite(tmp_path, program(room(2), rest=POINTER), ORDER)
    case.plant("_first", 0, words(RET, 0x9E3779B9))
    assert "lost the word before its entry" in case.faults()


def test_nops_before_every_entry(tmp_path: Path) -> None:
    source = "".join(filler(name, 32) for name in ("main", "first", "middle", "last"))
    case = Rewrite(tmp_path, source, ["_last", "_first", "_main", "_middle"])
    case.plant("_first", 24, words(RET, NOP))
    assert "more NOPs before it" in case.unproved()["_middle"]
    case.plant("_middle", 24, words(RET, NOP))
    assert "lost the NOPs before its entry" in case.faults()


@pytest.mark.parametrize(("tail", "is_data"), [((RET,), False), ((5,), True)], ids=["code", "data"])
def test_patched_bytes_that_nothing_reaches(tail: tuple[int], is_data: bool, tmp_path: Path) -> None:
    case = Rewrite(tmp_path, program(room(5)), ORDER)
    for path, image in (case.before, case.old), (case.after, case.new):
        site = image.symbols["_first"] + 4
        case.write(path, site - 4, words(RET, ADR | (image.symbols["_last"] - site) // 4 % 2**19 << 5, *tail, RET, RET))
    if is_data:
        assert "the bytes at _first+0x4" in case.faults()
    else:
        assert "were patched as instructions" in case.unproved()["_first"]


@pytest.mark.parametrize("is_run", [False, True], ids=["constant", "instruction"])
def test_only_a_real_load_needs_its_target_aligned(is_run: bool, tmp_path: Path) -> None:
    case = Rewrite(tmp_path, ".p2align 4\n" + program(room(7), room(9)), ["_middle", "_last", "_first", "_main"])
    middle, site = case.old.symbols["_middle"], case.old.symbols["_first"] + 4
    assert (case.new.symbols["_middle"] - middle) % 16
    target = middle + 20 & -16
    case.plant("_middle", 0, words(RET, *[7] * 7, RET))
    if is_run:
        for path, image in (case.before, case.old), (case.after, case.new):
            distance = image.symbols["_middle"] + target - middle - image.symbols["_first"] - 4
            case.write(path, image.symbols["_first"] + 4, words(LOAD | distance // 4 % 2**19 << 5))
        assert "lost its alignment" in case.faults()
    else:
        case.plant("_first", 0, words(RET, LOAD | (target - site) // 4 << 5, 3, 4, 5, 6))
        assert "alignment" not in case.faults()


def test_an_orphan_after_an_indirect_jump_is_unproved(tmp_path: Path) -> None:
    case = Rewrite(tmp_path, program().replace("function _middle", "_middle:"), ORDER)
    assert case.unproved() == {}
    case.plant("_first", 0, words(BR_X1))
    assert "may compute its address" in case.unproved()["_middle"]

    first, second = (cli(f"verify {case.before} {case.after} --strict {flag}").stdout for flag in ("", "-v"))
    assert "could not prove 1 function. Give -v to list them.\n    1: nothing refers to it" in first
    assert f"    _middle ({case.old.symbols['_middle']:#x}): nothing refers to it" in second
    (item,) = json.loads(cli(f"verify {case.before} {case.after} --json").stdout)["checked"][0]["unproved"]
    assert (item["function"], item["address"]) == ("_middle", case.old.symbols["_middle"])


def test_a_pointer_to_a_block_that_nothing_reaches_is_unproved(tmp_path: Path) -> None:
    case = Rewrite(tmp_path, program(middle=room(4), rest=POINTER), ORDER)
    for path, image in (case.before, case.old), (case.after, case.new):
        case.write(path, image.symbols["_pointer"], (image.symbols["_middle"] + 8).to_bytes(8, "little"))
    assert "where there is no label" in case.faults()
    case.plant("_middle", 4, words(RET))
    assert "a pointer into it moved with it" in case.unproved()["_middle"]


def test_a_page_of_trampolines_must_keep_its_place(tmp_path: Path) -> None:
    case = Rewrite(tmp_path, program(middle=room(16), rest=POINTER), ORDER)
    case.plant("_middle", 0, words(ADR | 4096 // 4 << 5 | 1, BR_X1) * 8)
    assert "lost its place in its page" in case.faults()


@pytest.mark.parametrize("kept", range(1, 11))
def test_padding_may_end_inside_a_long_nop(kept: int, tmp_path: Path) -> None:
    nop = bytes.fromhex("662e0f1f840000000000")
    names = ("main", "first", "last")
    source = "".join(
        f".globl _{name}\n_{name}:\nmov ${n}, %eax\nret\n.fill {kept}, 1, 0x90\n" for n, name in enumerate(names)
    )
    before = link(tmp_path / "before", {"main.s": source}, arch="x86_64")
    after = tmp_path / "after"
    after.write_bytes(patched(before.read_bytes(), image_of(before).symbols["_first"] - HEADER + 6, nop[:kept]))
    assert faults(before, after) == []
    after.write_bytes(patched(after.read_bytes(), image_of(before).symbols["_first"] - HEADER + 6, b"\x50"))
    assert "the instructions of _first" in report(before, after)


@each_cpu
@pytest.mark.parametrize(("offset", "moves"), [(-4000, True), (0, False), (32, False), (40, True)])
def test_a_pointer_near_the_header_in_a_shift(arch: str, offset: int, moves: bool, tmp_path: Path, out: Path) -> None:
    source = f"{MACROS}function _main\nret\n.data\n.p2align 3\n_pointer: .quad _main\n"
    before = link(tmp_path / "before", {"main.s": source}, arch=arch, link_flags=UNSIGNED)

    def write(path: Path, target: int) -> None:
        at = image_of(path).symbols["_pointer"] - HEADER
        path.write_bytes(patched(path.read_bytes(), at, target.to_bytes(8, "little")))

    write(before, HEADER + offset)
    machorewrite.apply(before, **FORCES_A_SHIFT, output=out, sign=False)
    assert faults(before, out) == []
    write(out, HEADER + offset + (0 if moves else image_of(out).symbols["_main"] - image_of(before).symbols["_main"]))
    assert "the pointer at _pointer" in report(before, out)


def test_a_named_constant_after_a_last_call(tmp_path: Path) -> None:
    case = Rewrite(tmp_path, program("bl _abort\n", "ret\n", POINTER), ORDER)
    for path, image in (case.before, case.old), (case.after, case.new):
        site = image.symbols["_middle"]
        case.write(path, site, words(ADR | (image.symbols["_pointer"] + 4 - site) // 4 << 5))
    assert "the bytes at _middle" in case.faults()


def test_the_blocks_of_a_coverage_table_are_labels(tmp_path: Path) -> None:
    case = Rewrite(
        tmp_path, program(middle=room(4), rest=POINTER.replace(".data", ".section __DATA,__sancov_pcs")), ORDER
    )
    for path, image in (case.before, case.old), (case.after, case.new):
        case.write(path, image.symbols["_pointer"], (image.symbols["_middle"] + 8).to_bytes(8, "little"))
    assert case.unproved() == {}


def test_an_instruction_that_forms_a_biased_address(tmp_path: Path) -> None:
    case = Rewrite(tmp_path, program(), ORDER)
    for path, image in (case.before, case.old), (case.after, case.new):
        site = image.symbols["_main"]
        case.write(path, site, words(ADR | (image.symbols["_last"] + 8 - site) // 4 % 2**19 << 5))
    assert "the address at _main" in case.faults()
    assert "where there is no label" in case.faults()


def test_a_signature_that_precedes_only_another_may_be_parted_from_it(tmp_path: Path) -> None:
    case = Rewrite(tmp_path, program(room(3), room(3)), ["_middle", "_first", "_last", "_main"])
    case.plant("_first", 0, words(RET, SIGNATURE, 1))
    assert "lost the signature" in case.faults()
    case.plant("_middle", 0, words(SIGNATURE, 2, RET))
    assert case.faults() == ""


def test_a_branch_into_data_is_unproved(tmp_path: Path) -> None:
    case = Rewrite(tmp_path, program(room(2), rest=POINTER), ORDER)
    for path, image in (case.before, case.old), (case.after, case.new):
        site = image.symbols["_first"]
        case.write(path, site, words(BL | (image.symbols["_pointer"] - site) // 4))
    assert "a section that was compared as data" in case.unproved()["_first"]


SELF_ANCHORED = """
    bl _last; adrp x9, _cases@PAGE; add x9, x9, _cases@PAGEOFF
    Lanchor: adr x10, Lanchor; ldrsw x11, [x9, x0, lsl #2]; add x10, x10, x11; br x10
    Lzero: ret; Lone: ret
"""
CALLS = room(4).replace("ret", "bl _last; ret")
CASES = ".const\n.p2align 2\n_cases: .long Lzero - Lanchor, Lone - Lanchor\n"


@pytest.mark.parametrize(
    ("first", "middle", "rest"),
    [
        ("ret\n", SELF_ANCHORED, CASES),
        *(
            (f"adrp x10, _middle@PAGE; add x10, x10, _middle@PAGEOFF; {reloads}; ldr x0, [x10]; ret\n", CALLS, "")
            for reloads in ("ldp x9, x10, [x8]", ".arch_extension lse; swpal x9, x10, [x8]")
        ),
    ],
    ids=["switch that counts from its dispatch", "register reloaded by a pair", "register reloaded by an atomic"],
)
def test_an_uncalled_function_is_not_taken_for_data(first: str, middle: str, rest: str, tmp_path: Path) -> None:
    case = Rewrite(tmp_path, program(first, middle, rest).replace(";", "\n"), ["_middle", "_first", "_main", "_last"])
    assert len({image.symbols["_last"] - image.symbols["_middle"] for image in (case.old, case.new)}) == 2
    assert faults(case.before, case.after) == []
