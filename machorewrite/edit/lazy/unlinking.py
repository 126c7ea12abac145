"""Removes libraries' binds and load commands, and renumbers every library ordinal after them."""

from collections.abc import Mapping, Set
from dataclasses import replace

import numpy as np

from ...image.model import Image
from ...macho.commands import DYLIB_COMMANDS, command_size
from ...macho.dylibs import Link, link_of, use_command
from ...macho.fixups.opcode_writer import with_ordinals
from ...macho.linkedit import Table
from ...macho.symbols import DYNAMIC_LOOKUP_ORDINAL
from ...support.columns import among, distinct, ints
from ..header_space import make_header_room


def unlink(image: Image, ordinals: Set[int], delayed: Set[int]) -> None:
    """The slots are left null. A delayed library keeps its command and its ordinal's place."""
    commands, removed = list(image.find_commands(*DYLIB_COMMANDS)), ordinals - delayed
    kept = [ordinal for ordinal in range(1, len(commands) + 1) if ordinal not in removed]
    numbers = {old: new for new, old in enumerate(kept, 1)}
    _unbind(image, ordinals, numbers)
    if Table.LAZY_BIND in image.tables:
        image.tables[Table.LAZY_BIND] = with_ordinals(image.table(Table.LAZY_BIND), numbers)
    if len(image.table(Table.EXPORTS)):
        image.tables[Table.EXPORTS] = image.exports.with_ordinals(numbers)
    # The indirect table still names them, so their symbols stay, as ones that are looked up at run time.
    _renumber_symbols(image, numbers | dict.fromkeys(removed, DYNAMIC_LOOKUP_ORDINAL))

    gone = {id(commands[ordinal - 1]) for ordinal in removed}
    image.commands = [command for command in image.commands if id(command) not in gone]
    for old in (commands[ordinal - 1] for ordinal in sorted(delayed)):
        new = use_command(old, link_of(old) | Link.DELAYED)
        make_header_room(image, command_size(new) - command_size(old))
        old.cmd, old.body = new.cmd, new.body


def _unbind(image: Image, ordinals: Set[int], numbers: Mapping[int, int]) -> None:
    fixups = image.fixups
    is_theirs = [entry.ordinal in ordinals for entry in fixups.imports]
    slots = distinct(fixups.address[fixups.binds_to(is_theirs)])
    rest = fixups[~among(fixups.address, slots)]
    imports = [
        entry._replace(ordinal=numbers.get(entry.ordinal, entry.ordinal))
        for entry, is_dropped in zip(fixups.imports, is_theirs)
        if not is_dropped
    ]
    position = np.append(np.cumsum(~np.array(is_theirs, bool)) - 1, -1)
    image.fixups = replace(rest, symbol=position[rest.symbol], imports=imports)
    image.write(slots, "<i8", np.zeros_like(slots))


def _renumber_symbols(image: Image, numbers: Mapping[int, int]) -> None:
    if not len(rows := image.symbols.undefined):
        return
    records = image.symbols.records.copy()
    new = ints([numbers.get(old, old) if old < DYNAMIC_LOOKUP_ORDINAL else old for old in range(256)])
    records["n_desc"][rows] = new[records["n_desc"][rows] >> 8] << 8 | records["n_desc"][rows] & 0xFF
    image.tables[Table.SYMBOLS] = records.tobytes()
