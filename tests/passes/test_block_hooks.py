"""`instrument --blocks`: its traces against what the emulator saw the originals execute, instruction by instruction."""

from collections.abc import Sequence
from pathlib import Path

import pytest

import loader
import machorewrite
from command_line import cli
from corpus.build import SOURCES, Variant
from harness import LAUNCH, complaints, each, image_of, link, make_fat, patched
from harness.bundles import ios_app
from machorewrite import RewriteError
from machorewrite.passes.instrument import arm64
from machorewrite.passes.instrument.result import InstrumentResult
from reordering import FORCES_A_SHIFT, MACROS, bytes_at, probe_program
from tracing import blocks_in, instrument, recorded, run_traced
from verifying import faults

FRAME, UNFRAME = "stp x29, x30, [sp, #-16]!; mov x29, sp", "ldp x29, x30, [sp], #16; ret"
DISPATCH = "adr x10, 1f; ldrb w11, [x9, x0]; add x10, x10, x11, lsl #2; br x10"
CASES = "1: mov x0, #5; 2: add x0, x0, #2; 3: add x0, x0, #4; ret; 4: mov x0, #9; ret"
TABLE = ".const; table: .byte (2b - 1b) / 4, (3b - 1b) / 4, 0, (4b - 1b) / 4"
# `_probe` is called with 0 and 1. Every case that runs is one that another falls into.
EXACT = {
    "jump table": f"adrp x9, table@PAGE; add x9, x9, table@PAGEOFF; {DISPATCH}; {CASES}; {TABLE}",
    "table that is not found": "adrp x9, table@PAGE; add x9, x9, table@PAGEOFF; str x9, [sp, #-8]; ldr x9, [sp, #-8]; "
    f"{DISPATCH}; {CASES}; {TABLE}",
    "computed goto": f"adrp x9, table@PAGE; add x9, x9, table@PAGEOFF; ldr x9, [x9, x0, lsl #3]; br x9; {CASES}; "
    ".data; .p2align 3; table: .quad 2b, 3b, 1b, 4b",
    "call that exits": f"{FRAME}; bl _leave; mov x0, #1; {UNFRAME}; _leave: mov x0, #0; b _exit",
    "pair across blocks": "adrp x9, value@PAGE; cbz x0, 1f; ldr x0, [x9, value@PAGEOFF]; "
    "1: add x9, x9, value@PAGEOFF; ldr x1, [x9]; add x0, x0, x1; ret; .data; .p2align 3; value: .quad 21",
    "flags and scratch registers": "mov x16, #3; mov x17, #4; cmp x0, #1; b 1f; 1: b.eq 2f; add x16, x16, #10; "
    "2: csel x0, x16, x17, ne; ret",
    "constants behind": "cbz x0, 1f; ldr d0, 2f; fmov x0, d0; 1: ret; 2: .long 0x8B010000, 0xD65F03C0",
    "constants after a call": f"{FRAME}; adr x1, 2f; ldr w1, [x1]; cmp x0, #9; b.eq 1f; mov x0, x1; {UNFRAME}; "
    "1: bl _abort; 2: .long 0x8B010000, 0xD65F03C0",
    "into a neighbour": "cbz x0, 1f; mov x0, #7; ret; function _other; mov x0, #3; 1: add x0, x0, #1; ret",
}
EXCLUSIVE = {
    "straight": "1: ldxr x1, [x9]; cmp x1, #99; b.eq 2f; stxr w2, x0, [x9]; cbnz w2, 1b; 2: ret",
    "out of line": "1: ldxr x1, [x9]; cmp x1, #99; b.ne 2f; ret; 2: stxr w2, x0, [x9]; cbnz w2, 1b; ret",
}


def program_of(folder: Path, body: str) -> Path:
    return probe_program(folder, "function _probe\n" + body.replace("; ", "\n") + "\n")


