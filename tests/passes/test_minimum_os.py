"""The declared minimum OS stays true to what the image holds, and Info.plist to the images."""

import plistlib
import re
import struct
from pathlib import Path

import pytest

import machorewrite
from corpus.build import Variant
from harness import (
    LAUNCH,
    OBJDUMP,
    apple,
    command_offset,
    complaints,
    image_of,
    link,
    patched,
    read_slots,
    run,
    run_tool,
)
from harness.bundles import (
    CATALYST,
    IOS,
    IOS_SIMULATOR,
    LC_BUILD_VERSION,
    LIBRARY,
    MACOS,
    TVOS,
    checked_seals,
    declaring,
    flat,
    ios_app,
    mac_app,
    minimum_os,
    put,
    snapshot,
)
from machorewrite import RewriteError

VISIONOS, VISIONOS_SIMULATOR = 11, 12
PLATFORM_NAMES = {MACOS: "macos", IOS: "ios", TVOS: "tvos", IOS_SIMULATOR: "ios-simulator"}


def pointer_format(path: Path) -> int:
    table = image_of(path).chained_fixups
    offsets = struct.unpack_from(f"<{len(image_of(path).segments)}I", table, 36)
    return struct.unpack_from("<H", table, 32 + max(offsets) + 6)[0]


def stated(bundle: Path, key: str = "MinimumOSVersion") -> str:
    return plistlib.loads((bundle / "Info.plist").read_bytes())[key]


@pytest.mark.parametrize(
    ("platform", "old", "new"),
    [(MACOS, "11.0", "12.0"), (IOS, "12.0", "13.4"), (TVOS, "13.4", "14.0"), (IOS_SIMULATOR, "14.0", "15.0"),
     (CATALYST, "14.0", "15.0")],
)  # fmt: skip
def test_raised_to_the_first_with_chains(platform: int, old: str, new: str, out: Path) -> None:
    warnings = machorewrite.convert(put(out, declaring(LAUNCH, platform, old)), "chained")["warnings"]
    assert minimum_os(out) == new
    assert f"{old} to {new}" in warnings[0]


@pytest.mark.parametrize(("wanted", "declared"), [("16.1", "16.1"), ("keep", "12.0")])
def test_chosen_or_kept(wanted: str, declared: str, out: Path) -> None:
    warnings = machorewrite.convert(put(out, declaring(LAUNCH, IOS, "12.0")), "chained", min_os=wanted)["warnings"]
    assert minimum_os(out) == declared
    assert ("Do not ship it" in warnings[0]) == (wanted == "keep")


def test_version_without_chains_is_refused(out: Path) -> None:
    with pytest.raises(RewriteError, match=r"Give --min-os 13\.4 or later"):
        machorewrite.convert(put(out, declaring(LAUNCH, IOS, "12.0")), "chained", min_os="13.0")


@pytest.mark.parametrize("arch", ["arm64", "arm64e"])
@pytest.mark.parametrize(("platform", "version"), [(IOS, "14.0"), (IOS, "15.0"), (TVOS, "14.0"), (MACOS, "12.0")])
def test_pointer_format_is_the_one_ld64_chooses(arch: str, platform: int, version: str, out: Path) -> None:
    name, source = PLATFORM_NAMES[platform], put(out.with_name("data.s"), b".data\n.p2align 3\n_self: .quad _self\n")
    run_tool("clang-19", "-target", f"{arch}-apple-{name}{version}", "-c", source, "-o", source.with_suffix(".o"))
    run_tool("arm64-apple-darwin20.0.0-ld", "-arch", arch, "-platform_version", name, version, version, "-dylib",
             "-fixup_chains", source.with_suffix(".o"), "-install_name", "/usr/lib/system/libsystem_kernel.dylib",
             "-not_for_dyld_shared_cache", "-o", linked := out.with_name("linked"))  # fmt: skip
    machorewrite.convert(put(out, declaring(Variant("fixups", arch, "ld64", "opcodes"), platform, version)), "chained")
    assert pointer_format(out) == pointer_format(linked)


@pytest.mark.parametrize(("arch", "number"), [("arm64", 2), ("arm64e", 1)])
def test_lowering_chains_changes_to_a_format_that_system_reads(arch: str, number: int, out: Path) -> None:
    variant = Variant("fixups", arch, "ld64", "chained")
    machorewrite.convert(put(out, declaring(variant, IOS, "15.0")), "chained", min_os="13.4")
    assert pointer_format(out) == number != pointer_format(variant.path)
    assert read_slots(out) == read_slots(variant.path)


