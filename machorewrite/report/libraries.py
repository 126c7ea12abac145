"""Whether each library that a launch links could wait for its first use, by the same checks as `lazy`."""

import os
from collections.abc import Mapping
from functools import cache

import numpy as np

from ..analysis.library_uses import Blocker, LibraryUses
from ..arch.arm64 import encoding
from ..bundle.lazy.effects import Effects
from ..bundle.lazy.naming import is_essential
from ..bundle.lazy.plan import Scope, link_for
from ..bundle.lazy.process import Edge, Process
from ..code import Functions
from ..image.model import Image
from ..image.policy import can_delay_init, is_system_library
from ..passes.lazy.links import uses_by_name
from ..results import LaunchLibrary, LazyBlocker
from ..support import RewriteError, shown
from ..support.columns import Ints, among, distinct, expand, ints

_X86_64_CALL_AND_JUMP = (0xE8, 0xE9)
_LINKED_ELSEWHERE = Blocker("other-link", b"", "It links the library too, and is not being rewritten. Give the bundle.")


def launch_libraries(scope: Scope, main: str, arch: str, startup: Mapping[str, Ints]) -> list[LaunchLibrary]:
    """`startup` has the addresses of the functions that run at launch, for the images where they are known."""
    try:
        if not scope.files(arch).member(main):
            return []
        process = Process(scope.files(arch), main)
        edges = [edge for edge in process.edges(process.launch.loaded) if _is_candidate(process, edge)]
    except RewriteError:  # The launch table names the image that cannot be read.
        return []

    @cache
    def uses_in(path: str) -> dict[bytes, list[LibraryUses]]:
        return uses_by_name(process[path].image, [link_for(process, edge) for edge in edges if edge[0] == path])

    @cache
    def reached_from(path: str) -> tuple[Functions, Ints]:
        return _startup_code(process[path].image, startup[path])

    def describe(entry: LaunchLibrary, cut: list[Edge]) -> None:
        effects = Effects(process, cut)
        uses = [(path, use) for path, name in cut for use in uses_in(path)[os.fsencode(name)]]
        found = [(path, blocker) for path, use in uses for blocker in use.blockers]
        found += [(each.image, each.blocker) for each in effects.obstacles()]
        found += [(path, _LINKED_ELSEWHERE) for path in effects.still_loaded_by(cut[0])]
        entry["blockers"] = [_blocker(*pair) for pair in dict.fromkeys(found)]
        if found:
            return
        entry["state"] = "able" if any(use.imports for _, use in uses) else "unused"
        entry["leaving"], entry["warnings"] = effects.leaving(cut[0]), list(effects.warnings(cut[0]))
        answers = [_is_used(use, *reached_from(path)) if path in startup else None for path, use in uses if use.imports]
        entry["used_at_launch"] = True if any(answers) else None if None in answers else False

    entries: dict[str, LaunchLibrary] = {}
    for edge in (edge for edge in edges if edge[0] in scope.editable):
        if (library := process.library(edge)) not in entries:
            cut = [each for each in process.edges_to([library]) if each[0] in scope.editable] or [edge]
            entries[library] = entry = _entry(process, cut, "blocked")
            try:
                describe(entry, cut)
            except RewriteError as error:
                entry["state"], entry["blockers"] = "blocked", [_blocker("", Blocker("unreadable", b"", str(error)))]
    waiting = process.postponed(process.launch.loaded)
    for library in dict.fromkeys(map(process.library, waiting)):
        entries.setdefault(library, _entry(process, [it for it in waiting if process.library(it) == library], "lazy"))
    return sorted(entries.values(), key=lambda entry: is_system_library(entry["name"].encode()))


def _is_candidate(process: Process, edge: Edge) -> bool:
    """The system's libraries cost little but their initializers, so they count only where dyld can hold those."""
    name, is_main = os.fsencode(edge[1]), process.library(edge) == process.main
    if is_essential(edge[1]) or is_main:
        return False
    return not is_system_library(name) or can_delay_init(process[edge[0]].image, name)


def _entry(process: Process, edges: list[Edge], state: str) -> LaunchLibrary:
    return {
        "name": shown(edges[0][1]), "path": process.whole.found.get(edges[0]), "linked_by": [path for path, _ in edges],
        "state": state, "blockers": [], "used_at_launch": None, "leaving": [], "warnings": [],
    }  # fmt: skip


def _blocker(path: str, blocker: Blocker) -> LazyBlocker:
    return {"image": path, "code": blocker.code, "symbol": shown(blocker.symbol), "reason": blocker.reason}


def _startup_code(image: Image, addresses: Ints) -> tuple[Functions, Ints]:
    """The functions, and what they may branch to. A scan will do, as this only decides a piece of advice."""
    functions = Functions.of(image)
    rows = functions.index(addresses)
    functions = functions[distinct(rows[rows >= 0])]
    step = 1 if image.is_x86_64 else 4
    owner, index = expand((functions.end - functions.start) // step)
    sites = functions.start[owner] + step * index
    if image.is_x86_64:
        sites = sites[np.isin(image.read(sites, "u1"), _X86_64_CALL_AND_JUMP)]
        return functions, distinct(sites + 5 + image.read(sites + 1, "<i4"))
    words = image.read(sites, "<u4")
    targets = encoding.targets_of(words, np.full(len(sites), encoding.Form.BRANCH), sites)
    return functions, distinct(targets[encoding.JUMP(words) | encoding.CALL(words)])


def _is_used(uses: LibraryUses, functions: Functions, targets: Ints) -> bool:
    stubs = ints([stub.address for each in uses.imports for stub in each.stubs])
    sites = ints([read.site for each in uses.imports for read in (*each.calls, *each.loads) if read.is_certain])
    return bool(among(stubs, targets).any() or (functions.index(sites) >= 0).any())
