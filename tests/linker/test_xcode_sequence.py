"""Replays the steps of an Xcode build, with the recipes in the docs. Xcode itself and its codesign are stand-ins.

App and Kit link through the wrapper. Vendor is prebuilt, so a script phase rewrites the embedded copy.
"""

import os
import plistlib
import shlex
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from uuid import UUID

import pytest

import loader
import machorewrite
from harness import apple, command_offset, image_of, run_tool, slices_of, write_order
from harness.bundles import checked_seals, put, snapshot
from harness.commands import example, shell
from harness.files import LC_UUID
from symbolication import frames
from wrapper import ROOT, call, compiled, dependencies, driver, launcher, real, script

IDENTITY = "0123ABCD"
FUNCTIONS = 24
REWRITTEN = 8  # The version of the UUID of an image whose code has moved.
CALLS = 'int kit(int), vendor(int), app(int);\nint main(void) { printf("%d %d %d\\n", app(1), kit(2), vendor(3)); }'
OUTPUT = " ".join(str(start + sum(range(1, FUNCTIONS + 1))) for start in (1, 2, 3)) + "\n"
CONFIG = 'order = "app.order"\nstrict = true\n[image."Kit.framework"]\norder = "kit.order"\n'
# It signs ad hoc whatever the identity, and like codesign it leaves nested code alone.
CODESIGN = f"""import pathlib, sys
sys.path.insert(0, {str(ROOT)!r})
import machorewrite
path = pathlib.Path(sys.argv[-1])
with open(sys.argv[0] + ".log", "a") as log:
    print(sys.argv[sys.argv.index("--sign") + 1], path.name, file=log)
machorewrite.sign(path, images=[path.stem])"""


def source_of(name: str) -> str:
    steps = [f"{name}_{number}" for number in range(FUNCTIONS)]
    lines = [f"NOINLINE int {step}(int x) {{ return x + {by}; }}" for by, step in enumerate(steps, 1)]
    lines.append(f"int {name}(int x) {{ {' '.join(f'x = {step}(x);' for step in steps)} return x; }}")
    return "\n".join(['#include "system.h"', *lines, CALLS if name == "app" else ""])


def bundle(path: Path) -> Path:
    """Returns where its executable goes."""
    info = {"CFBundleExecutable": path.stem, "CFBundleIdentifier": f"org.example.{path.stem}"}
    put(path / "Info.plist", plistlib.dumps(info))
    return path / path.stem


def uuids(path: Path) -> dict[str, bytes]:
    return {arch: data[command_offset(data, LC_UUID) + 8 :][:16] for arch, data in slices_of(path).items()}


def dylib_flags(name: str) -> list[str]:
    return ["-dynamiclib", "-install_name", f"@rpath/{name}.framework/{name}"]


