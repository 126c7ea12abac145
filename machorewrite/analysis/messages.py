"""Finds the methods that Objective-C code may call, where the selector leaves few candidates."""

from collections.abc import Iterator

import numpy as np

from ..arch.arm64 import encoding
from ..arch.arm64.encoding import WORD, Form, rd, rn
from ..code import Role
from ..image.imports import stubs
from ..image.model import Image
from ..image.sections import in_sections
from ..metadata import objc
from ..support.columns import Ints, ints, joined
from .survey import Analysis

_MOST_CANDIDATES = 3
_ALLOCATION = (b"alloc", b"allocWithZone:")
_SHORTCUTS = {
    b"_objc_alloc": _ALLOCATION,
    b"_objc_allocWithZone": _ALLOCATION[1:],
    b"_objc_alloc_init": (*_ALLOCATION, b"init"),
    b"_objc_opt_new": (b"new", *_ALLOCATION, b"init"),
}
_SCHEDULING_WINDOW = 16


class Messages:
    def __init__(self, image: Image, analysis: Analysis) -> None:
        self._image, self._analysis, self._runtime = image, analysis, objc.Classes(image)
        self._methods: dict[bytes, list[tuple[int, int]]] = {}
        """By selector: the class, or 0 if it is another image's, and the implementation."""
        runtime = self._runtime
        classes, categories = runtime.listed(objc.CLASS_LIST), runtime.listed(objc.CATEGORY_LISTS)
        self._classes, extended = set(classes.tolist()), runtime.follow(categories + objc.CATEGORY_CLASS)
        lists = [runtime.method_lists(classes), runtime.method_lists(runtime.follow(classes))]
        lists += [
            runtime.follow(categories + at) for at in (objc.CATEGORY_INSTANCE_METHODS, objc.CATEGORY_CLASS_METHODS)
        ]
        methods = runtime.methods(joined(lists))
        owners = joined([classes, classes, extended, extended])[methods.owner].tolist()
        implementations = runtime.implementations(methods).tolist()
        for selector, owner, address in zip(runtime.selectors(methods), owners, implementations):
            self._methods.setdefault(selector, []).append((owner, address))
        self._class_of_method = dict(zip(implementations, owners))

    def sends(self, site: Ints, slot: Ints) -> tuple[Ints, Ints]:
        """From the code's uses of data: sites, and a method that each may reach."""
        if not self._methods:
            return ints(), ints()
        functions = self._analysis.functions
        in_sight: dict[int, set[int]] = {}
        edges = []
        initialize = dict(self._methods.get(b"initialize", []))
        for at, direct, loaded in zip(site.tolist(), slot.tolist(), self._runtime.follow(slot).tolist()):
            for known in {direct, loaded} & self._classes:
                lineage = self._runtime.lineage(known)
                in_sight.setdefault(int(functions.index(ints([at]))[0]), set()).update(lineage)
                # The runtime sends this before a class's first message, to superclasses first.
                edges += [(at, initialize[each]) for each in reversed(lineage) if each in initialize]
        for at, selector in self.selectors(site, slot):
            candidates = self._methods.get(selector, [])
            # `init` and its like are too common, unless the sender mentions the class or belongs to it.
            if len(candidates) > _MOST_CANDIDATES or selector in _SHORTCUTS[b"_objc_opt_new"]:
                sender = int(functions.index(ints([at]))[0])
                own = self._runtime.lineage(self._class_of_method.get(int(functions.start[sender]), 0))
                near = [pair for pair in candidates if pair[0] in in_sight.get(sender, ()) or pair[0] in own]
                candidates = near or (candidates if len(candidates) <= _MOST_CANDIDATES else [])
            edges += [(at, address) for _, address in candidates]
        sites, targets = ints(edges).reshape(-1, 2).T
        return sites, targets

    def answers(self, exports: list[int], selectors: list[bytes]) -> list[int]:
        """The methods that another image may reach, if it uses these exports and sends these selectors."""
        classes = {each for known in self._classes.intersection(exports) for each in self._runtime.lineage(known)}
        candidates = (pair for selector in (b"initialize", *selectors) for pair in self._methods.get(selector, ()))
        return [address for owner, address in candidates if owner in classes]

    def selectors(self, site: Ints, slot: Ints) -> Iterator[tuple[int, bytes]]:
        image, found = self._image, self._analysis.references
        references = [section for section in image.sections if section.sectname == "__objc_selrefs"]
        is_selector = in_sections(slot, references)
        order = np.argsort(site[is_selector])
        site = site[is_selector][order]
        names = [image.string_at(name) for name in self._runtime.follow(slot[is_selector][order]).tolist()]
        yield from zip(site.tolist(), names)

        calls = found[found.role == Role.BRANCH]
        if section := image.section("__objc_stubs"):
            # Each of these stubs starts by loading its selector.
            to_stub = calls[(calls.target >= section.addr) & (calls.target < section.end)]
            rows = np.searchsorted(site, to_stub.target).tolist()
            yield from ((at, names[row]) for at, row in zip(to_stub.site.tolist(), rows) if row < len(names))
        for name, address in stubs(image).items():
            for selector in _SHORTCUTS.get(name, ()):
                yield from ((at, selector) for at in calls.site[calls.target == address].tolist())


def data_uses(image: Image, analysis: Analysis) -> tuple[Ints, Ints]:
    """Sites, and the address that each uses. It is a quick look, good only for an estimate."""
    found = analysis.references
    exact = found[(found.role == Role.LOAD) | (found.role == Role.ADDRESS)]
    sites, targets = [exact.site], [exact.target]
    pages = found[(found.role == Role.PAGE) & (found.form == Form.ADRP)]
    register = rd(image.read(pages.site, "<u4"))
    for distance in range(1, _SCHEDULING_WINDOW):
        word = image.read(pages.site + WORD * distance, "<u4")
        uses = (rn(word) == register) & (encoding.LOAD_STORE_OFFSET(word) | encoding.ADD_IMMEDIATE(word))
        sites.append(pages.site[uses])
        targets.append(pages.target[uses] + encoding.page_offsets(word[uses]))
        pages, register = pages[~uses], register[~uses]
    return joined(sites), joined(targets)
