"""The state of one run, and the system libraries that are written in Python against it."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from .cpu import CPUS
from .errors import Fault
from .image import Image, Section
from .machine import Jump, Machine

Shim = Callable[..., int | Jump | None]
State = TypeVar("State")


class ProgramExit(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class SystemLibrary:
    """A table of shims. Each takes the process, then one integer for each argument register that it wants."""

    def __init__(self, name: str, variables: tuple[str, ...] = ()) -> None:
        """`variables` are data symbols that need only a readable address of their own."""
        self.name = name
        self.shims: dict[str, Shim] = dict.fromkeys(variables, _call_to_variable)

    def export(self, *symbols: str) -> Callable[[Shim], Shim]:
        def register(shim: Shim) -> Shim:
            self.shims.update(dict.fromkeys(symbols, shim))
            return shim

        return register


def _call_to_variable(process: "Process") -> None:
    raise Fault(f"{process.describe(process.machine.caller()[0])} called a variable")


class Process:
    def __init__(self, images: list[Image], block_limit: int) -> None:
        self.images = images
        self.main = images[0]
        self.machine = Machine(CPUS[self.main.arch], block_limit, self.describe)
        self.on_demand: list[Image] = []
        """Only on disk, until something names them."""
        self.overrides: list[Image] = []
        """Searched before the shims of any system library."""
        self.stdout, self.stderr = bytearray(), bytearray()
        self._shim_addresses: dict[str, int] = {}
        self._states: dict[type, object] = {}

    def state(self, kind: type[State]) -> State:
        """This run's one instance of a class in which a system library keeps its state."""
        if not isinstance(state := self._states.get(kind), kind):
            state = self._states[kind] = kind()
        return state

    def shim_address(self, library: SystemLibrary, symbol: str) -> int | None:
        if symbol not in library.shims:
            return None
        if symbol not in self._shim_addresses:
            self._shim_addresses[symbol] = self.machine.add_shim(partial(self._call_shim, library.shims[symbol]))
        return self._shim_addresses[symbol]

    def _call_shim(self, shim: Shim) -> int | Jump | None:
        registers = self.machine.cpu.arguments[: shim.__code__.co_argcount - 1]
        return shim(self, *map(self.machine.register, registers))

    def image_at(self, address: int) -> Image | None:
        return next((image for image in self.images if image.segment_at(address - image.slide)), None)

    def describe(self, address: int) -> str:
        image = self.image_at(address)
        return image.describe(address - image.slide) if image else f"{address:#x}"

    def integers_in(self, image: Image, section: Section | None, size: int = 8) -> list[int]:
        """The content of a section in memory, as an array."""
        if section is None:
            return []
        start = section.address + image.slide
        return [self.machine.read_integer(address, size) for address in range(start, start + section.size, size)]
