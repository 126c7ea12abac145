"""An executable's lookups of its own weak definitions become rebases, and every image still sees one copy."""

import shutil
import struct
from pathlib import Path

import pytest

import loader
import machorewrite
from command_line import cli
from corpus import build
from harness import bundles, command_offset, complaints, image_of, link, patched, read_slots, write_order
from loader.fixups import ORDINAL_WEAK
from machorewrite import RewriteError
from verifying import faults, report

MH_WEAK_DEFINES, MH_BINDS_TO_WEAK = 0x8000, 0x10000
SHARED = """
#include "system.h"
template <class T> struct Counter { static int count; NOINLINE static int next() { return ++count; } };
template <class T> int Counter<T>::count;
"""
LIBRARY = SHARED + "int in_library() { return Counter<int>::next(); }\n"
MAIN = SHARED + """
int in_library();
template <class T> struct Table { static int cells[8]; };
template <class T> int Table<T>::cells[8] = {0, 10, 20, 30};
int *volatile third = &Table<int>::cells[3];
__attribute__((weak)) NOINLINE const char *owner() { return "app"; }
int main() {
    Counter<int>::next();
    int shared = in_library();
    printf("%d %d %d %s\\n", shared, Counter<int>::count, *third, owner());
}
"""  # fmt: skip
OVERRIDE = 'const char *owner() { return "library"; }\n'
RUNTIME = """
void *operator new(unsigned long) __attribute__((weak));
void *operator new(unsigned long) { static char room[64]; return room; }
namespace std { inline namespace __1 { template <class T> struct numpunct { static int id; };
template <class T> int numpunct<T>::id; } }
void *volatile kept[] = {(void *)(void *(*)(unsigned long))&operator new, &std::numpunct<char>::id};
"""


def program(folder, library=LIBRARY, main=MAIN, **how):
    flags = ["-dylib", "-install_name", "@rpath/libkit.dylib"]
    kit = link(folder / "libkit.dylib", {"kit.cpp": library}, link_flags=flags, **how)
    return link(folder / "App", {"main.cpp": main}, link_flags=[kit, "-rpath", "@executable_path"], **how), kit


def output(app, kit):
    return loader.run(app, libraries=[kit]).stdout


def looked_up(path):
    return {slot.symbol for slot in read_slots(path).values() if slot.ordinal == ORDINAL_WEAK}


def resolved(path, **options):
    result = machorewrite.resolve_weak(path, **options)
    main = next(image for image in result["images"] if "resolve_weak" in image["slices"][0])
    return main["slices"][0]["resolve_weak"], result["warnings"]


def left(result):
    return {each["name"]: each["code"] for each in result["left"]}


@pytest.mark.parametrize("form", build.FORMS)
@pytest.mark.parametrize("linker", build.LINKERS)
@pytest.mark.parametrize("arch", build.ARCHITECTURES)
def test_program_and_library_still_share_a_template_static(tmp_path, arch, linker, form):
    (app, kit), out = program(tmp_path, arch=arch, linker=linker, form=form), tmp_path / "out"
    result, warnings = resolved(app, output=out)
    assert (result["lookups_before"], result["lookups_after"]) == (len(looked_up(app)), 0) and looked_up(app)
    assert result["libraries_seen"] == ["libkit.dylib"] and not warnings
    assert not looked_up(out)
    assert image_of(out).flags & (MH_WEAK_DEFINES | MH_BINDS_TO_WEAK) == MH_WEAK_DEFINES
    assert output(out, kit) == output(app, kit) == "2 2 30 app\n"
    (checked,) = machorewrite.verify(app, out)["checked"]
    assert not checked["faults"] and any("weak lookups resolved" in change for change in checked["changes"])
    assert not complaints(out)
    assert not machorewrite.resolve_weak(out)["changed"]


@pytest.mark.parametrize("form", build.FORMS)
def test_what_others_may_define_is_left(tmp_path, form):
    (app, kit), out = program(tmp_path, LIBRARY + OVERRIDE, MAIN + RUNTIME, form=form), tmp_path / "out"
    result, _ = resolved(app, output=out, verify=True)
    expected = {"__Z5ownerv": "overridden", "__Znwm": "new-delete", "__ZNSt3__18numpunctIcE2idE": "runtime"}
    assert left(result) == expected and looked_up(out) == set(expected)
    assert image_of(out).flags & MH_BINDS_TO_WEAK
    assert output(out, kit) == output(app, kit) == "2 2 30 library\n"


def test_a_bundle_shows_its_libraries_wherever_they_are(tmp_path):
    app, kit = program(tmp_path, LIBRARY + OVERRIDE)
    bundle = bundles.flat(tmp_path / "My.app")
    shutil.copy(app, bundle / "My")
    bundles.put(bundle / "Frameworks/libkit.dylib", kit.read_bytes())
    result, warnings = resolved(bundle, verify=True)
    assert left(result) == {"__Z5ownerv": "overridden"} and not warnings


def test_a_library_that_is_not_at_hand_is_named(tmp_path):
    app, kit = program(tmp_path)
    kit.unlink()
    result, (warning,) = resolved(app, dry_run=True)
    assert "@rpath/libkit.dylib" in result["libraries_unseen"] and "@rpath/libkit.dylib could not be seen" in warning


def test_an_older_dyld_keeps_the_names_that_a_library_shares(tmp_path):
    app, kit = program(tmp_path)
    data = app.read_bytes()
    app.write_bytes(patched(data, command_offset(data, bundles.LC_BUILD_VERSION) + 12, struct.pack("<I", 11 << 16)))
    result, _ = resolved(app)
    assert set(left(result).values()) == {"shared"} and "__ZN7CounterIiE5countE" in left(result)
    assert "__Z5ownerv" not in looked_up(app) and output(app, kit) == "2 2 30 app\n"


def test_a_library_is_refused(tmp_path):
    _, kit = program(tmp_path)
    with pytest.raises(RewriteError, match="it is a library"):
        machorewrite.resolve_weak(kit)


def test_it_composes_with_convert_and_reorder(tmp_path):
    (app, kit), out = program(tmp_path), tmp_path / "out"
    order = write_order(tmp_path, ["__ZN7CounterIiE4nextEv", "_main", "__Z5ownerv"])
    (tmp_path / "own.toml").write_text(f'resolve_weak = true\nto = "chained"\norder = "{order.name}"\n')
    machorewrite.apply(app, config=tmp_path / "own.toml", output=out)
    assert not looked_up(out) and not faults(app, out) and output(out, kit) == "2 2 30 app\n"


def test_verify_catches_a_pointer_to_the_wrong_place(tmp_path):
    (app, _), out = program(tmp_path), tmp_path / "out"
    machorewrite.resolve_weak(app, output=out, sign=False)
    image = image_of(out)
    segment = image.segment_at(slot := image.symbols["_third"])
    wrong = struct.pack("<Q", read_slots(out)[slot].value - 4)
    out.write_bytes(patched(out.read_bytes(), slot - segment.address + segment.offset, wrong))
    assert "was bound to __ZN5TableIiE5cellsE+0xc" in report(app, out)


def test_inspect_suggests_it_until_it_is_done(tmp_path):
    app, _ = program(tmp_path)

    def commands(path: Path):
        return [each["command"] for each in machorewrite.inspect(path)["slices"][0]["suggestions"]]

    (command,) = (each for each in commands(app) if "--resolve-weak" in each)
    assert "macOS and simulators search at every launch" in cli(command.removeprefix("machorewrite ")).output
    assert not any("--resolve-weak" in each for each in commands(app))
    assert "Nothing to change" in cli(f"resolve-weak {app}").output
