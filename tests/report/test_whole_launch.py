"""The table of a whole launch, what changed since a baseline, and the budget."""

import json
import re
import shutil
from pathlib import Path

import pytest
from launch_apps import BASE, KIT, KIT_NAME, LEAF, LOAD, build_app, library, replace_kit
from markdown_it import MarkdownIt

import machorewrite
from command_line import cli
from harness import LAUNCH, LAUNCH_ORDER, OBJDUMP, apple, image_of, read_slots, run_tool, write_order
from harness.browser import chromium
from harness.bundles import ios_app, put, zipped
from machorewrite.inputs.config import Config
from machorewrite.linker.settings import settings_for
from machorewrite.passes import ApplyOptions

EARLIER_REPORT = Path(__file__).parent / "data" / "inspect-0.1.0.json"
ODD_NAMES = ["<img src=x>", "a`b``c", "[x](y)|*z*", "@team #1"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build_app(tmp_path_factory.mktemp("built"))


@pytest.fixture
def app(built, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("orders").mkdir()
    for name in ("Kit", "libbase"):
        write_order(Path("orders"), [f"_{name}_a", f"_{name}_b"], name + ".dylib" * (name != "Kit") + ".order")
    return shutil.copytree(built, tmp_path / "App.app")


def configure(text):
    Path("machorewrite.toml").write_text(text)


def rows(result):
    return {image["path"]: image["costs"] for image in result["launches"][0]["images"]}


def changes(result):
    return [(each["image"], each["change"], each["kind"], each["name"]) for each in result["baseline"][0]["changes"]]


def initializers(names):
    functions = "".join(f'"{name}": ret\n' for name in names)
    pointers = "".join(f'.quad "{name}"\n' for name in names)
    return f".p2align 2\n{functions}.section __DATA,__mod_init_func,mod_init_funcs\n.p2align 3\n{pointers}"


def test_the_table_has_what_loads_and_names_the_rest(app):
    result = machorewrite.inspect(app, order="orders")
    (launch,) = result["launches"]
    assert list(rows(result)) == ["App", KIT, BASE, LEAF]
    assert [piece["path"] for piece in result["slices"]] == ["App"]
    assert launch["not_loaded"] == ["Frameworks/libidle.dylib"]
    assert launch["missing"] == [{"name": "@rpath/libabsent.dylib", "needed_by": "App", "weak": True}]
    for path, costs in rows(result).items():
        assert costs["size"] == (app / path).stat().st_size
        weak = run_tool(OBJDUMP, "--macho", "--weak-bind", app / path)
        assert costs["weak_lookups"] == len(set(re.findall(r"pointer .* (\S+)$", weak, re.MULTILINE)))
    assert rows(result)[LEAF]["fixups"] >= len(read_slots(app / LEAF)) > 0
    assert [costs["startup_pages"] for costs in rows(result).values()] == [None, 2, 2, None]
    assert [launch["total"][key] for key in ("images", "weak_lookups", "startup_pages")] == [4, 1, 4]
    assert cli("inspect App.app").stdout.startswith("4 images at launch (arm64)")


def test_a_versioned_framework_is_found_through_its_links_but_not_outside_the_bundle(app, built):
    framework = (app / KIT).parent
    put(framework / "Versions/A/Kit", (app / KIT).read_bytes())
    (framework / "Versions/Current").symlink_to("A")
    for target, count in (("Versions/Current/Kit", 4), (built / KIT, 1), ("Kit", 1)):
        (app / KIT).unlink()
        (app / KIT).symlink_to(target)
        assert len(rows(machorewrite.inspect(app))) == count


def test_next_steps_are_ranked_across_images_and_work(app, built):
    replace_kit(app, built, s=initializers(["_early"]))
    steps = machorewrite.inspect("App.app", order="orders")["launches"][0]["next_steps"]
    assert {step["image"] for step in steps if step["kind"] == "reorder"} == {KIT, BASE}
    pages = [step["weight"] for step in steps if step["kind"] in ("reorder", "convert")]
    assert pages == sorted(pages, reverse=True)
    assert (steps[-1]["kind"], steps[-1]["image"]) == ("defer", KIT)
    for step in steps:
        assert "would be written" in cli(step["command"].removeprefix("machorewrite") + " --dry-run").stdout


@pytest.mark.parametrize("kind", ["bundle", "ipa", "json"])
def test_a_new_load_in_a_framework_is_named_and_breaks_the_budget(kind, app, built):
    configure("[budget]\nload_methods = 0\n[image.Kit.budget]\nload_methods = 0\ninitializers = 0\n")
    Path("old.json").write_text("\ufeff" + cli("inspect App.app --json").stdout, newline="\r\n")
    shutil.copytree(app, "ipa/Payload/App.app")
    old = {"bundle": built, "ipa": zipped(Path("ipa"), Path("old.ipa")), "json": "old.json"}[kind]
    assert "Nothing changed." in cli(f"inspect App.app --baseline {old}").stdout
    replace_kit(app, built, m=LOAD)
    failed = cli(f"inspect App.app --baseline {old} --json", status=1)
    result = json.loads(failed.stdout)
    assert changes(result) == [(KIT, "added", "+load", "+[Spy load]")]
    assert result["passed"] is False
    assert [(check["image"], check["passed"]) for check in result["budget"]] == [
        (None, False),
        (KIT, False),
        (KIT, True),
    ]
    assert "load_methods is 1, over the budget of 0" in failed.stderr
    assert "- `Kit`: New +load: `+[Spy load]`" in cli(f"inspect App.app --baseline {old} --markdown", status=1).stdout


def test_a_new_library_is_named_with_what_it_runs(app, built):
    extra = library(app.parent, "@rpath/libextra.dylib", s=initializers(["_early"]))
    shutil.copy(extra, app / "Frameworks/libextra.dylib")
    replace_kit(app, built, extra)
    path = "Frameworks/libextra.dylib"
    assert changes(machorewrite.inspect(app, baseline=built)) == [
        (path, "added", "image", path),
        (KIT, "added", "library", "@rpath/libextra.dylib"),
        (path, "added", "initializer", "_early"),
    ]
    assert (path, "removed", "image", path) in changes(machorewrite.inspect(built, baseline=app))


def test_a_stale_order_is_named_and_does_not_pass_for_an_improvement(app):
    configure('order = "orders"\n[image.Kit.budget]\nstartup_pages = 2\n')
    Path("old.json").write_text(cli("inspect App.app --json").stdout)
    write_order(Path("orders"), ["_Kit_a", "_renamed"], "Kit.order")
    done = cli("inspect App.app --baseline old.json")
    assert "Kit: The order went stale: 1 of 2 lines match, down from 2 of 2" in done.stdout
    assert "counts only 1 of the order's 2 lines" in done.stderr
    write_order(Path("orders"), ["_renamed"], "Kit.order")
    done = cli("inspect App.app --baseline old.json", status=1)
    assert "Kit: The order went stale: it can no longer be applied" in done.stdout
    assert "could not be measured" in done.stderr


def test_an_order_that_is_no_longer_applied_is_named(app):
    machorewrite.reorder(app, "orders/Kit.order", images=["Kit"], output="Old.app")
    result = machorewrite.inspect(app, order="orders", baseline="Old.app")
    assert changes(result) == [(KIT, "unapplied", "order", "pages 1 -> 2")]


def test_an_order_that_matches_only_by_content_went_stale(app, built):
    machorewrite.order(app, write_order(Path(), ["_Kit_a", "_Kit_b"]), images=["Kit"], output="orders/Kit.order")
    (app / KIT).write_bytes((app / KIT).read_bytes().replace(b"_Kit_b", b"_Kit_c"))
    ((image, change, _, words),) = changes(machorewrite.inspect(app, order="orders", baseline=built))
    assert (image, change) == (KIT, "stale")
    assert words.startswith("1 match only by content, up from 0")


def test_applying_an_order_does_not_make_it_stale(tmp_path, out):
    order = write_order(tmp_path, ["_main", hex(image_of(LAUNCH.path).symbols["_theme_load"])])
    machorewrite.reorder(LAUNCH.path, order, output=out)
    result = machorewrite.inspect(out, order=order, baseline=LAUNCH.path)
    assert result["slices"][0]["order"]["already_applied"]
    assert changes(result) == []


def test_stripping_adds_no_initializer(tmp_path):
    run_tool(apple("strip"), LAUNCH.path, "-o", tmp_path / "App")
    assert machorewrite.inspect(tmp_path / "App")["slices"][0]["initializers"][0]["name"] == ""
    assert changes(machorewrite.inspect(LAUNCH.path, baseline=tmp_path / "App")) == []


def test_the_json_of_the_first_release_is_a_baseline(app):
    same = machorewrite.inspect(ios_app(Path("same/App.app")), order=LAUNCH_ORDER, baseline=EARLIER_REPORT)
    assert changes(same) == same["baseline"][0]["costs"] == []
    found = changes(machorewrite.inspect(app, baseline=EARLIER_REPORT))
    assert {("App", "added", "library", KIT_NAME), ("App", "removed", "initializer", "_before_main")} <= set(found)
    assert "image" not in [kind for _, _, kind, _ in found]


@pytest.mark.parametrize("text", ["", "{", "[]", '{"version": 1, "error": "x"}', '{"version": 1, "slices": [{}]}'])
def test_a_baseline_that_is_no_report_is_refused(text, app):
    Path("old.json").write_text(text)
    assert "Save one with `inspect --json`." in cli("inspect App.app --baseline old.json", status=1).stderr


def test_every_column_has_a_cap_that_holds_at_its_figure(app, built):
    replace_kit(app, built, m=LOAD, s=initializers(["_early"]))
    total = machorewrite.inspect(app, order="orders")["launches"][0]["total"]
    for slack in (0, 1):
        configure("[budget]\n" + "".join(f"{key} = {value - slack}\n" for key, value in total.items()))
        done = cli("inspect App.app --order orders", status=slack)
        assert done.stderr.count("over the budget") == slack * len(total)
        assert "startup_pages leaves out App, " in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[budget]\nstartup_pages = 99", "could not be measured. Give --order"),
        ("[image.Kti.budget]\nsize = 1", "names no image"),
        ("[image.libidle.budget]\nsize = 1", "over the budget"),
        ("[budget]\nload_method = 1", "Did you mean load_methods?"),
        ("[budget]\nsize = '1 MB'", "must be a whole number"),
        ("[budget]\nsize = -1", "cannot be negative"),
    ],
)
def test_a_budget_never_passes_unchecked(text, message, app):
    Path("other.toml").write_text(text)
    assert message in cli("inspect App.app --config other.toml", status=1).stderr


