"""dyld takes the first strong definition of a weak name, or else the first of any kind. It starts at the executable."""

import re
from dataclasses import replace

from ...image import policy
from ...image.model import Image
from ...macho.commands import MH_BINDS_TO_WEAK, MH_WEAK_DEFINES
from ...macho.fixups.table import ORDINAL_WEAK, Fixups
from ...macho.linkedit import Table
from ...macho.trie import STUB_AND_RESOLVER, WEAK_DEFINITION, Export, find_export
from ...support import RewriteError, shown, some
from ...support.columns import among, distinct, ints
from ..declaration import Neighbours
from .result import LeftLookup, ResolveWeakResult

_NEW_OR_DELETE = re.compile(rb"__Z(nw|na|dl|da)")
_RUNTIME_C_NAME = re.compile(rb"___cxa_|___gxx_|___dynamic_cast|__Unwind_")
# libc++ is not at hand. Its names are made only of its own types and C's, so a name is known to be the program's if it
# starts with another scope, or mentions another scope or a capitalised type.
_OWN_SCOPE = rb"__Z(?:T[A-Z]|G[VR]|T[hv][n\d_]+_)?[PKZL]*(?:N[KVRO]*)?[1-9]\d*(?!\d|__cxxabiv1|__gnu_cxx)"
_OWN_NAME = re.compile(rb"(?!__Z)|%s|.*(?:NK?[1-9]\d*[A-Za-z]|[IJPRKO][1-9]\d*[A-Z][a-z])" % _OWN_SCOPE, re.DOTALL)


def lookups_of(image: Image) -> list[bytes]:
    """The names that dyld seeks in every image that has weak definitions."""
    fixups = image.fixups
    used = (fixups.imports[number] for number in distinct(fixups.symbol).tolist() if number >= 0)
    return sorted({entry.name for entry in used if entry.ordinal == ORDINAL_WEAK})


def resolve_weak(image: Image, neighbours: Neighbours) -> ResolveWeakResult:
    if not image.is_executable:
        raise RewriteError("it is a library. The executable and every earlier library come before it in dyld's search, "
                           "so the answer is not known until launch. Give the executable.")  # fmt: skip
    names = lookups_of(image)
    left = reasons_to_leave(image, names, neighbours)
    resolved = [name for name in names if name not in left]
    slots = _rebase(image, resolved) if resolved else 0
    if resolved and not left:
        image.header.flags &= ~MH_BINDS_TO_WEAK
    if resolved and neighbours.missing:
        image.warnings.append(f"{some(neighbours.missing)} could not be seen. If one overrides a weak definition with "
                              "a strong one, the executable now keeps its own. Give the whole bundle.")  # fmt: skip
    system = [shown(name) for name in image.libraries if policy.is_system_library(name)]
    return {
        "lookups_before": len(names), "lookups_after": len(left), "slots": slots, "left": list(left.values()),
        "libraries_seen": list(neighbours.libraries), "libraries_unseen": [*neighbours.missing, *system],
        "saved_by_dyld": policy.saves_launch_results(image),
    }  # fmt: skip


def reasons_to_leave(image: Image, names: list[bytes], neighbours: Neighbours) -> dict[bytes, LeftLookup]:
    exports = bytes(image.table(Table.EXPORTS)) if image.header.flags & MH_WEAK_DEFINES else b""
    others = {path: bytes(library.table(Table.EXPORTS)) for path, library in neighbours.libraries.items()}
    merges_streams = _merges_streams(image)
    looked_up = {name for library in neighbours.libraries.values() if merges_streams for name in lookups_of(library)}

    def reason(name: bytes) -> tuple[str, str] | None:
        own = find_export(exports, name)
        if _NEW_OR_DELETE.match(name):
            return "new-delete", "dyld also points the system's libraries at operator new and delete"
        if not own or own.offset is None or own.flags & STUB_AND_RESOLVER:
            return "not-own", "another image defines it"
        if _RUNTIME_C_NAME.match(name) or not _OWN_NAME.match(name):
            return "runtime", "the C++ runtime may define it too"
        defined: dict[str, Export] = {path: it for path, table in others.items() if (it := find_export(table, name))}
        for path, export in defined.items():
            if own.flags & WEAK_DEFINITION and not export.flags & WEAK_DEFINITION:
                return "overridden", f"{path} has a strong definition"
        if merges_streams and (defined or name in looked_up):
            return "shared", "a library shares it, and the minimum OS may have an older dyld"
        return None

    reasons = {name: found for name in names if (found := reason(name))}
    return {name: {"name": shown(name), "code": code, "reason": text} for name, (code, text) in reasons.items()}


def _merges_streams(image: Image) -> bool:
    """Before dyld 4, a name is shared only among the images whose weak bind streams list it."""
    return image.form == "opcodes" and not policy.always_has(image, policy.DYLD4)


def _rebase(image: Image, names: list[bytes]) -> int:
    fixups, exports = image.fixups, bytes(image.table(Table.EXPORTS))
    own = {name: image.base + (export.offset or 0) for name in names if (export := find_export(exports, name))}
    target = ints([*(own.get(entry.name, -1) if entry.ordinal == ORDINAL_WEAK else -1 for entry in fixups.imports), -1])
    weak = fixups.winners()
    weak = weak[target[weak.symbol] >= 0]
    kept = fixups[~among(fixups.address, weak.address)]
    # With no slot, a name still lets a library that was not seen find this copy.
    offered = sorted({*fixups.offered, *names}) if _merges_streams(image) else fixups.offered
    rebases = Fixups.rebases(weak.address, target[weak.symbol] + weak.value, fixups.auth_at(weak.address))
    image.fixups = replace(Fixups.merged(kept, rebases), offered=offered)
    return len(weak)
