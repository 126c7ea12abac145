"""Real links through `machorewrite-ld`."""

import re
import shutil
from pathlib import Path

import pytest

import loader
from corpus import build
from harness import LAUNCH, LAUNCH_ORDER, checked_signature, command_offset, image_of, run_tool, uuid_of
from harness.signatures import LC_CODE_SIGNATURE
from machorewrite import RewriteError
from machorewrite.inputs.config import Config
from machorewrite.linker.arguments import Arguments
from machorewrite.linker.link_map import followed
from machorewrite.linker.settings import settings_for
from reordering import CPUS, each_cpu, each_linker
from symbolication import frames
from wrapper import FLAG, STUB, call, compiled, dependencies, driver, launcher, real, script

CONFIG = Path("my.toml")
PLATFORM = ["-platform_version", "macos", "12.0", "12.0"]
LINKER_SIGNED = 0x20002


@pytest.fixture(scope="module")
def tools(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = launcher(tmp_path_factory.mktemp("tools")).parent
    for arch in CPUS:
        compiled(build.SOURCES / "launch.c", folder / f"{arch}.o", arch)
    return folder


@pytest.fixture(autouse=True)
def project(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    shutil.copy(LAUNCH_ORDER, "app.order")
    CONFIG.write_text('order = "app.order"\n')


def link(tools: Path, *flags: str | Path, linker: str = "ld64", arch: str = "arm64", status: int = 0) -> str:
    """Returns the messages."""
    inputs = ["-arch", arch, *PLATFORM, tools / f"{arch}.o", STUB]
    return call(tools / "machorewrite-ld", "-Z", *inputs, *flags, status=status, MACHOREWRITE_LD=real(linker)).stderr


def is_reordered(path: str | Path) -> bool:
    result = loader.run(path)
    assert (result.status, result.stdout) == (0, LAUNCH.expected_output)
    return max(result.calls) - min(result.calls) < loader.PAGE_SIZE


@each_linker
@each_cpu
def test_clang_links_a_reordered_program_that_dsymutil_describes(linker: str, arch: str, tools: Path) -> None:
    command = [*driver(tools / "machorewrite-ld", arch), tools / f"{arch}.o"]
    plain = call(*command, "-o", "plain", MACHOREWRITE_LD=real(linker))
    done = call(*command, "-o", "App", "-Xlinker", FLAG, "-Xlinker", CONFIG, MACHOREWRITE_LD=real(linker))
    assert done.stderr == plain.stderr
    assert (is_reordered("plain"), is_reordered("App")) == (False, True)
    answers = []
    for name in ("plain", "App"):
        run_tool("dsymutil-19", name, "-o", f"{name}.dSYM")
        image = image_of(Path(name))
        symbols, starts = image.symbols, set(image.function_starts)
        functions = [symbol for symbol in sorted(symbols) if symbols[symbol] in starts]
        answers.append(frames(Path(f"{name}.dSYM"), arch, [symbols[each] + by for each in functions for by in (0, 4)]))
    assert answers[0] == answers[1]
    assert {"feed_layout", "main"} < {answer[-1][0] for answer in answers[1] if answer[-1][2]}
    assert uuid_of(Path("App.dSYM/Contents/Resources/DWARF/App")) == uuid_of(Path("App")) != uuid_of(Path("plain"))


@each_linker
def test_the_linkers_signature_is_kept(linker: str, tools: Path) -> None:
    CONFIG.write_text('order = "app.order"\nsign = false\n')
    link(tools, FLAG, CONFIG, "-o", "App", linker=linker)
    (directory,) = checked_signature(Path("App").read_bytes()).directories
    assert (directory.flags, directory.identifier) == (LINKER_SIGNED, "App")
    CONFIG.write_text('order = "app.order"\nsign = true\n')
    for arch, flags in [("arm64", ["-no_adhoc_codesign"]), ("x86_64", [])]:
        link(tools, FLAG, CONFIG, *flags, linker=linker, arch=arch)
        assert is_reordered("a.out") and not command_offset(Path("a.out").read_bytes(), LC_CODE_SIGNATURE)


@each_linker
def test_the_flag_in_a_nested_response_file(linker: str, tools: Path) -> None:
    Path("outer").write_text("-rpath @loader_path/x '@middle'")
    Path("middle").write_text(f"{FLAG} @inner")
    Path("inner").write_text(f"'{CONFIG}'\n-o " + r"""it\'s' a '"\"b\\" """)
    assert link(tools, "@outer", linker=linker) == ""
    assert is_reordered("it's a \"b\\")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('order = "absent"', "cannot read absent"),
        ('oder = "app.order"', "Did you mean order?"),
        ('order = "app.order"\nmax_pages = 0', "over the limit"),
        ("max_pages = 4", "does nothing without"),
        ('order = "app.order"\nstrict = true\nhtml = "page.html"', "refuses 1 warning"),
    ],
)
def test_a_failed_rewrite_leaves_no_output(text: str, message: str, tools: Path, tmp_path: Path) -> None:
    CONFIG.write_text(text)
    errors = link(tools, FLAG, CONFIG, "-o", "App", "-map", "App.map", status=1)
    assert re.fullmatch("error: .*\n", errors) and message in errors
    assert {path.name for path in tmp_path.iterdir()} == {"app.order", CONFIG.name}


