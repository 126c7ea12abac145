"""Imports a module's compiled form where there is one. `hatch_build.py` makes them, and runs this file on its own."""

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import source_hash, spec_from_file_location

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
MODULES: list[str] = [
    "machorewrite.arch.x86_64.forms",
    "machorewrite.dsym.dwarf.scans",
]  # fmt: skip
SWITCH = "MACHOREWRITE_UNCOMPILED"


def stem_of(module: str) -> str:
    return os.path.join(PACKAGE, *module.split(".")[1:])


def compiled_path(module: str) -> str:
    """The name holds a hash of the source, so that neither we nor Python can find a build of other source."""
    with open(stem_of(module) + ".py", "rb") as source:
        return f"{stem_of(module)}.{source_hash(source.read()).hex()}{EXTENSION_SUFFIXES[0]}"


def is_compiled(module: str) -> bool:
    if module not in MODULES or os.environ.get(SWITCH, "0") not in ("", "0"):
        return False
    try:
        return os.path.exists(compiled_path(module))
    except OSError:  # Installed without source files, as in a zip.
        return False


class Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(name, compiled_path(name)) if is_compiled(name) else None


def prefer_compiled() -> None:
    sys.meta_path.insert(0, Finder)
