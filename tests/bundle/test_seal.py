"""What a resource seal lists, and the bundles that are easy to leave with a stale one."""

import plistlib
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import machorewrite
from harness import LAUNCH, make_fat
from harness.bundles import LIBRARY, SEAL, checked_seals, flat, mac_app, put, versioned
from machorewrite.inputs.plists import parse_plist


def sealed(root: Path) -> dict[str, dict[str, object]]:
    return plistlib.loads((root / SEAL).read_bytes())["files2"]


def test_rules_omit_some_files_and_make_translations_optional(tmp_path: Path) -> None:
    app = flat(tmp_path / "App.app")
    for name in ("PkgInfo", "art/.DS_Store", "fr.lproj/locversion.plist", "Base.lproj/Main.nib", "art/Info.plist"):
        put(app / name, b"not a property list")
    machorewrite.sign(app)
    optional = {name: "optional" in entry for name, entry in sealed(app).items()}
    assert optional == {"Base.lproj/Main.nib": False, "art/Info.plist": False, "fr.lproj/Café.strings": True}


@pytest.mark.parametrize(("version", "keys"), [("10.0", {"hash", "hash2"}), ("11.0", {"hash2"})])
def test_old_systems_get_sha1_too(version: str, keys: set[str], tmp_path: Path) -> None:
    machorewrite.sign(app := flat(tmp_path / "App.app", version=version))
    assert sealed(app)["fr.lproj/Café.strings"].keys() == keys | {"optional"}
    assert checked_seals(app) == ["."]


@pytest.mark.parametrize("versions", ["AB", "BA"])
def test_framework_is_named_by_its_current_version(versions: str, tmp_path: Path) -> None:
    app = mac_app(tmp_path / "App.app")
    versioned(app / "Contents/Frameworks/Two.framework", versions=versions)
    machorewrite.sign(app)
    assert "cdhash" in sealed(app / "Contents")["Frameworks/Two.framework"]
    assert len(checked_seals(app)) == 4


@pytest.mark.parametrize("arch", ["x86_64", "arm64"])
def test_requirement_follows_a_change_to_either_slice(arch: str, tmp_path: Path) -> None:
    app = mac_app(tmp_path / "App.app")
    library = make_fat(app / "Contents/Frameworks/libfat.dylib", replace(LIBRARY, arch="x86_64").path, LIBRARY.path)
    machorewrite.sign(app)
    machorewrite.convert(library, "chained", archs=[arch])
    machorewrite.sign(app)
    assert checked_seals(app)


def test_executable_whose_name_is_spelled_in_another_unicode_form(tmp_path: Path) -> None:
    app = flat(tmp_path / "Caf\u00e9.app")
    (app / "Caf\u00e9").rename(app / "Cafe\u0301")
    machorewrite.sign(app, images=["Caf\u00e9"])
    assert list(sealed(app)) == ["fr.lproj/Café.strings"]


def test_executable_rewritten_on_its_own_stays_bound_to_the_seal(tmp_path: Path) -> None:
    machorewrite.sign(app := flat(tmp_path / "App.app"))
    machorewrite.convert(app / "App", "chained")
    assert checked_seals(app) == ["."]


def test_damaged_info_plist_beside_code_is_refused(tmp_path: Path) -> None:
    put(flat(tmp_path / "App.app") / "Info.plist", b"damaged")
    with pytest.raises(machorewrite.RewriteError, match="plutil"):
        machorewrite.sign(tmp_path / "App.app")


def test_seal_that_cannot_be_renewed_is_a_warning(tmp_path: Path) -> None:
    machorewrite.sign(app := mac_app(tmp_path / "App.app"))
    put(app / "Contents/MacOS/App", b"#!/bin/sh\n")
    warnings = machorewrite.convert(app, "chained")["warnings"]
    assert warnings[-1].startswith("App.app/Contents was signed, has changed")


def test_signed_xcframework_is_a_warning(tmp_path: Path) -> None:
    outer = flat(tmp_path / "Kit.xcframework/ios-arm64/Kit.framework", LIBRARY).parent.parent
    put(outer / SEAL, b"")
    (warning,) = machorewrite.sign(outer)["warnings"]
    assert "Xcode rejects" in warning


def test_folder_where_macos_expects_code_is_refused(tmp_path: Path) -> None:
    put(mac_app(tmp_path / "App.app") / "Contents/PlugIns/art.bundle/picture", b"")
    with pytest.raises(machorewrite.RewriteError, match=r"art\.bundle.*move it to Resources"):
        machorewrite.sign(tmp_path / "App.app")


def test_static_framework_is_refused(tmp_path: Path) -> None:
    framework = flat(tmp_path / "Kit.framework")
    shutil.copy(LAUNCH.path, framework / "libswiftCore.dylib")
    put(framework / "Kit", b"!<arch>\n")
    with pytest.raises(machorewrite.RewriteError, match="rewrite what links it"):
        machorewrite.sign(framework)


@pytest.mark.parametrize("name", ["Icon\r", "Sounds/Icon\r", "two\nlines/.DS_Store\n", "bell\a", "a&#13;"])
def test_any_name_is_sealed_exactly(name: str, tmp_path: Path) -> None:
    file = put(flat(app := tmp_path / "App.app") / name, b"")
    machorewrite.sign(app)
    assert name in parse_plist((app / SEAL).read_bytes(), "")["files2"]
    assert "\a" in name or checked_seals(app) == ["."]  # plistlib cannot read a bell.
    assert machorewrite.check_signature(app)["passed"] and not machorewrite.sign(app)["changed"]
    file.write_bytes(b"changed")
    assert not machorewrite.check_signature(app)["passed"]


def test_icon_is_unsealed_beside_contents_and_a_warning_at_the_top_of_a_framework(tmp_path: Path) -> None:
    put(mac_app(app := tmp_path / "App.app") / "Icon\r", b"")
    assert machorewrite.sign(app)["warnings"] == [] and checked_seals(app)
    put(app / "Contents/Frameworks/Kit.framework/Icon\r", b"")
    (warning,) = machorewrite.sign(app)["warnings"]
    assert "Kit.framework/Icon\\r" in warning


@pytest.mark.parametrize("folder", ["", "MacOS/", "Frameworks/"])
def test_dsym_where_macos_expects_code_is_sealed_as_files(folder: str, tmp_path: Path) -> None:
    name = f"{folder}App.dSYM/Contents/Resources/DWARF/App"
    put(mac_app(app := tmp_path / "App.app") / "Contents" / name, LAUNCH.path.read_bytes())
    machorewrite.sign(app)
    assert "hash2" in sealed(app / "Contents")[name] and checked_seals(app)


def test_appledouble_files_are_sealed_and_named_in_one_warning(tmp_path: Path) -> None:
    app = flat(tmp_path / "Payload/App.app")
    put(flat(app / "Frameworks/Kit.framework", LIBRARY) / "._Logo.png", b"\0\5\26\7")
    put(app.with_name("._App.app"), b"\0\5\26\7")
    (warning,) = machorewrite.sign(app.parent)["warnings"]
    assert ": App.app/Frameworks/Kit.framework/._Logo.png. Delete" in warning
    assert "Frameworks/Kit.framework/._Logo.png" in sealed(app)
