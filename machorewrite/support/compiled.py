"""Imports a module's compiled form where there is one. `hatch_build.py` makes them, and runs this file on its own."""

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import source_hash, spec_from_file_location

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
MODULES: dict[str, tuple[str, ...]] = {
    "machorewrite.support.searches": (),
    "machorewrite.macho.walks": (),
    "machorewrite.layout.packing.search": ("shapes", "stock", "fills", "board", "window", "bulky", "holes", "swaps"),
    "machorewrite.arch.x86_64.bodies": (),
    "machorewrite.arch.x86_64.forms": (),
    "machorewrite.checker.decoding.x86_sweep": (),
    "machorewrite.dsym.dwarf.scans": (),
}
"""Each with the neighbours that are compiled into it, so that calls between them stay in C."""
SWITCH = "MACHOREWRITE_UNCOMPILED"


def stem_of(module: str) -> str:
    return os.path.join(PACKAGE, *module.split(".")[1:])


def sources_of(module: str) -> list[bytes]:
    """Its parts come first, and it is the last."""
    folder, name = os.path.split(stem_of(module))
    sources = []
    for part in (*MODULES[module], name):
        with open(os.path.join(folder, part + ".py"), "rb") as source:
            sources.append(source.read())
    return sources


def compiled_path(module: str) -> str:
    """The name holds a hash of the source, so that neither we nor Python can find a build of other source."""
    return f"{stem_of(module)}.{source_hash(b''.join(sources_of(module))).hex()}{EXTENSION_SUFFIXES[0]}"


def is_switched_off() -> bool:
    return os.environ.get(SWITCH, "") not in ("", "0")


def is_compiled(module: str) -> bool:
    if module not in MODULES or is_switched_off():
        return False
    try:
        return os.path.exists(compiled_path(module))
    except OSError:  # Installed without source files, as in a zip.
        return False


def status() -> str:
    count = sum(map(is_compiled, MODULES))
    if count == len(MODULES):
        return "compiled modules: in use"
    if is_switched_off():
        return f"compiled modules: not in use, since {SWITCH} is set"
    used = f"only {count} of {len(MODULES)}" if count else "not"
    return f"compiled modules: {used} in use. For more speed, install again with a C compiler."


class Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(name, compiled_path(name)) if is_compiled(name) else None


def prefer_compiled() -> None:
    sys.meta_path.insert(0, Finder)