@pytest.mark.parametrize("declared", ["12.0", "10.13"])
def test_initializer_offsets_become_pointers(declared: str, out: Path) -> None:
    variant = Variant("fixups", "x86_64", "lld", "chained")
    assert image_of(variant.path).section("__init_offsets")
    machorewrite.convert(put(out, declaring(variant, MACOS, declared)), "opcodes", min_os="10.13")
    assert not image_of(out).section("__init_offsets") and image_of(out).section("__mod_init_func")
    assert run(variant, out).stdout == variant.expected_output
    assert "LC_VERSION_MIN_MACOSX\n  cmdsize 16\n  version 10.13" in run_tool(OBJDUMP, "--macho", "-p", out)
    assert complaints(out) == {}
    assert not machorewrite.convert(out, "opcodes", min_os="10.13")["changed"]


def test_what_the_old_system_could_not_load_is_listed(out: Path) -> None:
    source = "__thread int count; int main(void) { return count; }"
    with pytest.raises(RewriteError, match=r"(?s)thread-local variables, from 10\.7.*LC_MAIN.*arm64.*--min-os 11\.0"):
        machorewrite.convert(link(out, {"main.c": source}, form="chained"), "opcodes", min_os="10.6")


def test_relative_method_lists_are_refused_below_their_release(out: Path) -> None:
    put(out, declaring(Variant("objc", "arm64", "ld64", "chained"), IOS, "15.0"))
    with pytest.raises(RewriteError, match=r"relative Objective-C method lists, from 14\.0"):
        machorewrite.convert(out, "opcodes", min_os="13.0")


def with_references(path: Path, section: str, platform: str, version: str, *link_flags: str) -> Path:
    """A library with one Objective-C reference, in the segment that ld64 chooses for that release."""
    text = f'.section __DATA,{section}\n.p2align 3\n.quad _name\n.cstring\n_name: .asciz "name"\n'
    text += ".build_version macCatalyst, 14, 0\n" if platform == "mac-catalyst" else ""
    source, compiled = put(path.with_name("references.s"), text.encode()), path.with_name("references.o")
    # An object that names no platform links for any other.
    run_tool("llvm-mc-19", "-triple", "arm64-apple-darwin", "-filetype=obj", source, "-o", compiled)
    target = ["-arch", "arm64", "-platform_version", platform, version, version]
    identity = ["-dylib", "-install_name", "/usr/lib/system/libsystem_kernel.dylib"]
    run_tool(apple("ld"), "-w", *target, *identity, "-fixup_chains", compiled, "-o", path, *link_flags)
    return path


def is_read_only(path: Path, section: str) -> bool:
    return f"sectname {section}\n   segname __DATA_CONST" in run_tool(OBJDUMP, "--macho", "-p", path)


NOT_SHARED = "-not_for_dyld_shared_cache"


@pytest.mark.parametrize("to", ["opcodes", "chained"])
@pytest.mark.parametrize(
    ("section", "platform", "too_old", "first"),
    [("__objc_classrefs", "ios", "17.3", "17.4"), ("__objc_superrefs", "macos", "14.3", "14.4"),
     ("__objc_protorefs", "tvos", "17.3", "17.4"), ("__objc_classrefs", "watchos", "10.3", "10.4"),
     ("__objc_superrefs", "ios-simulator", "17.3", "17.4"), ("__objc_protorefs", "mac-catalyst", "17.3", "17.4"),
     ("__objc_selrefs", "ios", "15.7", "16.0"), ("__objc_selrefs", "macos", "12.6", "13.0")],
)  # fmt: skip
def test_read_only_references_need_the_release_from_which_ld64_protects_them(
    to: str, section: str, platform: str, too_old: str, first: str, out: Path
) -> None:
    # Unasked, ld64 protects selectors only in a system library.
    flags = [] if section == "__objc_selrefs" else [NOT_SHARED]
    assert not is_read_only(with_references(out, section, platform, too_old, *flags), section)
    assert is_read_only(with_references(out, section, platform, first, *flags), section)
    with_references(
        out,
        section,
        platform,
        "26.0",
        NOT_SHARED,
        "-const_selrefs" if section == "__objc_selrefs" else "-no_const_selrefs",
    )
    with pytest.raises(RewriteError, match=f"{section} in the read-only __DATA_CONST, from {first}"):
        machorewrite.convert(out, to, min_os=too_old)
    machorewrite.convert(out, to, min_os=first)
    assert minimum_os(out) == first


