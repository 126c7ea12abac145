"""`verify` proves a deferred +load, and finds a fault that is planted in any part of it."""

import re
import shutil
import struct
from pathlib import Path

import pytest

import machorewrite
from command_line import cli
from deferring import BASE, EXTRA, FAMILY, SUB, build
from harness import image_of, patched, read_slots
from startup import ALL
from verifying import faults

ENTRIES, ENTRY_SIZE, OWNER, METHOD, STAGE, TASK = 104, 40, 8, 16, 24, 32


class Deferral:
    """With opcodes, so that a pointer is its plain address."""

    def __init__(self, toolchain, folder: Path) -> None:
        self.before, self.after = build(toolchain, folder / "before", FAMILY, "-no_adhoc_codesign"), folder / "after"
        machorewrite.inject(self.before, defer=[BASE, EXTRA], stage="idle", output=self.after, sign=False)
        self.image, self.slots = image_of(self.after), read_slots(self.after)
        self.table = self.image.section("__startup_loads", "__DATA").address
        self.base, self.extra = self.table + ENTRIES, self.table + ENTRIES + 3 * ENTRY_SIZE

    def offset(self, address: int) -> int:
        segment = self.image.segment_at(address)
        return address - segment.address + segment.offset

    def faults_with(self, address: int, content: bytes) -> str:
        wrong = self.after.with_name("wrong")
        wrong.write_bytes(patched(self.after.read_bytes(), self.offset(address), content))
        return "\n".join(faults(self.before, wrong, expect=[BASE, EXTRA]))

    def pointing(self, slot: int, target: int) -> str:
        return self.faults_with(slot, struct.pack("<Q", target))


@pytest.fixture(scope="module", params=[ALL[0], ALL[6]], ids=str)
def deferral(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Deferral:
    return Deferral(request.param, tmp_path_factory.mktemp("gates"))


def test_each_deferral_must_be_expected(deferral: Deferral) -> None:
    [fault] = faults(deferral.before, deferral.after, expect=[BASE])
    assert f"give --expect '{EXTRA}'" in fault
    text = cli(f"verify {deferral.before} {deferral.after} --expect '{BASE}' --expect '{EXTRA}' -v").stdout
    assert f"{BASE} deferred to stage idle" in text
    result = machorewrite.verify(deferral.before, deferral.after, expect=[BASE, EXTRA, SUB])
    assert result["passed"]
    assert [text for text in result["warnings"] if "matches no difference" in text and SUB in text]


def test_faults_in_the_table(deferral: Deferral) -> None:
    base, extra, slots, symbols = deferral.base, deferral.extra, deferral.slots, deferral.image.symbols
    assert BASE in deferral.pointing(base + METHOD, symbols[SUB])
    assert "another class" in deferral.pointing(base + OWNER, symbols["_OBJC_CLASS_$_Sub"])
    assert "start out closed" in deferral.pointing(base, 1)
    assert "held call" in deferral.pointing(base + TASK, slots[extra + TASK].value)
    assert "another stage" in deferral.pointing(base + STAGE, slots[base + STAGE].value + 1)
    assert "partly filled" in deferral.pointing(base + ENTRY_SIZE, 1)
    assert "does not fit" in deferral.pointing(deferral.table + 40, 0x32AAABA7)
    record = deferral.image.section("__startup_tasks", "__DATA").address
    assert "no task record" in deferral.pointing(record + 8, symbols["_plain"])


def test_a_wrong_import(deferral: Deferral, out: Path) -> None:
    out.write_bytes(deferral.after.read_bytes().replace(b"PoolPop\0", b"PoolPip\0"))
    assert "does not fit" in "\n".join(faults(deferral.before, out, expect=[BASE, EXTRA]))


def test_a_fault_anywhere_in_the_added_code(deferral: Deferral) -> None:
    old_count = len(image_of(deferral.before).function_starts)
    starts, data = deferral.image.function_starts, deferral.after.read_bytes()
    added = starts[: len(starts) - old_count]
    assert len(added) == 6
    for start in added:
        code = data[deferral.offset(start) : deferral.offset(starts[starts.index(start) + 1])]
        # The padding is left out.
        size = len(re.sub(rb"(\x90|\xcc|\x00|\x1f\x20\x03\xd5)*$", b"", code))
        for at in range(0, size - 1, 48):
            assert "is deferred, but" in deferral.faults_with(start + at, bytes([code[at] ^ 0x10])), hex(start + at)


def test_a_frame_that_cannot_be_unwound(deferral: Deferral) -> None:
    section, data = deferral.image.section("__unwind_info"), deferral.after.read_bytes()
    table = data[deferral.offset(section.address) :][: section.size]
    encoding = struct.pack("<I", 0x04000003 if deferral.image.arch == "arm64" else 0x01040B11)
    assert "cannot be unwound" in deferral.faults_with(section.address + table.index(encoding), b"\0")


def test_a_second_run_is_proved_against_the_first(deferral: Deferral, out: Path) -> None:
    machorewrite.inject(shutil.copy(deferral.after, out), defer=[SUB], stage="idle")
    assert not faults(deferral.after, out, expect=[SUB])
    assert f"{SUB} no longer runs at launch" in "".join(faults(deferral.after, out))
    assert faults(out, deferral.after)
