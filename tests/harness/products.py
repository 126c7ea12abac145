"""An app with an embedded framework, as a build leaves them: with dSYMs, order files and Xcode's settings."""

import plistlib
from pathlib import Path

from .bundles import put
from .files import uuid_of
from .programs import link, write_order
from .tools import need, run_tool

KIT = "App.app/Frameworks/Kit.framework/Kit"
_SOURCE = "".join(f"__attribute__((noinline)) int f{n}(int x) {{ return x * {n + 3} + SEED; }}\n" for n in range(6))
_MAIN = "int main(int n) { return f0(n) + f3(n) + f5(n); }"


def build_image(binary: Path, dsym: Path, seed: int = 0) -> None:
    need("dsymutil-19")
    objects = dsym.parent.parent / f"{dsym.parent.name}-objects"
    objects.mkdir(exist_ok=True)
    flags = ["-dylib", "-install_name", f"@rpath/{binary.name}"] * (binary.parent.suffix == ".framework")
    flags += ["-map", dsym.with_name(f"{binary.name}.map"), "-no_exported_symbols"]
    linked = link(objects / binary.name, {"main.c": _SOURCE + _MAIN}, linker="lld",
                  compile_flags=["-g", f"-DSEED={seed}"], link_flags=flags)  # fmt: skip
    run_tool("dsymutil-19", linked, "-o", dsym)
    put(binary, linked.read_bytes(), 0o755)
    info = {"CFBundleExecutable": binary.name, "CFBundleIdentifier": f"org.example.{binary.name}"}
    put(binary.with_name("Info.plist"), plistlib.dumps(info))


def build_products(folder: Path) -> Path:
    """App.app, its two dSYMs and link maps, app.order, and Old.dSYM from another build of the framework."""
    folder.mkdir()
    build_image(folder / KIT, folder / "Old.dSYM", seed=1)
    build_image(folder / KIT, folder / "Kit.framework.dSYM")
    build_image(folder / "App.app/App", folder / "App.app.dSYM")
    write_order(folder, ["_f5", "_main", "_f0"])
    return folder


def is_dsym_of(dsym: str | Path, binary: str | Path) -> bool:
    [dwarf] = Path(dsym, "Contents/Resources/DWARF").iterdir()
    return uuid_of(dwarf) == uuid_of(Path(binary))


def xcode_settings(folder: Path) -> dict[str, str]:
    return {
        "TARGET_BUILD_DIR": str(folder), "WRAPPER_NAME": "App.app", "EXECUTABLE_PATH": "App.app/App",
        "DWARF_DSYM_FOLDER_PATH": str(folder), "DWARF_DSYM_FILE_NAME": "App.app.dSYM",
    }  # fmt: skip
