"""What `inspect` and `lazy` make of real frameworks' links."""

import pytest

import machorewrite
from corpus import wild

pytestmark = pytest.mark.wild


def test_a_bundle_is_as_inspect_says(tmp_path):
    bundle, out = wild.fetch("detox-sim-bundle"), tmp_path / "Detox.framework"
    for launch in machorewrite.inspect(bundle)["launches"]:
        assert [library["state"] for library in launch["libraries"]] == ["able", "blocked", "able"]
    result = machorewrite.lazy(bundle, ["DetoxSync", "LNViewHierarchyDumper"], output=out, verify=True)
    assert any("+[DTXSyncManager load]" in warning for warning in result["warnings"])
    assert [len(launch["images"]) for launch in machorewrite.inspect(out)["launches"]] == [2, 2]


def test_the_flags_of_a_conformance_are_no_pointer():
    """In this build they equal the distance to some of these C++ functions' slots."""
    result = machorewrite.lazy(wild.fetch("expo-core-ios"), "ReactNativeDependencies", dry_run=True, verify=True)
    assert result["changed"]