@pytest.mark.parametrize("platform", [VISIONOS, VISIONOS_SIMULATOR])
def test_read_only_references_on_visionos(platform: int, out: Path) -> None:
    data = with_references(out, "__objc_classrefs", "ios", "18.0", NOT_SHARED).read_bytes()
    put(out, patched(data, command_offset(data, LC_BUILD_VERSION) + 8, struct.pack("<2I", platform, 2 << 16)))
    with pytest.raises(RewriteError, match=r"Give --min-os 1\.1 or later"):
        machorewrite.convert(out, "opcodes", min_os="1.0")


def test_writable_references_may_be_lowered(out: Path) -> None:
    with_references(out, "__objc_classrefs", "ios", "18.0", NOT_SHARED, "-no_data_const")
    machorewrite.convert(out, "opcodes", min_os="15.0")
    assert minimum_os(out) == "15.0"


def test_one_framework_with_read_only_references_stops_the_bundle(out: Path) -> None:
    app = ios_app(out.with_name("App.app"), "18.0")
    put(
        app / "Frameworks/Kit.framework/Kit",
        with_references(out, "__objc_classrefs", "ios", "18.0", NOT_SHARED).read_bytes(),
    )
    before = snapshot(app)
    with pytest.raises(RewriteError, match=r"(?s)Kit .*__objc_classrefs"):
        machorewrite.convert(app, "opcodes", min_os="16.0")
    assert snapshot(app) == before


def test_bundle_is_raised_only_when_asked(tmp_path: Path) -> None:
    app = ios_app(tmp_path / "App.app", "12.0")
    newer = flat(app / "PlugIns/Newer.appex", version="17.0")
    before = snapshot(app)
    with pytest.raises(RewriteError, match=r"give --min-os 13\.4"):
        machorewrite.convert(app, "chained")
    assert snapshot(app) == before

    machorewrite.convert(app, "chained", min_os="14")
    for bundle in (app, app / "Frameworks/Kit.framework", app / "PlugIns/Widget.appex"):
        assert minimum_os(bundle / bundle.stem) == stated(bundle) == "14.0"
    assert minimum_os(newer / "Newer") == stated(newer) == "17.0"
    assert (app / "Info.plist").read_bytes().startswith(b"bplist")
    assert len(checked_seals(app)) == 4


def test_raising_one_framework_raises_the_app_that_loads_it(tmp_path: Path) -> None:
    machorewrite.convert(app := ios_app(tmp_path / "App.app", "12.0"), "chained", min_os="14", images=["Kit"])
    assert (stated(app), stated(app / "PlugIns/Widget.appex")) == ("14.0", "12.0")


def test_raising_the_code_never_lowers_info_plist(tmp_path: Path) -> None:
    app = flat(tmp_path / "App.app", version="16.0")
    put(app / "App", declaring(LAUNCH, IOS, "12.0"))
    machorewrite.convert(app, "chained", min_os="14")
    assert (minimum_os(app / "App"), stated(app)) == ("14.0", "16.0")


@pytest.mark.parametrize(("images", "version"), [([], "13.0"), (["App"], "15.0")])
def test_info_plist_comes_down_only_as_far_as_all_the_code(images: list[str], version: str, tmp_path: Path) -> None:
    machorewrite.convert(app := ios_app(tmp_path / "App.app"), "opcodes", min_os="13", images=images)
    assert (minimum_os(app / "App"), stated(app)) == ("13.0", version)


@pytest.mark.parametrize(("platform", "old", "wanted"), [(MACOS, "11.0", "13.0"), (CATALYST, "14.0", "16.0")])
def test_macos_states_it_under_its_own_key(platform: int, old: str, wanted: str, tmp_path: Path) -> None:
    machorewrite.convert(app := mac_app(tmp_path / "App.app", old, platform), "chained", min_os=wanted)
    assert stated(app / "Contents", "LSMinimumSystemVersion") == "13.0"


