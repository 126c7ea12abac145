"""Converts between opcode dyld info and chained fixups."""

import numpy as np

from ...edit.header_space import make_header_room
from ...image import policy
from ...image.model import FixupForm, Image
from ...image.policy import MinimumOS, Version
from ...macho.commands import LC, MH_WEAK_DEFINES, command_size
from ...macho.linkedit import OPCODE_TABLES, Table, empty_command
from . import binding, minimum_os
from .cost import fixup_cost, segment_linking
from .info_plists import InfoPlist, warn_of_older_plists
from .result import ConvertResult, FixupCost

_COMMANDS = {"chained": (LC.DYLD_CHAINED_FIXUPS, LC.DYLD_EXPORTS_TRIE), "opcodes": (LC.DYLD_INFO_ONLY,)}
_ANY_FORM = (*_COMMANDS["chained"], *_COMMANDS["opcodes"], LC.DYLD_INFO)


def convert(
    image: Image, to: FixupForm, min_os: MinimumOS, may_raise: bool, is_assured: bool, plists: tuple[InfoPlist, ...]
) -> FixupCost:
    """Returns the cost beforehand, for `describe`."""
    before, declared = fixup_cost(image), policy.targets(image)
    converts, had_offset_chains = image.form != to, policy.always_has(image, policy.OFFSET_CHAINS)
    if to == "chained" and (converts or isinstance(min_os, Version)):
        minimum_os.raise_for_chains(image, min_os, may_raise, is_assured)
    if converts:
        _change_form(image, to)
    elif to == "chained" and had_offset_chains and not policy.always_has(image, policy.OFFSET_CHAINS):
        # The older system may have no decoder for the present format.
        image.fixups, image.pointer_format = image.fixups, policy.pointer_format(image)
    if to == "opcodes" and isinstance(min_os, Version):
        minimum_os.set_for_opcodes(image, min_os)
    if declared and policy.targets(image)[0].minimum > declared[0].minimum:
        warn_of_older_plists(image, plists)
    if converts and to == "opcodes" and image.arch == "arm64e":
        image.warnings.append("on arm64e, opcodes are threaded binds, which dyld's newer parser and tools built on it "
                              "reject. Keep chains, unless an old system needs this.")  # fmt: skip
    if (
        converts
        and to == "opcodes"
        and image.header.flags & MH_WEAK_DEFINES
        and not policy.always_has(image, policy.DYLD4)
    ):
        image.warnings.append("chains do not record which strong definitions override weak ones in other images. "
                              "On older systems only operator new and delete will still do so.")  # fmt: skip
    return before


def describe(image: Image, before: FixupCost) -> ConvertResult:
    """Call it once the image is written, when its tables are final."""
    slots, targets = image.fixups.winners(), policy.targets(image)
    rebases = int(np.count_nonzero(slots.is_rebase))
    return {
        "converted": len(slots) if before["form"] != image.form else 0,
        "rebases": rebases,
        "binds": len(slots) - rebases,
        "pointer_format": image.pointer_format.name if image.form == "chained" and image.pointer_format else None,
        "minimum_os": f"{targets[0].name} {targets[0].minimum}" if targets else None,
        "before": before,
        "after": fixup_cost(image),
        "segments": segment_linking(image),
    }


def _change_form(image: Image, to: FixupForm) -> None:
    commands = [empty_command(cmd) for cmd in _COMMANDS[to]]
    make_header_room(image, sum(map(command_size, commands)) - sum(map(command_size, image.find_commands(*_ANY_FORM))))
    image.fixups = binding.for_chains(image) if to == "chained" else binding.for_opcodes(image)
    exports = image.table(Table.EXPORTS)
    position = next(index for index, command in enumerate(image.commands) if command.cmd in _ANY_FORM)
    image.remove_commands(*_ANY_FORM)
    image.commands[position:position] = commands
    image.tables |= dict.fromkeys([Table.CHAINS] if to == "chained" else OPCODE_TABLES, b"") | {Table.EXPORTS: exports}
    image.pointer_format = policy.pointer_format(image) if to == "chained" else None
    if to == "chained":
        _drop_classic_relocations(image)


def _drop_classic_relocations(image: Image) -> None:
    """Linkers for Mac OS X 10.5 wrote them beside the opcodes. dyld refuses them beside chains."""
    for table in (Table.LOCAL_RELOCATIONS, Table.EXTERNAL_RELOCATIONS):
        if table in image.tables:
            image.tables[table] = b""
