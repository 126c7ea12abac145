"""Says the same binds in the other form's terms.

Opcodes stack several fixups on a slot: a lazy pointer is a rebase and a lazy bind, and a weak definition is a rebase
or a bind with a weak bind on top. Chains have one fixup per slot, and a library ordinal that means "coalesce".
"""

import re
from dataclasses import replace

import numpy as np

from ...image.model import Image
from ...macho import symbols as nlist
from ...macho.commands import MH_BINDS_TO_WEAK, MH_WEAK_DEFINES
from ...macho.fixups.table import ORDINAL_FLAT, ORDINAL_MAIN, ORDINAL_WEAK, Fixups, Import, Kind
from ...macho.linkedit import Table
from ...macho.trie import WEAK_DEFINITION, find_export
from ...support import RewriteError, counted, shown, some
from ...support.columns import Ints, distinct, find, ints

_NEW_OR_DELETE = re.compile(rb"__Z(nw|na|dl|da)\w*")


def for_chains(image: Image) -> Fixups:
    fixups = image.fixups
    _warn_about_lazy_binds(image, fixups[fixups.kind == Kind.LAZY])
    plain, weak = fixups[fixups.kind != Kind.WEAK].winners(), fixups[fixups.kind == Kind.WEAK].winners()
    # A weak bind that finds nothing leaves the slot alone, but in a chain it fails the launch unless marked weak.
    under = np.append(plain.symbol, -2)[find(plain.address, weak.address)]
    may_be_missing = np.array([*(entry.weak for entry in plain.imports), True, False])[under]
    _refuse_unexported(image, weak[under == -1])
    imports = [entry._replace(weak=flag) for flag in (False, True) for entry in weak.imports]
    symbol = weak.symbol + len(weak.imports) * may_be_missing
    auth = fixups.auth_at(weak.address)
    merged = Fixups.merged(plain, replace(weak, symbol=symbol, auth=auth, imports=imports)).winners()
    return replace(merged, kind=np.minimum(merged.kind, Kind.BIND), overrides=[], offered=[])


def for_opcodes(image: Image) -> Fixups:
    """Gives each coalesced slot a weak bind, over the value that it has if no other image defines the name."""
    fixups = image.fixups
    if image.arch == "arm64e":
        return fixups
    coalesced = fixups.binds_to([entry.ordinal == ORDINAL_WEAK for entry in fixups.imports])
    weak = fixups[coalesced]
    exports, libraries = bytes(image.table(Table.EXPORTS)), _library_ordinals(image) if len(weak) else {}
    own, fallbacks = np.full(len(fixups.imports), -1), list(fixups.imports)
    for number in distinct(weak.symbol).tolist():
        entry = fixups.imports[number]
        if (export := find_export(exports, entry.name)) and export.offset is not None:
            own[number] = image.base + export.offset
        else:
            fallbacks[number] = entry._replace(ordinal=libraries.get(entry.name, ORDINAL_WEAK))
    is_own = own[weak.symbol] >= 0
    rebases = Fixups.rebases(weak.address[is_own], (own[weak.symbol] + weak.value)[is_own])
    weak_binds = replace(
        weak, kind=np.full(len(weak), Kind.WEAK), imports=[Import(e.name, ORDINAL_WEAK) for e in weak.imports]
    )
    if len(weak):
        image.header.flags |= MH_BINDS_TO_WEAK
    merged = Fixups.merged(fixups[~coalesced], rebases, replace(weak[~is_own], imports=fallbacks), weak_binds)
    return replace(merged, overrides=_replaced_operators(image, exports))


def names_of(fixups: Fixups) -> list[str]:
    return sorted({shown(fixups.imports[number].name) for number in distinct(fixups.symbol).tolist() if number >= 0})


def _warn_about_lazy_binds(image: Image, lazy: Fixups) -> None:
    required = lazy[lazy.binds_to([not entry.weak for entry in lazy.imports])]
    if len(required):
        image.warnings.append(f"{counted(len(names_of(required)), 'lazy import')} will be bound at launch. One that is "
                              "missing now stops the launch, even if it is never called.")  # fmt: skip
    if flat := names_of(lazy[lazy.binds_to([entry.ordinal == ORDINAL_FLAT for entry in lazy.imports])]):
        image.warnings.append(f"flat lookups of {some(flat)} are no longer retried after dlopen. Whatever defines "
                              "them must be loaded before this image.")  # fmt: skip


def _refuse_unexported(image: Image, weak: Fixups) -> None:
    exports = bytes(image.table(Table.EXPORTS))
    names = {weak.imports[number].name for number in distinct(weak.symbol).tolist()}
    if hidden := sorted(shown(name) for name in names if not find_export(exports, name)):
        raise RewriteError(f"the weak definitions {some(hidden)} are coalesced but not exported, which chains cannot "
                           "express. Convert the binary before stripping its exports.")  # fmt: skip
    if names:
        image.header.flags |= MH_WEAK_DEFINES


def _library_ordinals(image: Image) -> dict[bytes, int]:
    """The linker notes in each undefined symbol where it found the name."""
    symbols = image.symbols
    special = {nlist.DYNAMIC_LOOKUP_ORDINAL: ORDINAL_FLAT, nlist.EXECUTABLE_ORDINAL: ORDINAL_MAIN, 0: ORDINAL_FLAT}
    ordinals: Ints = ints(symbols.records["n_desc"][symbols.undefined] >> 8)
    return {
        name: special.get(ordinal, ordinal)
        for name, ordinal in zip(symbols.names(symbols.undefined), ordinals.tolist())
    }


def _replaced_operators(image: Image, exports: bytes) -> list[bytes]:
    """Chains do not say which strong definitions override weak ones. For `new` and `delete` it goes without saying."""
    if not image.header.flags & MH_WEAK_DEFINES:
        return []
    names = {match[0] for match in _NEW_OR_DELETE.finditer(image.symbols.strings)}
    found = {name: find_export(exports, name) for name in sorted(names)}
    return [name for name, export in found.items() if export and export.offset and not export.flags & WEAK_DEFINITION]
