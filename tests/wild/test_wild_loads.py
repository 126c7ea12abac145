"""Every +load of the real binaries can be deferred. Nothing here is executed."""

from pathlib import Path

import pytest

import machorewrite
from corpus import wild
from harness import complaints, slices_of
from verifying import faults

pytestmark = pytest.mark.wild


def loads_of(piece: dict) -> list[str]:
    return [entry["name"] for entry in piece["class_loads"] + piece["category_loads"]]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(entry.name, marks=[pytest.mark.dozen] if entry.dozen else [])
        for entry in wild.binaries()
        if "objc-load" in entry.traits
    ],
)
def test_every_load_is_deferred(name: str, out: Path) -> None:
    original = wild.fetch(name)
    by_arch = {piece["arch"]: loads_of(piece) for piece in machorewrite.inspect(original)["slices"]}
    [names] = {tuple(each) for each in by_arch.values()}
    assert names
    machorewrite.inject(original, defer=names[::-1], stage="idle", output=out)
    assert list(slices_of(out)) == list(slices_of(original))
    for piece in machorewrite.inspect(out)["slices"]:
        assert (loads_of(piece), [task["name"] for task in piece["tasks"]]) == ([], list(names))
    assert faults(original, out, expect=names) == []
    assert complaints(out).keys() <= complaints(original).keys()
    assert not machorewrite.inject(out, defer=names, stage="idle")["changed"]
