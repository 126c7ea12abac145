"""The `+load` methods of an image, in the order that the Objective-C runtime calls them.

It takes the listed classes, each after its superclasses, listed or not, and then the listed categories. Swift classes
and their stubs bring none: the compiler forbids it, and the runtime halts at a category's.
"""

from dataclasses import dataclass

import numpy as np

from ..image.model import Image
from ..macho.fixups.table import POINTER_SIZE
from ..support.columns import Ints, ints
from . import objc


@dataclass(frozen=True)
class Load:
    class_name: bytes
    category_name: bytes | None
    owner: int
    """The class, or 0 if it is in another image."""
    category: int
    """0 for a class's own method. At launch, the pointer at `category + CATEGORY_CLASS` gives the class."""
    implementation: int
    site: int
    """Where the method list holds the implementation: a rebased pointer, or a rel32 if `is_relative`."""
    is_relative: bool

    @property
    def name(self) -> bytes:
        return b"+[%s%s load]" % (self.class_name, b"" if self.category_name is None else b"(%s)" % self.category_name)


def loads(image: Image) -> list[Load]:
    if not any(section.sectname in objc.LOAD_CLASS_LIST + objc.LOAD_CATEGORY_LIST for section in image.sections):
        return []
    runtime = objc.Classes(image)
    return _of_classes(runtime) + _of_categories(image, runtime)


def _of_classes(runtime: objc.Classes) -> list[Load]:
    ordered: dict[int, None] = {}
    for listed in runtime.listed(objc.LOAD_CLASS_LIST).tolist():
        ordered |= dict.fromkeys(reversed(runtime.lineage(listed)))
    classes = ints(list(ordered))
    names, found = runtime.class_names(classes), _methods(runtime, runtime.method_lists(runtime.follow(classes)))
    return [Load(names[row], None, int(classes[row]), 0, *method) for row, method in found.items()]


def _of_categories(image: Image, runtime: objc.Classes) -> list[Load]:
    categories = runtime.listed(objc.LOAD_CATEGORY_LIST)
    owners = runtime.follow(categories + objc.CATEGORY_CLASS)
    bound = image.fixups.names_at(categories + objc.CATEGORY_CLASS)
    classes = [symbol.rpartition(b"$_")[2] or local for symbol, local in zip(bound, runtime.class_names(owners))]
    names = [image.string_at(address) for address in runtime.follow(categories).tolist()]
    found = _methods(runtime, runtime.follow(categories + objc.CATEGORY_CLASS_METHODS))
    return [Load(classes[row], names[row], int(owners[row]), int(categories[row]), *found[row]) for row in found]


def _methods(runtime: objc.Classes, lists: Ints) -> dict[int, tuple[int, int, bool]]:
    """By position among the lists: the implementation, site and kind of the first `load` in each."""
    methods = runtime.methods(lists)
    sites = methods.entry + np.where(methods.is_relative, 8, 2 * POINTER_SIZE)
    rows = zip(runtime.implementations(methods).tolist(), sites.tolist(), methods.is_relative.tolist())
    found: dict[int, tuple[int, int, bool]] = {}
    for owner, selector, row in zip(methods.owner.tolist(), runtime.selectors(methods), rows):
        if selector == b"load":
            found.setdefault(owner, row)
    return found
