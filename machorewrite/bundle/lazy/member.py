"""What one image offers the others in its process, and what it takes from them without naming a library."""

from functools import cached_property

import numpy as np

from ...image.model import Image
from ...image.sections import read_compact
from ...macho.commands import LC, MH_WEAK_DEFINES, Section
from ...macho.fixups.table import ORDINAL_FLAT
from ...macho.linkedit import Table
from ...macho.trie import Export, exported_among, find_export
from ...macho.unwind import UnwindInfo
from ...metadata import objc
from ...passes.resolve_weak.lookups import lookups_of
from ...support.columns import distinct, ints
from ..loading import Links

_SENT_BY_THE_RUNTIME = {b"load", b"initialize", b".cxx_construct", b".cxx_destruct"}


class Member:
    """Each fact is read once, and only if a question needs it."""

    def __init__(self, image: Image) -> None:
        self.image, self.links = image, Links.of(image)

    def export(self, name: bytes) -> Export | None:
        return find_export(self._exports, name)

    def exports_among(self, names: list[bytes]) -> set[bytes]:
        return exported_among(self._exports, names)

    def weak_export(self, name: bytes) -> Export | None:
        """dyld seeks a weak name only in the images that say they define some."""
        return self.export(name) if self.image.header.flags & MH_WEAK_DEFINES else None

    def is_code(self, offset: int) -> bool:
        """Assembly keeps tables among its instructions, so a function must start there, with an unwind record."""
        starts, address = self.image.function_starts, self.image.base + offset
        row = int(np.searchsorted(starts, address))
        is_start = row < len(starts) and starts[row] == address and any(s.addr <= address < s.end for s in self._code)
        return bool(is_start and self._unwind.at(ints([offset]))[0][0])

    @cached_property
    def reexported(self) -> list[bytes]:
        return [command.path for command in self.image.find_commands(LC.REEXPORT_DYLIB)]

    @cached_property
    def weak_lookups(self) -> list[bytes]:
        return lookups_of(self.image)

    @cached_property
    def flat_lookups(self) -> list[bytes]:
        return sorted({entry.name for entry in self.image.fixups.imports if entry.ordinal == ORDINAL_FLAT})

    @cached_property
    def selectors_sent(self) -> set[bytes]:
        return set(map(self.image.string_at, distinct(self._runtime.listed(("__objc_selrefs",))).tolist()))

    @cached_property
    def selectors_defined(self) -> set[bytes]:
        return set(self._runtime.selectors(self._runtime.methods(self._runtime.all_method_lists())))

    @cached_property
    def categories(self) -> dict[bytes, set[bytes]]:
        """The selectors of each `Class(Category)` on another image's class. Its own classes come with their own."""
        runtime = self._runtime
        listed = runtime.listed(objc.CATEGORY_LISTS)
        listed = listed[runtime.follow(listed + objc.CATEGORY_CLASS) == 0]
        classes = self.image.fixups.names_at(listed + objc.CATEGORY_CLASS)
        names = [b"%s(%s)" % (symbol.rpartition(b"$_")[2], self.image.string_at(name))
                 for symbol, name in zip(classes, runtime.follow(listed).tolist())]  # fmt: skip
        found: dict[bytes, set[bytes]] = {name: set() for name in names}
        for field in (objc.CATEGORY_INSTANCE_METHODS, objc.CATEGORY_CLASS_METHODS):
            methods = runtime.methods(runtime.follow(listed + field))
            for owner, selector in zip(methods.owner.tolist(), runtime.selectors(methods)):
                found[names[owner]] |= {selector} - _SENT_BY_THE_RUNTIME
        return found

    @cached_property
    def class_names(self) -> list[bytes]:
        return self._runtime.class_names(self._runtime.listed(objc.CLASS_LIST))

    @cached_property
    def strings(self) -> set[bytes]:
        sections = (section for section in self.image.sections if section.sectname == "__cstring")
        return {text for section in sections for text in self.image.contents(section).tobytes().split(b"\0")}

    @cached_property
    def _exports(self) -> bytes:
        return bytes(self.image.table(Table.EXPORTS))

    @cached_property
    def _code(self) -> list[Section]:
        return self.image.code_sections

    @cached_property
    def _unwind(self) -> UnwindInfo:
        return read_compact(self.image)

    @cached_property
    def _runtime(self) -> objc.Classes:
        return objc.Classes(self.image)
