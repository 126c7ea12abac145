"""What a rewrite does to a signature: nothing if nothing changed, and otherwise what the next tool expects."""

import struct
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import machorewrite
from corpus.build import Variant
from harness import LAUNCH, LAUNCH_ORDER, checked_signature, copy_of, each, link, make_fat, run, slices_of
from harness.bundles import LIBRARY, checked_seals, directory_of, ios_app, mac_app, put, snapshot, with_blobs
from machorewrite.bundle.contents import Contents
from machorewrite.bundle.rewriting import rewrite_tree
from machorewrite.bundle.tree import Folder, Name
from machorewrite.image.model import Image
from machorewrite.passes.pipeline import job_for

AD_HOC, LINKER_SIGNED = 0x2, 0x20002
INTEL = replace(LAUNCH, arch="x86_64")
RUNS = {
    "convert": partial(machorewrite.convert, to="chained"),
    "minimum": partial(machorewrite.convert, to="chained", min_os="13.0"),
    "reorder": partial(machorewrite.reorder, order=LAUNCH_ORDER),
    "inject": partial(machorewrite.inject, tasks=["_task_one"]),
    "rebind": partial(machorewrite.rebind, pairs=["_printf=_task_one"]),
    "apply": partial(machorewrite.apply, to="chained", order=LAUNCH_ORDER, tasks=["_task_one"]),
}


def certify(path: Path) -> bytes:
    put(path, with_blobs(path.read_bytes(), {0x10000: struct.pack(">2I", 0xFADE0B01, 12) + b"cert"}), 0o755)
    return path.read_bytes()


def flags_and_name(path: Path) -> tuple[int, str]:
    directory = checked_signature(path.read_bytes()).directories[0]
    return directory.flags, directory.identifier


@pytest.mark.parametrize("command", RUNS)
def test_a_repeated_run_keeps_a_certificates_signature(command: str, tmp_path: Path) -> None:
    RUNS[command](path := copy_of(LAUNCH, tmp_path))
    before, file = certify(path), path.stat().st_ino
    result = RUNS[command](path)
    assert not result["changed"] and not any("certificate" in warning for warning in result["warnings"])
    assert (path.read_bytes(), path.stat().st_ino) == (before, file)


@pytest.mark.parametrize("command", RUNS)
def test_a_repeated_run_leaves_a_bundle_alone(command: str, tmp_path: Path) -> None:
    RUNS[command](app := mac_app(tmp_path / "App.app"))
    certify(app / "Contents/MacOS/App")
    put(app / "Contents/Resources/later.txt", b"not in the seal")
    before, result = snapshot(app), RUNS[command](app)
    assert (result["changed"], result["codesign"], snapshot(app)) == (False, [], before)


def test_writing_the_same_values_again_is_no_change() -> None:
    image = Image(memoryview(LAUNCH.path.read_bytes()))
    image.tables = {kind: bytes(table) for kind, table in image.tables.items()}
    data = image.edit()
    assert not image.is_changed
    data[-1] ^= 1
    assert image.is_changed


def test_an_untouched_slice_keeps_its_signature(tmp_path: Path, out: Path) -> None:
    machorewrite.convert(done := copy_of(LAUNCH, tmp_path), "chained")
    before = certify(done)
    assert machorewrite.convert(make_fat(out, INTEL.path, done), "chained")["changed"]
    assert slices_of(out)["arm64"] == before


def test_untouched_nested_code_keeps_its_signature(tmp_path: Path) -> None:
    machorewrite.sign(app := ios_app(tmp_path / "App.app"))
    machorewrite.convert(kit := app / "Frameworks/Kit.framework", "chained")
    certify(kit / "Kit")
    before = snapshot(kit)
    assert machorewrite.apply(app, to="chained", identifier="org.example.other")["changed"]
    assert snapshot(kit) == before


