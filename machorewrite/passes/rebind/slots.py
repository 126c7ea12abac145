"""Points an import's slots at another function, as fishhook does at run time."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Self
from uuid import UUID

import numpy as np

from ...arch import cpu_of
from ...code import Functions
from ...edit.libraries import c_name, import_from
from ...image import identity
from ...image.imports import import_named, pointer_slots, stubs
from ...image.model import Image
from ...inputs.files import name_bytes
from ...inputs.order_file import Line, parse_line, select_lines
from ...inputs.tasks import uuids_of
from ...macho.fixups.table import Fixups, Import, Kind, untagged
from ...support import RewriteError, shown, some
from ...support.columns import Ints, among, distinct, ints, joined
from ...symbols.names import Original
from ...symbols.targets import bodies_behind, one_function
from .result import Rebound


@dataclass(frozen=True)
class Rebinding:
    pairs: list[tuple[bytes, Line]]
    library: str | None
    uuids: frozenset[UUID]

    @classmethod
    def parse(cls, texts: Sequence[str], library: str | None, uuid: str | None) -> Self:
        pairs = []
        for text in dict.fromkeys(texts):
            old, _, new = (part.strip() for part in text.partition("="))
            if not old or not new:
                raise RewriteError(f"{text!r} is not a rebinding. Write it like _malloc=_counting_malloc.")
            pairs.append((name_bytes(old), parse_line(new)))
        return cls(pairs, library, uuids_of(uuid))


def rebind(image: Image, original: Original, rebinding: Rebinding) -> list[Rebound]:
    pairs = [pair for pair in rebinding.pairs if select_lines([pair[1]], image.arch, original.chosen, "a rebinding")]
    if any(line.address is not None for _, line in pairs):
        identity.check_addresses(original.uuid, rebinding.uuids, "the rebindings", "give --uuid")
    names = [_import_named(image, old) for old, _ in pairs]
    if len(set(names)) < len(names):
        raise RewriteError("one import is given two replacements. Keep one.")
    imports = [_import_for(image, original, line, rebinding.library) for _, line in pairs]
    for name, entry in zip(names, imports):
        # A second run could not tell its slots from those that this run made.
        if entry and entry.name != name and entry.name in names:
            raise RewriteError(f"{shown(entry.name)} is both replaced and a replacement. Name the final function.")
    slots = [
        distinct(image.fixups.address[image.fixups.binds_to([e.name == name for e in image.fixups.imports])])
        for name in names
    ]
    results: list[Rebound] = []
    for name, (_, line), entry, addresses in zip(names, pairs, imports, slots):
        function = 0 if entry else one_function(image, original, line, original.names.resolve([line])[0])
        if function:
            _refuse_far_addends(image, name, addresses, function)
        if not len(addresses):
            _refuse_second_replacement(image, original, name, entry, function)
        changed = _redirect(image, addresses, entry, function)
        if function and changed:
            _warn_of_recursion(image, name, line, function)
        results.append({"old": shown(name), "new": str(line), "slots": changed})
    return results


def _import_named(image: Image, name: bytes) -> bytes:
    """An import that an earlier run rebound is still among the undefined symbols."""
    known = {entry.name for entry in image.fixups.imports} | set(image.symbols.names(image.symbols.undefined))
    if spelling := next((spelling for spelling in (name, b"_" + name) if spelling in known), None):
        return spelling
    near = get_close_matches(shown(c_name(name)), sorted(map(shown, known)))
    raise RewriteError(
        f"it does not import {shown(name)}. " + (f"Did you mean {some(near)}?" if near else "Check with nm -u.")
    )


def _import_for(image: Image, original: Original, line: Line, library: str | None) -> Import | None:
    if library:
        return import_from(image, c_name(line.name), library)
    if original.names.resolve([line])[0]:
        return None
    return import_named(image, line.name)


def _refuse_second_replacement(
    image: Image, original: Original, name: bytes, entry: Import | None, function: int
) -> None:
    """Nothing is bound to the name. That is in order only if an earlier run did this very rebinding."""
    slots = image.fixups.winners()
    if len(named := pointer_slots(image, name)):
        slots = slots[among(slots.address, distinct(named))]
    targets = distinct(slots.value[slots.is_rebase]).tolist()
    if entry:
        is_done = bool(slots.binds_to([other[:2] == entry[:2] for other in slots.imports]).any())
    else:
        is_done = function in targets or function in bodies_behind(image, original, targets).values()
    if not is_done:
        raise RewriteError(f"no slot is bound to {shown(name)}: it is unused, or was rebound to something else. "
                           "Start from the linker's output.")  # fmt: skip


def _redirect(image: Image, addresses: Ints, entry: Import | None, function: int) -> int:
    fixups = image.fixups
    is_old = among(fixups.address, addresses)
    old = fixups[is_old].winners()
    if not len(old) or (entry and all(fixups.imports[row] == entry for row in old.symbol.tolist())):
        return 0
    if entry:
        new = Fixups.rows(old.address, Kind.BIND, old.value, 0, auth=old.auth, imports=[entry])
        image.write(old.address, "<i8", np.zeros(len(old), np.int64))
    else:
        new = Fixups.rebases(old.address, function + old.value, old.auth)
    image.fixups = Fixups.merged(fixups[~is_old], new)
    return len(old)


def _refuse_far_addends(image: Image, name: bytes, addresses: Ints, function: int) -> None:
    """A pointer outside the function would not follow it in a later reorder."""
    old = image.fixups[among(image.fixups.address, addresses)].winners()
    is_outside = function + untagged(old.value) >= _function_at(image, function).end[0]
    if is_outside.any():
        raise RewriteError(f"{image.describe(int(old.address[is_outside][0]))} points far from {shown(name)}, which "
                           "may be data. Rebind only functions, or take the replacement from a library.")  # fmt: skip


def _function_at(image: Image, address: int) -> Functions:
    everything = Functions.of(image, distinct(joined([image.function_starts, ints([address])])))
    return everything[everything.index(ints([address]))]


def _warn_of_recursion(image: Image, name: bytes, line: Line, function: int) -> None:
    body = _function_at(image, function)
    control = cpu_of(image).control(image, body.start, body.end)
    if stubs(image).get(name) in joined([control.callee, control.branch_target]).tolist():
        image.warnings.append(f"{line} itself calls {shown(name)}, which now leads back to {line}. "
                              "Have it find the original with dlsym.")  # fmt: skip
