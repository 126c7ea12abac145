"""Every kind of bundle under every rewriting command."""

import plistlib
import shlex
import struct
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pytest

import machorewrite
from harness import LAUNCH, LAUNCH_ORDER, checked_signature, image_of, link, make_fat, patched, run, slices_of, uuid_of
from harness.bundles import (
    IOS_SIMULATOR,
    LIBRARY,
    checked_seals,
    flat,
    ios_app,
    mac_app,
    put,
    snapshot,
    unzipped,
    versioned,
    with_blobs,
    zipped,
)
from machorewrite import RewriteError
from machorewrite.support import storage

MH_DSYM = 10
IOS_CODE = ["Frameworks/Kit.framework/Kit", "Frameworks/libloose.dylib", "PlugIns/Widget.appex/Widget", "App"]
JOBS = {
    "convert": {"to": "chained"},
    "sign": {},
    "reorder": {"order": LAUNCH_ORDER},
    "inject": {"tasks": ["_task_one"]},
    "apply": {"to": "chained", "order": LAUNCH_ORDER, "tasks": ["_task_one"]},
}


def debug_information(path: Path) -> None:
    put(path / "Contents/Resources/DWARF/App", patched(LAUNCH.path.read_bytes(), 12, struct.pack("<I", MH_DSYM)))
    put(path / "Contents/Info.plist", plistlib.dumps({}))


def xcframework(path: Path) -> None:
    flat(path / "ios-arm64/App.framework")
    flat(path / "ios-arm64-simulator/App.framework", platform=IOS_SIMULATOR)
    put(flat(path / "tvos-arm64/App.framework") / "App", b"!<arch>\n")
    debug_information(path / "ios-arm64/dSYMs/App.framework.dSYM")
    put(path / "Info.plist", plistlib.dumps({"CFBundlePackageType": "XFWK"}))


def exported(path: Path, folder: str = "Payload") -> Path:
    ios_app(path / folder / "App.app")
    put(path / "SwiftSupport/iphoneos/libother.dylib", LIBRARY.path.read_bytes())
    return path


def xcarchive(path: Path) -> None:
    debug_information(exported(path, "Products/Applications") / "dSYMs/App.app.dSYM")
    put(path / "Info.plist", plistlib.dumps({"ArchiveVersion": 2}))


def ipa(path: Path) -> Path:
    return zipped(exported(path.with_name("exported")), path)


# Each kind: how to build it, its main executables, and its other code.
KINDS: dict[str, tuple[Callable[[Path], object], list[str], list[str]]] = {
    "ios/App.app": (ios_app, ["App"], IOS_CODE[:-1]),
    "mac/App.app": (mac_app, ["Contents/MacOS/App"],
                    ["Contents/MacOS/helper", "Contents/Frameworks/Kit.framework/Versions/A/Kit"]),
    "ios/App.framework": (flat, ["App"], []),
    "mac/App.framework": (lambda path: versioned(path, LAUNCH), ["Versions/A/App"], []),
    "ios/App.appex": (flat, ["App"], []),
    "all/App.xcframework": (xcframework, ["ios-arm64/App.framework/App", "ios-arm64-simulator/App.framework/App"], []),
    "ios/App.xcarchive": (xcarchive, ["Products/Applications/App.app/App"],
                          [f"Products/Applications/App.app/{name}" for name in IOS_CODE[:-1]]),
    "ios/App.ipa": (ipa, ["Payload/App.app/App"], [f"Payload/App.app/{name}" for name in IOS_CODE[:-1]]),
}  # fmt: skip


@pytest.fixture
def app(tmp_path: Path) -> Path:
    return ios_app(tmp_path / "App.app")


def changed(before: dict[str, object], after: dict[str, object]) -> set[str]:
    return {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}


