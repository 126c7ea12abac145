"""Records that no section lists, where something else proves what they are."""

import re

import numpy as np

from ...image.sections import in_sections
from ...macho.linkedit import Table
from ...macho.trie import export_names
from ...support.columns import Ints, among, distinct, find, ints, joined
from . import key_paths
from .reader import WORD, Reader

# Inside a mangled name, a control byte introduces a relative pointer or an absolute one.
_SYMBOLIC_REFERENCE = re.compile(rb"[\x01-\x17].{4}|[\x18-\x1f].{8}", re.DOTALL)
_DIRECT_CONTEXT, _ACCESSORS = 1, (7, 8, 9)
_SWIFT_PREFIXES, _FUNCTION_POINTERS, _PROPERTY_DESCRIPTOR = (b"_$s", b"_$S", b"_async_Main"), (b"Tu", b"Twc"), b"MV"
_GETTER = 8


def mangled_names(reader: Reader) -> tuple[Ints, Ints]:
    """The sites of accessor functions, and the context descriptors that the names mention."""
    sites = ints([
        section.addr + match.start() + 1
        for section in reader.sections("__swift5_typeref")
        for match in _SYMBOLIC_REFERENCE.finditer(reader.image.contents(section).tobytes())
    ])  # fmt: skip
    kind, before, after = (reader.image.read(sites + offset, "u1") for offset in (-1, -2, WORD))
    # The section also holds records that are not names. These shapes are ones that only a whole name has.
    is_whole = np.isin(before, (0, 0xFF)) & (after == 0)
    contexts = reader.follow(sites[(kind == _DIRECT_CONTEXT) & is_whole])
    at_home = in_sections(contexts, reader.sections("__constg_swiftt", "__const"))
    return sites[np.isin(kind, _ACCESSORS) & is_whole], contexts[at_home & (contexts % WORD == 0)]


def named_records(reader: Reader, explained: Ints) -> Ints:
    """Async function pointers and property descriptors."""
    functions = reader.functions
    site, target = reader.sites_reaching(int(functions.start[0]), int(functions.end[-1]))
    is_left = among(target, functions.start) & ~among(site, explained)
    site, target = site[is_left], target[is_left]

    # Each async function has one such pointer. If one word is left that reaches it, that is the one.
    entries = distinct(reader.follow(reader.records("__swift_as_entry")))
    walked = distinct(reader.follow(explained[~among(explained, reader.records("__swift_as_entry"))]))
    entry = find(entries, target)
    is_only = (entry >= 0) & (np.bincount(entry + 1, minlength=1)[entry + 1] == 1) & ~among(target, walked)
    found = site[is_only & (reader.u32(site + WORD) % 8 == 0)].tolist()

    for address, name in _names_at(reader, distinct(joined([site, site - _GETTER]))):
        if name.startswith(_SWIFT_PREFIXES):
            stem = name.partition(b".")[0]
            if stem.endswith(_FUNCTION_POINTERS):
                found.append(address)
            elif stem.endswith(_PROPERTY_DESCRIPTOR):
                found += key_paths.property_descriptor(reader, address)
    return ints(found)[reader.hits_function(ints(found))]


def _names_at(reader: Reader, addresses: Ints) -> list[tuple[int, bytes]]:
    image, symbols = reader.image, reader.image.symbols
    rows = symbols.defined[among(symbols.address[symbols.defined], addresses)]
    found = list(zip(symbols.address[rows].tolist(), symbols.names(rows)))
    # `strip -N` removes Swift's symbols and leaves its exports.
    unnamed = addresses[~among(addresses, symbols.address[rows])] - image.base
    exported = unnamed[among(unnamed, np.sort(image.exports.offsets))]
    names = export_names(bytes(image.table(Table.EXPORTS))) if len(exported) else {}
    return found + [(image.base + offset, names.get(offset, b"")) for offset in exported.tolist()]