def test_other_platforms_of_an_xcframework_get_their_own_first_release(tmp_path: Path) -> None:
    outer = tmp_path / "Kit.xcframework"
    device = flat(outer / "ios-arm64/Kit.framework", LIBRARY, "12.0")
    simulator = flat(outer / "ios-arm64-simulator/Kit.framework", LIBRARY, "14.0", IOS_SIMULATOR)
    machorewrite.convert(outer, "chained", min_os="13.4")
    assert (stated(device), stated(simulator)) == ("13.4", "15.0")


@pytest.mark.parametrize("app_states", ["15.0", "12.0", None])
def test_old_code_in_a_newer_app_is_raised_unasked(app_states: str | None, tmp_path: Path) -> None:
    app = ios_app(tmp_path / "App.app", "12.0")
    put(app / "App", declaring(LAUNCH, IOS, "15.0"))
    values = {"CFBundleExecutable": "App"} | ({"MinimumOSVersion": app_states} if app_states else {})
    put(app / "Info.plist", info := plistlib.dumps(values))
    warnings = machorewrite.convert(app, "chained")["warnings"]
    assert not any("minimum" in warning for warning in warnings)
    for bundle in (app / "Frameworks/Kit.framework", app / "PlugIns/Widget.appex"):
        assert minimum_os(bundle / bundle.stem) == stated(bundle) == "13.4"
    assert (minimum_os(app / "App"), (app / "Info.plist").read_bytes()) == ("15.0", info)
    assert len(checked_seals(app)) == 3


def test_an_info_plist_that_already_needs_chains_lets_the_executable_rise(tmp_path: Path) -> None:
    put(flat(app := tmp_path / "App.app", version="16.0") / "App", declaring(LAUNCH, IOS, "12.0"))
    machorewrite.convert(app, "chained")
    assert (minimum_os(app / "App"), stated(app)) == ("13.4", "16.0")


def test_a_newer_app_says_nothing_of_another_platform(tmp_path: Path) -> None:
    flat(flat(app := tmp_path / "App.app") / "Other/TV.app", version="12.0", platform=TVOS)
    with pytest.raises(RewriteError, match=r"tvOS 12\.0"):
        machorewrite.convert(app, "chained")


def plists_named(path: Path, top: Path, **options: str) -> list[str]:
    warnings = machorewrite.convert(path, "chained", **options)["warnings"]
    return [found[1] for text in warnings if (found := re.search(f"{top}/(.*) gives .*deployment target", text))]


@pytest.mark.parametrize(
    ("path", "options", "named"),
    [("App", {}, ["App.app/Info.plist"]),
     ("App", {"min_os": "16"}, ["App.app/Info.plist"]),
     ("App", {"min_os": "keep"}, []),
     (".", {"min_os": "16"}, []),
     ("Frameworks/libloose.dylib", {}, ["App.app/Info.plist"]),
     ("Frameworks/Kit.framework/Kit", {}, ["App.app/Frameworks/Kit.framework/Info.plist", "App.app/Info.plist"]),
     ("Frameworks/Kit.framework", {"min_os": "16"}, ["App.app/Info.plist"])],
)  # fmt: skip
def test_each_info_plist_left_behind_is_named(path: str, options: dict, named: list[str], tmp_path: Path) -> None:
    assert plists_named(ios_app(tmp_path / "App.app", "12.0") / path, tmp_path, **options) == named


def test_info_plists_of_other_layouts_are_named(tmp_path: Path) -> None:
    app = mac_app(tmp_path / "App.app", "11.0")
    assert plists_named(app / "Contents/MacOS/App", tmp_path) == ["App.app/Contents/Info.plist"]
    assert plists_named(flat(tmp_path / "Tool", version="12.0") / "Tool", tmp_path) == ["Tool/Info.plist"]
    assert plists_named(put(tmp_path / "Tool/Other", declaring(LAUNCH, IOS, "12.0")), tmp_path) == []
    put(flat(tmp_path / "New.app") / "New", declaring(LAUNCH, IOS, "12.0"))
    assert plists_named(tmp_path / "New.app/New", tmp_path) == []


def test_an_embedded_info_plist_is_named(out: Path) -> None:
    info = put(out.with_name("embedded"), plistlib.dumps({"LSMinimumSystemVersion": "12.0"}))
    link(out, {"main.c": "int main(void) { return 0; }"}, link_flags=["-sectcreate", "__TEXT", "__info_plist", info])
    assert "__info_plist gives LSMinimum" in machorewrite.convert(out, "chained", min_os="13")["warnings"][-1]