def compare(program: Path, out: Path, libraries: Sequence[Path] = ()) -> tuple[set[int], set[int], InstrumentResult]:
    """The instructions that ran and that the trace lacks, those that it has and that did not run, and the result."""
    before, result = loader.run(program, libraries=libraries), instrument(program, out, blocks=True)
    after, trace = run_traced(out, libraries=libraries)
    assert (after.stdout, after.status) == (before.stdout, before.status)
    assert faults(program, out) == []
    text = image_of(program).section("__text")
    ran = {at for start, size in before.blocks.items() for at in range(start, start + size, 4)}
    ran &= set(range(text.address, text.address + text.size))
    said = {at for start, number, size in blocks_in(trace, program) if number for at in range(start, start + size, 4)}
    assert ran
    return ran - said, said - ran, result


@each("launch", "exceptions", "objc", "fixups", arch="arm64", form="chained")
def test_the_trace_of_a_compiled_program_is_exact(variant: Variant, out: Path) -> None:
    assert compare(variant.path, out, [library.path for library in variant.libraries])[:2] == (set(), set())


@each("assembly", arch="arm64", form="chained")
def test_the_trace_of_assembly_has_nothing_that_did_not_run(variant: Variant, out: Path) -> None:
    assert compare(variant.path, out)[1] == set()
    assert complaints(out) == {}


@pytest.mark.parametrize("name", EXACT)
def test_a_block_starts_wherever_control_may_arrive(name: str, tmp_path: Path, out: Path) -> None:
    assert compare(program_of(tmp_path, EXACT[name]), out)[:2] == (set(), set())


def test_a_landing_pad_that_is_also_fallen_into_starts_a_block(tmp_path: Path, out: Path) -> None:
    middle = f"""function _middle; Lstart: .cfi_startproc; .cfi_personality 155, ___gxx_personality_v0
        .cfi_lsda 16, Ltable; {FRAME}; .cfi_def_cfa w29, 16; .cfi_offset w30, -8; .cfi_offset w29, -16
        Lcall: bl _thrower; Lafter: mov x0, #0; Lpad: bl __Unwind_Resume; brk #1; Lend: .cfi_endproc
        .section __TEXT,__gcc_except_tab; Ltable: .byte 255, 255, 1, 8, Lcall - Lstart, 4, Lpad - Lstart, 0
        .byte Lafter - Lstart, Lend - Lafter, 0, 0; """
    main = """extern "C" void middle(); struct Error {}; extern "C" void thrower() { throw Error{}; }
        int main() { try { middle(); } catch (Error &) { return 0; } return 1; }"""
    sources = {"main.cpp": main, "middle.s": MACROS + middle.replace("; ", "\n")}
    program = link(tmp_path / "program", sources, link_flags=[SOURCES / "stubs" / "libc++.tbd"])
    assert compare(program, out)[:2] == (set(), set())


@pytest.mark.parametrize("name", EXCLUSIVE)
def test_no_hook_parts_an_exclusive_pair(name: str, tmp_path: Path, out: Path) -> None:
    program = program_of(tmp_path, "sub x9, sp, #16; str xzr, [x9]; " + EXCLUSIVE[name])
    assert compare(program, out)[:2] == (set(), set())
    before, after = (bytes_at(image, image.symbols["_probe"] + 12, 16) for image in map(image_of, (program, out)))
    store = 8 if name == "straight" else 12
    assert (after[:8], after[store : store + 4]) == (before[:8], before[store : store + 4])


