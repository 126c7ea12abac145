"""An app and its frameworks go through instrument, order and reorder together."""

import plistlib
import shutil
from pathlib import Path

import pytest

import loader
import machorewrite
from command_line import cli
from harness import image_of, link, make_fat, uuid_of, write_order
from harness.bundles import checked_seals, put, snapshot, unzipped, zipped
from machorewrite import RewriteError
from tracing import entries_of, system_in, write_trace

APP, KIT, CORE = IMAGES = ("App", "Frameworks/Kit.framework/Kit", "Frameworks/Core.framework/Core")
STEPS = 4


def launch_of(name: str) -> list[str]:
    return [f"_{name}_start", *(f"_{name}_{step}" for step in range(STEPS))]


def source_of(name: str, then: str) -> str:
    """Each step of the launch lies a page from the next."""
    text = '#include "system.h"\nint kit_start(void), core_start(void);\n'
    for step in range(STEPS):
        text += f'NOINLINE int {name}_{step}(void) {{ puts("{name} {step}"); return {step}; }}\n'
        for idle in range(16):
            text += f'void {name}_idle_{step}_{idle}(void) {{ __asm__(".rept 256\\nnop\\n.endr"); }}\n'
    calls = "".join(f"{name}_{step}(); " for step in range(STEPS))
    return text + f"NOINLINE int {name}_start(void) {{ {calls} {then}; return 0; }}\n"


def bundled(binary: Path, bundle: Path) -> None:
    put(bundle / bundle.stem, binary.read_bytes(), 0o755)
    put(bundle / "Info.plist", plistlib.dumps({"CFBundleExecutable": bundle.stem, "CFBundleIdentifier": bundle.stem}))


def build(folder: Path, arch: str) -> Path:
    app, below = folder / "App.app", []
    for name, then in (("Core", ""), ("Kit", "core_start()")):
        flags = ["-dylib", "-install_name", f"@rpath/{name}.framework/{name}", *below]
        below = [link(folder / name, {f"{name}.c": source_of(name.lower(), then)}, arch=arch, link_flags=flags)]
        bundled(below[0], app / f"Frameworks/{name}.framework")
    source = source_of("app", "kit_start()") + "int main(void) { return app_start(); }"
    bundled(link(folder / "App", {"App.c": source}, arch=arch, link_flags=below), app)
    return app


def run_app(app: Path, **options: object) -> loader.Result:
    result = loader.run(app / APP, libraries=[app / KIT, app / CORE], **options)
    assert result.status == 0 and len(result.stdout.splitlines()) == 3 * STEPS
    return result


def pages(app: Path, **options: object) -> list[int]:
    result = run_app(app, **options)
    return [len(result.pages), *map(len, result.library_pages)]


@pytest.fixture(scope="module")
def built(tmp_path_factory: pytest.TempPathFactory) -> dict[str, Path]:
    return {arch: build(tmp_path_factory.mktemp(arch), arch) for arch in ("arm64", "x86_64")}


