"""Binaries that other people built: rewritten, then read by tools that share no code with the rewriter.

Nothing here is executed. Run with `make test-wild`.
"""

import random
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Unpack

import pytest

import machorewrite
from corpus import wild
from harness import Slot, checked_signature, complaints, image_of, read_slots, slices_of, write_order
from machorewrite.image.model import Image
from machorewrite.image.writer import write_image
from machorewrite.passes import ApplyOptions

pytestmark = pytest.mark.wild

CPUS = ("arm64", "arm64e", "x86_64")
LISTED_FUNCTIONS = 2000

# By job and binary, words of the reason given. A refusal that is not here fails, and so does one that stops happening.
REFUSALS: dict[tuple[str, str], str] = {
    ("reorder", "dart-snapshot-arm64"): "Dart snapshot",
    ("reorder", "dockerfile-cgo-arm64"): "Go code",
    ("reorder", "esbuild-arm64"): "Go code",
    ("reorder", "opentui-arm64"): "no function starts",
    ("reorder", "opentui-x86-64"): "no function starts",
    ("reorder", "pnpm-arm64"): "contains V8",
    ("reorder", "py2app-ppc-fat"): "classic relocations",
    ("reorder", "torch-empty-arm64"): "no function starts",
    ("inject", "dart-snapshot-arm64"): "classic relocations",
    ("inject", "pnpm-arm64"): "may find by that offset",
    ("inject", "py2app-ppc-fat"): "classic relocations",
    ("inject", "torch-empty-arm64"): "not a function",
}


def each_binary(*any_of: str, without: tuple[str, ...] = ("dsym",)) -> pytest.MarkDecorator:
    """Parametrizes `entry` over the binaries that have one of these traits, `without` some traits or names."""
    chosen = [
        pytest.param(entry, id=entry.name, marks=[pytest.mark.dozen] if entry.dozen else [])
        for entry in wild.binaries()
        if set(any_of or CPUS) & set(entry.traits) and not set(without) & {entry.name, *entry.traits}
    ]
    return pytest.mark.parametrize("entry", chosen)


@pytest.fixture
def out(tmp_path: Path) -> Iterator[Path]:
    """Outputs are too large to leave behind."""
    yield tmp_path / "out"
    shutil.rmtree(tmp_path)


@pytest.fixture
def original(entry: wild.Entry) -> Path:
    return wild.fetch(entry.name)


def archs_of(path: Path, among: tuple[str, ...] = CPUS) -> list[str]:
    return [arch for arch in slices_of(path) if arch in among]


def first_function(path: Path, arch: str) -> int:
    image = image_of(path, arch)
    return image.function_starts[0] if image.function_starts else image.section("__text").address


def succeeds(job: str, entry: wild.Entry, source: Path, out: Path, **options: Unpack[ApplyOptions]) -> bool:
    """Runs the rewrite. False once an expected refusal has been seen."""
    if reason := REFUSALS.get((job, entry.name)):
        with pytest.raises(machorewrite.RewriteError, match=reason):
            machorewrite.apply(source, output=out, **options)
        assert not out.exists()
        return False
    machorewrite.apply(source, output=out, **options)
    return True


@cache
def old_complaints(original: Path) -> frozenset[str]:
    return frozenset(complaints(original))


def assert_accepted(out: Path, original: Path) -> None:
    """A tool that already objects to the input is no judge of the output."""
    assert {tool: text for tool, text in complaints(out).items() if tool not in old_complaints(original)} == {}


def differences(old: dict[int, Slot], new: dict[int, Slot]) -> list[tuple[str, Slot | None, Slot | None]]:
    """The first few. Pytest's own comparison of large tables takes minutes."""
    wrong = sorted(address for address in old.keys() | new.keys() if old.get(address) != new.get(address))
    return [(hex(address), old.get(address), new.get(address)) for address in wrong[:5]]


@each_binary()
def test_written_back_byte_for_byte(original: Path) -> None:
    for arch in archs_of(original):
        data = slices_of(original)[arch]
        is_same = write_image(Image(memoryview(data)), None) == data
        assert is_same, arch


@each_binary()
def test_signed(entry: wild.Entry, original: Path, out: Path) -> None:
    if succeeds("sign", entry, original, out):
        assert list(slices_of(out)) == list(slices_of(original))
        for arch, data in slices_of(out).items():
            assert checked_signature(data).directories if arch in CPUS else data == slices_of(original)[arch]


@each_binary(without=("dsym", "classic"))
def test_converted_and_back(entry: wild.Entry, original: Path, out: Path) -> None:
    for arch in archs_of(original):
        there, back = ("opcodes", "chained") if image_of(original, arch).chained_fixups else ("chained", "opcodes")
        if not succeeds("convert", entry, original, out, to=there, archs=[arch]):
            continue
        slots = read_slots(original, arch)
        assert bool(image_of(out, arch).chained_fixups) == (there == "chained")
        assert differences(slots, read_slots(out, arch)) == []
        assert_accepted(out, original)

        if not succeeds("convert back", entry, out.replace(out.with_name("converted")), out, to=back, archs=[arch]):
            continue
        assert bool(image_of(out, arch).chained_fixups) == (back == "chained")
        assert differences(slots, read_slots(out, arch)) == []
        assert differences(read_slots(original, arch, coalesce=False), read_slots(out, arch, coalesce=False)) == []


@each_binary()
def test_reordered(entry: wild.Entry, original: Path, out: Path) -> None:
    archs, lines = archs_of(original), []
    for arch in archs:
        image = image_of(original, arch)
        names = [*map(hex, image.function_starts)] or sorted(image.symbols) or [hex(first_function(original, arch))]
        chosen = random.Random(entry.name).sample(names, min(len(names) // 4 + 1, LISTED_FUNCTIONS))
        lines += [f"{arch}:{name}" for name in chosen]
    order = write_order(out.parent, lines)
    if succeeds("reorder", entry, original, out, order=order, archs=archs):
        for arch in archs:
            before, after = image_of(original, arch), image_of(out, arch)
            has_moved = (after.function_starts, after.symbols) != (before.function_starts, before.symbols)
            assert has_moved
            assert len(after.function_starts) >= len(before.function_starts)
        assert_accepted(out, original)


@each_binary()
def test_injected(entry: wild.Entry, original: Path, out: Path) -> None:
    archs, tasks = archs_of(original), []
    for arch in archs:
        tasks.append(f"{arch}:{first_function(original, arch):#x}")
    if succeeds("inject", entry, original, out, tasks=tasks, archs=archs):
        for arch in archs:
            image, slots = image_of(out, arch), read_slots(out, arch)
            record = slots[image.section("__startup", "__DATA").address]
            assert (record.symbol, record.value) == (None, first_function(out, arch))
            assert len(slots) == len(read_slots(original, arch)) + 1
        assert_accepted(out, original)


@each_binary("dsym", without=())
def test_debug_information_is_refused(original: Path, out: Path) -> None:
    with pytest.raises(machorewrite.RewriteError, match="debug information"):
        machorewrite.sign(original, output=out)
