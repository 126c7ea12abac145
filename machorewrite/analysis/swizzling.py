"""Guesses whether a function swizzles methods, from the imports and selectors that it can reach."""

from ..image.model import Image
from ..metadata.objc import Classes
from ..support.columns import ints
from .calls import CallGraph

_SWIZZLERS = (b"_method_exchangeImplementations", b"_method_setImplementation", b"_class_replaceMethod",
              b"_class_addMethod")  # fmt: skip


def swizzling_calls(image: Image, functions: list[int]) -> list[list[bytes]]:
    """For each function: the runtime's functions, or failing those the selectors of another image's helpers."""
    if not (any(entry.name in _SWIZZLERS for entry in image.fixups.imports) or _has_helper_selector(image)):
        return [[] for _ in functions]
    graph = CallGraph(image, through_data=True)
    calls = [(site, name[1:]) for site, name in zip(*graph.imports) if name in _SWIZZLERS]
    sends = [(site, name) for site, name in zip(*graph.selectors) if _is_helper(name)]
    holders = [graph.functions.index(ints([site for site, _ in uses])).tolist() for uses in (calls, sends)]
    found = []
    for function in functions:
        graph.walk([function], seen := {-1: None})
        direct, sent = (
            {name for (_, name), holder in zip(uses, rows) if holder >= 0 and holder in seen}
            for uses, rows in zip((calls, sends), holders)
        )
        found.append(sorted(direct or sent))
    return found


def _is_helper(selector: bytes) -> bool:
    return b"swizzle" in selector.lower()


def _has_helper_selector(image: Image) -> bool:
    return any(_is_helper(image.string_at(name)) for name in Classes(image).listed(("__objc_selrefs",)).tolist())
