"""The page benchmark on zlib-ng, its smallest library, which is executed before and after each rewrite."""

import pytest

import machorewrite
from benchmarks import startup
from loader import PAGE_SIZE, Runaway, real_libraries

pytestmark = pytest.mark.wild


@pytest.fixture(scope="module")
def libc(tmp_path_factory):
    return startup.build_libc("arm64", tmp_path_factory.mktemp("libc"))


@pytest.fixture(scope="module")
def trial(libc, tmp_path_factory):
    return startup.Trial("zlib", "arm64", libc, tmp_path_factory.mktemp("zlib"))


def patched(trial, folder, instruction):
    """The library with this instruction at the start of `deflate`. Its __TEXT is at address 0."""
    data, start = bytearray(trial.library.read_bytes()), trial.shipped.image.symbols["_deflate"]
    data[start : start + 4] = instruction.to_bytes(4, "little")
    (folder / "patched").write_bytes(data)
    return folder / "patched"


def test_blocks_go_below_the_fewest_pages_for_whole_functions(libc, tmp_path):
    row = startup.measure("zlib", "arm64", libc, tmp_path)
    assert row.faults == []
    assert row.pages["blocks"] < row.pages["fewest"] <= row.pages["copy"] < row.pages["shipped"]
    assert row.pages["functions"] < row.pages["shipped"]
    assert 0 < row.bytes_added <= 1.5 * row.bytes_run + 2 * PAGE_SIZE


@pytest.mark.parametrize("options", [{"cut": True}, {"seed": 1}], ids=["cut", "random"])
def test_a_run_that_leaves_the_copies_gives_the_same_output(libc, tmp_path, options):
    row = startup.measure("zlib", "arm64", libc, tmp_path, **options)
    assert row.faults == []
    assert row.pages["blocks"] > row.pages["fewest"]


def test_noting_translations_finds_what_watching_every_block_finds(trial):
    counted = real_libraries.run_driver(trial.driver, trial.libc, trial.library, counting=True)
    assert counted.executed == trial.shipped.executed != set()


def test_code_that_is_only_read_counts(tmp_path):
    shipped = startup.Trial("zlib", "x86_64", startup.build_libc("x86_64", tmp_path), tmp_path).shipped
    jump_tables = shipped.read - shipped.executed
    assert jump_tables
    assert real_libraries.Coverage("", 0, shipped.image, set(), jump_tables).pages


def test_a_wrong_build_is_reported(trial, tmp_path):
    build = tmp_path / "signed"
    machorewrite.sign(patched(trial, tmp_path, 0xD65F03C0), output=build)  # ret
    assert trial.check(build) is None
    assert trial.row.faults == ["signed fails verify", "signed gives another output"]


def test_an_endless_run_is_stopped(trial, tmp_path, monkeypatch):
    monkeypatch.setattr(real_libraries, "SECONDS_ALLOWED", 1)
    with pytest.raises(Runaway):
        trial.run(patched(trial, tmp_path, 0x14000000))  # b .