@dataclass
class Xcode:
    project: Path
    products: Path
    dsyms: Path
    archs: tuple[str, ...] = ("arm64",)
    is_archive: bool = False
    seen: dict[str, object] = field(default_factory=dict)
    """Each task's inputs when it last ran."""

    @property
    def app(self) -> Path:
        return self.products / "App.app"

    def build(self) -> list[str]:
        """Returns the tasks that ran, other than the script phase and the signing that follows it."""
        kit, vendor, ran = self.products / "Kit.framework", self.project / "Vendor.framework", []
        if self._link(kit, dylib_flags("Kit")):
            self._finish(kit)
            ran.append("link Kit")
        # A change that leaves a library's interface alone need not relink its clients.
        if self._link(self.app, [kit / "Kit", vendor / "Vendor"], ignored=self.products):
            ran.append("link App")
        for framework in (kit, vendor):
            if self._is_due(f"embed {framework.stem}", [framework / framework.stem]):
                shutil.rmtree(copy := self.app / "Frameworks" / framework.name, ignore_errors=True)
                machorewrite.sign(shutil.copytree(framework, copy))
                ran.append(f"embed {framework.stem}")
        if "embed Vendor" in ran:
            shutil.copytree(f"{vendor}.dSYM", self.dsyms / "Vendor.framework.dSYM", dirs_exist_ok=True)
        self._run_script_phase()
        if ran:
            self._finish(self.app)
        return ran

    def _is_due(self, task: str, inputs: list[Path]) -> bool:
        stamps = {path: path.read_bytes() for path in inputs}
        is_due, self.seen[task] = self.seen.get(task) != stamps, stamps
        return is_due

    def _link(self, product: Path, flags: list[str | Path], ignored: Path | None = None) -> bool:
        name, objects = product.stem, self.products.parent / "Objects" / product.stem
        infos = [objects / arch / "dependency_info.dat" for arch in self.archs]

        def inputs() -> list[Path]:
            listed = [path for info in infos if info.exists() for path in dependencies(info)]
            return [path for path in listed if not (ignored and path.is_relative_to(ignored))]

        if not self._is_due(f"link {name}", inputs()):
            return False
        settings = dict(line.split(" = ") for line in example("builds.md", "xcconfig").splitlines())
        assert settings["ALTERNATE_LINKER_PATH"].endswith("/machorewrite-ld")
        words = shlex.split(settings["OTHER_LDFLAGS"].replace("$(inherited)", ""))
        ours = [word.replace("$(SRCROOT)", str(self.project)) for word in words]
        binary = bundle(product)
        thin = [info.parent / "Binary" / name for info in infos] if len(infos) > 1 else [binary]
        for arch, info, output in zip(self.archs, infos, thin):
            (info.parent / "Binary").mkdir(parents=True, exist_ok=True)
            listing = put(info.with_name("LinkFileList"), bytes(self.project / f"{name.lower()}-{arch}.o") + b"\n")
            command = [*driver(self.project / "bin/machorewrite-ld", arch), "-filelist", listing, *flags, *ours]
            own = ["-Wl,-Z,-no_adhoc_codesign", "-Xlinker", "-dependency_info", "-Xlinker", info]
            assert call(*command, *own, "-o", output, MACHOREWRITE_LD=real("ld64")).stderr == ""
        if len(thin) > 1:
            run_tool(apple("lipo"), "-create", *thin, "-output", binary)
        run_tool("dsymutil-19", binary, "-o", self.dsyms / f"{product.name}.dSYM")
        self._is_due(f"link {name}", inputs())
        return True

    def _run_script_phase(self) -> None:
        settings = {
            "SRCROOT": self.project, "TARGET_BUILD_DIR": self.products, "WRAPPER_NAME": "App.app",
            "EXECUTABLE_PATH": "App.app/App", "DEBUG_INFORMATION_FORMAT": "dwarf-with-dsym",
            "DWARF_DSYM_FOLDER_PATH": self.dsyms, "DWARF_DSYM_FILE_NAME": "App.app.dSYM",
            "EXPANDED_CODE_SIGN_IDENTITY": IDENTITY, "DEPLOYMENT_POSTPROCESSING": "YES" if self.is_archive else "NO",
        }  # fmt: skip
        assert shell(example("builds.md", "bash"), self.project, **settings).stderr == ""

    def _finish(self, product: Path) -> None:
        if self.is_archive:
            run_tool(apple("strip"), *(["-x"] if product.suffix == ".framework" else []), product / product.stem)
        if product == self.app:
            nested = snapshot(product / "Frameworks")
            machorewrite.sign(product, images=["App"])
            assert snapshot(product / "Frameworks") == nested

    def check(self) -> None:
        """Every seal holds, the app runs, and each slice has a dSYM that finds its functions in the listed order."""
        assert checked_seals(self.app) == [".", "Frameworks/Kit.framework", "Frameworks/Vendor.framework"]
        frameworks = [self.app / "Frameworks" / name for name in ("Kit.framework", "Vendor.framework")]
        for arch in self.archs:
            libraries = [path / path.stem for path in frameworks]
            assert loader.run(self.app / "App", libraries=libraries, arch=arch).stdout == OUTPUT
        for product in (self.app, *frameworks):
            binary = product / product.stem
            dwarf = self.dsyms / f"{product.name}.dSYM/Contents/Resources/DWARF/{product.stem}"
            wanted = [line[1:] for line in (self.project / f"{product.stem.lower()}.order").read_text().split()]
            assert set(self.archs) <= slices_of(binary).keys()
            for arch in slices_of(binary):
                assert uuids(dwarf)[arch] == uuids(binary)[arch]
                image = image_of(binary, arch)
                found = dict(zip(image.function_starts, frames(dwarf, arch, image.function_starts)))
                names = {start: answer[-1][0] for start, answer in found.items() if answer[-1][2]}
                assert len(names) > FUNCTIONS
                assert all(image.symbols.get(f"_{name}", start) == start for start, name in names.items())
                # On x86_64 some of these tiny functions stay where they are.
                is_in_order = " ".join(["", *wanted, ""]) in " ".join(["", *names.values(), ""])
                assert is_in_order if arch == "arm64" else UUID(bytes=uuids(binary)[arch]).version == REWRITTEN


