"""Every image's dSYM is found by its UUID, and follows the code."""

import shutil
from pathlib import Path

import pytest

import machorewrite
from command_line import cli
from harness import run_tool, uuid_of
from harness.bundles import checked_seals, put, snapshot
from harness.products import KIT, build_image, is_dsym_of, xcode_settings
from machorewrite import RewriteError

pytestmark = pytest.mark.usefixtures("products")
APP = "App.app/App"
BOTH = 'binary = "App.app"\norder = "app.order"\n[image.Kit]\norder = "app.order"\n'


@pytest.fixture
def in_xcode(products, monkeypatch):
    for name, value in xcode_settings(Path.cwd()).items():
        monkeypatch.setenv(name, value)


def assert_both_follow(line: str) -> None:
    Path("machorewrite.toml").write_text(BOTH)
    before = {uuid_of(Path(APP)), uuid_of(Path(KIT))}
    assert "warning" not in cli(line).stderr
    assert before.isdisjoint({uuid_of(Path(APP)), uuid_of(Path(KIT))})
    assert is_dsym_of("App.app.dSYM", APP) and is_dsym_of("Kit.framework.dSYM", KIT)
    assert len(checked_seals(Path("App.app"))) == 2
    after = snapshot(Path())
    assert "Nothing to change" in cli(line).stdout and snapshot(Path()) == after


@pytest.mark.parametrize(
    "flags", ["--dsym Kit.framework.dSYM --dsym App.app.dSYM", "--dsym .", "--dsym App.app.dSYM --dsym ."]
)
def test_each_dsym_that_is_given_follows(flags):
    assert_both_follow(f"apply {flags}")


def test_in_xcode_a_folder_of_orders_means_the_whole_bundle(in_xcode):
    for name in ("App", "Kit"):
        put(Path(f"orders/{name}.order"), Path("app.order").read_bytes())
    before = {uuid_of(Path(APP)), uuid_of(Path(KIT))}
    cli("reorder --order orders")
    assert before.isdisjoint({uuid_of(Path(APP)), uuid_of(Path(KIT))})
    assert is_dsym_of("App.app.dSYM", APP) and is_dsym_of("Kit.framework.dSYM", KIT)


def test_xcodes_folder_is_searched(in_xcode):
    put(Path("Unfinished.dSYM/Contents/Resources/DWARF/Unfinished"), Path(APP).read_bytes()[:40])
    assert_both_follow("apply")


def test_order_takes_names_from_xcodes_folder(in_xcode):
    run_tool("llvm-strip-19", APP)
    cli("order App.app -o new.order")
    assert "_f3" in Path("new.order").read_text().split()


def test_a_prebuilt_framework_in_xcode_needs_no_dsym(in_xcode):
    shutil.rmtree("Kit.framework.dSYM")
    assert "any dSYM no longer matches" in cli("reorder --order app.order --image Kit").stderr


def test_a_fresh_copy_of_a_framework_meets_its_rewritten_dsym(in_xcode):
    original = Path(KIT).read_bytes()
    for _ in range(2):
        Path(KIT).write_bytes(original)
        cli("reorder --order app.order --image Kit --strict")
        assert is_dsym_of("Kit.framework.dSYM", KIT)


def test_a_wrong_dsym_among_several_is_refused():
    Path("machorewrite.toml").write_text(BOTH)
    before = snapshot(Path())
    assert "Old.dSYM is for build" in cli("apply --dsym App.app.dSYM --dsym Old.dSYM", status=1).stderr
    assert snapshot(Path()) == before


def test_a_wrong_dsym_is_refused_on_a_repeated_run():
    cli(f"reorder {KIT} --order app.order --dsym Kit.framework.dSYM")
    assert "is for build" in cli(f"reorder {KIT} --order app.order --dsym Old.dSYM", status=1).stderr


def test_a_repeated_run_leaves_its_dsym_output():
    for _ in range(2):
        cli(f"reorder {KIT} --order app.order --dsym Kit.framework.dSYM --dsym-output New.dSYM")
        assert is_dsym_of("New.dSYM", KIT) and not is_dsym_of("Kit.framework.dSYM", KIT)


