"""One slice's launch, in dyld's order."""

import numpy as np

from ..analysis.launch import Entry, Launch
from ..image import policy
from ..image.identity import uuid_text
from ..image.model import Image
from ..image.signing import find_signature, has_certificate, signature_faults
from ..macho import signature
from ..macho.commands import DYLIB_COMMANDS, LC, Command
from ..macho.dylibs import Link, link_of
from ..macho.fixups.table import ORDINAL_FLAT, ORDINAL_WEAK, Kind
from ..macho.signature import Slot
from ..passes.convert.cost import fixup_cost, segment_linking
from ..passes.resolve_weak.lookups import lookups_of
from ..results import FixupCounts, InspectedSlice, LaunchEntry, Library, SignatureFacts
from ..support import shown
from ..support.columns import ints
from ..symbols.names import Names

_KINDS = {Link.DELAYED: "delayed", Link.REEXPORT: "re-exported", Link.WEAK: "weak", Link.UPWARD: "upward"}


def facts_of(path: str, image: Image, names: Names) -> InspectedSlice:
    launch, targets = Launch.of(image), policy.targets(image)
    name_of = dict(zip(launch.addresses, names.at(launch.addresses)))

    def listed(entries: list[Entry], is_task: bool = False) -> list[LaunchEntry]:
        return [
            {"name": shown(entry.deferred.load.name), "address": entry.deferred.method, "stage": shown(entry.label)}
            if entry.deferred
            else {
                "name": shown(entry.imported or (b"" if is_task else entry.label) or name_of.get(entry.address, b"")),
                "address": entry.address,
                "stage": shown(entry.label) if is_task and entry.label else None,
            }
            for entry in entries
        ]

    return {
        "path": path, "arch": image.arch, "uuid": uuid_text(image),
        "platforms": [f"{target.name} {target.minimum}" for target in targets],
        "size": len(image.source), "functions": len(image.function_starts), "weak_lookups": len(lookups_of(image)),
        "libraries": _libraries(image), "fixups": _fixups(image),
        "class_loads": listed(launch.class_loads), "category_loads": listed(launch.category_loads),
        "initializers": listed(launch.initializers), "tasks": listed(launch.tasks, is_task=True),
        "main": next(iter(listed(launch.main)), None), "signature": _signature(image), "suggestions": [],
    }  # fmt: skip


def _libraries(image: Image) -> list[Library]:
    """The symbol table still says where a weak definition was found, and knows the imports of classic images."""
    symbols = image.symbols
    ordinals = (symbols.records["n_desc"][symbols.undefined] >> 8).tolist()
    imports = set(zip(symbols.names(symbols.undefined), ordinals))
    imports |= {(entry.name, entry.ordinal) for entry in image.fixups.imports if entry.ordinal != ORDINAL_WEAK}
    is_flat = any(ordinal == ORDINAL_FLAT for _, ordinal in imports)
    commands = list(image.find_commands(*DYLIB_COMMANDS))
    counts = np.bincount(ints([ordinal for _, ordinal in imports if ordinal > 0]), minlength=len(commands) + 1).tolist()
    return [
        {
            "name": shown(command.path),
            "kind": _kind(command),
            "imports": count,
            "unused": not count and not is_flat and Link.REEXPORT not in link_of(command),
        }
        for command, count in zip(commands, counts[1:])
    ]


def _kind(command: Command) -> str:
    if command.cmd == LC.LAZY_LOAD_DYLIB:
        return "lazy"
    return next((kind for link, kind in _KINDS.items() if link in link_of(command)), "required")


def _fixups(image: Image) -> FixupCounts:
    counts = np.bincount(image.fixups.kind, minlength=len(Kind)).tolist()
    return {
        **fixup_cost(image),
        "rebases": counts[Kind.REBASE], "binds": counts[Kind.BIND],
        "lazy_binds": counts[Kind.LAZY], "weak_binds": counts[Kind.WEAK], "segments": segment_linking(image),
    }  # fmt: skip


def _signature(image: Image) -> SignatureFacts:
    table, offset = find_signature(image.source)
    if not any(table[:4]):
        return {"kind": "none", "identifier": None, "entitlements": False, "hardened_runtime": False, "faults": []}
    blobs = signature.read_superblob(table)
    directory = signature.read_directory(signature.directory_blobs(blobs)[0])
    kind = "linker" if directory.flags & signature.CS_LINKER_SIGNED else "ad hoc"
    return {
        "kind": "certificate" if has_certificate(blobs) else kind,
        "identifier": shown(directory.identifier),
        "entitlements": Slot.ENTITLEMENTS in blobs or Slot.DER_ENTITLEMENTS in blobs,
        "hardened_runtime": bool(directory.flags & signature.CS_RUNTIME),
        "faults": signature_faults(signature.Pages(image.source), table, offset, {}),
    }