def test_keys_that_a_link_has_no_use_for(tools: Path, tmp_path: Path) -> None:
    keys = ["binary", "output", "dsym", "dsym_output", "maps"]
    CONFIG.write_text('order = "app.order"\nstrict = true\nverify = true\n' + "".join(f'{k} = "{k}"\n' for k in keys))
    assert link(tools, FLAG, CONFIG) == ""
    assert is_reordered("a.out")
    keys = ["html", "address_map", "identifier", "entitlements"]
    CONFIG.write_text('order = "app.order"\n' + "".join(f'{key} = "{key}"\n' for key in keys))
    assert re.findall(r"(?m)^warning: my.toml: (\w+) is ignored", link(tools, FLAG, CONFIG)) == keys
    assert {path.name for path in tmp_path.iterdir()} == {"app.order", CONFIG.name, "a.out"}


def test_a_thin_file_takes_its_images_table_and_the_chosen_archs(tools: Path) -> None:
    CONFIG.write_text('archs = ["arm64"]\ntasks = ["_absent"]\n[image.App]\norder = "app.order"\n')
    for arch in CPUS:
        link(tools, FLAG, CONFIG, "-o", f"thin-{arch}.out", "-arch_multiple", "-final_output", "out/App", arch=arch)
        assert is_reordered(f"thin-{arch}.out") == (arch == "arm64")


@pytest.mark.parametrize(
    ("line", "tables", "chosen"),
    [
        ("-o Kit", "Other Kit", "Kit"),
        ("-o Kit", "Other", "top"),
        ("-o Kit/App", "Kit", "top"),
        ("-o libfoo.dylib", "libfoo", "libfoo"),
        ("-o x -install_name @rpath/libfoo.dylib", "libfoo.dylib", "libfoo.dylib"),
        ("-o Binary/Kit -install_name @rpath/Kit.framework/Versions/A/Kit", "Kit.app Kit.framework", "Kit.framework"),
        ("-o Kit.app/Kit", "Kit.framework", "top"),
        ("-o Binary/Widget", "Widget.appex", "Widget.appex"),
        ("-o Kit.framework/Kit", "Frameworks/Kit.framework", "Frameworks/Kit.framework"),
        ("-o a/tool", "a/tool b/tool", "a/tool"),
        ("-o Kit.framework/Kit", "Kit Kit.framework", None),
    ],
)
def test_which_table_applies(line: str, tables: str, chosen: str | None) -> None:
    by_image = {name: {"order": name} for name in tables.split()}
    config, paths = Config(None, {"order": "top"}, by_image, ["order"]), Arguments(line.split()).image_paths
    if chosen:
        assert settings_for(config, paths) == {"order": chosen}
    else:
        with pytest.raises(RewriteError, match="both name Kit"):
            settings_for(config, paths)


@each_linker
def test_every_file_read_is_a_dependency(linker: str, tools: Path, tmp_path: Path) -> None:
    CONFIG.write_text('order = "app.order"\npin = "pins"\ntask_file = "tasks.toml"\n[image.Kit]\norder = "kit.order"')
    Path("pins").write_text("_task_two")
    Path("tasks.toml").write_text('[[task]]\nsymbol = "_task_one"')
    link(tools, FLAG, CONFIG, "-dependency_info", "info.dat", linker=linker)
    ours = {tmp_path / name for name in (CONFIG, "app.order", "pins", "tasks.toml")}
    assert set(dependencies(Path("info.dat"))) == {tools / "arm64.o", STUB, *ours}


