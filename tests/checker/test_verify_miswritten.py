"""`verify` rejects what an earlier release wrote for small programs, and accepts what the rewriter writes now."""

import re
import tarfile
from pathlib import Path

import pytest

import machorewrite
from reordering import output_of, scrambled
from verifying import faults, report

ARCHIVE = Path(__file__).parents[1] / "data" / "miswritten" / "samples.tar.xz"
FAULT_OF = {
    "padding": "control runs through the padding at _probe",
    "switch": "the jump table of _probe",
    "cfi": "are found by arithmetic, and were parted",
    "cfi_unoptimized": "are found by arithmetic, and were parted",
    "bare_signature": "_checked lost the signature and type hash before its entry",
    "prefix_data": "_described lost the data before its entry",
    "biased": "the pointer at _by_code",
    "section": "the branch at _probe",
    "hooked_page": "is in a page of trampolines",
    "hooked_cfi": "is among entries that are found by arithmetic",
    "hooked_slots": "is among entries that are found by arithmetic",
}
with tarfile.open(ARCHIVE) as archive:
    FILES = {member.name: archive.extractfile(member).read() for member in archive}


def each_sample_with(file: str) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("sample", [name.partition("/")[0] for name in FILES if name.endswith(file)])


def unpacked(sample: str, name: str, folder: Path) -> Path:
    (folder / name).write_bytes(FILES[f"{sample}/{name}"])
    return folder / name


@each_sample_with("after")
def test_it_is_rejected(sample: str, tmp_path: Path) -> None:
    said = report(unpacked(sample, "before", tmp_path), unpacked(sample, "after", tmp_path))
    assert FAULT_OF[sample.partition("-")[0]] in re.sub(r" \(0x\w+\)", "", said)


@each_sample_with("before")
@pytest.mark.sweep(3)
def test_a_right_rewrite_is_accepted(sample: str, tmp_path: Path, out: Path) -> None:
    before = unpacked(sample, "before", tmp_path)
    if sample.startswith("hooked"):
        machorewrite.instrument(before, output=out)
        assert faults(before, out) == []
        return
    for after in scrambled(before, 2):
        assert faults(before, after) == []
    assert output_of(after) == output_of(before)
