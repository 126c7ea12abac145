"""What the table will list, read before the binds go. Addresses are those of the image at that time."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...analysis.library_uses import LazyImport, LibraryUses
from ...image.model import Image
from ...macho.commands import DYLIB_COMMANDS
from ...macho.dylibs import Link, link_of
from ...macho.fixups.table import Kind
from ...support import RewriteError, SelfCheckError, shown
from ...support.columns import Ints, among, distinct, ints


class Library(NamedTuple):
    install_name: bytes
    ordinal: int
    is_weak: bool
    is_delayed: bool


class Symbol(NamedTuple):
    uses: LazyImport
    library: int
    """A position in the plan, as `Slot.symbol` is."""
    is_weak: bool

    @property
    def has_stub(self) -> bool:
        return bool(self.uses.stubs or self.uses.calls or self.uses.pointers)


class Slot(NamedTuple):
    address: int
    symbol: int
    kind: int


class Tracker:
    """Gives the present address of what was there when it was made. Making room shifts, and moves later segments."""

    def __init__(self, image: Image) -> None:
        self._image, self._moves = image, len(image.moves)
        self._segments = [(s, s.vmaddr, s.end) for s in image.segments if s.vmaddr > image.base]

    def __call__(self, addresses: Ints) -> Ints:
        moved = self._image.moved(addresses, self._moves).copy()
        for segment, start, end in self._segments:
            is_inside = (addresses >= start) & (addresses < end)
            moved[is_inside] = addresses[is_inside] + segment.vmaddr - start
        return moved


class Plan(NamedTuple):
    libraries: list[Library]
    symbols: list[Symbol]
    slots: list[Slot]
    now: Tracker


def plan_of(image: Image, uses: Sequence[LibraryUses], delayed: Collection[int]) -> Plan:
    plan, fixups = Plan([], [], [], Tracker(image)), image.fixups
    commands, ordinals = list(image.find_commands(*DYLIB_COMMANDS)), {each.ordinal for each in uses}
    theirs = distinct(fixups.address[fixups.binds_to([entry.ordinal in ordinals for entry in fixups.imports])])
    last = fixups[among(fixups.address, theirs)].winners()
    binds = {
        address: (last.imports[symbol], addend, kind)
        for address, symbol, addend, kind in zip(*map(list, (last.address, last.symbol, last.value, last.kind)))
    }
    for each in sorted((each for each in uses if each.imports), key=lambda each: each.ordinal):
        command = commands[each.ordinal - 1]
        for one in each.imports:
            if not one.name.startswith(b"_"):
                raise RewriteError(f"dlsym cannot find {shown(one.name)}, which has no underscore. "
                                   f"Leave {shown(command.path)} out.")  # fmt: skip
            is_weak = False
            for address in sorted({*one.slots, *one.pointers}):
                entry, addend, kind = binds.pop(address, (None, 0, 0))
                if not entry or kind == Kind.WEAK or (*entry[:2], addend) != (one.name, each.ordinal, one.addend):
                    raise SelfCheckError(f"{image.describe(address)} is not bound to {shown(one.name)} alone")
                plan.slots.append(Slot(address, len(plan.symbols), kind))
                is_weak |= entry.weak
            plan.symbols.append(Symbol(one, len(plan.libraries), is_weak))
        is_weak = Link.WEAK in link_of(command)
        plan.libraries.append(Library(command.path, each.ordinal, is_weak, each.ordinal in delayed))
    if len(missed := ints(list(binds))):
        raise SelfCheckError(f"the bind at {image.describe(int(missed[0]))} is not among the library's uses")
    return plan
