"""What runs in an image at launch, in dyld's order."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..image.model import Image
from ..inputs.layouts import BUILT_IN
from ..macho.commands import LC
from ..metadata import objc
from ..metadata.deferred import Deferred, deferred_loads
from ..metadata.initializers import initializers
from ..metadata.loads import loads
from ..metadata.tables import entry_points


class Entry(NamedTuple):
    address: int
    """0 for a function of another image."""
    label: bytes = b""
    """A `+load` method's name, or a task's stage."""
    imported: bytes = b""
    deferred: Deferred | None = None
    """The `+load` that a task runs."""


@dataclass(frozen=True)
class Launch:
    class_loads: list[Entry]
    category_loads: list[Entry]
    initializers: list[Entry]
    tasks: list[Entry]
    main: list[Entry]

    @classmethod
    def of(cls, image: Image) -> Self:
        points = [(c.cmd, Entry(origin + c.get(position, "q"))) for c, position, origin in entry_points(image)]
        routines = [entry for cmd, entry in points if cmd == LC.ROUTINES_64]
        deferred = deferred_loads(image)
        methods = [load for row, load in enumerate(loads(image)) if row not in deferred]
        # The record of a deferred method may be in a layout that is not built in.
        replays = {each.task: Entry(each.task, each.stage, deferred=each) for each in deferred.values()}
        tasks = [replays.pop(task.address, task) for task in _tasks(image)]
        return cls(
            [Entry(load.implementation, load.name) for load in methods if not load.category],
            [Entry(load.implementation, load.name) for load in methods if load.category],
            routines + [Entry(address) for address in initializers(image).tolist()],
            tasks + list(replays.values()),
            [entry for cmd, entry in points if cmd != LC.ROUTINES_64],
        )

    @property
    def addresses(self) -> list[int]:
        tasks = [each for task in self.tasks for each in (task, Entry(task.deferred.method if task.deferred else 0))]
        groups = (self.class_loads, self.category_loads, self.initializers, tasks, self.main)
        return [entry.address for group in groups for entry in group if entry.address]


def _tasks(image: Image) -> list[Entry]:
    """Those in the sections of the built-in layouts."""
    found, follow = [], objc.Classes(image).follow
    for layout in BUILT_IN.values():
        if (
            (section := image.section(layout.section[1], layout.section[0]))
            and layout.function
            and not section.is_zerofill
        ):
            records, stage = np.arange(section.addr, section.end - layout.size + 1, layout.size), layout.field("stage")
            slots = records + layout.offset(layout.function)
            stages = follow(records + layout.offset(stage)) if stage else np.zeros_like(records)
            labels = [image.string_at(address) if address else b"" for address in stages.tolist()]
            found += list(map(Entry, follow(slots).tolist(), labels, image.fixups.names_at(slots)))
    return found