def test_a_config_for_one_image_does_not_sign_the_others(tmp_path: Path) -> None:
    machorewrite.sign(app := ios_app(tmp_path / "App.app"))
    config = put(tmp_path / "machorewrite.toml", f'[image.Widget]\norder = "{LAUNCH_ORDER}"\n'.encode())
    kit = certify(app / "Frameworks/Kit.framework/Kit")
    assert machorewrite.apply(app, config=config)["changed"]
    assert (app / "Frameworks/Kit.framework/Kit").read_bytes() == kit
    certify(app / "App")
    assert not machorewrite.apply(app, config=config)["changed"]


def test_an_identifier_is_signed_in_even_if_nothing_else_changes(out: Path) -> None:
    machorewrite.apply(LAUNCH.path, to="opcodes", identifier="org.example.app", output=out)
    assert flags_and_name(out) == (AD_HOC, "org.example.app")


@each("launch", arch="arm64")
def test_linker_signed_stays_so(variant: Variant, out: Path) -> None:
    result = machorewrite.reorder(variant.path, LAUNCH_ORDER, output=out)
    assert result["images"][0]["slices"][0]["sign"]["linker_signed"]
    assert flags_and_name(out) == flags_and_name(variant.path) == (LINKER_SIGNED, variant.path.name)
    assert list(checked_signature(out.read_bytes()).blobs) == [0]
    assert run(variant, out).stdout == variant.expected_output


@pytest.mark.parametrize("kind", [[], ["-dylib", "-install_name", "@rpath/libkit.1.dylib"]], ids=["tool", "library"])
def test_unsigned_input_is_signed_as_ld64_would_have(kind: list[str], tmp_path: Path) -> None:
    source = {"main.c": "int main(void) { return 0; }"}
    wanted = link(tmp_path / "Tool", source, form="chained", link_flags=kind).read_bytes()
    machorewrite.convert(path := link(tmp_path / "Tool", source, link_flags=[*kind, "-no_adhoc_codesign"]), "chained")

    def without_sizes(data: bytes) -> tuple[object, ...]:
        directory, signature = directory_of(data), checked_signature(data)
        return directory[8:28], directory[36:88], signature.directories, list(signature.blobs)

    assert without_sizes(path.read_bytes()) == without_sizes(wanted)


def test_a_full_signature_stays_full(out: Path) -> None:
    machorewrite.sign(LAUNCH.path, output=out)
    machorewrite.convert(out, "chained")
    assert flags_and_name(out)[0] == AD_HOC


def test_a_bundles_executable_gets_a_full_signature_and_a_loose_library_does_not(tmp_path: Path) -> None:
    machorewrite.convert(app := ios_app(tmp_path / "App.app"), "chained")
    assert flags_and_name(app / "Frameworks/Kit.framework/Kit") == (AD_HOC, "org.example.Kit")
    assert flags_and_name(app / "Frameworks/libloose.dylib")[0] == LINKER_SIGNED
    assert len(checked_seals(app)) == 3


def test_a_macos_seal_needs_every_slice_of_nested_code_signed(tmp_path: Path) -> None:
    app = mac_app(tmp_path / "App.app")
    make_fat(app / "Contents/Frameworks/libfat.dylib", replace(LIBRARY, arch="x86_64").path, LIBRARY.path)
    machorewrite.reorder(app, LAUNCH_ORDER)
    assert checked_seals(app)


def test_seals_cover_what_is_edited_before_sealing(tmp_path: Path) -> None:
    tree, calls = Folder(ios_app(tmp_path / "App.app")), []
    contents, job = Contents.of(tree), job_for(Path("App"), {"order": LAUNCH_ORDER})

    def edit(moved: list) -> None:
        calls.append([each.path for each in moved])
        tree.edit(Name("PlugIns/Widget.appex/note"), b"text")

    rewrite_tree(tree, contents, {contents.mains[0]: job}, True, edit)
    assert calls == [["App"]]
    for name, content in tree.edits.items():
        put(tree.path / name, content)
    assert checked_seals(tree.path) == [".", "PlugIns/Widget.appex"]
