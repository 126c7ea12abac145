"""Imports a function that an image did not use before."""

from ..image.imports import declare
from ..image.model import Image
from ..inputs.files import name_bytes
from ..macho.commands import DYLIB_COMMANDS, LC, MH_TWOLEVEL, command_size, dylib_command
from ..macho.dylibs import Link, link_of, use_command
from ..macho.fixups.table import ORDINAL_FLAT, Import
from ..support import RewriteError, shown
from .header_space import make_header_room

LIBSYSTEM = "/usr/lib/libSystem.B.dylib"


def import_from(image: Image, name: bytes, library: str) -> Import:
    path = name_bytes(library.strip())
    by_leaf = [other for other in image.libraries if other.rpartition(b"/")[2] == path]
    path = by_leaf[0] if len(by_leaf) == 1 else path
    if path not in image.libraries:
        _add_library(image, path)
    ordinal = image.libraries.index(path) + 1
    command = list(image.find_commands(*DYLIB_COMMANDS))[ordinal - 1]
    if Link.DELAYED in (link := link_of(command)):
        command.body = use_command(command, link & ~Link.DELAYED).body
        image.warnings.append(
            f"{shown(path)} is initialized at launch again, because {shown(name)} is now bound there."
        )
    is_weak = Link.WEAK in link
    entry = Import(name, ordinal if image.header.flags & MH_TWOLEVEL else ORDINAL_FLAT, is_weak)
    declare(image, entry)
    return entry


def c_name(name: bytes) -> bytes:
    """There is no symbol table to ask, but every function that a compiler exports has the underscore."""
    return name if name.startswith(b"_") else b"_" + name


def _add_library(image: Image, path: bytes) -> None:
    own = image.command(LC.ID_DYLIB)
    if not path or b"\0" in path or (own and own.path == path):
        raise RewriteError(f"it cannot import from {shown(path)!r}. Give another library's install name.")
    command = dylib_command(path)
    make_header_room(image, command_size(command))
    positions = [index for index, other in enumerate(image.commands) if other.cmd in DYLIB_COMMANDS]
    image.commands.insert(positions[-1] + 1 if positions else len(image.commands), command)
    image.notes.append(f"added a load command for {shown(path)}")
