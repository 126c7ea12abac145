"""A rewrite says how much of the header's padding it leaves."""

from pathlib import Path

import pytest

import machorewrite
from harness import LAUNCH, relink
from machorewrite.edit.code_space import add_function
from machorewrite.edit.libraries import import_from
from machorewrite.edit.padding import report_padding
from machorewrite.edit.shift import shift
from machorewrite.image.model import Image
from machorewrite.image.writer import write_image


@pytest.fixture
def image() -> Image:
    """With over 16 KiB of padding."""
    narrow = Image(memoryview(LAUNCH.path.read_bytes()))
    shift(narrow, 1, "a test")
    return Image(memoryview(bytes(write_image(narrow, None))))


def test_nothing_is_said_of_padding_that_stays(image: Image) -> None:
    report_padding(image)
    assert not image.notes and not image.warnings


def test_ample_room_is_a_note(image: Image) -> None:
    before = image.header_room
    add_function(image, 64)
    report_padding(image)
    assert image.notes[-1].endswith(f"of {before:,} bytes of header padding, which leaves {image.header_room:,}")
    assert not image.warnings


def test_little_room_is_a_warning(image: Image) -> None:
    import_from(image, b"_f", "x" * (image.header_room - 100))
    report_padding(image)
    [warning] = image.warnings
    assert f"leaves {image.header_room}. Run install_name_tool before" in warning


def test_a_rewrite_reports_it_once_and_passes_strict(tmp_path: Path, out: Path) -> None:
    binary = relink(LAUNCH, tmp_path, "-headerpad", "0x4000")
    result = machorewrite.inject(binary, "_main", run_stages="early", output=out, strict=True)
    assert sum("header padding" in note for note in result["images"][0]["slices"][0]["notes"]) == 1
