"""`lazy` across the images of an app: which are edited, what is refused, and what it warns of."""

import json
import shutil
from pathlib import Path

import pytest

import loader
import machorewrite
from command_line import cli
from corpus import build
from harness import link, run_tool
from harness.bundles import checked_seals, snapshot
from harness.tools import apple
from lazy_apps import App, at_launch, install_name, linked
from machorewrite import RewriteError
from tracing import run_traced
from wrapper import FLAG, STUB, call, compiled, launcher, real

KIT = "int kit(int x) { return x + 1; }"
USES_KIT = 'int kit(int); int main() { printf("%d\\n", kit(1)); }'
ROOT = "__attribute__((objc_root_class)) @interface Root { Class isa; } @end\n"


def refusal(app, *names, **options):
    before = snapshot(app.path)
    with pytest.raises(RewriteError) as caught:
        machorewrite.lazy(app.path, names, **options)
    assert snapshot(app.path) == before
    return str(caught.value)


def warnings(path, *names):
    return "\n".join(machorewrite.lazy(path, names, dry_run=True)["warnings"])


def outcomes(result):
    slices = [(image["path"].rpartition("/")[2], piece) for image in result["images"] for piece in image["slices"]]
    return {
        (image, each["name"].rpartition("/")[2]): each["outcome"] for image, p in slices for each in p.get("lazy", ())
    }


