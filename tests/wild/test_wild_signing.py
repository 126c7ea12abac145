"""Signatures, seals and entitlements that Apple's tools made, as the judge of ours. Run with `make test-wild`."""

import plistlib
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path

import pytest

import machorewrite
from corpus import wild
from harness import checked_signature, command_offset, patched, slices_of
from harness.bundles import checked_seals, put
from machorewrite.bundle.contents import Contents
from machorewrite.bundle.seal import seal_contents
from machorewrite.bundle.tree import Folder
from machorewrite.macho.entitlements import entitlements_der

pytestmark = pytest.mark.wild

LC_CODE_SIGNATURE = 0x1D
XML_ENTITLEMENTS, DER_ENTITLEMENTS = 5, 7
BUNDLES = [name for name, entry in wild.entries().items() if entry.group == "bundles"]
SIGNED = [entry.name for entry in wild.binaries() if {"signed-adhoc", "signed-cms", "signed-linker"} & {*entry.traits}]


@pytest.fixture
def out(tmp_path: Path) -> Iterator[Path]:
    """Outputs are too large to leave behind."""
    yield tmp_path / "out"
    shutil.rmtree(tmp_path)


def faults(path: Path) -> list[str]:
    return [fault for item in machorewrite.check_signature(path)["checked"] for fault in item["faults"]]


@pytest.mark.parametrize("name", SIGNED)
def test_accepted_until_a_byte_is_flipped(name: str, out: Path) -> None:
    def flipped(data: bytes, offset: int) -> str:
        return " ".join(faults(put(out, patched(data, offset, bytes([data[offset] ^ 1])))))

    assert set(faults(wild.fetch(name))) <= {"it is not signed"}
    slices = [data for arch, data in slices_of(wild.fetch(name)).items() if "64" in arch]
    signed = [(data, at) for data in slices if (at := command_offset(data, LC_CODE_SIGNATURE))]
    assert signed
    for data, command in signed:
        (start,) = struct.unpack_from("<I", data, command + 8)
        assert "page " in flipped(data, start - 1)
        (count,) = struct.unpack_from(">I", data, start + 8)
        for slot, offset in struct.iter_unpack(">2I", data[start + 12 :][: 8 * count]):
            assert not 0 < slot < 0x1000 or f"slot {slot} " in flipped(data, start + offset + 10)


@pytest.mark.parametrize("name", ["mitm-redirector-fat", "bun-arm64", "node-arm64", "codex-arm64"])
def test_der_entitlements_are_apples_bytes(name: str) -> None:
    for data in slices_of(wild.fetch(name)).values():
        blobs = checked_signature(data).blobs
        assert entitlements_der(plistlib.loads(blobs[XML_ENTITLEMENTS])) == blobs[DER_ENTITLEMENTS]


@pytest.mark.parametrize("name", BUNDLES)
def test_seal_made_afresh_is_apples(name: str) -> None:
    tree = Folder(path := wild.fetch(name))
    bundles = [code for code in Contents.of(tree).inside_out if code.bundle]
    assert len(bundles) == len(list(path.rglob("_CodeSignature")))
    for code in bundles:
        apples = plistlib.loads((path / code.bundle.seal).read_bytes())
        assert seal_contents(tree, code, code.bundle, with_sha1=False, old={}) == apples
    assert faults(path) == []


@pytest.mark.parametrize("name", BUNDLES)
@pytest.mark.parametrize(("to", "min_os"), [("opcodes", None), ("chained", "15")])
def test_converted_bundle_is_sealed_and_keeps_what_was_signed(
    name: str, to: str, min_os: str | None, out: Path
) -> None:
    original = wild.fetch(name)
    result = machorewrite.apply(original, to=to, min_os=min_os, identifier="org.example.app", output=out)
    assert checked_seals(out) and faults(out) == []
    for path in (image["path"] for image in result["images"] if image["changed"]):
        for old, new in zip(*(map(checked_signature, slices_of(root / path).values()) for root in (original, out))):
            assert new.directories[0].flags == old.directories[0].flags | 0x2
            assert all(new.blobs.get(slot) == old.blobs.get(slot) for slot in (XML_ENTITLEMENTS, DER_ENTITLEMENTS))
