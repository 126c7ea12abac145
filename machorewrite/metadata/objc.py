"""Objective-C methods, reached from the class and category lists as the runtime reaches them.

A method list is u32 flags and entry size, u32 count, then entries of name, types and implementation. These are three
pointers, or in a relative list three 32-bit relative pointers, the first of which reaches a selector reference.
"""

import numpy as np

from ..image.model import Image
from ..macho.fixups.table import POINTER_SIZE
from ..support import MalformedError
from ..support.columns import Ints, Mask, distinct, expand, ints, joined
from ..support.records import record
from .interface import Fields, Metadata, Use

CLASS_LIST, CATEGORY_LISTS = ("__objc_classlist",), ("__objc_catlist", "__objc_catlist2")
LOAD_CLASS_LIST, LOAD_CATEGORY_LIST = ("__objc_nlclslist",), ("__objc_nlcatlist",)
CLASS_SUPERCLASS, _CLASS_DATA, _SWIFT_FLAGS = 8, 32, 7
_DATA_NAME, _DATA_METHODS = 24, 32
CATEGORY_CLASS, CATEGORY_INSTANCE_METHODS, CATEGORY_CLASS_METHODS = 8, 16, 24
_RELATIVE, _ENTRY_SIZE_MASK = 0x80000000, 0xFFFC
_LIST_HEADER, _ENTRY_SIZE = 8, 12


@record
class Methods:
    owner: Ints
    """A position among the lists that were asked for."""
    entry: Ints
    is_relative: Mask


class Classes:
    def __init__(self, image: Image) -> None:
        self._image = image
        self._rebases = image.fixups[image.fixups.is_rebase]

    def follow(self, slots: Ints) -> Ints:
        """What each slot points to in this image, or 0."""
        return self._rebases.values_at(slots)

    def listed(self, names: tuple[str, ...]) -> Ints:
        sections = [section for section in self._image.sections if section.sectname in names]
        return self.follow(joined([np.arange(section.addr, section.end, POINTER_SIZE) for section in sections]))

    def method_lists(self, classes: Ints) -> Ints:
        """A metaclass, which a class's first word points to, has the class methods."""
        return self.follow(self._data(classes) + _DATA_METHODS)

    def lineage(self, address: int) -> list[int]:
        """A class, and then its superclasses for as long as they are in this image."""
        classes: list[int] = []
        while address and address not in classes:
            classes.append(address)
            address = int(self.follow(ints([address + CLASS_SUPERCLASS]))[0])
        return classes

    def class_names(self, classes: Ints) -> list[bytes]:
        return [self._image.string_at(address) for address in self.follow(self._data(classes) + _DATA_NAME).tolist()]

    def all_method_lists(self) -> Ints:
        classes = self.listed(CLASS_LIST + LOAD_CLASS_LIST)
        categories = self.listed(CATEGORY_LISTS + LOAD_CATEGORY_LIST)
        lists = [self.method_lists(classes), self.method_lists(self.follow(classes))]
        lists += [self.follow(categories + field) for field in (CATEGORY_INSTANCE_METHODS, CATEGORY_CLASS_METHODS)]
        return distinct(joined([*lists, self._packed_lists()]))

    def _packed_lists(self) -> Ints:
        """Classes that Swift completes at run time are in no list. Their relative methods lie with all the others."""
        found: list[int] = []
        for section in (section for section in self._image.sections if section.sectname == "__objc_methlist"):
            words, at = self._image.contents(section)[: section.size // 4 * 4].view("<u4").tolist(), 0
            while at + 1 < len(words) and words[at] & (_RELATIVE | _ENTRY_SIZE_MASK) in (0, _RELATIVE | _ENTRY_SIZE):
                end = at + 2 + _ENTRY_SIZE // 4 * words[at + 1] if words[at] else at + 1
                found += [section.addr + 4 * at] if words[at] and end <= len(words) else []
                at = end
        return ints(found)

    def methods(self, lists: Ints) -> Methods:
        flags = self._image.read(lists, "<u4")
        count = np.where(lists != 0, self._image.read(lists + 4, "<u4"), 0)
        if count.sum() > len(self._image.data):
            raise MalformedError("an Objective-C method list counts more methods than the file has room for")
        owner, index = expand(count)
        entry = lists[owner] + _LIST_HEADER + index * (flags[owner] & _ENTRY_SIZE_MASK)
        return Methods(owner, entry, flags[owner] & _RELATIVE != 0)

    def selectors(self, methods: Methods) -> list[bytes]:
        slots = np.where(methods.is_relative, methods.entry + self._image.read(methods.entry, "<i4"), methods.entry)
        return [self._image.string_at(address) for address in self.follow(slots).tolist()]

    def implementations(self, methods: Methods) -> Ints:
        site = methods.entry + 8
        relative = site + self._image.read(site, "<i4")
        return np.where(methods.is_relative, relative, self.follow(methods.entry + 2 * POINTER_SIZE))

    def _data(self, classes: Ints) -> Ints:
        return self.follow(classes + _CLASS_DATA) & ~_SWIFT_FLAGS


def implementation_sites(image: Image) -> Ints:
    """The implementation field of every relative method."""
    if not any(section.sectname.startswith("__objc_") for section in image.sections):
        return joined([])
    classes = Classes(image)
    methods = classes.methods(classes.all_method_lists())
    return methods.entry[methods.is_relative] + 8


class RelativeMethods(Metadata):
    use = Use.CALLS

    def __init__(self, image: Image) -> None:
        super().__init__(image)
        self.fields = [Fields.to_code(image, implementation_sites(image))]
