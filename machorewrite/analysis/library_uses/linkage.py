"""What the load commands, the exports and the names of the imports show to be unable to wait."""

from collections.abc import Iterator

import numpy as np

from ...image.model import Image
from ...macho import commands
from ...macho.dylibs import Link, link_of
from ...macho.fixups.table import ORDINAL_FLAT, ORDINAL_WEAK, Kind
from ...macho.trie import REEXPORT, STUB_AND_RESOLVER, flagged_exports
from ...support import shown
from ...support.columns import among, distinct
from .model import Blocker, IsFunction, LibraryUses
from .reasons import blocker

_SYSTEM = (b"/usr/lib/libSystem.", b"/usr/lib/system/", b"/usr/lib/libobjc.")
_SANITIZER = b"libclang_rt."
# The code that loads a library calls these.
_NEEDED = (b"_dlopen", b"_dlsym", b"_dlerror", b"___error", b"dyld_stub_binder")
_S_INTERPOSING = 0xD


def image_blockers(image: Image) -> list[Blocker]:
    """Those that hold for every library."""
    has = {
        "arm64e": image.arch == "arm64e",
        "flat-namespace": not image.header.flags & commands.MH_TWOLEVEL,
        "relocations": image.form is None,
    }
    return [blocker(code) for code, applies in has.items() if applies]


def is_interposing(section: commands.Section) -> bool:
    return section.type == _S_INTERPOSING or section.sectname == "__interpose"


class Linkage:
    def __init__(self, image: Image, is_function: IsFunction) -> None:
        self._commands, self._is_function = list(image.find_commands(*commands.DYLIB_COMMANDS)), is_function
        self._reexports = flagged_exports(image.exports, REEXPORT)
        self._early = [shown(section.label) for section in image.sections if is_interposing(section)]
        self._early += [f"the resolver of {shown(n)}" for n, _ in flagged_exports(image.exports, STUB_AND_RESOLVER)]

        fixups = image.fixups
        used = [fixups.imports[row] for row in distinct(fixups.symbol[fixups.symbol >= 0]).tolist()]
        is_two_level = image.header.flags & commands.MH_TWOLEVEL
        self._flat = sorted({entry.name for entry in used if entry.ordinal == ORDINAL_FLAT and is_two_level})
        # With opcodes, an ordinary bind under the weak one names the library. With chains only the symbol table does.
        is_under = (fixups.kind != Kind.WEAK) & among(fixups.address, fixups.address[fixups.kind == Kind.WEAK])
        under = [fixups.imports[row] for row in np.unique(fixups.symbol[is_under & ~fixups.is_rebase]).tolist()]
        self._coalesced = {entry.name: entry.ordinal for entry in under}
        if weak := {entry.name for entry in used if entry.ordinal == ORDINAL_WEAK}:
            symbols = image.symbols
            named = zip(symbols.names(symbols.undefined), (symbols.records["n_desc"][symbols.undefined] >> 8).tolist())
            self._coalesced = {name: ordinal for name, ordinal in named if name in weak} | self._coalesced

    def is_weak(self, ordinal: int) -> bool:
        return Link.WEAK in link_of(self._commands[ordinal - 1])

    def blockers(self, uses: LibraryUses) -> Iterator[Blocker]:
        ordinal, command, names = uses.ordinal, self._commands[uses.ordinal - 1], [each.name for each in uses.imports]
        is_sanitizer = command.path.rpartition(b"/")[2].startswith(_SANITIZER)
        if command.path.startswith(_SYSTEM) or is_sanitizer or any(name in _NEEDED for name in names):
            yield blocker("system", next((name for name in names if name in _NEEDED), b""))
            return
        if Link.REEXPORT in link_of(command):
            yield blocker("re-export")
        yield from (blocker("re-export", name) for name, source in self._reexports if source == ordinal)
        yield from (blocker("name", name) for name in names if not name.startswith(b"_"))
        for name, source in self._coalesced.items():
            if source == ordinal or self._is_function(ordinal, name):
                yield blocker("weak-definition", name)
        # With the library at hand, comparing the launches tells about the names that it exports as data.
        # The linker makes a flat lookup only of what no library had, so one that is not at hand gets a warning.
        flat = (name for name in self._flat if self._is_function(ordinal, name))
        yield from (blocker("flat-lookup", name) for name in flat)
        if self._early and names:
            yield blocker("early-code", names[0], self._early[0])
