"""Links through `machorewrite-ld`, as a build does."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from corpus import build
from harness import need, run_tool

ROOT = Path(__file__).resolve().parent.parent
FLAG = "-machorewrite_config"
STUB = build.SOURCES / "stubs/libSystem.tbd"


def script(path: Path, text: str, interpreter: str = "/bin/sh") -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{interpreter}\n{text}\n")
    path.chmod(0o755)
    return path


def launcher(folder: Path) -> Path:
    """What an installer makes of the entry point, but for this tree."""
    entry = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["machorewrite-ld"]
    module, function = entry.split(":")
    text = f"import re, sys\nsys.path.insert(0, {str(ROOT)!r})\nfrom {module} import {function}\nsys.exit({function}())"
    return script(folder / "machorewrite-ld", text, sys.executable)


def real(linker: str) -> str:
    need(build.LINKERS[linker])
    return shutil.which(build.LINKERS[linker])


def compiled(source: Path, output: Path, arch: str = "arm64") -> Path:
    flags = ["-target", f"{arch}-apple-macos12", "-O2", "-g", "-nostdinc", "-I", build.SOURCES]
    run_tool(build.COMPILER, *flags, "-c", source, "-o", output)
    return output


def call(*command: str | Path, status: int = 0, **settings: str | Path) -> subprocess.CompletedProcess[str]:
    environment = {name: value for name, value in os.environ.items() if name != "MACHOREWRITE_LD"} | settings
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=False, timeout=300)
    assert finished.returncode == status, finished.stdout + finished.stderr
    return finished


def driver(wrapper: Path, arch: str = "arm64") -> list[str | Path]:
    need(build.COMPILER)
    return [build.COMPILER, "-target", f"{arch}-apple-macos12", "-mlinker-version=900", f"--ld-path={wrapper}",
            "-g", "-nostdlib", STUB]  # fmt: skip


def dependencies(path: Path) -> list[Path]:
    """The inputs in a -dependency_info file, which must start with its only version record."""
    data, records = path.read_bytes(), []
    while data:
        text, end, rest = data[1:].partition(b"\0")
        assert end and text
        records.append((data[0], os.fsdecode(text)))
        data = rest
    assert [place for place, (kind, _) in enumerate(records) if kind == 0] == [0]
    return [Path(text) for kind, text in records if kind == 0x10]
