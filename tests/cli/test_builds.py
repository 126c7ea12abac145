"""machorewrite.toml, and the recipes and examples in the docs."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import loader
import machorewrite
from command_line import cli
from corpus import build
from harness import LAUNCH, LAUNCH_ORDER, checked_signature, image_of, link, need, run_tool, uuid_of, write_order
from harness.bundles import checked_seals, flat, put, snapshot
from harness.commands import DOCS, example, shell
from machorewrite.cli.group import commands

CONFIG = Path("machorewrite.toml")
KIT = "App.app/Frameworks/Kit.framework/Kit"
SCATTERED = 6


@pytest.fixture(autouse=True)
def project(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """App, app.order, and App.app with a framework. All three binaries are the launch program, so they can be run."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(LAUNCH_ORDER, "app.order")
    shutil.copy(LAUNCH.path, "App")
    flat(flat(tmp_path / "App.app") / "Frameworks/Kit.framework")


def behaviour(path: str | Path) -> tuple[int, list[str]]:
    """How many pages the order file's functions start on, and which tasks run."""
    result, symbols = loader.run(path), loader.Image(path).symbols
    calls = set(result.calls) - {symbols["_task_one"], symbols["_task_two"]}
    return len({address // loader.PAGE_SIZE for address in calls}), re.findall(r"task (one|two)", result.stdout)


def test_the_config_in_the_docs() -> None:
    CONFIG.write_text(example("builds.md", "toml").replace("_warm_caches", "_task_one"))
    for name in ("app", "kit"):
        put(Path(f"orders/{name}.order"), LAUNCH_ORDER.read_bytes())
    Path("build").mkdir()
    shutil.move("App.app", "build/App.app")
    cli("apply")
    assert (behaviour("build/App.app/App"), behaviour(f"build/{KIT}")) == ((1, ["one"]), (1, []))
    assert image_of(Path("build", KIT)).chained_fixups
    assert len(checked_seals(Path("build/App.app"))) == 2
    assert "Nothing to change" in cli("apply").stdout


@pytest.mark.parametrize(
    ("flags", "app", "kit"),
    [
        ("", (1, ["one"]), (SCATTERED, ["two"])),
        ("--task _task_two", (1, ["two"]), (SCATTERED, ["two"])),
        ("--image Kit", (SCATTERED, []), (SCATTERED, ["two"])),
        ("--image Kit --order app.order", (SCATTERED, []), (1, ["two"])),
    ],
)
def test_each_image_gets_its_own_passes(flags: str, app: object, kit: object) -> None:
    CONFIG.write_text('binary = "App.app"\norder = "app.order"\n'
                      '[image.App]\ntasks = ["_task_one"]\n[image."Kit.framework"]\ntasks = "_task_two"\n')  # fmt: skip
    cli(f"apply {flags}")
    assert (behaviour("App.app/App"), behaviour(KIT)) == (app, kit)


def test_flags_override_keys_and_defaults_do_not() -> None:
    CONFIG.write_text('binary = "App"\noutput = "first"\nto = "chained"\ntasks = ["_task_one"]\nsign = false\n')
    assert "signed" not in cli("apply").stdout
    cli("apply --to opcodes --task _task_two -o second")
    assert [(behaviour(name)[1], bool(loader.Image(name).chained_fixups)) for name in ("first", "second", "App")] == [
        (["one"], True),
        (["two"], False),
        ([], False),
    ]


def test_a_command_with_its_own_binary_and_passes_ignores_the_config() -> None:
    CONFIG.write_text('tasks = ["_task_one"]\n')
    cli("apply App --order app.order")
    assert behaviour("App") == (1, [])
    cli("apply App")
    assert behaviour("App")[1] == ["one"]


def test_other_commands_take_only_the_binary() -> None:
    CONFIG.write_text('binary = "App"\ntasks = ["_task_one"]\n')
    cli("reorder --order app.order")
    assert behaviour("App") == (1, [])
    assert cli("inspect").stdout.startswith("App (arm64)")


def test_paths_count_from_the_config(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HOME", str(tmp_path))
    put(Path("my settings/café.toml"), b'binary = "../App"\norder = "~/app.order"\noutput = "out"\nhtml = "page.html"')
    cli("apply --config 'my settings/café.toml'")
    assert behaviour("my settings/out") == (1, [])
    assert Path("my settings/page.html").exists()


@pytest.mark.parametrize(("start", "newline"), [("\ufeff", "\n"), ("", "\r\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_files_as_editors_save_them(start: str, newline: str) -> None:
    CONFIG.write_bytes((start + newline.join(["# Café", '\tbinary = "App"  ', "", "order = 'app.order' # x"])).encode())
    cli("apply")
    assert behaviour("App") == (1, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('oder = "app.order"', "unknown key oder. Did you mean order?"),
        ('min-os = "15.0"', "Did you mean min_os?"),
        ('[images.Kit]\norder = "app.order"', "Did you mean image?"),
        ('[image.Kit]\ntask = ["_main"]', "image.Kit: unknown key task. Did you mean tasks?"),
        ('[image.Kit]\nto = "chained"', "applies to the whole run"),
        ('[image.Kit.framework]\norder = "app.order"', 'Write [image."Kit.framework"]'),
        ('[image.Absent]\norder = "app.order"', "no image Absent. Choose from: App, Kit"),
        ('[image.Kit]\n[image."Kit.framework"]', "two [image.…] tables"),
        ('[image.Kit]\norder = "absent"', "image.Kit: cannot read"),
        ("version = 2", "Upgrade machorewrite"),
        ("min_os = 15.0", "min_os must be text in quotes"),
        ('sign = "no"', "true or false"),
        ('order = ""', "is not a path"),
        ('order = "app.order"\nmax_pages = -1', "cannot be -1"),
        ('order = "app.order"\nmin_match = 900', "from 0 to 100"),
        ("order = \u201capp.order\u201d", "not valid TOML"),
        ('order = "app.order"\nhtml = "machorewrite.toml"', "would change the input"),
    ],
)
def test_mistakes_in_the_config(text: str, message: str, tmp_path: Path) -> None:
    CONFIG.write_text(f'binary = "App.app"\n{text}\n', "utf-8")
    before = snapshot(tmp_path)
    assert message in cli("apply", status=1).stderr
    assert snapshot(tmp_path) == before


def test_utf_16_and_no_binary() -> None:
    assert "Give BINARY" in cli("apply", status=2).stderr
    CONFIG.write_text('binary = "App"', "utf-16")
    assert "Save it as UTF-8" in cli("apply", status=1).stderr


@pytest.fixture(scope="module")
def linked(tmp_path_factory: pytest.TempPathFactory) -> Path:
    source = (build.SOURCES / "launch.c").read_text()
    return link(tmp_path_factory.mktemp("linked") / "App", {"launch.c": source}, compile_flags=["-g"])


@pytest.fixture
def xcode(linked: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> tuple[Path, Path]:
    """A Release build's settings, with its binary and its dSYM's DWARF file."""
    products = tmp_path / "Build Products"
    binary = flat(products / "My App.app") / "My App"
    shutil.copy(linked, binary)
    run_tool("dsymutil-19", binary, "-o", products / "My App.app.dSYM")
    settings = {
        "CONFIGURATION": "Release", "SRCROOT": tmp_path, "TARGET_BUILD_DIR": products, "WRAPPER_NAME": "My App.app",
        "EXECUTABLE_PATH": "My App.app/My App", "DEBUG_INFORMATION_FORMAT": "dwarf-with-dsym",
        "DWARF_DSYM_FOLDER_PATH": products, "DWARF_DSYM_FILE_NAME": "My App.app.dSYM",
    }  # fmt: skip
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    return binary, products / "My App.app.dSYM/Contents/Resources/DWARF/My App"


def test_the_xcode_recipe(xcode: tuple[Path, Path], tmp_path: Path) -> None:
    (binary, dwarf), script = xcode, example("builds.md", "sh")
    linked = uuid_of(binary)
    assert shell(script, tmp_path).stderr == ""
    assert behaviour(binary) == (1, [])
    assert uuid_of(dwarf) == uuid_of(binary) != linked
    address = hex(image_of(binary).symbols["_feed_layout"])
    assert run_tool("llvm-symbolizer-19", f"--obj={dwarf}", "--no-inlines", address).startswith("feed_layout\n")
    before = snapshot(tmp_path)
    shell(script, tmp_path)
    assert snapshot(tmp_path) == before


def test_xcode_keeps_the_dsym_of_a_binary_that_is_only_copied(xcode: tuple[Path, Path]) -> None:
    binary, dwarf = xcode
    cli("reorder --order app.order -o copy")
    assert uuid_of(dwarf) == uuid_of(binary) != uuid_of(Path("copy"))


def test_xcode_finds_the_config_and_the_bundle(xcode: tuple[Path, Path], monkeypatch: pytest.MonkeyPatch) -> None:
    binary, dwarf = xcode
    kit = flat(binary.parent / "Frameworks/Kit.framework") / "Kit"
    CONFIG.write_text('order = "app.order"\n[image.Kit]\ntasks = ["_task_one"]\n')
    monkeypatch.chdir(binary.parents[1])
    cli("apply")
    assert (behaviour(binary), behaviour(kit)) == ((1, []), (SCATTERED, ["one"]))
    assert uuid_of(dwarf) == uuid_of(binary)


def test_xcode_gets_messages_of_one_line(xcode: tuple[Path, Path], monkeypatch: pytest.MonkeyPatch) -> None:
    xcode[1].unlink()
    monkeypatch.setenv("DEBUG_INFORMATION_FORMAT", "dwarf")
    assert re.fullmatch("error: .*lazy imports.*\n", cli("convert --to chained --strict", status=1).stderr)
    assert re.fullmatch("error: .*--order.*\n", cli("reorder", status=2).stderr)
    assert re.fullmatch("warning: .*dSYM.*\n", cli("reorder --order app.order").stderr)


def test_the_cmake_recipe(tmp_path: Path) -> None:
    need("cmake", "make", build.COMPILER, build.LINKERS["lld"], "llvm-install-name-tool-19")
    Path("CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        set(CMAKE_SYSTEM_NAME Darwin)
        set(CMAKE_C_COMPILER {build.COMPILER})
        set(CMAKE_C_COMPILER_TARGET arm64-apple-macos12)
        set(CMAKE_C_COMPILER_FORCED ON)
        set(CMAKE_INSTALL_NAME_TOOL llvm-install-name-tool-19)
        project(example C)
        add_executable(app "{build.SOURCES}/launch.c")
        target_compile_options(app PRIVATE -O2 -nostdinc)
        target_link_libraries(app -fuse-ld=lld -nostdlib "{build.SOURCES}/stubs/libSystem.tbd")
        {example("builds.md", "cmake")}""")
    shell("cmake -B 'my build' -G 'Unix Makefiles' && cmake --build 'my build'", tmp_path)
    program = tmp_path / "my build/app"
    assert (behaviour(program), loader.run(program).stdout) == ((1, []), LAUNCH.expected_output)
    assert checked_signature(program.read_bytes())

    later = program.stat().st_mtime + 2
    os.utime(write_order(tmp_path, ["_task_two", "_main"]), (later, later))
    shell("cmake --build 'my build'", tmp_path)
    symbols, starts = image_of(program).symbols, image_of(program).function_starts
    assert starts[starts.index(symbols["_task_two"]) + 1] == symbols["_main"]


@pytest.mark.skipif(sys.platform == "darwin", reason="the bash of macOS is too old for completion")
def test_completion_in_bash(tmp_path: Path) -> None:
    line = re.search(r"`(eval [^`]*bash_source[^`]*)`", (DOCS / "builds.md").read_text("utf-8"))[1]
    script = f"""{line}
        offer() {{
            COMP_WORDS=(machorewrite "$@") COMP_CWORD=$# COMPREPLY=()
            $(complete -p machorewrite | sed 's/.*-F //') && echo "${{COMPREPLY[*]}}"
        }}
        offer reo; offer inspect --max; offer convert App --to ''"""
    assert shell(script, tmp_path).stdout.splitlines() == ["reorder", "--max-pages", "chained opcodes"]


@pytest.mark.parametrize("name", commands.commands)
def test_help_has_an_example_that_parses(name: str) -> None:
    examples = re.findall(rf"^ +machorewrite {name}\b([^>\n]*)", cli(f"{name} --help").stdout, re.MULTILINE)
    assert examples
    for arguments in examples:
        commands.get_command(None, name).make_context(name, shlex.split(arguments))


def test_the_overview_lists_every_command_and_option() -> None:
    names = {name.replace("_", "-") for name in machorewrite.__all__ if name.islower()} - {"check-signature"}
    listed = re.findall(r"^  ([-a-z, ]+?)  +[A-Z]", cli("--help").stdout, re.MULTILINE)
    assert listed == ["--version", "-h, --help", *sorted(names)]
    assert "No such command 'reoder'" in cli("reoder", 2).stderr


def test_the_api_example(capsys: pytest.CaptureFixture[str]) -> None:
    exec(example("api.md", "python"), {})
    assert capsys.readouterr() == (f"{behaviour('App')[0]} -> {behaviour('App.fast')[0]}\n", "")


def test_the_api_page_names_everything_public() -> None:
    assert set(machorewrite.__all__) <= set(re.findall(r"`(\w+)[`(]", (DOCS / "api.md").read_text("utf-8")))
