"""What a new signature keeps of the old one, and how a check names a wrong page, slot or file."""

import hashlib
import plistlib
import shutil
import struct
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pytest

import machorewrite
from command_line import cli
from harness import LAUNCH, checked_signature, image_of, link, make_fat, patched, slices_of
from harness.bundles import SEAL, directory_of, ios_app, mac_app, put, special_hash, with_blobs

CS_ADHOC, CS_RUNTIME = 0x2, 0x10000
CERTIFICATE = {0x10000: struct.pack(">2I", 0xFADE0B01, 12) + b"cert"}


def faults(path: Path) -> list[str]:
    result = machorewrite.check_signature(path)
    found = [f"{item['path']} {item['part']}: {fault}" for item in result["checked"] for fault in item["faults"]]
    assert result["passed"] == (not found)
    return found


def flip(path: Path, offset: int) -> Path:
    data = path.read_bytes()
    return put(path, patched(data, offset, bytes([data[offset] ^ 1])))


@pytest.fixture
def entitled(out: Path) -> Path:
    entitlements = put(out.with_name("entitlements"), plistlib.dumps({"get-task-allow": True}))
    machorewrite.sign(LAUNCH.path, entitlements=entitlements, output=out)
    assert faults(out) == []
    return out


@pytest.mark.parametrize("page", [0, 5, 17])
def test_wrong_page_is_named(page: int, entitled: Path) -> None:
    (fault,) = faults(flip(entitled, page * 4096 + 4095))
    assert f"page {page} (offset {page * 4096:#x})" in fault


@pytest.mark.parametrize("slot", [2, 5, 7])
def test_wrong_slot_is_named(slot: int, entitled: Path) -> None:
    data = entitled.read_bytes()
    magic = {2: b"\xfa\xde\x0c\x01", 5: b"\xfa\xde\x71\x71", 7: b"\xfa\xde\x71\x72"}[slot]
    (fault,) = faults(flip(entitled, data.rindex(magic) + 10))
    assert f"slot {slot} (" in fault


def test_each_slice_is_judged_alone(out: Path) -> None:
    make_fat(out, replace(LAUNCH, arch="x86_64").path, LAUNCH.path)
    assert faults(out) == ["out x86_64: it is not signed"]
    assert machorewrite.check_signature(out, archs=["arm64"])["passed"]


def test_damaged_signature_is_a_fault_and_signing_replaces_it(entitled: Path) -> None:
    flip(entitled, entitled.read_bytes().rindex(b"\xfa\xde\x0c\xc0"))
    assert "SuperBlob" in faults(entitled)[0]
    assert "unreadable" in machorewrite.sign(entitled)["warnings"][0]
    assert faults(entitled) == []


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda root: put(root / "Resources/data.txt", b"other"), "Resources/data.txt does not match the seal"),
        (lambda root: put(root / "Resources/new", b""), "Resources/new is not in the seal"),
        (lambda root: (root / "Resources/data.txt").unlink(), "Resources/data.txt is sealed but missing"),
        (lambda root: put(root / "Info.plist", (root / "Info.plist").read_bytes() + b"\n"), "slot 1 (Info.plist)"),
        (lambda root: put(root / SEAL, (root / SEAL).read_bytes() + b"\n"), "slot 3 (the resource seal)"),
        (lambda root: machorewrite.convert(root / "MacOS/helper", "chained"), "MacOS/helper does not match the seal"),
        (lambda root: put(root / "PlugIns/new.bundle/file", b""), "new.bundle lies where macOS expects signed code"),
        (lambda root: shutil.rmtree(root / "_CodeSignature"), "no resource seal"),
    ],
)
def test_wrong_file_of_a_bundle_is_named(damage: Callable[[Path], object], fault: str, tmp_path: Path) -> None:
    machorewrite.sign(app := mac_app(tmp_path / "App.app"))
    assert faults(app) == []
    damage(app / "Contents")
    assert fault in faults(app)[0]


def test_check_that_would_check_nothing_is_refused(tmp_path: Path) -> None:
    machorewrite.sign(app := ios_app(tmp_path / "App.app"))
    with pytest.raises(machorewrite.RewriteError, match="--arch"):
        machorewrite.check_signature(app, archs=["x86_64"])
    with pytest.raises(machorewrite.RewriteError, match="--image"):
        machorewrite.check_signature(app / "App", images=["App"])


def test_hardened_runtime_and_constraints_are_kept_and_a_certificate_is_missed(out: Path) -> None:
    constraints = {slot: struct.pack(">3I", 0xFADE8181, 12, slot) for slot in (8, 9, 10, 11)}
    data = with_blobs(LAUNCH.path.read_bytes(), constraints | CERTIFICATE)
    put(out, patched(data, data.rindex(b"\xfa\xde\x0c\x02") + 12, struct.pack(">I", CS_RUNTIME)))
    assert "replaced a certificate's signature" in machorewrite.convert(out, "chained")["warnings"][-1]
    signature = checked_signature(out.read_bytes())
    assert signature.directories[0].flags == CS_ADHOC | CS_RUNTIME
    assert all(signature.blobs[slot] == blob[8:] for slot, blob in constraints.items())


def test_no_sign_says_what_goes_with_the_signature(entitled: Path) -> None:
    assert "entitlements went" in machorewrite.convert(entitled, "chained", sign=False)["warnings"][-1]
    put(entitled, with_blobs(LAUNCH.path.read_bytes(), CERTIFICATE))
    assert "removed a certificate" in machorewrite.convert(entitled, "chained", sign=False)["warnings"][-1]


def test_embedded_info_plist_is_bound_and_names_the_program(out: Path) -> None:
    info = put(out.with_name("Info.plist"), plistlib.dumps({"CFBundleIdentifier": "org.example.tool"}))
    flags = ["-sectcreate", "__TEXT", "__info_plist", info]
    machorewrite.sign(link(out, {"main.c": "int main(void) { return 0; }"}, arch="x86_64", link_flags=flags))
    machorewrite.convert(out, "chained")
    assert checked_signature(out.read_bytes()).directories[0].identifier == "org.example.tool"
    assert special_hash(out.read_bytes(), 1) == hashlib.sha256(info.read_bytes()).digest()
    assert "slot 1" in faults(flip(out, image_of(out).section("__info_plist").offset))[-1]


def test_signature_that_grows_over_a_page_is_mapped(out: Path) -> None:
    entitlements = put(out.with_name("entitlements"), plistlib.dumps({"long": "x" * 40_000}))
    machorewrite.sign(LAUNCH.path, entitlements=entitlements, output=out)
    linkedit = image_of(out).segments[-1]
    assert linkedit.size >= linkedit.file_size > image_of(LAUNCH.path).segments[-1].size
    assert directory_of(slices_of(out)["arm64"])


def test_the_exit_status_of_the_command(out: Path) -> None:
    shutil.copy(LAUNCH.path, out)
    assert "hashes match" in cli(f"sign {out} --check").output
    assert "hashes match" not in cli(f"sign {flip(out, 0x4000)} --check", status=1).output
    assert "--check writes nothing" in cli(f"sign {out} --check -o other", status=2).output
