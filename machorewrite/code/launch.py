"""What runs in an image at launch, in dyld's order."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..columns import Ints, find, ints
from ..image.model import Image
from ..inputs.layouts import BUILT_IN
from ..macho.commands import LC
from .holders import objc
from .holders.tables import entry_points
from .initializers import initializers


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
        metadata = objc.Metadata(image)
        return cls(
            _class_loads(metadata),
            _category_loads(image, metadata),
            routines + [Entry(address) for address in initializers(image).tolist()],
            _tasks(image),
            [entry for cmd, entry in points if cmd != LC.ROUTINES_64],
        )

    @property
    def addresses(self) -> list[int]:
        groups = (self.class_loads, self.category_loads, self.initializers, self.tasks, self.main)
        return [entry.address for group in groups for entry in group if entry.address]


def _load_methods(metadata: objc.Metadata, lists: Ints) -> list[tuple[int, int]]:
    methods = metadata.methods(lists)
    rows = zip(methods.owner.tolist(), metadata.implementations(methods).tolist(), metadata.selectors(methods))
    return [(owner, address) for owner, address, selector in rows if selector == b"load"]


def _class_loads(metadata: objc.Metadata) -> list[Entry]:
    """A superclass loads before its subclasses."""
    ordered: dict[int, None] = {}
    for listed in metadata.listed(objc.LOAD_CLASS_LIST).tolist():
        ordered |= dict.fromkeys(reversed(metadata.lineage(listed)))
    classes = ints(list(ordered))
    names = metadata.class_names(classes)
    loads = _load_methods(metadata, metadata.method_lists(metadata.follow(classes)))
    return [Entry(address, b"+[%s load]" % names[owner]) for owner, address in loads]


def _category_loads(image: Image, metadata: objc.Metadata) -> list[Entry]:
    categories = metadata.listed(objc.LOAD_CATEGORY_LIST)
    local = metadata.class_names(metadata.follow(categories + objc.CATEGORY_CLASS))
    imported = [name.rpartition(b"$_")[2] for name in _bound_names(image, categories + objc.CATEGORY_CLASS)]
    names = [image.string_at(address) for address in metadata.follow(categories).tolist()]
    loads = _load_methods(metadata, metadata.follow(categories + objc.CATEGORY_CLASS_METHODS))
    return [Entry(address, b"+[%s(%s) load]" % (imported[row] or local[row], names[row])) for row, address in loads]


def _tasks(image: Image) -> list[Entry]:
    """Those in the sections of the built-in layouts."""
    found, follow = [], objc.Metadata(image).follow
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
