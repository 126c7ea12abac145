"""Ad-hoc signatures, with every hash recomputed by hashlib."""

import plistlib
import struct
from dataclasses import replace
from pathlib import Path

import pytest

import machorewrite
from corpus.build import Variant
from harness import (
    LAUNCH,
    LAUNCH_ORDER,
    apple,
    checked_signature,
    command_offset,
    each,
    image_of,
    make_fat,
    patched,
    run,
    run_tool,
    slices_of,
)

LC_CODE_SIGNATURE, LC_BUILD_VERSION = 0x1D, 0x32
CS_ADHOC = 0x2
XML_ENTITLEMENTS, DER_ENTITLEMENTS = 5, 7
INTEL = replace(LAUNCH, arch="x86_64")


@each("launch", runnable=False, arch="arm64")
def test_the_checker_accepts_the_linkers_signature_and_notices_one_changed_byte(variant: Variant) -> None:
    data = variant.path.read_bytes()
    assert checked_signature(data).directories
    with pytest.raises(AssertionError, match="hash 5 is wrong"):
        checked_signature(patched(data, 0x5000, bytes([data[0x5000] ^ 1])))


@each("launch", "libfixups", runnable=False)
def test_every_page_is_hashed(variant: Variant, out: Path) -> None:
    machorewrite.sign(variant.path, output=out)
    (directory,) = checked_signature(out.read_bytes()).directories
    assert (directory.flags, directory.hash_name) == (CS_ADHOC, "sha256")
    image = image_of(out)
    text, linkedit = image.segment_at(image.base), image.segments[-1]
    assert directory.executable_segment == (text.offset, text.file_size, variant.program == "launch")
    assert linkedit.offset + linkedit.file_size == len(image.data)
    assert linkedit.size >= linkedit.file_size


@each("launch")
def test_signed_program_runs_and_signing_again_changes_nothing(variant: Variant, out: Path) -> None:
    machorewrite.sign(variant.path, output=out)
    assert run(variant, out).stdout == variant.expected_output
    assert not machorewrite.sign(out)["changed"]


def test_a_rewrite_is_signed_after_its_last_change(out: Path) -> None:
    machorewrite.apply(LAUNCH.path, to="chained", order=LAUNCH_ORDER, tasks=["_task_one"], output=out)
    (old,), (new,) = (checked_signature(path.read_bytes()).directories for path in (LAUNCH.path, out))
    assert new.identifier == old.identifier


def test_no_sign_leaves_no_stale_signature(out: Path) -> None:
    machorewrite.convert(LAUNCH.path, "chained", sign=False, output=out)
    assert command_offset(LAUNCH.path.read_bytes(), LC_CODE_SIGNATURE)
    assert not command_offset(out.read_bytes(), LC_CODE_SIGNATURE)


def test_each_slice_has_its_own_signature(out: Path) -> None:
    machorewrite.sign(make_fat(out, INTEL.path, LAUNCH.path), identifier="org.example.app")
    identifiers = [checked_signature(data).directories[0].identifier for data in slices_of(out).values()]
    assert identifiers == ["org.example.app"] * 2


def test_entitlements_are_stored_both_ways_and_survive_a_rewrite(out: Path) -> None:
    entitlements, file = {"get-task-allow": True, "groups": ["a"]}, out.with_name("app.entitlements")
    file.write_bytes(plistlib.dumps(entitlements))
    machorewrite.sign(LAUNCH.path, entitlements=file, output=out)
    blobs = checked_signature(out.read_bytes()).blobs
    assert plistlib.loads(blobs[XML_ENTITLEMENTS]) == entitlements
    pairs = b"\x30\x13\x0c\x0eget-task-allow\x01\x01\xff" + b"\x30\x0d\x0c\x06groups\x30\x03\x0c\x01a"
    assert blobs[DER_ENTITLEMENTS] == b"\x70\x29\x02\x01\x01\xb0\x24" + pairs

    machorewrite.convert(out, "chained")
    kept = checked_signature(out.read_bytes()).blobs
    assert (kept[XML_ENTITLEMENTS], kept[DER_ENTITLEMENTS]) == (blobs[XML_ENTITLEMENTS], blobs[DER_ENTITLEMENTS])


def test_systems_before_sha256_get_both_hashes(out: Path) -> None:
    data = INTEL.path.read_bytes()
    out.write_bytes(patched(data, command_offset(data, LC_BUILD_VERSION) + 12, struct.pack("<I", 0x0A0900)))
    machorewrite.sign(out)
    assert [directory.hash_name for directory in checked_signature(out.read_bytes()).directories] == ["sha1", "sha256"]


def test_zeros_after_the_old_signature_are_dropped(out: Path) -> None:
    padded = out.with_name("padded")
    padded.write_bytes(LAUNCH.path.read_bytes() + bytes(5000))
    machorewrite.sign(padded)
    machorewrite.sign(LAUNCH.path, output=out)
    assert padded.read_bytes() == out.read_bytes()


def test_room_reserved_by_codesign_allocate_is_signed(out: Path) -> None:
    run_tool(apple("codesign_allocate"), "-i", INTEL.path, "-a", "x86_64", "32768", "-o", out)
    assert machorewrite.sign(out)["warnings"] == []
    assert checked_signature(out.read_bytes()).directories[0].flags == CS_ADHOC
