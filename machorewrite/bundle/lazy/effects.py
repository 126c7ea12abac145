"""What changes for the rest of a process when links are cut: lookups, categories, and what ran unasked."""

import os
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from ...analysis.launch import Launch
from ...analysis.library_uses import Blocker, reasons
from ...analysis.library_uses.linkage import is_interposing
from ...image.policy import is_system_library
from ...macho.trie import WEAK_DEFINITION
from ...passes.lazy.links import Obstacle
from ...support import counted, shown, some
from ..loading import Search
from .naming import is_essential, short_name
from .process import Edge, Process


class _Moment(NamedTuple):
    """The launch, or a first use: what is sure to be loaded by its end, with the links as they were and once cut."""

    before: Search
    after: Search
    new: list[str]
    """The images that it loads."""


class Effects:
    def __init__(self, process: Process, cut: Sequence[Edge]) -> None:
        self.process, self.cut = process, [edge for edge in cut if edge[0] in process.whole.loaded]
        self.after = process.launch_without(set(cut))
        self._moments: dict[Edge | None, _Moment] = {None: _Moment(process.launch, self.after, list(self.after.loaded))}
        for edge in [*self.cut, *process.postponed(process.whole.loaded)] if self.cut else ():
            route = [] if edge[0] in self.after.loaded else process.whole.route(edge[0])
            after = (earlier := self.after.opening_all(route)).opening(*edge)
            new = list(after.loaded)[len(earlier.loaded) :]
            self._moments[edge] = _Moment(process.launch.opening_all([*route, edge]), after, new)

    def leaving(self, edge: Edge) -> list[str]:
        """The images that came with this link's image, and now wait for its first use."""
        return self._moments[edge].new

    def still_loaded_by(self, edge: Edge) -> list[str]:
        process = self.process
        same = (it for it in process.edges(self.after.loaded) if process.library(it) == process.library(edge))
        return [other[0] for other in same if other not in self.cut]

    def obstacles(self) -> Iterator[Obstacle]:
        for name in (name for _, name in self.cut if is_essential(name)):
            reason = "It must be running before any other code, and every process has it. Keep it linked."
            yield Obstacle(shown(name), "", Blocker("essential", b"", reason))
        for cut in self.cut:  # In a GOT, only the library can tell a thread-local from a variable for certain.
            for symbol in self.process.thread_locals(cut):
                yield Obstacle(shown(cut[1]), cut[0], reasons.blocker("thread-local", symbol))
        for edge, moment in self._moments.items() if self.cut else ():
            before, after = list(moment.before.loaded), list(moment.after.loaded)
            links = [other for other in self.process.edges(moment.new) if other not in self.cut]
            for other in [edge, *links] if edge else links:
                if blocker := self._not_found(other, moment):
                    yield Obstacle(self._blamed(self.process.library(other)), other[0], blocker)
            for check in (self._lookups, self._messages):
                for path, culprit, blocker in check(moment.new, before, after):
                    yield Obstacle(self._blamed(culprit), path, blocker)

    def warnings(self, edge: Edge) -> Iterator[str]:
        name = shown(short_name(edge[1]))
        if edge[0] in self.after.loaded and (others := self.still_loaded_by(edge)):
            yield (f"{name} still loads at launch, through {some([shown(path) for path in others])}. "
                   "Give the whole bundle, or make it lazy there too.")  # fmt: skip
            return
        if not edge[1].startswith(("/", "@")):
            yield f"{shown(edge[1])} is a relative path, so its first use fails if the working folder has changed."
        if edge not in self.process.whole.found:
            yield self._unchecked(edge)
        elif unseen := _unseen(self.after, self.after.loaded):
            yield f"{unseen} loads at launch and is not at hand, so whether it relies on {name} went unchecked."
        leaving = self.leaving(edge)
        for path in leaving:
            if acts := list(self._acts(path)):
                who = name if path == self.process.library(edge) else f"{shown(short_name(path))}, which {name} loads,"
                yield f"{who} no longer does this at launch: {'; '.join(acts)}. Check that nothing relies on it."
        if unseen := _unseen(self.process.launch, leaving):
            yield f"{name} loads {unseen}, not at hand, so what that did went unchecked."

    def _blamed(self, path: str) -> str:
        """The library that an image leaves with."""
        causes = (edge for edge in self.cut if path == self.process.library(edge) or path in self.leaving(edge))
        return shown(next(causes, self.cut[0])[1])

    def _not_found(self, edge: Edge, moment: _Moment) -> Blocker | None:
        """At launch dyld also has the rpaths of the images in between, and knows each loaded image by its name."""
        old, new = self.process.whole.found.get(edge), moment.after.found.get(edge)
        if edge not in moment.before.found or not old or new == old:
            return None
        result = f"would find {shown(new)}, and not" if new else "would no longer find"
        reason = (f"dyld {result} {shown(old)}, which it reached through another image's rpaths. Give this image or "
                  f"the executable an rpath that leads to {shown(edge[1])}.")  # fmt: skip
        return Blocker("rpath", os.fsencode(edge[1]), reason)

    def _lookups(self, paths: list[str], before: list[str], after: list[str]) -> Iterator[tuple[str, str, Blocker]]:
        process = self.process
        # Only an image that left, or moved, can change an answer.
        kept = [other for other in before if other in after]
        suspects = [other for other in before if other not in after] + [a for a, b in zip(kept, after) if a != b]
        at_risk = set[bytes]().union(*map(process.answerable_by, suspects))
        for path in paths if at_risk else ():
            kinds = [("weak", process.weak_lookups(path), self._weak_answer),
                     ("flat", process[path].flat_lookups, self._flat_answer)]  # fmt: skip
            for kind, names, answer in kinds:
                for name in sorted(at_risk.intersection(names)):
                    if (old := answer(name, before)) and (new := answer(name, after)) != old:
                        reason = (f"The {kind} lookup of {shown(name)} finds it in {shown(short_name(old))}, and would "
                                  f"{f'find it in {shown(short_name(new))}' if new else 'no longer do so'}. "
                                  "Give the symbol one definition, in a library that its users link.")  # fmt: skip
                        yield path, old, Blocker(f"{kind}-lookup", name, reason)

    def _weak_answer(self, name: bytes, order: list[str]) -> str | None:
        """The first strong definition, or else the first."""
        exporters = (path for path in order if name in self.process.answerable_by(path))
        found = {path: export for path in exporters if (export := self.process[path].weak_export(name))}
        return min(found, key=lambda path: found[path].flags & WEAK_DEFINITION, default=None)

    def _flat_answer(self, name: bytes, order: list[str]) -> str | None:
        return next((path for path in order if name in self.process.answerable_by(path)), None)

    def _messages(self, paths: list[str], before: list[str], after: list[str]) -> Iterator[tuple[str, str, Blocker]]:
        process = self.process
        for gone in (other for other in before if other not in after):
            for (category, selectors), path in product(process[gone].categories.items(), paths):
                for selector in sorted(selectors & process[path].selectors_sent):
                    if not any(selector in process[other].selectors_defined for other in after):
                        reason = (f"It sends {shown(selector)}, which only the category {shown(category)} of "
                                  f"{shown(short_name(gone))} defines. Move that category to an image that loads "
                                  "at launch.")  # fmt: skip
                        yield path, gone, Blocker("category-selector", selector, reason)

    def _acts(self, path: str) -> Iterator[str]:
        member, staying = self.process[path], [self.process[other] for other in self.after.loaded]
        image, launch = member.image, Launch.of(member.image)
        if methods := [shown(entry.label) for entry in launch.class_loads + launch.category_loads]:
            yield f"run {some(methods)}"
        if launch.initializers:
            yield f"run {counted(len(launch.initializers), 'initializer')}"
        if member.categories:
            yield f"attach {some([shown(name) for name in member.categories])}"
        if (section := image.section("__swift5_proto")) and section.size:
            yield f"register {counted(section.size // 4, 'Swift conformance')}"
        if any(map(is_interposing, image.sections)):
            yield "interpose functions, which a later load does not do"
        if named := [shown(name) for name in member.class_names if any(name in other.strings for other in staying)]:
            yield f"register {some(named)}, which another image may seek by name"

    def _unchecked(self, edge: Edge) -> str:
        is_system = is_system_library(os.fsencode(edge[1]))
        flat = [name for path in self.after.loaded for name in self.process[path].flat_lookups]
        flat = [name for name in dict.fromkeys(flat) if not self._flat_answer(name, list(self.after.loaded))]
        parts = ["its +load methods, initializers, categories, conformances and weak definitions"]
        parts += [f"whether it answers the flat lookups of {some([shown(name) for name in flat])}"] * bool(flat)
        parts += ["whether dlopen will find it"] * (not is_system)
        advice = "Test the screens that use it." if is_system else "Give the bundle that holds it."
        return f"{shown(short_name(edge[1]))} is not at hand, so these went unchecked: {'; '.join(parts)}. {advice}"


def _unseen(search: Search, needed_by: Collection[str]) -> str:
    names = (it["name"] for it in search.missing if it["needed_by"] in needed_by and not it["weak"])
    return some([name for name in dict.fromkeys(names) if not is_essential(name)])
