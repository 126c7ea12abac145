"""Small apps with embedded frameworks, for the tests of `lazy` across images."""

import plistlib
from pathlib import Path

import machorewrite
from corpus import build
from harness import link
from harness.bundles import put
from harness.tools import OBJDUMP, run_tool

OBJC = build.SOURCES / "stubs/libobjc.tbd"
RPATH = ["-rpath", "@executable_path/Frameworks"]


def install_name(name: str) -> str:
    return f"@rpath/{name}.framework/{name}"


class App:
    """A flat bundle, in `path`. A source is C unless `suffix` says otherwise."""

    def __init__(self, folder: Path, **how: str) -> None:
        self.path, self.scratch, self.how = folder / "App.app", folder / "objects", how
        self.scratch.mkdir(parents=True)

    def framework(self, name: str, source: str, *flags: str | Path, suffix: str = "c", at: str = "Frameworks") -> Path:
        flags = ("-dylib", "-install_name", install_name(name), *flags)
        return self._bundle(self.path / at / f"{name}.framework", source, suffix, flags)

    def main(self, source: str, *flags: str | Path, suffix: str = "c") -> Path:
        return self._bundle(self.path, source, suffix, (*RPATH, *flags))

    def plug_in(self, name: str, source: str, *flags: str | Path) -> Path:
        flags = ("-rpath", "@executable_path/../../Frameworks", *flags)
        return self._bundle(self.path / f"PlugIns/{name}.appex", source, "c", flags)

    def _bundle(self, folder: Path, source: str, suffix: str, flags: tuple[str | Path, ...]) -> Path:
        name, flags = folder.stem, (*flags, *[OBJC] * (suffix == "m"))
        sources = {f"{name}.{suffix}": f'#include "system.h"\n{source}'}
        built = link(self.scratch / name, sources, link_flags=flags, **self.how)
        put(folder / "Info.plist", plistlib.dumps({"CFBundleExecutable": name, "CFBundleIdentifier": f"org.{name}"}))
        return put(folder / name, built.read_bytes(), 0o755)


def linked(binary: Path) -> list[str]:
    """The last part of each install name, by LLVM, with the system's and its own left out."""
    lines = run_tool(OBJDUMP, "--macho", "--dylibs-used", binary).splitlines()
    names = [line.split()[0].rpartition("/")[2] for line in lines if line.startswith("\t") and "/usr/lib/" not in line]
    return [name for name in names if name != binary.name]


def at_launch(path: Path) -> list[str]:
    return [image["path"].rpartition("/")[2] for image in machorewrite.inspect(path)["launches"][0]["images"]]