def make_project(project: Path) -> None:
    launcher(project / "bin")
    script(project / "bin/codesign", CODESIGN, sys.executable)
    script(project / "bin/lipo", f'exec {apple("lipo")} "$@"')  # dsymutil calls it.
    (project / "machorewrite.toml").write_text(CONFIG)
    for name in ("app", "kit", "vendor"):
        write_order(project, [f"_{name}_{number}" for number in (20, 3, 11)], f"{name}.order")
        (source := project / f"{name}.c").write_text(source_of(name))
        for arch in ("arm64", "x86_64"):
            compiled(source, project / f"{name}-{arch}.o", arch)
    vendor, thin = bundle(project / "Vendor.framework"), [project / "arm64", project / "x86_64"]
    for path in thin:
        call(*driver(real("ld64"), path.name), project / f"vendor-{path.name}.o", *dylib_flags("Vendor"), "-o", path)
    run_tool(apple("lipo"), "-create", *thin, "-output", vendor)
    run_tool("dsymutil-19", vendor, "-o", project / "Vendor.framework.dSYM")
    run_tool(apple("strip"), "-x", vendor)


def test_clean_repeated_edited_and_archive_builds(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    project = tmp_path / "My Project"
    monkeypatch.setenv("PATH", str(project / "bin"), prepend=os.pathsep)
    make_project(project)
    signed, products = project / "bin/codesign.log", tmp_path / "Derived Data/Release"
    everything = ["link Kit", "link App", "embed Kit", "embed Vendor"]
    xcode = Xcode(project, products, products)
    assert xcode.build() == everything
    xcode.check()
    assert signed.read_text() == f"{IDENTITY} Vendor.framework\n"

    before = snapshot(tmp_path)
    assert xcode.build() == []
    assert snapshot(tmp_path) == before

    write_order(project, ["_kit_7", "_kit_22", "_kit_0"], "kit.order")
    assert xcode.build() == ["link Kit", "embed Kit"]
    xcode.check()
    write_order(project, ["_app_9", "_main", "_app_1"], "app.order")
    assert xcode.build() == ["link App"]
    xcode.check()
    # Xcode may see no reason to sign the app again here.
    write_order(project, ["_vendor_15", "_vendor_2", "_vendor_19"], "vendor.order")
    assert xcode.build() == []
    xcode.check()

    signed.unlink()
    archive = Xcode(project, tmp_path / "Archive/Applications", tmp_path / "dSYMs", ("arm64", "x86_64"), True)
    assert archive.build() == everything
    archive.check()
    assert "_app_9" not in image_of(archive.app / "App", "arm64").symbols
    assert signed.read_text() == f"{IDENTITY} Vendor.framework\n"