def test_the_dsym_output_is_right_when_nothing_moves():
    line = f"sign {KIT} --dsym Kit.framework.dSYM -o New --dsym-output New.dSYM"
    Path("New.dSYM").mkdir()
    cli(line)
    assert is_dsym_of("New.dSYM", "New")
    build_image(Path.cwd() / KIT, Path.cwd() / "Kit.framework.dSYM", seed=2)
    cli(line)
    assert is_dsym_of("New.dSYM", KIT)


@pytest.mark.parametrize("flags", ["--dsym App.app.dSYM --dsym Kit.framework.dSYM", "--dsym ."])
def test_several_dsyms_go_to_a_folder(flags, tmp_path_factory):
    Path("machorewrite.toml").write_text(BOTH)
    folder = tmp_path_factory.mktemp("symbols") / "new"
    cli(f"apply {flags} --dsym-output {folder}")
    assert is_dsym_of(folder / "App.app.dSYM", APP) and is_dsym_of(folder / "Kit.framework.dSYM", KIT)
    assert not is_dsym_of("App.app.dSYM", APP) and not (folder / "App.app").exists()


@pytest.mark.parametrize("is_sealed", [False, True])
def test_a_dsym_inside_the_app_follows_before_the_seal(is_sealed):
    shutil.move("App.app.dSYM", "App.app/App.dSYM")
    if is_sealed:
        machorewrite.sign("App.app")
        with pytest.raises(RewriteError, match="is sealed inside App"):
            machorewrite.reorder(APP, "app.order", dsym="App.app/App.dSYM")
    assert machorewrite.reorder("App.app", "app.order", dsym="App.app/App.dSYM", strict=True)["changed"]
    assert is_dsym_of("App.app/App.dSYM", APP) and checked_seals(Path("App.app"))


@pytest.mark.parametrize("inner", ["", "/Products/Applications/App.app"])
def test_an_archive_supplies_names_to_every_command(inner):
    run_tool("llvm-strip-19", APP)
    for name, folder in (("App.app", "Products/Applications"), ("App.app.dSYM", "dSYMs")):
        Path("A.xcarchive", folder).mkdir(parents=True)
        shutil.move(name, Path("A.xcarchive", folder))
    target = f"A.xcarchive{inner}"
    assert machorewrite.inspect(target, order="app.order")["slices"][0]["order"]["matched"] == 3
    machorewrite.order(target, output="new.order")
    assert "_f3" in Path("new.order").read_text().split()
    assert machorewrite.reorder(target, "app.order", min_match=100, strict=True)["changed"]
    assert is_dsym_of("A.xcarchive/dSYMs/App.app.dSYM", f"A.xcarchive/Products/Applications/{APP}")


def test_verify_checks_that_a_dsym_belongs():
    cli("verify App.app --dsym App.app.dSYM --dsym Kit.framework.dSYM")
    assert "Old.dSYM is for build" in cli("verify App.app --dsym App.app.dSYM --dsym Old.dSYM", status=1).stderr
    cli(f"reorder {APP} --order app.order -o New")
    assert "is for build" in cli(f"verify {APP} New --dsym App.app.dSYM", status=1).stderr
    cli(f"reorder {APP} --order app.order -o New --dsym App.app.dSYM")
    cli(f"verify {APP} New --dsym App.app.dSYM")


def test_each_image_takes_its_own_link_map():
    Path("machorewrite.toml").write_text(BOTH.replace('order"\n', 'order"\nmin_match = 100\n'))
    run_tool("llvm-strip-19", APP, KIT)
    maps = ["App.map", "Kit.map"]
    inspected = machorewrite.inspect("App.app", images=["App", "Kit"], order="app.order", maps=maps)
    assert [piece["order"]["matched"] for piece in inspected["slices"]] == [3, 3]
    cli("apply --map App.map", status=1)
    cli("apply --map App.map --map Kit.map")
