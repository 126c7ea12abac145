"""What runs in an image at launch, in dyld's order."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..image.model import Image
from ..inputs.layouts import BUILT_IN
from ..macho.commands import LC
from ..metadata import objc
from ..metadata.initializers import initializers
from ..metadata.tables import entry_points
from ..support.columns import Ints, find, ints


class Entry(NamedTuple):
    address: int
    """0 for a function of another image."""
    label: bytes = b""
    """A `+load` method's name, or a task's stage."""
    imported: bytes = b""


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
        runtime = objc.Classes(image)
        return cls(
            _class_loads(runtime),
            _category_loads(image, runtime),
            routines + [Entry(address) for address in initializers(image).tolist()],
            _tasks(image),
            [entry for cmd, entry in points if cmd != LC.ROUTINES_64],
        )

    @property
    def addresses(self) -> list[int]:
        groups = (self.class_loads, self.category_loads, self.initializers, self.tasks, self.main)
        return [entry.address for group in groups for entry in group if entry.address]


def _load_methods(runtime: objc.Classes, lists: Ints) -> list[tuple[int, int]]:
    methods = runtime.methods(lists)
    rows = zip(methods.owner.tolist(), runtime.implementations(methods).tolist(), runtime.selectors(methods))
    return [(owner, address) for owner, address, selector in rows if selector == b"load"]


def _class_loads(runtime: objc.Classes) -> list[Entry]:
    """A superclass loads before its subclasses."""
    ordered: dict[int, None] = {}
    for listed in runtime.listed(objc.LOAD_CLASS_LIST).tolist():
        ordered |= dict.fromkeys(reversed(runtime.lineage(listed)))
    classes = ints(list(ordered))
    names = runtime.class_names(classes)
    loads = _load_methods(runtime, runtime.method_lists(runtime.follow(classes)))
    return [Entry(address, b"+[%s load]" % names[owner]) for owner, address in loads]


def _category_loads(image: Image, runtime: objc.Classes) -> list[Entry]:
    categories = runtime.listed(objc.LOAD_CATEGORY_LIST)
    local = runtime.class_names(runtime.follow(categories + objc.CATEGORY_CLASS))
    imported = [name.rpartition(b"$_")[2] for name in _bound_names(image, categories + objc.CATEGORY_CLASS)]
    names = [image.string_at(address) for address in runtime.follow(categories).tolist()]
    loads = _load_methods(runtime, runtime.follow(categories + objc.CATEGORY_CLASS_METHODS))
    return [Entry(address, b"+[%s(%s) load]" % (imported[row] or local[row], names[row])) for row, address in loads]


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
            found += list(map(Entry, follow(slots).tolist(), labels, _bound_names(image, slots)))
    return found


def _bound_names(image: Image, slots: Ints) -> list[bytes]:
    fixups = image.fixups.winners()
    rows = np.append(fixups.symbol, -1)[find(fixups.address, slots)]
    return [fixups.imports[row].name if row >= 0 else b"" for row in rows.tolist()]
