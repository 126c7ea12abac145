"""Outside tools. A test that lacks one is skipped, except in CI, where it fails."""

import importlib.util
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from .files import image_of, slices_of

OBJDUMP = "llvm-objdump-19"
_APPLE_PREFIX = "arm64-apple-darwin20.0.0-"


def apple(name: str) -> str:
    """The name under which conda-forge installs one of Apple's cctools. They all handle every CPU."""
    return _APPLE_PREFIX + name


def need(*tools: str) -> None:
    if missing := [tool for tool in tools if shutil.which(tool) is None]:
        _give_up(f"{' and '.join(missing)} on PATH")


def need_package(name: str) -> Path:
    """Returns its folder."""
    if not (spec := importlib.util.find_spec(name)):
        _give_up(f"the Python package {name}")
    return Path(spec.origin).parent


def _give_up(missing: str) -> None:
    reason = f"needs {missing}; .ci/run shows how to install the tools"
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def run_tool(tool: str, *arguments: str | Path) -> str:
    """Its standard output. It must succeed."""
    need(tool)
    finished = subprocess.run([tool, *arguments], capture_output=True, text=True, errors="replace", check=False)
    assert finished.returncode == 0, f"{tool} failed:\n{finished.stderr}"
    return finished.stdout


def complaints(path: Path) -> dict[str, str]:
    """What each of Apple's editing tools and llvm-objdump has against a file. Empty if they all accept it."""
    need(apple("strip"), apple("install_name_tool"), apple("codesign_allocate"), OBJDUMP)
    archs = list(slices_of(path))
    # LLVM 19 cannot read the pointers of arm64e, whoever wrote them.
    readable = [arch for arch in archs if arch in ("arm64", "x86_64")]
    libraries = image_of(path, (readable or archs)[0]).dependencies
    old_name = libraries[0].install_name if libraries else "none"
    tables = ["--rebase", "--bind", "--lazy-bind", "--weak-bind", "--dyld-info", "--unwind-info"] if readable else []
    with tempfile.TemporaryDirectory() as folder:
        renamed, scratch = shutil.copyfile(path, Path(folder) / "renamed"), Path(folder) / "scratch"
        commands = {
            "strip": [apple("strip"), "-S", "-x", path, "-o", scratch],
            "install_name_tool": [apple("install_name_tool"), "-change", old_name, old_name[:-1] + "_", renamed],
            "codesign_allocate": [apple("codesign_allocate"), "-i", path, "-o", scratch]
            + [word for arch in archs for word in ("-a", arch, "65536")],
            "llvm-objdump": [OBJDUMP, "--macho", "--private-headers", "--exports-trie", "--syms", *tables, path]
            + [f"--arch={arch}" for arch in readable],
        }
        found = {}
        for name, command in commands.items():
            finished = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False)
            if finished.returncode != 0:
                found[name] = finished.stderr.decode(errors="replace").strip()
    return found
