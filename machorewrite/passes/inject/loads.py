"""Chooses the `+load` methods that tasks defer, and warns of what launch will then lack."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from itertools import groupby

from ...analysis.swizzling import swizzling_calls
from ...image.model import Image
from ...image.sections import in_sections
from ...inputs.files import name_bytes
from ...inputs.order_file import Line
from ...inputs.tasks import Task
from ...macho.commands import MH_PIE
from ...metadata.deferred import deferred_loads
from ...metadata.loads import Load, loads
from ...metadata.objc import Classes
from ...support import RewriteError, shown, some
from ...support.columns import ints
from ...symbols.names import Original
from ...symbols.targets import bodies_behind
from .gates import add_gates
from .records import Local


class Loads:
    def __init__(self, image: Image, original: Original, tasks: list[Task]) -> None:
        self._image = image
        self._methods = original_loads(image) if any(task.defers_load for task in tasks) else []
        self._rows = {
            task.line: loads_named(image, original, self._methods, task.line)
            for task in tasks
            if task.line and task.defers_load
        }
        self._tasks: dict[int, Local] = {}
        self._new: set[int] = set()

    def in_order(self, tasks: list[Task]) -> list[Task]:
        """Among the deferred tasks of one priority, methods come in the runtime's order, and before initializers."""
        ordered = []
        for _, group in groupby(tasks, lambda task: (task.section, task.priority)):
            tied = list(group)
            moved = sorted((task for task in tied if task.is_deferred), key=self._position)[::-1]
            ordered += [moved.pop() if task.is_deferred else task for task in tied]
        return ordered

    def gate(self, tasks: list[Task]) -> None:
        if not self._rows:
            return
        image, methods = self._image, self._methods
        earlier = {row: each.stage for row, each in deferred_loads(image).items()}
        stages, new = dict(earlier), dict[int, str]()
        for task in tasks:
            for row in self._rows_of(task):
                if stages.setdefault(row, name_bytes(task.stage or "")) != name_bytes(task.stage or ""):
                    advice = "Start again from the linker's output" if row in earlier else "Give it one stage"
                    raise RewriteError(f"{task} is already deferred to stage {shown(stages[row])}. {advice}.")
                if row not in earlier:
                    new[row] = task.stage or ""
        if new:
            chosen = [methods[row] for row in sorted(new)]
            _refuse_foreign(image, chosen)
            image.warnings += [*_overtaken(image, methods, stages, new), *_unswizzled(image, chosen)]
            add_gates(image, new)
        self._new = set(new)
        self._tasks = {row: Local.at(image, each.task) for row, each in deferred_loads(image).items()}

    def take(self, task: Task) -> list[Local]:
        """The functions that the task still needs records for. Two categories can share a name."""
        rows = [row for row in self._rows_of(task) if row in self._new]
        self._new -= set(rows)
        return [self._tasks[row] for row in rows]

    def _rows_of(self, task: Task) -> list[int]:
        return self._rows[task.line] if task.line and task.defers_load else []

    def _position(self, task: Task) -> int:
        return min(self._rows_of(task), default=len(self._methods))


def original_loads(image: Image) -> list[Load]:
    """Each with its own implementation, even where a gate now stands before it."""
    gated = deferred_loads(image)
    methods = enumerate(loads(image))
    return [replace(load, implementation=gated[row].method) if row in gated else load for row, load in methods]


def loads_named(image: Image, original: Original, methods: list[Load], line: Line) -> list[int]:
    if rows := [row for row, load in enumerate(methods) if load.name == line.name]:
        return rows
    # A linker that merges a category into its class leaves the category's name only in the symbol.
    kin = [row for row, load in enumerate(methods) if line.name.startswith(b"+[%s(" % load.class_name)]
    if kin and line.name.endswith(b" load]"):
        found = image.moved(ints(original.names.resolve([line])[0])).tolist()
        entries = [methods[row].implementation for row in kin]
        bodies = bodies_behind(image, original, entries)
        if rows := [row for row, entry in zip(kin, entries) if entry in found or bodies.get(entry) in found]:
            return rows
    if not methods and image.is_executable and not image.header.flags & MH_PIE:
        raise RewriteError(f"it never slides, so it lists no pointers that lead to {line}. Link it without -no_pie.")
    if not methods:
        raise RewriteError(f"it has no +load methods, so not {line}. In a bundle, choose its binary with --image.")
    names = [shown(load.name) for load in methods]
    near = [names[row] for row in kin] or get_close_matches(str(line), names, cutoff=0.75)
    advice = f"Did you mean {some(near)}?" if near else f"Choose from {some(names)}; inspect -v lists them all."
    raise RewriteError(f"{line} is not one of its +load methods. {advice}")


def refuse_unbracketed(image: Image, line: Line, function: int | None) -> None:
    """For what was to be an initializer, but is a class's name or the address of a `+load`."""
    words = line.name.replace(b".", b" ").replace(b"(", b" ").strip(b"+").split()[:1]
    meant = [load for load in original_loads(image) if [load.class_name] == words or load.implementation == function]
    if meant:
        names = some([f"'{shown(load.name)}'" for load in meant])
        raise RewriteError(f"{line} is not one of its static initializers. To defer a +load, give its name: {names}.")


def _refuse_foreign(image: Image, methods: list[Load]) -> None:
    for load in methods:
        if not in_sections(ints([load.implementation]), image.code_sections)[0]:
            raise RewriteError(f"{shown(load.name)} does not lead to the image's own code. Leave it out.")


def _overtaken(image: Image, methods: list[Load], stages: Mapping[int, bytes], new: Mapping[int, str]) -> Iterator[str]:
    """The runtime promises a class's `+load` before those of its subclasses and categories."""
    runtime = Classes(image)
    lineages = [runtime.lineage(load.owner) for load in methods]
    for row in sorted(row for row in stages if not methods[row].category):
        name = shown(methods[row].name)
        heirs = [other for other, lineage in enumerate(lineages) if other != row and methods[row].owner in lineage]
        if early := [shown(methods[other].name) for other in heirs if other not in stages and row in new]:
            verb, pronoun = ("runs", "it") if len(early) == 1 else ("run", "them")
            yield (f"{some(early)} still {verb} at launch, and so now before {name}. Defer {pronoun} too, unless no "
                   "subclass or category relies on that method.")  # fmt: skip
        for other in heirs:
            if stages.get(other, stages[row]) != stages[row] and (row in new or other in new):
                yield (f"{shown(methods[other].name)} should follow {name}, but has another stage. "
                       f"Run {shown(stages[row])} before {shown(stages[other])}.")  # fmt: skip


def _unswizzled(image: Image, methods: list[Load]) -> Iterator[str]:
    try:
        reached = swizzling_calls(image, [load.implementation for load in methods])
    except RewriteError:
        yield "it swizzles methods, and its calls cannot be followed. Check that no deferred +load does the swizzling."
        return
    for load, calls in zip(methods, reached):
        if calls:
            yield (f"{shown(load.name)} reaches {some(list(map(shown, calls)))}, so it may swizzle methods. Check that "
                   "nothing needs the swizzled ones before its stage.")  # fmt: skip
