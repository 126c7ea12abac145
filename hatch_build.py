"""Compiles the modules that `machorewrite/support/compiled.py` lists. Without a C compiler the package stays pure.

Run as a script, it compiles in place what has changed, and fails if it cannot.
"""

import ast
import runpy
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import run
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent
LISTING = runpy.run_path(str(ROOT / "machorewrite/support/compiled.py"))
# With a typedef, Cython would look for an exception after every call.
C_TYPES = {
    "Int": "cython.longlong",
    "Cells": "cython.longlong[::1]",
    "FixedCells": "cython.const[cython.longlong][::1]",
    "Flags": "cython.uchar[::1]",
    "Bytes": "cython.const[cython.uchar][::1]",
}
# A negative index fails like any other that is out of bounds: the input is untrusted.
SETUP = """
import sys
from Cython.Build import cythonize
from setuptools import Extension, setup

# -O2 takes twice as long to compile.
flags = [] if sys.platform == "win32" else ["-O1", "-g0"]
extension = Extension(sys.argv[1], ["source.py"], extra_compile_args=flags)
directives = {"language_level": 3, "boundscheck": True, "wraparound": False, "auto_pickle": False}
setup(
    ext_modules=cythonize([extension], compiler_directives=directives, quiet=True),
    py_modules=[],
    script_args=["--quiet", "build_ext", "--build-lib", "built"],
)
"""


class CompileError(Exception):
    pass


def target_of(module: str) -> Path:
    return Path(LISTING["compiled_path"](module))


def joined_source(module: str) -> str:
    """Its parts as one text, without their imports of each other or of the stand-in for Cython."""
    statements, defined = [], set()
    for source in LISTING["sources_of"](module):
        tree = ast.parse(source)
        for node in tree.body[bool(ast.get_docstring(tree)) :]:
            if isinstance(node, ast.ImportFrom):
                node.names = [alias for alias in node.names if alias.name != "cython"]
                if not node.names or node.module in ("__future__", "support.cython", *LISTING["MODULES"][module]):
                    continue
            if twice := defined & (names := names_defined_by(node)):
                raise CompileError(f"two parts of {module} define {min(twice)}. Rename one.")
            defined |= names
            for name in ast.walk(node):
                if isinstance(name, ast.Name):
                    name.id = C_TYPES.get(name.id, name.id)
            statements.append(ast.unparse(node))
    directives = [line for line in source.decode().splitlines() if line.startswith("# cython:")]
    return "\n".join([*directives, "import cython", *statements, ""])


def names_defined_by(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    targets = node.targets if isinstance(node, ast.Assign) else []
    return {each.id for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)}


def compile_module(module: str, target: Path) -> None:
    source = joined_source(module)
    with TemporaryDirectory() as scratch:
        Path(scratch, "source.py").write_text(source, encoding="utf-8")
        done = run([sys.executable, "-c", SETUP, module], cwd=scratch, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise CompileError(f"{module} did not compile:\n{done.stdout}{done.stderr}")
        (built,) = (path for path in Path(scratch, "built").rglob("*") if path.is_file())
        shutil.move(built, target.with_suffix(".part"))
        target.with_suffix(".part").replace(target)


def compile_all(targets: dict[str, Path]) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(compile_module, targets, targets.values()))


def compile_in_place() -> None:
    changed = {module: target_of(module) for module in LISTING["MODULES"] if not target_of(module).exists()}
    for target in changed.values():
        name, _, suffix = target.name.split(".", 2)
        for stale in target.parent.glob(f"{name}.*.{suffix}"):
            stale.unlink()
    compile_all(changed)


class Hook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        self.scratch = TemporaryDirectory()
        if LISTING["is_switched_off"]():
            return
        try:
            if version == "editable":
                compile_in_place()
                return
            targets = {module: Path(self.scratch.name, module + ".built") for module in LISTING["MODULES"]}
            compile_all(targets)
        except CompileError as error:
            self.app.display_warning(f"{error}\nmachorewrite will run uncompiled: the same output, more slowly.")
            return
        build_data.update(pure_python=False, infer_tag=True)
        for module, built in targets.items():
            build_data["force_include"][str(built)] = target_of(module).relative_to(ROOT).as_posix()

    def finalize(self, version: str, build_data: dict, artifact_path: str) -> None:
        self.scratch.cleanup()


if __name__ == "__main__":
    try:
        compile_in_place()
    except CompileError as error:
        sys.exit(f"error: {error}")