def changed_code(before: dict[str, object], after: dict[str, object]) -> set[str]:
    return {name for name in changed(before, after) if "_CodeSignature" not in name}


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sweep(3)
def test_every_kind_with_every_command(kind: str, job: str, tmp_path: Path) -> None:
    def opened(path: Path, name: str) -> Path:
        return unzipped(path, tmp_path / name) if path.is_file() else path

    (build, mains, others), path = KINDS[kind], tmp_path / kind
    path.parent.mkdir()
    build(path)
    before = snapshot(opened(path, "before"))
    copy = tmp_path / f"Copy{path.suffix}"
    machorewrite.apply(path, output=copy, **JOBS[job])
    assert snapshot(opened(path, "untouched")) == before
    result = machorewrite.apply(path, **JOBS[job])
    folder = opened(path, "after")
    after = snapshot(folder)
    assert snapshot(opened(copy, "copy")) == after

    # A macOS seal needs its nested code signed, whatever the command.
    covers_all = job in ("convert", "sign", "apply") or kind.startswith("mac")
    code = {*mains, *(others if covers_all else [])}
    dsyms = {name for name in before if "/DWARF/" in name and "order" in JOBS[job]}
    assert changed_code(before, after) == code | dsyms
    assert {image["path"] for image in result["images"]} == code
    assert all(uuid_of(folder / name) in {uuid_of(folder / main) for main in mains} for name in dsyms)
    assert {name: after[name][0] for name in before} == {name: mode for name, (mode, _) in before.items()}
    assert checked_seals(folder)
    for name in mains + others:
        assert bool(image_of(folder / name).chained_fixups) == ("to" in JOBS[job])
    for name in mains:
        assert ("task one" in run(LAUNCH, folder / name).stdout) == ("tasks" in JOBS[job])
    assert not machorewrite.apply(path, **JOBS[job])["changed"]
    assert not list(tmp_path.rglob(".machorewrite*"))


@pytest.mark.parametrize("name", ["Widget", "Widget.appex", "PlugIns/Widget.appex/Widget"])
def test_image_chooses_the_code_and_its_containers_are_sealed_again(name: str, app: Path) -> None:
    before, main = snapshot(app), image_of(app / "App").symbols
    machorewrite.reorder(app, LAUNCH_ORDER, images=[name])
    assert changed_code(before, snapshot(app)) == {"App", "PlugIns/Widget.appex/Widget"}
    assert image_of(app / "App").symbols == main != image_of(app / "PlugIns/Widget.appex/Widget").symbols
    assert checked_seals(app) == [".", "PlugIns/Widget.appex"]


@pytest.mark.parametrize("name", ["Nothing", "libswiftCore.dylib"])
def test_unknown_image_lists_the_choices(name: str, app: Path) -> None:
    with pytest.raises(RewriteError, match=r"Choose from: App, Widget, libloose\.dylib, Kit\."):
        machorewrite.sign(app, images=[name])


def test_arch_converts_one_slice_and_the_seal_is_bound_to_all(app: Path) -> None:
    make_fat(app / "App", replace(LAUNCH, arch="x86_64").path, LAUNCH.path)
    before = snapshot(app)
    machorewrite.convert(app, "chained", archs=["x86_64"])
    assert [bool(image_of(app / "App", arch).chained_fixups) for arch in slices_of(app / "App")] == [True, False]
    assert changed_code(before, snapshot(app)) == {"App"}
    assert checked_seals(app) == ["."]
    with pytest.raises(RewriteError, match="Leave --arch out"):
        machorewrite.sign(app, archs=["arm64e"])


def test_identifier_and_entitlements_are_for_the_main_executable(app: Path, out: Path) -> None:
    machorewrite.sign(app, identifier="org.example.other", entitlements=put(out, plistlib.dumps({"a": True})))
    signatures = [checked_signature((app / name).read_bytes()) for name in IOS_CODE]
    assert [5 in signature.blobs for signature in signatures] == [False, False, False, True]
    names = [signature.directories[0].identifier for signature in signatures]
    assert (names[0], names[2], names[3]) == ("org.example.Kit", "org.example.Widget", "org.example.other")