def test_the_mark_that_claims_a_returned_object_stays(tmp_path: Path, out: Path) -> None:
    program = program_of(tmp_path, f"{FRAME}; bl _other; mov x29, x29; {UNFRAME}; function _other; ret")
    assert compare(program, out)[:2] == (set(), set())
    assert bytes_at(image_of(out), image_of(out).symbols["_probe"] + 12, 4) == bytes.fromhex("fd031daa")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("sub sp, sp, #8; cbz x0, 1f; mov x0, #3; 1: add sp, sp, #8; ret", "it may misalign the stack"),
        ("ldr w1, 1f; cbz x0, 1f; nop; 1: mov x0, x1; ret", "some of its code may also be data"),
        ("adr x1, 1f; ldr w1, [x1]; cbz x0, 1f; nop; 1: mov x0, x1; ret", "some of its code may also be data"),
        ("ldr x1, 1f; cbz x0, 2f; b 2f; 1: .long 7; 2: mov x0, x1; ret", "some of its code may also be data"),
        ("adr x9, 2f; ldrh w1, [x9, x0, lsl #1]; sub x9, x9, x1; br x9; 1: add x0, x0, #3; ret; 2: .short 8, 4",
         "it may hold data, and jumps by a table"),
    ],
)  # fmt: skip
def test_what_cannot_be_cut_is_recorded_whole(body: str, reason: str, tmp_path: Path, out: Path) -> None:
    program = program_of(tmp_path, body)
    assert compare(program, out)[2]["blocks"]["whole"] == {reason: 1}
    rows = {start: (bool(number), size) for start, number, size in blocks_in(run_traced(out)[1], program)}
    assert rows[image_of(program).symbols["_probe"]] == (True, 0)


def test_a_block_with_no_room_for_a_hook_is_listed_as_such(tmp_path: Path, out: Path) -> None:
    program = program_of(
        tmp_path, f"{FRAME}; adr x30, _other; b 1f; 1: blr x30; bl _other; {UNFRAME}; function _other; ret"
    )
    missed, _, result = compare(program, out)
    assert missed == {image_of(program).symbols["_probe"] + 16} and result["blocks"]["assumed"] == 1
    assert (*missed, 0, 4 + 1) in blocks_in(run_traced(out)[1], program)


def test_assembly_behind_a_pointer_is_seen_and_constants_are_left(tmp_path: Path, out: Path) -> None:
    """The constants are instructions too, and run on into the function after them."""
    body = "; ".join([
        "adrp x9, slots@PAGE; add x9, x9, slots@PAGEOFF; ldp x1, x2, [x9]; ldr x0, [x1]; br x2",
        "_constants: .long 0x8B010000, 0x8B020021",
        "_behind: cbz x0, 1f", *["add x0, x0, #1"] * 8, "1: ldr x1, 2f; ret; 2: .quad 0xFFFFFFFF12345678",
        ".data; .p2align 3; slots: .quad _constants, _behind",
    ])  # fmt: skip
    program = program_of(tmp_path, body)
    assert compare(program, out)[:2] == (set(), set())
    assert sum(instrument(program, out)["skipped"].values()) == 2


def test_functions_past_the_reach_of_block_hooks_are_recorded_whole(monkeypatch: pytest.MonkeyPatch, out: Path) -> None:
    everything, text = instrument(LAUNCH.path, out, blocks=True), image_of(LAUNCH.path).section("__text")
    halfway = (everything["hooked"] + everything["blocks"]["hooked"]) // 2
    code = text.address + text.size - image_of(LAUNCH.path).base + 0x100
    monkeypatch.setattr(arm64, "_ROUTINES_SIZE", (1 << 27) - code - 44 * halfway)
    _, extra, result = compare(LAUNCH.path, out)
    [(reason, count)] = result["blocks"]["whole"].items()
    assert "reach" in reason and result["hooked"] == everything["hooked"] and not extra
    assert everything["hooked"] < count + result["blocks"]["hooked"] < halfway + 8


@each("exceptions", arch="arm64", linker="lld", form="chained")
def test_a_later_shift_keeps_the_hooks_working(variant: Variant, tmp_path: Path, out: Path) -> None:
    instrument(variant.path, out, blocks=True)
    machorewrite.apply(out, output=tmp_path / "shifted", **FORCES_A_SHIFT)
    flags = ["-dylib", "-install_name", FORCES_A_SHIFT["library"]]
    library = link(tmp_path / "library", {"puts.s": f"{MACROS}function _puts\nret\n"}, linker="lld", link_flags=flags)
    assert image_of(tmp_path / "shifted").symbols["_main"] > image_of(out).symbols["_main"]
    (before, trace), (after, later) = run_traced(out), run_traced(tmp_path / "shifted", libraries=[library])
    assert after.stdout == before.stdout and later.read_bytes() == trace.read_bytes()


