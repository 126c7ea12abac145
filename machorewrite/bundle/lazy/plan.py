"""From the names that each image was given to the links that each slice gives up. All of it can be done, or none."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from ...image.imports import dropped_libraries
from ...inputs.options import Guessed
from ...passes.lazy.links import Link, Obstacle, obstacles_in, refuse, uses_by_name
from ...support import shown
from .effects import Effects
from .naming import ambiguous, likely_install_names, matches, no_such_library
from .process import Edge, Files, Process


@dataclass(frozen=True)
class Scope:
    """The images that a run may see and edit."""

    files: Callable[[str], Files]
    """For an architecture."""
    editable: Collection[str]
    mains: Collection[str]
    """These start a launch, as does every executable."""


@dataclass
class Plan:
    links: dict[str, dict[str, list[Link]]] = field(default_factory=dict)
    """By path and architecture."""
    warnings: list[str] = field(default_factory=list)


def plan(scope: Scope, asked: Mapping[str, Sequence[str]], archs: Mapping[str, Sequence[str]]) -> Plan:
    """An image that starts a launch asks for all of that launch. Any other asks for itself."""
    result, known = Plan(), dict[str, None]()
    slices = [_Slices(scope, arch, known) for arch in dict.fromkeys(arch for path in asked for arch in archs[path])]
    for name in dict.fromkeys(name for names in asked.values() for name in names):
        askers = [(each, path) for each in slices for path in asked if name in asked[path] and each.arch in archs[path]]
        askers = [(each, path) for each, path in askers if each.files.member(path)]
        without = [(each, path) for each, path in askers if not each.choose(path, name)]
        if without != askers:
            for each, path in without:
                each.absent.append((path, name))
        elif askers and isinstance(name, Guessed):
            result.warnings.append(f"{shown(askers[0][1])} does not link {shown(name)}, so that is not made lazy.")
        elif askers:
            raise no_such_library(name, known)
    for each in slices:
        each.add_to(result)
    result.warnings = list(dict.fromkeys(result.warnings))
    return result


def link_for(process: Process, edge: Edge, leaving: Sequence[str] = ()) -> Link:
    return Link(os.fsencode(edge[1]), partial(process.is_function, edge), leaving=list(leaving))


class _Slices:
    """The plan for one architecture."""

    def __init__(self, scope: Scope, arch: str, known: dict[str, None]) -> None:
        self.scope, self.arch, self.files, self.known = scope, arch, scope.files(arch), known
        members = {path: member for path in scope.editable if (member := self.files.member(path))}
        starts = [path for path, member in members.items() if path in scope.mains or member.image.is_executable]
        self.processes = {
            path: Process(self.files, path) for path in sorted(starts, key=lambda p: p not in scope.mains)
        }
        self.chosen: dict[str, dict[str, str]] = {}
        """For each image that asks: the libraries, each with an install name."""
        self.absent: list[Edge] = []

    def choose(self, path: str, name: str) -> bool:
        process = self._process_of(path)
        askers = list(process.whole.loaded) if path == process.main else [path]
        edges = [*process.edges(askers), *process.postponed(askers)]
        self.known |= dict.fromkeys(edge[1] for edge in edges)
        names = matches(name, list(dict.fromkeys(edge[1] for edge in edges)))
        libraries = {process.library(edge): edge[1] for edge in reversed(edges) if edge[1] in names}
        if len(libraries) > 1:
            raise ambiguous(name, names if len(names) > 1 else libraries)
        if not libraries and (dropped := self._unlinked(process, path, name)):
            libraries = {dropped: dropped}
        self.chosen.setdefault(path, {}).update(libraries)
        return bool(libraries)

    def add_to(self, plan: Plan) -> None:
        cut = {edge: self._process_of(path) for path in self.chosen for edge in self._cut_for(path)}
        # A framework that is edited for the app changes the launch of every plug-in that links it.
        effects = {main: Effects(process, list(cut)) for main, process in self.processes.items()}
        links: dict[str, list[Link]] = {}
        for edge, process in cut.items():
            links.setdefault(edge[0], []).append(link_for(process, edge, effects[process.main].leaving(edge)))
        obstacles: list[Obstacle] = [obstacle for each in effects.values() for obstacle in each.obstacles()]
        # A lone image finds its own obstacles as it is edited, with no second scan.
        if obstacles or len(links) > 1:
            essential = {each.library for each in obstacles if each.blocker.code == "essential"}
            for path, own in links.items():
                own = [link for link in own if shown(link.install_name) not in essential]
                obstacles += obstacles_in(path, uses_by_name(self._process_of(path)[path].image, own))
        refuse(obstacles)
        for edge, process in cut.items():
            for each in effects.values():
                if each.process is process or (edge in each.cut and not each.still_loaded_by(edge)):
                    plan.warnings += each.warnings(edge)
        for path in self.chosen:
            links.setdefault(path, []).extend(self._unedited(path, cut))
        for path, name in self.absent:
            links.setdefault(path, []).append(Link(os.fsencode(name), settled="absent"))
        for path, own in links.items():
            # An image may hold a more general slice than the process that loads it.
            plan.links.setdefault(path, {})[self._process_of(path)[path].image.arch] = own

    def _unlinked(self, process: Process, path: str, name: str) -> str | None:
        """An unused library that an earlier run dropped. After `strip`, only its file can tell of it."""
        nearby = [process.launch.opening(path, guess).found.get((path, guess)) for guess in likely_install_names(name)]
        members = (self.files.member(other) for other in [*self.scope.editable, *nearby] if other and other != path)
        names = [member.links.install_name for member in members if member and member.links.install_name]
        names += [os.fsdecode(it) for other in process.whole.loaded for it in dropped_libraries(process[other].image)]
        return next(iter(matches(name, names)), None)

    def _cut_for(self, path: str) -> list[Edge]:
        process, libraries = self._process_of(path), self.chosen[path]
        if path == process.main:
            return [edge for edge in process.edges_to(libraries) if edge[0] in self.scope.editable]
        return [edge for edge in process.edges([path]) if process.library(edge) in libraries]

    def _process_of(self, path: str) -> Process:
        """One that no launch reaches, such as a plug-in that the app opens, stands for a process of its own."""
        if path not in self.processes:
            if host := next((each for each in self.processes.values() if path in each.whole.loaded), None):
                return host
            self.processes[path] = Process(self.files, path)
        return self.processes[path]

    def _unedited(self, path: str, cut: Collection[Edge]) -> list[Link]:
        """What the image that asked reports of the libraries that it gives up no link to."""
        process, links = self._process_of(path), []
        for library, name in self.chosen[path].items():
            if not any(edge[0] == path and process.library(edge) == library for edge in cut):
                is_there = any(process.library(edge) == library for edge in process.edges(process.launch.loaded))
                outcome = "indirect" if is_there and (path, name) not in process.postponed([path]) else "already"
                links.append(Link(os.fsencode(name), settled=outcome))
        return links