def test_a_damaged_framework_is_reported_and_fails_a_budget(app):
    (app / KIT).write_bytes((app / KIT).read_bytes()[:2000])
    assert "Could not be read:" in cli("inspect App.app").stdout
    configure("[budget]\nload_methods = 5\n")
    assert "could not be measured" in cli("inspect App.app", status=1).stderr


def test_xcode_gives_the_bundle_to_a_budget(app, monkeypatch):
    put(Path("source/machorewrite.toml"), b"[budget]\nimages = 3\n")
    settings = {
        "SRCROOT": "source",
        "TARGET_BUILD_DIR": ".",
        "WRAPPER_NAME": "App.app",
        "EXECUTABLE_PATH": "App.app/App",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    assert "images is 4" in cli("inspect", status=1).stderr


def test_a_budget_changes_no_rewrite(app):
    configure('order = "orders/Kit.order"\n[budget]\nsize = 0\n[image.Kit.budget]\nsize = 0\n')
    assert "2 -> 1 pages" in cli(f"apply App.app/{KIT}").stdout
    assert "order" in settings_for(Config.read(Path("machorewrite.toml"), ApplyOptions), ["Kit"])


def test_names_stay_text_in_markdown_and_it_is_bounded(app, built):
    replace_kit(app, built, s=initializers([*ODD_NAMES, *(f"_{'x' * 900}{n}" for n in range(200))]))
    text = cli(f"inspect App.app --baseline {built} --markdown").stdout
    spans = [span for block in MarkdownIt().enable("table").parse(text) for span in block.children or ()]
    assert set(ODD_NAMES) <= {span.content for span in spans if span.type == "code_inline"}
    assert {span.type for span in spans} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert len(text) < 10_000
    assert "- and 174 more" in text
    assert MarkdownIt().enable("table").render(cli("inspect App.app --markdown").stdout).count("<tr>") == 6
    cli("inspect App.app --markdown --json", status=2)


def test_the_page_shows_the_whole_app(app, built, tmp_path):
    replace_kit(app, built, m=LOAD, s=initializers(ODD_NAMES))
    configure("[budget]\nload_methods = 0\n")
    cli(f"inspect App.app --order orders --baseline {built} --html page.html", status=1)
    with chromium(tmp_path / "profile") as browser:
        browser.open(tmp_path / "page.html")

        def texts(selector):
            return browser.evaluate(f"[...document.querySelectorAll('{selector}')].map(node => node.textContent)")

        table = "#overview section:first-child td:nth-child"
        assert texts(f"{table}(1)") == ["App", "Kit", "libbase.dylib", "libleaf.dylib", "Total"]
        assert texts(f"{table}(7)") == ["0", "1", "0", "0", "1"]
        assert {"+[Spy load]", *ODD_NAMES} <= set(texts("#overview code"))
        assert texts("#overview img") == []
        assert texts("#overview td.before") == ["over"]
        browser.evaluate("menu = document.getElementById('slice'); menu.value = 1; menu.onchange({target: menu})")
        assert texts("#title, #pages-before, #pages-after") == [f"{KIT} (arm64)", "2", "1"]