@each_linker
@pytest.mark.parametrize(
    "text",
    ['order = "app.order"', 'to = "chained"\ntasks = ["_task_one"]',
     f'order = "app.order"\ntasks = ["_puts"]\nlibrary = "/{"long" * 5000}"'],
    ids=["reorder", "no move", "shift"],
)  # fmt: skip
def test_the_link_map_follows(linker: str, text: str, tools: Path) -> None:
    def rows(name: str) -> list[tuple[str, int]]:
        found = re.findall(r"(?m)^(0x\w+)\t0x\w+\t\[ *\d+\] (.*)", Path(name).read_text())
        return [(symbol, int(address, 16)) for address, symbol in found]

    CONFIG.write_text(text)
    link(tools, "-o", "plain", "-map", "plain.map", "-no_fixup_chains", linker=linker)
    link(tools, FLAG, CONFIG, "-o", "App", "-map", "App.map", "-no_fixup_chains", linker=linker)
    symbols, listed = image_of(Path("App")).symbols, dict(rows("App.map"))
    wanted = symbols.keys() & dict(rows("plain.map")).keys()
    assert len(wanted) > 100 and {name: listed[name] for name in wanted} == {name: symbols[name] for name in wanted}
    assert rows("App.map") == sorted(rows("App.map"), key=lambda row: row[1])
    sections = re.findall(r"(?m)^(0x\w+)\t(0x\w+)\t__\w+\t(\w+)$", Path("App.map").read_text())
    sections = {name: (int(address, 16), int(size, 16)) for address, size, name in sections}
    actual = re.findall(r"(?m)^ *\d+ (\w+) +(\w+) (\w+)", run_tool("llvm-objdump-19", "-h", "App"))
    assert sections == {name: (int(address, 16), int(size, 16)) for name, size, address in actual}
    assert listed["compact unwind info"] == sections["__unwind_info"][0]


def test_names_come_from_the_map_when_the_link_strips_them(tools: Path) -> None:
    assert link(tools, FLAG, CONFIG, "-exported_symbol", "_main", "-x", "-S", "-map", "App.map") == ""
    assert "_feed_layout" not in image_of(Path("a.out")).symbols and is_reordered("a.out")


def test_a_map_in_an_unknown_form_is_marked_and_fails_nothing(tools: Path) -> None:
    odd = script(Path("odd/ld"), f'"{real("ld64")}" "$@" && echo "_main 0x10" > App.map')
    inputs = ["-Z", "-arch", "arm64", *PLATFORM, tools / "arm64.o", STUB]
    done = call(tools / "machorewrite-ld", *inputs, FLAG, CONFIG, "-map", "App.map", MACHOREWRITE_LD=odd)
    assert done.stderr.startswith("warning: App.map was not understood") and is_reordered("a.out")
    assert re.fullmatch("# STALE: .*\n_main 0x10\n", Path("App.map").read_text())


def test_long_literals_and_dead_symbols_stay_whole() -> None:
    head = b"# Object files:\n# Sections:\n# Address\n# Symbols:\n# Address\n"
    first, second = b"\t0x00000004\t[  1] literal string: a\n# b\n", b"\t0x00000004\t[  1] _f\n"
    dead = b"\n# Dead Stripped Symbols:\n<<dead>>\t0x00000004\t[  1] _g\n"
    text = followed(head + b"0x10" + first + b"0x20" + second + dead, [[0x10, 4, 0x30], [0x20, 4, 0x10]], {})
    assert text.endswith(head + b"0x00000010" + second + b"0x00000030" + first + dead)


def test_a_link_takes_its_own_order_from_a_folder(tools: Path) -> None:
    Path("orders").mkdir()
    Path("app.order").rename("orders/App.order")
    CONFIG.write_text('order = "orders"\nall_images = true\nmin_match = 50\n')
    link(tools, "-o", "thin", "-final_output", "App", "-dependency_info", "deps", FLAG, CONFIG)
    assert is_reordered("thin") and Path("orders/App.order").absolute() in dependencies(Path("deps"))
    assert "has no order for Tool" in link(tools, "-o", "Tool", FLAG, CONFIG)
    assert not is_reordered("Tool")