def test_debug_stub_points_to_the_real_code(app: Path, tmp_path: Path) -> None:
    flags = ["-dylib", "-install_name", "@rpath/App.debug.dylib"]
    library = link(tmp_path / "library", {"real.c": "int real(void) { return 0; }"}, link_flags=flags)
    stub = link(
        tmp_path / "stub", {"stub.c": "int real(void); int main(void) { return real(); }"}, link_flags=[library]
    )
    stub.replace(app / "App")
    library.replace(app / "App.debug.dylib")
    with pytest.raises(RewriteError, match=r"--image App\.debug\.dylib"):
        machorewrite.inject(app, ["_real"])
    machorewrite.inject(app, ["_real"], images=["App.debug.dylib"])
    assert image_of(app / "App.debug.dylib").section("__startup", "__DATA")
    assert checked_seals(app) == ["."]


def test_links_that_lead_outside_are_kept_and_not_followed(app: Path, tmp_path: Path) -> None:
    outside = flat(tmp_path / "outside/Far.framework", LIBRARY).parent
    (app / "Frameworks/Far.framework").symlink_to(outside / "Far.framework")
    (app / "libfar.dylib").symlink_to("../outside/Far.framework/Far")
    before = snapshot(outside)
    machorewrite.convert(app, "chained")
    assert snapshot(outside) == before
    assert (app / "libfar.dylib").is_symlink() and checked_seals(app)


def test_a_seal_is_not_written_through_a_link(app: Path, tmp_path: Path) -> None:
    (tmp_path / "outside").mkdir()
    (app / "_CodeSignature").symlink_to("../outside")
    before = snapshot(tmp_path)
    with pytest.raises(RewriteError, match="_CodeSignature is a link"):
        machorewrite.sign(app)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["../beside", "Payload/../../beside", "/beside", "Payload/App.app/French/behind"])
def test_archive_entry_that_may_lead_outside_is_refused(name: str, tmp_path: Path) -> None:
    with zipfile.ZipFile(path := ipa(tmp_path / "App.ipa"), "a") as archive:
        archive.writestr(zipfile.ZipInfo(name), b"text")
    before = snapshot(tmp_path)
    with pytest.raises(RewriteError, match="out of the archive"):
        machorewrite.sign(path)
    assert snapshot(tmp_path) == before


def test_archive_names_without_the_utf8_flag(tmp_path: Path) -> None:
    put(exported(tmp_path / "exported") / "Payload/App.app/na__ve.txt", b"text")
    path = zipped(tmp_path / "exported", tmp_path / "App.ipa")
    path.write_bytes(path.read_bytes().replace(b"na__ve", "naïve".encode()))
    machorewrite.sign(path)
    folder = unzipped(path, tmp_path / "after")
    assert (folder / "Payload/App.app/naïve.txt").exists() and checked_seals(folder)


def test_archive_with_nothing_to_change_is_copied_exactly(tmp_path: Path, out: Path) -> None:
    with zipfile.ZipFile(path := ipa(tmp_path / "App.ipa"), "a") as archive:
        archive.writestr("loosely-packed", LAUNCH_ORDER.read_bytes() * 50, zipfile.ZIP_DEFLATED, 0)
    machorewrite.convert(path, "opcodes", sign=False, output=out)
    assert out.read_bytes() == path.read_bytes()


def test_damaged_archive_is_refused(tmp_path: Path) -> None:
    path = ipa(tmp_path / "App.ipa")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(RewriteError, match="cannot unzip"):
        machorewrite.sign(path)


