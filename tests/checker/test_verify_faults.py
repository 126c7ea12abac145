"""`verify` finds what is wrong with a binary, and says where."""

import random
import struct
from pathlib import Path

import pytest

import machorewrite
from benchmarks.faults import KINDS, Subject
from corpus import build
from harness import LAUNCH, command_offset, each, image_of, link, patched, write_order
from verifying import report

LC_SEGMENT_64, LC_UUID, LC_MAIN, LC_FUNCTION_STARTS, LC_SYMTAB = 0x19, 0x1B, 0x80000028, 0x26, 0x2
UNSIGNED = build.Variant("launch", "x86_64", "ld64", "chained")


@each("exceptions", "assembly", linker="ld64")
@pytest.mark.sweep(3)
def test_seeded_faults_are_caught(variant: build.Variant, tmp_path: Path) -> None:
    subject = Subject(variant.path.read_bytes(), tmp_path, random.Random(1))
    drawn = [
        (kind, fault) for kind in KINDS for _ in range(4) if kind != "unwind entry" and (fault := subject.draw(kind))
    ]
    assert len(drawn) >= 12
    assert [(kind, fault) for kind, fault in drawn if not subject.is_caught(fault)] == []


@each("exceptions", linker="ld64", form="chained")
def test_a_changed_unwind_encoding_is_caught(variant: build.Variant, tmp_path: Path) -> None:
    subject = Subject(variant.path.read_bytes(), tmp_path, random.Random(1))
    start = subject.image.get_section("__unwind_info").offset
    assert subject.word(start + 8), "there are common encodings"
    assert subject.is_caught(subject.flipped(start + subject.word(start + 4), 0))
    assert "the unwind record of" in report(subject.original, subject.faulty)


@pytest.mark.parametrize(("mask", "value", "bit", "words"), [
    (0xFC000000, 0x94000000, 3, "the branch at _"),
    (0xFFFFFFFF, 0xD65F03C0, 5, "the instructions of _"),
])  # fmt: skip
def test_a_failure_names_the_function_and_shows_both_versions(
    mask: int, value: int, bit: int, words: str, tmp_path: Path
) -> None:
    subject = Subject(LAUNCH.path.read_bytes(), tmp_path, random.Random(1))
    assert subject.is_caught(subject.flipped(subject.instruction(mask, value), bit))
    first, *lines = report(subject.original, subject.faulty).splitlines()
    assert first.startswith(words)
    assert {"  original:", "  rewritten:"} <= set(lines)
    assert sum(line.startswith("  > 0x") for line in lines) == 2


@pytest.mark.parametrize(("section", "words"), [("__cstring", "the data at"), ("__init_offsets", "no longer runs")])
def test_other_bytes_must_not_change(section: str, words: str, out: Path) -> None:
    data, image = UNSIGNED.path.read_bytes(), image_of(UNSIGNED.path)
    at = image.section(section).address - (1 << 32)
    out.write_bytes(patched(data, at, bytes([data[at] ^ 0x10])))
    assert words in report(UNSIGNED.path, out)


@pytest.mark.parametrize(("command", "field", "value", "words"), [
    (LC_UUID, 4, 32, "LC_UUID has size 32"),
    (LC_UUID, 0, 0x80000077, "dyld must understand"),
    (LC_UUID, 0, LC_MAIN, "exactly one entry command"),
    (LC_MAIN, 8, 0x7000000, "outside the image's code"),
    (LC_SEGMENT_64, 32, 0x1000, "overlap in memory"),
    (LC_FUNCTION_STARTS, 8, 0x100, "outside __LINKEDIT"),
    (LC_FUNCTION_STARTS, 12, 0x7000000, "past the end of the file"),
    (LC_SYMTAB, 12, 3, "do not run local, defined, undefined"),
])  # fmt: skip
def test_broken_rules_are_named(command: int, field: int, value: int, words: str, out: Path) -> None:
    data = UNSIGNED.path.read_bytes()
    out.write_bytes(patched(data, command_offset(data, command) + field, struct.pack("<I", value)))
    assert words in report(out)


def test_a_section_larger_than_the_file_is_not_walked(out: Path) -> None:
    data = UNSIGNED.path.read_bytes()
    out.write_bytes(patched(data, data.index(b"__init_offsets") + 40, struct.pack("<Q", 1 << 34)))
    assert "__TEXT,__init_offsets is larger than the file" in report(out)


@pytest.mark.filterwarnings("error")
def test_a_section_type_that_lief_does_not_know(out: Path) -> None:
    data = UNSIGNED.path.read_bytes()
    out.write_bytes(patched(data, data.index(b"__cstring") + 64, b"\x77"))
    assert machorewrite.verify(out)["passed"]


@each("fixups", arch="arm64", linker="ld64")
def test_damage_is_a_fault_and_never_a_crash(variant: build.Variant, out: Path) -> None:
    data, rng = variant.path.read_bytes(), random.Random(1)
    commands = range(32 + struct.unpack_from("<I", data, 20)[0])
    for _ in range(60):
        at = rng.choice(rng.choice([commands[16:], range(len(data) & -0x4000, len(data) - 0x400)]))
        out.write_bytes(patched(data, at, bytes([data[at] ^ rng.randrange(1, 256)])))
        assert report(variant.path, out)


RELATIVE = """
.subsections_via_symbols
.text
.p2align 2
.globl _main
{functions}
.section __TEXT,__swift5_entry
.p2align 2
.long _described - ., 0
.section __TEXT,__const
.p2align 2
.long _hidden - .
.data
.p2align 3
.quad _hidden
"""


@pytest.fixture
def relative(tmp_path: Path) -> tuple[Path, Path]:
    """One function is reached by Swift metadata, and another by a relative pointer that nothing explains."""
    names = ["_main", "_cold", "_described", "_colder", "_hidden", "_coldest"]
    bodies = [".cfi_startproc\n" + f"add x0, x0, #{n}\n" * 8 + "ret\n.cfi_endproc\n" for n in range(len(names))]
    functions = "".join(f"{name}:\n{body}" for name, body in zip(names, bodies))
    program = link(tmp_path / "program", {"main.s": RELATIVE.format(functions=functions)})
    machorewrite.reorder(
        program,
        write_order(tmp_path, ["_described", "_coldest", "_hidden", "_main"]),
        output=tmp_path / "new",
        sign=False,
    )
    (checked,) = machorewrite.verify(program, tmp_path / "new")["checked"]
    assert checked["faults"] == []
    assert "1 function left a branch at the old entry" in checked["changes"]
    return program, tmp_path / "new"


def test_a_stale_relative_pointer_is_caught(relative: tuple[Path, Path]) -> None:
    old, new = relative
    at = image_of(old).section("__swift5_entry").address - (1 << 32)
    new.write_bytes(patched(new.read_bytes(), at, old.read_bytes()[at : at + 4]))
    assert "the relative pointer at __TEXT,__swift5_entry" in report(old, new)


def test_a_pointer_must_keep_the_old_entry_where_a_branch_is_left(relative: tuple[Path, Path]) -> None:
    old, new = relative
    at = image_of(new).section("__data").address - (1 << 32)
    new.write_bytes(patched(new.read_bytes(), at, struct.pack("<Q", image_of(new).symbols["_hidden"])))
    assert "the pointer at __DATA,__data" in report(old, new)
