"""Compiled modules are optional, change no byte, and are never stale."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import hatch_build
from debug_builds import debug_build
from harness import image_of, write_order
from machorewrite.support import compiled

ROOT = Path(compiled.PACKAGE).parent
WITHOUT_CYTHON = "import sys; sys.modules.update(cython=None, Cython=None)\n"
JOB = """
import sys, machorewrite
for binary, dsym, order, new in zip(*[iter(sys.argv[1:])] * 4):
    machorewrite.reorder(binary, order=order, output=new, dsym=dsym, dsym_output=f"{new}.dSYM")
    print(machorewrite.verify(binary, new))
"""


def python(*arguments: object, **environment: str) -> str:
    return subprocess.check_output([sys.executable, *arguments], env=os.environ | environment, text=True, cwd=ROOT)


@pytest.fixture
def all_compiled(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv(compiled.SWITCH, raising=False)
    if not all(map(compiled.is_compiled, compiled.MODULES)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run `make compile`")


@pytest.mark.usefixtures("all_compiled")
def test_both_ways_give_the_same_bytes(tmp_path: Path) -> None:
    folder, arguments, outcomes = tmp_path / "result", [], []
    for arch, dwarf in (("arm64", 4), ("x86_64", 5)):
        binary, dsym = debug_build(tmp_path / arch, arch, dwarf, "lld")
        starts = reversed(list(image_of(binary).function_starts))
        arguments += [binary, dsym, write_order(tmp_path / arch, list(map(hex, starts))), folder / arch]
    for switch in "01":
        folder.mkdir()
        said = python("-c", WITHOUT_CYTHON + JOB, *arguments, **{compiled.SWITCH: switch})
        outcomes.append((said, {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}))
        folder.rename(tmp_path / switch)
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][1][folder / "x86_64"] != binary.read_bytes()


@pytest.mark.usefixtures("all_compiled")
@pytest.mark.parametrize(("switch", "status"), [("", "in use"), ("1", "not in use")])
def test_the_version_says_what_is_imported(switch: str, status: str) -> None:
    script = f"""
from importlib import import_module
from machorewrite.cli import main
from machorewrite.support import compiled
assert {{import_module(name).__file__.endswith(".py") for name in compiled.MODULES}} == {{{bool(switch)}}}
main()"""
    said = python("-c", script, "--version", **{compiled.SWITCH: switch})
    assert said.splitlines()[1].startswith(f"compiled modules: {status}")


@pytest.mark.parametrize("edited", ["loop.py", "part.py"])
def test_a_build_of_other_source_is_not_used(edited: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    name = "machorewrite.loop"
    monkeypatch.delenv(compiled.SWITCH, raising=False)
    monkeypatch.setattr(compiled, "PACKAGE", str(tmp_path))
    monkeypatch.setattr(compiled, "MODULES", {name: ("part",)})
    (tmp_path / "part.py").write_text("")
    (tmp_path / "loop.py").write_text("LIMIT = 1")
    Path(compiled.compiled_path(name)).touch()
    assert compiled.Finder.find_spec(name).origin == compiled.compiled_path(name)
    (tmp_path / edited).write_text("LIMIT = 2")
    assert compiled.Finder.find_spec(name) is None
    assert "not in use" in compiled.status()


@pytest.mark.sweep
@pytest.mark.parametrize("has_compiler", [False, True])
def test_a_wheel_is_pure_without_a_compiler(has_compiler: bool, tmp_path: Path) -> None:
    environment = {compiled.SWITCH: ""} | ({} if has_compiler else {"CC": str(tmp_path / "missing")})
    python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, **environment)
    [wheel] = tmp_path.glob("*.whl")
    built = [name for name in zipfile.ZipFile(wheel).namelist() if name.endswith((".so", ".pyd"))]
    assert len(built) == len(compiled.MODULES) * has_compiler
    assert wheel.name.endswith("-py3-none-any.whl") != has_compiler


def test_parts_may_not_define_one_name_twice(monkeypatch: pytest.MonkeyPatch) -> None:
    """Compiled as one, the later would silently stand for both."""
    monkeypatch.setitem(hatch_build.LISTING, "sources_of", lambda _: [b"_LIMIT = 1", b"_OTHER, _LIMIT = 2, 3"])
    with pytest.raises(hatch_build.CompileError, match="define _LIMIT"):
        hatch_build.joined_source("machorewrite.macho.walks")