@pytest.mark.parametrize("from_inside", [False, True])
@pytest.mark.parametrize("fault", ["damaged image", "full disk", "strict", "dry run"])
def test_nothing_changes_unless_everything_does(
    fault: str, from_inside: bool, app: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    def fill_disk(path: Path, *arguments: object) -> None:
        if len(written) == 2:
            raise OSError(28, "No space left on device")
        written.append(write(path, *arguments))

    written, write = [], storage.write_new_file
    if fault == "damaged image":
        put(app / "PlugIns/Widget.appex/Widget", LAUNCH.path.read_bytes()[:5000])
    elif fault == "full disk":
        monkeypatch.setattr("machorewrite.support.storage.write_new_file", fill_disk)
        monkeypatch.setattr("machorewrite.bundle.tree.write_new_file", fill_disk)
    monkeypatch.chdir(app if from_inside else tmp_path)
    before = snapshot(tmp_path)
    if fault == "dry run":
        assert machorewrite.convert(app, "chained", dry_run=True)["changed"]
    else:
        with pytest.raises(RewriteError, match={"damaged image": "Widget", "full disk": "space"}.get(fault, fault)):
            machorewrite.convert(app, "chained", strict=fault == "strict")
    assert snapshot(tmp_path) == before


def test_rewriting_from_inside_keeps_the_working_folder(app: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(app)
    machorewrite.sign(".")
    assert Path.cwd() == app and len(checked_seals(app)) == 3


def test_read_only_folder_keeps_its_modes(app: Path, tmp_path: Path) -> None:
    (app / "fr.lproj").chmod(0o555)
    machorewrite.sign(app)
    assert [(app / name).stat().st_mode & 0o777 for name in ("fr.lproj", "fr.lproj/Café.strings")] == [0o555, 0o600]
    assert list(tmp_path.iterdir()) == [app]


@pytest.mark.parametrize("output", ["App.app/Inner.app", "documents", "."])
def test_output_never_replaces_a_folder_of_other_things(output: str, app: Path, tmp_path: Path) -> None:
    put(tmp_path / "documents/letter", b"text")
    before = snapshot(tmp_path)
    with pytest.raises(RewriteError, match="Choose another name"):
        machorewrite.sign(app, output=tmp_path / output)
    assert snapshot(tmp_path) == before


def signed_paths(commands: list[str]) -> list[Path]:
    return [Path(shlex.split(command)[-1]) for command in commands if command.startswith("codesign")]


def test_codesign_commands_cover_all_the_code_inside_out(app: Path, tmp_path: Path) -> None:
    output = tmp_path / "Tom's App.app"
    commands = machorewrite.reorder(app, LAUNCH_ORDER, output=output)["codesign"]
    names = ["Frameworks/Kit.framework", "Frameworks/libloose.dylib", "PlugIns/Widget.appex", "."]
    assert signed_paths(commands) == [output / name for name in names]
    assert all("entitlements" in command and "constraints" not in command for command in commands)


def test_codesign_commands_unpack_and_pack_an_archive(tmp_path: Path) -> None:
    commands = machorewrite.sign(path := ipa(tmp_path / "App.ipa"))["codesign"]
    first, last, folder = shlex.split(commands[0]), shlex.split(commands[-1]), f"{path}.unzipped"
    assert (first, last[-2:]) == (["ditto", "-x", "-k", str(path), folder], [folder, str(path)])
    assert signed_paths(commands)[-1] == Path(folder, "Payload/App.app")


def test_macos_needs_an_identity_only_where_it_had_one(tmp_path: Path) -> None:
    app = mac_app(tmp_path / "App.app")
    assert machorewrite.sign(app)["codesign"] == []
    blobs = {8: struct.pack(">2I", 0xFADE8181, 12) + b"rule", 0x10000: struct.pack(">2I", 0xFADE0B01, 12) + b"cert"}
    put(main := app / "Contents/MacOS/App", with_blobs(main.read_bytes(), blobs))
    commands = machorewrite.sign(app)["codesign"]
    assert signed_paths(commands)[0] == app / "Contents/Frameworks/Kit.framework/Versions/A"
    assert ["launch-constraints" in command for command in commands] == [False, False, True]


def test_converting_to_the_present_form_changes_nothing(app: Path) -> None:
    before = snapshot(app)
    for path in (app, app / "App"):
        result = machorewrite.convert(path, "opcodes")
        assert (result["changed"], result["codesign"]) == (False, [])
    assert snapshot(app) == before
