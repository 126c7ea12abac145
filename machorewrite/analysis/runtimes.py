"""Runtimes that find their code by private offsets, or hash it. No table that a linker writes describes them."""

import re
from typing import NamedTuple

from ..image.model import Image
from ..macho.commands import MH_PIE
from ..support import RewriteError
from ..support.columns import Ints, ints

_GO_SECTIONS = ("__gopclntab", "__go_buildinfo", "__go_fipsinfo")
_V8_CODE, _V8_SIZE = b"_v8_Default_embedded_blob_code_", b"_v8_Default_embedded_blob_code_size_"
_FIPS_START, _FIPS_END = b"_BORINGSSL_bcm_text_start", b"_BORINGSSL_bcm_text_end"
_DART = re.compile(rb"_kDart\w*Snapshot\w*\0")
# What stripped copies still contain.
_V8_TRACE, _FIPS_TRACES = b"EmbeddedBlobCode", (b"FIPS integrity test", b"FIPS module doesn't span")


def refuse_immovable(image: Image) -> None:
    """Applies to any move, a shift included."""
    if not image.form:
        raise RewriteError("it has classic relocations, so its pointers cannot be found. Link it for a newer OS.")
    if image.is_executable and not image.header.flags & MH_PIE:
        raise RewriteError("it is not position independent, so its pointers are unmarked. Link it with -pie.")


def refuse_private_offsets(image: Image) -> None:
    if any(image.section(name) for name in _GO_SECTIONS):
        raise RewriteError("it contains Go code, which finds its functions by offset. It can be converted and signed.")
    if image.symbols.mentions(b"_kDart") and _DART.search(image.symbols.strings):
        raise RewriteError("it is a Dart snapshot, which finds its functions by offset. It can only be signed.")


class Blobs(NamedTuple):
    """The starts and ends of ranges of code."""

    pinned: tuple[Ints, Ints]
    hashed: tuple[Ints, Ints]
    """Not one byte of these may change."""


def find_blobs(image: Image) -> Blobs:
    """V8's builtins and a FIPS module."""
    pinned, hashed = [], []
    present = [name for name in (_V8_CODE, _FIPS_START) if image.symbols.mentions(name + b"\0")]
    found = dict(image.symbols.definitions_of({_V8_CODE, _V8_SIZE, _FIPS_START, _FIPS_END})[::-1]) if present else {}
    if _V8_CODE in found and _V8_SIZE in found:
        pinned.append((found[_V8_CODE], found[_V8_CODE] + int(image.read(ints([found[_V8_SIZE]]), "<u4")[0])))
    elif _V8_CODE in found or _mentions(image, _V8_TRACE):
        raise RewriteError("it contains V8, whose builtins cannot be told apart without symbols. Reorder before strip.")
    if _FIPS_START in found and _FIPS_END in found:
        hashed.append((found[_FIPS_START], found[_FIPS_END]))
        # The address that ends the module is also the next function's.
        pinned.append((found[_FIPS_START], found[_FIPS_END] + 1))
    elif _FIPS_START in found or any(_mentions(image, trace) for trace in _FIPS_TRACES):
        raise RewriteError("it contains a FIPS module that hashes its own code, and no symbols to bound it. "
                           "Reorder before strip.")  # fmt: skip
    return Blobs(_columns(pinned), _columns(hashed))


def _columns(ranges: list[tuple[int, int]]) -> tuple[Ints, Ints]:
    return ints([start for start, _ in ranges]), ints([end for _, end in ranges])


def _mentions(image: Image, text: bytes) -> bool:
    sections = [section for section in image.sections if section.sectname == "__cstring"]
    return any(text in image.contents(section).tobytes() for section in sections)