def states(path, **options):
    libraries = machorewrite.inspect(path, **options)["launches"][0]["libraries"]
    return {each["name"].rpartition("/")[2]: each for each in libraries}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The app links Core, Kit, Maps and Spare. Core and Maps link Kit, Kit links Maps back, and a plug-in links Kit."""
    app = App(tmp_path_factory.mktemp("lazy"))
    maps = app.framework("Maps", "int scale(void) { return 0; }")
    kit = app.framework("Kit", "int scale(void); int kit(int x) { return x + scale(); }", "-upward_library", maps)
    app.framework("Maps", "int kit(int); int scale(void) { return 10; } int maps(int x) { return 2 * kit(x); }", kit)
    core = app.framework("Core", "int kit(int); int core(int x) { return x ? kit(x) : -1; }", kit)
    spare = app.framework("Spare", "int spare;")
    app.main(
        """int kit(int), core(int), maps(int);
        NOINLINE void screen(void) { printf("%d ", core(1)); printf("%d ", kit(2)); printf("%d\\n", maps(3)); }
        int main(int count, char **_) { printf("%d\\n", core(0)); if (count > 1) screen(); }""",
        core,
        kit,
        maps,
        spare,
    )
    app.plug_in("Widget", USES_KIT, kit)
    return app.path


@pytest.fixture
def copy(built, tmp_path):
    return Path(shutil.copytree(built, tmp_path / "App.app"))


def framework(path, name):
    return path / f"Frameworks/{name}.framework/{name}"


def test_frameworks_that_link_each_other_run_the_same(built, copy):
    result = machorewrite.lazy(copy, ["Kit", "Maps", "Spare"], verify=True)
    assert outcomes(result) == {("App", "Kit"): "lazy", ("App", "Maps"): "lazy", ("App", "Spare"): "dropped",
                                ("Core", "Kit"): "lazy"}  # fmt: skip
    assert not result["warnings"] and checked_seals(copy)
    assert linked(copy / "App") == ["Core"] and not linked(framework(copy, "Core"))
    assert at_launch(copy) == ["App", "Core"]
    assert linked(framework(copy, "Maps")) == linked(copy / "PlugIns/Widget.appex/Widget") == ["Kit"]
    for arguments, printed in (([], "-1\n"), (["screen"], "-1\n11 12 26\n")):
        old, (core, *later) = (
            [framework(at, name) for name in ("Core", "Kit", "Maps", "Spare")] for at in (built, copy)
        )
        assert loader.run(built / "App", libraries=old, arguments=arguments).stdout == printed
        run = loader.run(copy / "App", libraries=[core], on_demand=later, arguments=arguments)
        assert run.stdout == printed
        assert [run.loads.get(name) for name in ("Kit", "Maps", "Spare")] == [
            *["later" if arguments else None] * 2,
            None,
        ]
    again = machorewrite.lazy(copy, ["Kit", "Maps", "Spare"], strict=True)
    assert not again["changed"] and set(outcomes(again).values()) == {"already"}
    assert {name: each["state"] for name, each in states(copy).items()} == {
        "Core": "able",
        "Kit": "lazy",
        "Maps": "lazy",
    }


def test_every_image_that_stays_gives_up_its_link(copy):
    assert {image for image, _ in outcomes(machorewrite.lazy(copy, "Kit"))} == {"App", "Core", "Maps"}
    assert at_launch(copy) == ["App", "Core", "Maps", "Spare"]


def test_a_plug_in_is_edited_when_it_is_asked_for(built):
    assert outcomes(machorewrite.lazy(built, "Kit", images=["Widget"], dry_run=True)) == {("Widget", "Kit"): "lazy"}
    everywhere = outcomes(machorewrite.lazy(built, "Kit", all_images=True, dry_run=True))
    assert {image for image, _ in everywhere} == {"App", "Core", "Maps", "Widget"}


def test_a_lone_binary_is_told_who_still_loads_the_library(built):
    assert "Kit still loads at launch, through Frameworks/Core.framework/Core" in warnings(built / "App", "Kit")
    assert states(built / "App")["Kit"]["blockers"][0]["code"] == "other-link"


@pytest.mark.parametrize("name", ["Spare", "Spare.framework", "Spare.framework/Spare", install_name("Spare")])
def test_names(built, name):
    assert "Spare is unused, and no longer loads" in cli(f"lazy {built} {name} --dry-run").output


def test_wrong_names(built):
    assert "Did you mean Spare?" in cli(f"lazy {built} spar", 1).output
    assert "Choose from: Core, Kit, Maps, Spare." in cli(f"lazy {built} Zoo", 1).output
    assert "must be running before any other code" in cli(f"lazy {built} libSystem", 1).output
    assert "at least one LIBRARY" in cli(f"lazy {built}", 2).output


def test_an_ambiguous_name(tmp_path):
    app = App(tmp_path)
    other = link(tmp_path / "Kit", {"other.c": "int other;"}, link_flags=["-dylib", "-install_name", "/opt/Kit"])
    app.main(USES_KIT, app.framework("Kit", KIT), other)
    assert f"Kit may mean {install_name('Kit')} or /opt/Kit" in refusal(app, "Kit")
    assert "Kit is not at hand, so these went unchecked" in warnings(app.path, "/opt/Kit")


def test_slices_that_differ(tmp_path):
    arm, intel = App(tmp_path / "arm"), App(tmp_path / "intel", arch="x86_64")
    thin = arm.main(USES_KIT, arm.framework("Kit", KIT)), intel.main("int main() {}")
    run_tool(apple("lipo"), "-create", *thin, "-output", fat := arm.path / "fat")
    slices = machorewrite.lazy(fat, "Kit")["images"][0]["slices"]
    assert {piece["arch"]: piece["lazy"][0]["outcome"] for piece in slices} == {"arm64": "lazy", "x86_64": "absent"}
    assert "links no library called Kit" in cli(f"lazy {fat} Kit --arch x86_64", 1).output


@pytest.mark.parametrize("line", ["lazy Kit Maps", "apply --lazy Kit --lazy Maps", "apply --config lazy.toml"])
def test_xcode_gives_the_bundle(copy, monkeypatch, line):
    monkeypatch.chdir(copy.parent)
    Path("Kit").mkdir()
    Path("lazy.toml").write_text('lazy = ["Kit", "Maps"]\n')
    for name, value in {
        "TARGET_BUILD_DIR": copy.parent,
        "WRAPPER_NAME": "App.app",
        "EXECUTABLE_PATH": "App.app/App",
    }.items():
        monkeypatch.setenv(name, str(value))
    cli(line)
    assert linked(copy / "App") == ["Core", "Spare"] and not linked(framework(copy, "Core"))


def test_a_link_passes_over_what_it_does_not_link(built, tmp_path):
    (tmp_path / "main.c").write_text("int kit(int); int main() { return kit(1); }")
    (config := tmp_path / "link.toml").write_text('lazy = ["Kit", "Photos"]\n')
    inputs = compiled(tmp_path / "main.c", tmp_path / "main.o"), framework(built, "Kit"), STUB
    done = call(launcher(tmp_path), "-arch", "arm64", "-platform_version", "macos", "12", "12", *inputs, "-o",
                tmp_path / "out", FLAG, config, MACHOREWRITE_LD=real("lld"))  # fmt: skip
    assert "does not link Photos" in done.stderr and not linked(tmp_path / "out")


def test_one_refusal_names_the_blockers_of_every_image(tmp_path):
    app, names = App(tmp_path), [f"v{number}" for number in range(9)]
    kit = app.framework("Kit", f"int {', '.join(names)}, w;")
    core = app.framework("Core", "extern int w; int *in_core = &w;", kit)
    app.main(f"extern int {', '.join(names)}; int *table[] = {{&{', &'.join(names)}}}; int main() {{}}", core, kit)
    text = refusal(app, "Kit")
    assert all(part in text for part in ("_v0", "_v5 and 3 more", "Core.framework/Core: static data points to _w"))
    assert {each["symbol"] for each in states(app.path)["Kit"]["blockers"]} == {f"_{name}" for name in (*names, "w")}
    assert "Kit: blocked by pointer: _v0, _v1 and 8 more" in cli(f"inspect {app.path}").output


def test_dropping_a_library_that_is_not_at_hand_can_be_repeated(tmp_path):
    app = App(tmp_path)
    main = app.main("int main() {}", spare := app.framework("Spare", "int spare;"))
    spare.unlink()
    assert machorewrite.lazy(main, "Spare", verify=True)["changed"] and not machorewrite.lazy(main, "Spare")["changed"]


def test_the_library_tells_what_only_looks_like_a_variable_or_a_function(tmp_path):
    app, table = App(tmp_path), '__asm__(".text\\n.globl _table\\n_table: .quad 1");'
    kit = app.framework("Kit", f"int own; int f(void) {{ return 1; }} {table}")
    app.main("extern int own, table; int f(void); void *both[] = {&table, f}; int main() { return own; }", kit)
    app.framework("Kit", f"_Thread_local int own; int f(void) {{ return 1; }} {table}", "-U", "__tlv_bootstrap")
    text = refusal(app, "Kit")
    assert "_own is a thread-local" in text and "points to _table" in text and "_f" not in text


def test_an_rpath_that_only_an_image_in_between_has(tmp_path):
    app = App(tmp_path)
    kit = app.framework("Kit", KIT, at="Private")
    inner = app.framework("Inner", "int kit(int); int inner(void) { return kit(1); }", kit)
    outer = app.framework("Outer", "int outer;", inner, "-rpath", "@executable_path/Private")
    app.main("int main() {}", outer)
    assert "Inner: dyld would no longer find Private/Kit.framework/Kit" in refusal(app, "Kit")
    assert machorewrite.lazy(app.path, "Outer", dry_run=True)["changed"]
    # Inner now finds Kit only because Outer has loaded it.
    app.main("int main() {}", app.framework("Outer", "int outer;", kit, "-rpath", "@executable_path/Private"), inner)
    for name in ("Outer", "Kit"):
        assert "Inner: dyld would no longer find" in refusal(app, name)


def test_a_flat_lookup_of_what_the_library_brought_in(tmp_path):
    app = App(tmp_path)
    kit = app.framework("Kit", KIT, app.framework("Base", "int base = 1;"))
    core = app.framework("Core", "extern int base; int core(void) { return base; }", "-U", "_base")
    app.main(USES_KIT, kit, core)
    assert "flat lookup of _base finds it in Base, and would no longer" in refusal(app, "Kit")
    assert machorewrite.lazy(app.path, "Core", dry_run=True)["changed"]
    shutil.rmtree(app.path / "Frameworks/Base.framework")
    assert f"Kit loads {install_name('Base')}, not at hand" in warnings(app.path, "Kit")
    assert "Base loads at launch and is not at hand, so whether it relies on Core" in warnings(app.path, "Core")
    shutil.rmtree(kit.parent)
    assert "whether it answers the flat lookups of _base" in warnings(app.path, "Kit")


@pytest.mark.parametrize("form", build.FORMS)
def test_a_weak_definition_that_the_library_overrides(tmp_path, form):
    app, weak = App(tmp_path, form=form), "__attribute__((weak)) int owner = 1;"
    kit = app.framework("Kit", KIT + weak.replace("owner", "shared") + "int owner = 2;")
    app.main(weak + "int kit(int); int main() { return kit(owner); }", kit)
    assert "weak lookup of _owner finds it in Kit, and would find it in App" in refusal(app, "Kit")
    app.framework("Kit", KIT + weak)
    assert machorewrite.lazy(app.path, "Kit", dry_run=True)["changed"]


def test_a_library_that_replaces_operator_new(tmp_path):
    app = App(tmp_path)
    source = "__attribute__((weak)) void *operator new(unsigned long) { static char room[8]; return room; }"
    app.main("int main() {}", app.framework("Kit", source, suffix="cpp"))
    assert "weak lookup of __Znwm" in refusal(app, "Kit")


def test_categories_and_what_else_ran_unasked(tmp_path):
    app, category = App(tmp_path), "@interface Root (Fancy) - (int)sparkle; @end\n"
    core = app.framework("Core", ROOT + "@implementation Root @end", suffix="m")
    base = app.framework("Base", '__attribute__((constructor)) void start(void) { puts("base"); }')
    source = """@implementation Root (Fancy) - (int)sparkle { return 1; } @end
        @interface Panel : Root @end
        @implementation Panel + (void)load { puts("panel"); } @end
        __attribute__((used, section("__TEXT,__swift5_proto"))) static const int conformances[2];
        static int quiet(const char *text) { return 0; }
        __attribute__((used, section("__DATA,__interpose"))) static void *pair[] = {quiet, puts};"""
    kit = app.framework("Kit", ROOT + category + source, core, base, suffix="m")
    app.main(ROOT + category + "int main(int n, char **v) { return [(Root *)v sparkle]; }", core, kit, suffix="m")
    assert "It sends sparkle, which only the category Root(Fancy) of Kit defines" in refusal(app, "Kit")

    app.main('int main() { puts("Panel"); }', core, kit)
    text = warnings(app.path, "Kit")
    for part in (
        "run +[Panel load]",
        "attach Root(Fancy)",
        "2 Swift conformances",
        "interpose",
        "register Panel, which",
    ):
        assert part in text
    assert "Base, which Kit loads, no longer does this at launch: run 1 initializer" in text
    assert "--strict refuses" in refusal(app, "Kit", strict=True)


def test_a_plug_in_that_shares_an_edited_framework_is_checked(tmp_path):
    app = App(tmp_path)
    kit = app.framework("Kit", KIT + "int hidden = 1;")
    core = app.framework("Core", "int kit(int); int core(void) { return kit(1); }", kit)
    app.main("int main() {}", core)
    app.plug_in("Widget", "extern int hidden; int main() { return hidden; }", core, "-U", "_hidden")
    assert "Widget: The flat lookup of _hidden" in refusal(app, "Kit")


def test_a_library_that_the_same_run_links(built):
    line = f"apply {built} --image Widget --rebind _kit=_core --from {install_name('Core')} --lazy Core --dry-run"
    assert "Make it lazy in a second run" in cli(line, 1).output


def test_a_relative_install_name(tmp_path):
    kit = link(tmp_path / "libkit.dylib", {"kit.c": KIT}, link_flags=["-dylib", "-install_name", "libkit.dylib"])
    tool = link(tmp_path / "tool", {"main.c": "int kit(int); int main() { return kit(1); }"}, link_flags=[kit])
    assert "is a relative path" in warnings(tool, "libkit")


@pytest.mark.parametrize(("version", "outcome"), [("14.0", "lazy"), ("15.0", "delayed")])
def test_a_system_framework(tmp_path, monkeypatch, version, outcome):
    monkeypatch.setattr(build, "MINIMUM_OS", version)
    name = "/System/Library/Frameworks/MapKit.framework/Versions/A/MapKit"
    kit = link(tmp_path / "MapKit", {"kit.c": KIT}, linker="lld", link_flags=["-dylib", "-install_name", name])
    tool = link(
        tmp_path / "tool", {"main.c": "int kit(int); int main() { return kit(1); }"}, linker="lld", link_flags=[kit]
    )
    assert ("delay-init" in cli(f"lazy {tool} MapKit").output) == (outcome == "delayed")
    assert linked(tool) == ["MapKit"] * (outcome == "delayed")
    assert states(tool)["MapKit"]["state"] == "lazy" and not machorewrite.lazy(tool, "MapKit")["changed"]


def test_inspect_says_what_could_wait(built, copy, tmp_path):
    assert {name: (each["state"], each["used_at_launch"]) for name, each in states(built).items()} == {
        "Core": ("able", None), "Kit": ("able", None), "Maps": ("able", None), "Spare": ("unused", False),
    }  # fmt: skip
    (orders := tmp_path / "orders").mkdir()
    (orders / "App.order").write_text("_main\n")
    (orders / "Kit.order").write_text("_kit\n")
    found = states(built, order=orders)
    assert [found[name]["used_at_launch"] for name in ("Core", "Kit", "Maps")] == [True, None, True]
    (orders / "Kit.order").unlink()

    page = tmp_path / "page.html"
    report = json.loads(cli(f"inspect {copy} --order {orders} --html {page} --json").stdout)
    (command,) = [step["command"] for step in report["launches"][0]["next_steps"] if step["kind"] == "lazy"]
    assert command.endswith("App.app Kit Maps Spare") and "can be lazy, but startup code uses it" in page.read_text()
    cli(command.removeprefix("machorewrite "))
    assert at_launch(copy) == ["App", "Core"]


@pytest.mark.parametrize("arch", build.ARCHITECTURES)
def test_a_trace_tells_whether_launch_uses_a_library(tmp_path, arch):
    app = App(tmp_path, arch=arch)
    kit = app.framework("Kit", KIT)
    main = app.main("int kit(int); NOINLINE int screen(void) { return kit(1) * 2; }"
                    "int main(int count, char **_) { return count > 1 ? screen() - 4 : 0; }", kit)  # fmt: skip
    machorewrite.instrument(main, output=tmp_path / "traced")
    for arguments in ([], ["screen"]):
        _, trace = run_traced(tmp_path / "traced", libraries=[kit], arguments=arguments)
        assert states(app.path, traces=[trace.parent])["Kit"]["used_at_launch"] is bool(arguments)