def test_it_is_repeatable_and_says_when_blocks_are_lacking(tmp_path: Path, out: Path) -> None:
    instrument(LAUNCH.path, out, blocks=True)
    config = tmp_path / "machorewrite.toml"
    config.write_text("blocks = true\n")
    first = out.read_bytes()
    machorewrite.apply(LAUNCH.path, config=config, output=out)
    assert out.read_bytes() == first
    assert not machorewrite.instrument(out, blocks=True)["changed"]
    instrument(LAUNCH.path, out)
    with pytest.raises(RewriteError, match="without --blocks"):
        machorewrite.instrument(out, blocks=True)
    assert "contradict" in cli(f"instrument {out} --blocks --time", 2).output
    with pytest.raises(RewriteError, match="contradict"):
        machorewrite.apply(LAUNCH.path, config=config, time=True, output=out)


def test_an_x86_64_slice_records_functions_and_says_so(tmp_path: Path, out: Path) -> None:
    other = Variant("launch", "x86_64", "ld64", "opcodes").path
    fat = make_fat(tmp_path / "fat", LAUNCH.path, other)
    said = cli(f"instrument {fat} --blocks -o {out}").output
    assert "record their first run" in said and "this slice records whole functions" in said
    assert recorded(run_traced(out, arch="x86_64")[1], other) == loader.run(other).calls
    assert blocks_in(run_traced(out, arch="arm64")[1], LAUNCH.path)


def test_every_image_of_a_bundle_is_hooked(tmp_path: Path) -> None:
    app = ios_app(tmp_path / "App.app")
    result = machorewrite.instrument(app, blocks=True, all_images=True, output=tmp_path / "Traced.app", verify=True)
    slices = [piece for image in result["images"] for piece in image["slices"] if piece["arch"] == "arm64"]
    assert len(slices) > 1 and all(piece["instrument"]["blocks"]["hooked"] for piece in slices)


def test_verify_catches_wrong_hooks(tmp_path: Path, out: Path) -> None:
    program = program_of(tmp_path, "sub x9, sp, #16; cbz x0, 1f; mov x0, #3; 1: mov x1, #0; ret")
    machorewrite.instrument(program, blocks=True, output=out, sign=False)
    old, new, good = image_of(program), image_of(out), out.read_bytes()
    before, site = program.read_bytes(), new.symbols["_probe"] + 8
    trampoline = site + 4 * (int.from_bytes(bytes_at(new, site, 4), "little") % 2**26 - 2**26)

    def complaint(*edits: tuple[int, int], in_both: Sequence[tuple[int, int]] = ()) -> str:
        one, other = before, good
        for offset, word in in_both:
            one = patched(one, old.symbols["_probe"] + offset - old.base, word.to_bytes(4, "little"))
        for address, word in edits:
            other = patched(other, address - new.base, word.to_bytes(4, "little"))
        program.write_bytes(one), out.write_bytes(other)
        return "\n".join(faults(program, out))

    move, load, store = 0xD2800060, 0xC85F7D21, 0xC8027D20
    assert complaint() == ""
    assert "no one hook records it" in complaint((site, move))
    assert "the instructions of _probe" in complaint((trampoline + 28, move + 0x20))
    assert "does not run what it displaced" in complaint((trampoline + 32, 0x14000001))
    entry = site - 8 + 4 * (int.from_bytes(bytes_at(new, site - 8, 4), "little") % 2**26 - 2**26)
    assert "load-exclusive" in complaint((entry + 28, load), (trampoline + 28, store), in_both=[(0, load), (8, store)])