@pytest.fixture
def app(built: dict[str, Path], tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """With traces/ and orders/ beside it, in the current folder."""
    monkeypatch.chdir(tmp_path)
    app = Path(shutil.copytree(built["arm64"], "App.app"))
    Path("traces").mkdir()
    Path("orders").mkdir()
    for image in map(Path, IMAGES):
        write_trace(Path(f"traces/{image.name}.trace"), app / image, launch_of(image.name.lower()))
        write_order(Path("orders"), launch_of(image.name.lower()), f"{image.name}.order")
    return app


def names_in(folder: str) -> list[str]:
    return sorted(path.name for path in Path(folder).iterdir())


def reordered(result: machorewrite.RewriteResult) -> set[str]:
    return {image["path"] for image in result["images"] if "reorder" in image["slices"][0]}


def is_gathered(binary: Path) -> bool:
    addresses = [image_of(binary).symbols[name] for name in launch_of(binary.name.lower())]
    return addresses == sorted(addresses) and addresses[-1] - addresses[0] < 1024


@pytest.mark.parametrize("arch", ["arm64", "x86_64"])
def test_three_commands_leave_fewer_pages_in_each_image(app: Path, built: dict[str, Path], arch: str) -> None:
    for image in IMAGES:
        make_fat(app / image, *(each / image for each in built.values()))
    before, pages_before = run_app(app, arch=arch), pages(app, arch=arch)
    cli("instrument App.app --all-images -o Traced.app")
    system = system_in(Path.cwd())
    assert run_app(Path("Traced.app"), arch=arch, system=system).stdout == before.stdout
    assert f"{KIT} ({arch}): 5 functions" in cli(f"order App.app {system.root} --all-images -o made/").output
    assert names_in("made") == ["App.order", "Core.order", "Kit.order"]
    cli("reorder App.app --order made/ --verify --max-pages 2 --min-match 100 --html page.html")
    assert run_app(app, arch=arch).stdout == before.stdout
    assert all(after < earlier for after, earlier in zip(pages(app, arch=arch), pages_before, strict=True))
    assert len(checked_seals(app)) == 3 and all(image in Path("page.html").read_text() for image in IMAGES)
    assert not machorewrite.reorder(app, "made")["changed"]


def test_blocks_are_copied_in_each_image(app: Path) -> None:
    before = run_app(app).stdout
    cli("instrument App.app --all-images --blocks -o Traced.app")
    run_app(Path("Traced.app"), system=(system := system_in(Path.cwd())))
    cli(f"order App.app {system.root} --all-images -o made/")
    cli("reorder App.app --order made/ --verify")
    assert all(image_of(app / image).section("__text_copies") for image in IMAGES) and len(checked_seals(app)) == 3
    assert run_app(app).stdout == before and max(pages(app)) <= 1
    assert not machorewrite.reorder(app, "made")["changed"]


@pytest.mark.parametrize("inside", ["Payload", "Products/Applications"])
def test_one_folder_serves_an_app_and_its_archives(app: Path, inside: str) -> None:
    shutil.copytree(app, f"App.xcarchive/{inside}/App.app")
    archive = zipped(Path("App.xcarchive"), Path("App.ipa")) if inside == "Payload" else Path("App.xcarchive")
    machorewrite.order(archive, "traces", output="made", all_images=True)
    assert names_in("made") == names_in("orders")
    machorewrite.reorder(archive, "made")
    folder = unzipped(archive, Path("unzipped")) if archive.is_file() else archive
    assert all(is_gathered(folder / inside / "App.app" / each) for each in IMAGES)


def test_namesakes_get_a_file_each(app: Path) -> None:
    namesake = app / "PlugIns/Widget.appex/Frameworks/Kit.framework"
    bundled(app / CORE, namesake)
    result = machorewrite.order(app, "traces", output="made", all_images=True)
    assert len(result["files"]) == 4 and entries_of(Path("made/Kit.order")) == launch_of("kit")
    assert entries_of(Path("made/Widget.appex+Frameworks+Kit.framework+Kit.order")) == launch_of("core")


def test_several_images_and_a_lone_binary_write_to_a_folder(app: Path) -> None:
    cli("order App.app traces --image Kit --image Core -o made")
    assert names_in("made") == ["Core.order", "Kit.order"]
    cli("order App.app/App traces -o made")
    assert entries_of(Path("made/App.order")) == launch_of("app")
    assert "give -o a folder" in cli("order App.app traces --all-images -o app.order", 1).output


def test_an_image_with_no_trace_and_stale_files_are_reported(app: Path) -> None:
    Path("traces/Core.trace").unlink()
    write_order(Path("orders"), ["_gone"], "Gone.order")
    earlier = snapshot(Path("orders"))
    with pytest.raises(RewriteError, match="--strict"):
        machorewrite.order(app, "traces", output="orders", all_images=True, strict=True)
    assert snapshot(Path("orders")) == earlier
    result = machorewrite.order(app, "traces", output="orders", all_images=True)
    no_trace, stray, stale = result["warnings"]
    assert f"no order for {CORE}" in no_trace and "Gone.order" in stray and "Core.order is from an earlier" in stale
    assert result["files"] == ["orders/App.order", "orders/Kit.order"] and len(names_in("orders")) == 4
    with pytest.raises(RewriteError, match="Core: none of the traces"):
        machorewrite.order(app, "traces", output="made", images=["Kit", "Core"])


def test_orders_are_written_together_or_not_at_all(app: Path) -> None:
    Path("made/Kit.order").mkdir(parents=True)
    cli("order App.app traces --all-images -o made", 1)
    assert names_in("made") == ["Kit.order"]
    cli("order App.app traces --all-images -o App.app/orders/", 1)
    cli("order App.app traces --all-images -o dry/ --dry-run")
    assert not Path("dry").exists() and not (app / "orders").exists()


def test_a_longer_name_that_would_hide_the_new_order_is_replaced(app: Path) -> None:
    Path("orders/Kit.order").rename("orders/Kit.framework+Kit.order")
    result = machorewrite.order(app, "traces", output="orders", all_images=True)
    assert "orders/Kit.framework+Kit.order" in result["files"] and not result["warnings"]


def test_until_cuts_the_image_that_has_the_symbol(app: Path) -> None:
    [warning] = machorewrite.order(app, "traces", output="made", all_images=True, until="_app_1")["warnings"]
    assert KIT in warning and "count whole" in warning
    assert entries_of(Path("made/App.order")) == launch_of("app")[:3]
    assert entries_of(Path("made/Kit.order")) == launch_of("kit")
    assert "no image to order has" in cli("order App.app traces --all-images -o made --until _none", 1).output


def test_the_estimate_follows_the_launch_into_frameworks(app: Path) -> None:
    machorewrite.order(app, output="made", all_images=True, roots=["_core_idle_0_0"])
    assert entries_of(Path("made/Kit.order")) == launch_of("kit")
    assert entries_of(Path("made/Core.order")) == ["_core_idle_0_0", *launch_of("core")]


def test_contradictions_are_refused(app: Path) -> None:
    for flags in ("--all-images --image Kit", "--image Kit --all-images"):
        assert "contradict" in cli(f"instrument App.app {flags}", 2).output
    for operation in (machorewrite.instrument, machorewrite.order):
        with pytest.raises(RewriteError, match="contradict"):
            operation(app, output="made", images=["Kit"], all_images=True)
    assert "does not apply" in cli("inject App.app --task _app_0 --all-images", 1).output
    assert "is a list" in cli("order App.app orders/App.order --all-images -o made", 1).output


def test_litter_is_ignored_and_a_stray_order_reported(app: Path) -> None:
    for name in (".DS_Store", "._Kit.order", "README.md"):
        put(Path("orders", name), b"\0\5\26\7")
    Path("orders/Core.order").rename("orders/Kore.order")
    result = machorewrite.reorder(app, "orders", all_images=True)
    stray, missing = [each for each in result["warnings"] if "dSYM" not in each]
    assert reordered(result) == {APP, KIT} and "Kore.order" in stray and f"no order for {CORE}" in missing
    assert "Add Core.order" in cli("reorder App.app --order orders --image Core", 1).output


def test_a_framework_that_cannot_be_reordered_sinks_only_a_run_with_limits(app: Path) -> None:
    write_order(Path("orders"), ["_renamed"], "Kit.order")
    earlier = snapshot(app)
    for flags in ("--min-match 50", "--max-pages 9", "--image Kit"):
        assert "nothing in Kit.order matches" in cli(f"reorder App.app --order orders {flags}", 1).output
    assert snapshot(app) == earlier
    result = machorewrite.apply(app, order="orders", to="chained")
    assert reordered(result) == {APP, CORE} and any(f"did not reorder {KIT}" in each for each in result["warnings"])
    assert all("convert" in image["slices"][0] for image in result["images"]) and len(result["images"]) == 3
    assert pages(app)[1:] == [STEPS + 1, 1]


def test_the_run_fails_with_the_main_executable_or_with_every_image(app: Path) -> None:
    write_order(Path("orders"), ["_renamed"], "App.order")
    cli("reorder App.app --order orders", 1)
    Path("orders/App.order").rename("orders/Kit.order")
    Path("orders/Core.order").unlink()
    assert "nothing in Kit.order matches" in cli("reorder App.app --order orders", 1).output


def test_pins_hold_in_the_image_that_has_them(app: Path) -> None:
    def places() -> list[int]:
        return [image_of(app / KIT).symbols["_kit_2"], image_of(app / APP).symbols["_app_2"]]

    before = places()
    write_order(Path(), ["_kit_2", "_typo"], "pins")
    assert "pins _typo" in cli("reorder App.app --order orders --pin pins", 1).output
    write_order(Path(), [f"# uuid: {uuid_of(app / KIT)}", hex(before[0])], "pins")
    assert "Give --pin a folder" in cli("reorder App.app --order orders --pin pins", 1).output
    put(Path("pinned/Kid.order"), Path("pins").read_bytes())
    assert "named after no image" in cli("reorder App.app --order orders --pin pinned", 1).output
    Path("pinned/Kid.order").rename("pinned/Kit.order")
    cli("reorder App.app --order orders --pin pinned -o Other.app")
    assert image_of(Path("Other.app", KIT)).symbols["_kit_2"] == before[0]
    write_order(Path(), ["_kit_2", "_app_2"], "pins")
    assert reordered(machorewrite.reorder(app, "orders", pin="pins")) == set(IMAGES)
    assert places() == before and is_gathered(app / CORE)
    assert not machorewrite.reorder(app, "orders", pin="pins")["changed"]


def test_a_lone_binary_takes_its_own_order(app: Path) -> None:
    cli(f"reorder App.app/{KIT} --order orders")
    assert is_gathered(app / KIT)
    shutil.copy(app / APP, "Other")
    assert "Add Other.order" in cli("reorder Other --order orders", 1).output


def test_a_config_gives_the_folder_and_a_table_adds_to_it(app: Path) -> None:
    config = Path("machorewrite.toml")
    text = 'binary = "App.app"\norder = "orders"\nall_images = true\n[image.Kit]\nmax_pages = '
    config.write_text(text + "0")
    assert "over the limit of 0" in cli("apply", 1).output
    config.write_text(text + "1")
    assert reordered(machorewrite.apply(config=config, images=["Core"], dry_run=True)) == {CORE}
    assert reordered(machorewrite.apply(config=config)) == set(IMAGES)
