"""Bytes that dyld never maps: those between the slices of a universal file, and Go's __DWARF segment."""

import struct
from dataclasses import replace
from pathlib import Path

import pytest

import machorewrite
from harness import LAUNCH, LAUNCH_ORDER, link, make_fat, patched
from harness.bundles import put
from verifying import faults, report

FIRST, SECOND = 8, 28  # Where the fat header's entries are.


def second_offset(data: bytes) -> int:
    return struct.unpack_from(">I", data, SECOND + 8)[0]


def with_wide_gap(data: bytes) -> bytes:
    at = second_offset(data)
    return patched(data[:at] + bytes(0x4000) + data[at:], SECOND + 8, struct.pack(">I", at + 0x4000))


def with_64_bit_header(data: bytes) -> bytes:
    entries = [struct.pack(">2I2QI4x", *struct.unpack_from(">5I", data, at)) for at in (FIRST, SECOND)]
    return patched(data, 0, b"\xca\xfe\xba\xbf\0\0\0\2" + b"".join(entries))


DAMAGE = {
    "text at the end": (lambda data: data + b"key", "follow the last slice"),
    "zeros at the end": (lambda data: data + bytes(16), "follow the last slice"),
    "text after the header": (lambda data: patched(data, 1024, b"key"), "not zero"),
    "text between slices": (lambda data: patched(data, second_offset(data) - 1, b"k"), "not zero"),
    "wide gap": (with_wide_gap, "not smaller than its alignment"),
    "misaligned": (lambda data: patched(data, FIRST + 16, struct.pack(">I", 15)), "does not have the alignment"),
    "huge alignment": (lambda data: patched(data, FIRST + 16, b"\xff" * 4), "does not have the alignment"),
    "64-bit header": (with_64_bit_header, "64-bit form"),
    "wrong CPU": (lambda data: patched(data, SECOND + 4, struct.pack(">I", 2)), "another CPU"),
}


@pytest.fixture
def universal(tmp_path: Path) -> Path:
    return make_fat(tmp_path / "universal", replace(LAUNCH, arch="x86_64").path, LAUNCH.path)


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_layout_that_apples_tools_reject_is_a_warning(kind: str, universal: Path, out: Path) -> None:
    damage, text = DAMAGE[kind]
    assert machorewrite.verify(universal, strict=True)["passed"]
    result = machorewrite.verify(put(out, damage(universal.read_bytes())), strict=True)
    (warning,) = result["warnings"]
    assert text in warning and not result["passed"] and faults(out) == []
    assert bool(faults(universal, out)) == (kind != "wide gap")


def test_a_rewrite_is_not_blamed_for_the_originals_trailing_bytes(universal: Path, out: Path) -> None:
    machorewrite.sign(universal)
    put(universal, universal.read_bytes() + b"key")
    machorewrite.reorder(universal, LAUNCH_ORDER, output=out, sign=False, verify=True)
    assert machorewrite.verify(universal, out)["warnings"][-1].endswith("codesign rejects, as in the original")


@pytest.mark.parametrize("is_at_zero", [False, True], ids=["internal linker", "external linker"])
def test_a_segment_that_takes_no_memory_is_compared_in_the_file(is_at_zero: bool, tmp_path: Path, out: Path) -> None:
    debug = put(tmp_path / "debug", b"".join(b"%d\n" % number for number in range(9000)))
    flags = ["-sectcreate", "__DWARX", "__zdebug_line", debug]
    data = link(out, {"main.c": "int main(void) { return 0; }"}, link_flags=flags).read_bytes()
    data = data.replace(b"__DWARX", b"__DWARF")
    dwarf, linkedit = data.index(b"__DWARF") + 16, data.index(b"__LINKEDIT") + 16
    data = patched(patched(data, linkedit, data[dwarf : dwarf + 8]), dwarf + 8, bytes(8))
    data = patched(data, dwarf + 32, bytes(8))
    if is_at_zero:
        data = patched(patched(data, dwarf, bytes(8)), dwarf + 80, bytes(8))
    machorewrite.sign(original := put(tmp_path / "original", data))
    machorewrite.sign(original, identifier="org.example.tool", output=out)
    assert faults(original, out) == []
    machorewrite.sign(put(out, out.read_bytes().replace(b"\n8765\n", b"\n5678\n")))
    assert "__DWARF" in report(original, out)
