"""The emulator: memory, registers, and calls in both directions between Python and the program."""

import ctypes
import itertools
import mmap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import unicorn

from .cpu import Cpu
from .cursor import MASK64
from .errors import Fault, Runaway, UnknownImport

READ_WRITE = unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE
READ_EXECUTE = unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC

HEAP = range(0x60_0000_0000, 0x60_0100_0000)
STACK = range(0x70_0000_0000, 0x70_0010_0000)
# Each shim has a slot that spins until the block hook stops the emulator. The first ends a call from Python.
SHIMS = range(0x7F_0000_0000, 0x7F_0000_4000)
SHIM_SIZE = 32
RETURN_TO_PYTHON = SHIMS.start
WARM_UP = SHIMS.stop
# Never mapped, so that calling or reading an unknown import faults at an address that names it.
UNKNOWN_IMPORTS_START = 0x7F_8000_0000
UNKNOWN_IMPORT_SIZE = 0x1000

RED_ZONE = 128
SPOILED = 0x5A5A_5A5A_5A5A_5A5A
TRANSLATION_BUFFER_SIZE = 8 << 20  # The default reserves 1 GiB for each run.

ACCESS_NAMES = {
    unicorn.UC_MEM_READ_UNMAPPED: "read of unmapped",
    unicorn.UC_MEM_WRITE_UNMAPPED: "write to unmapped",
    unicorn.UC_MEM_FETCH_UNMAPPED: "jump to unmapped",
    unicorn.UC_MEM_READ_PROT: "read of unreadable",
    unicorn.UC_MEM_WRITE_PROT: "write to read-only",
    unicorn.UC_MEM_FETCH_PROT: "jump to non-executable",
}


@dataclass(frozen=True)
class Jump:
    """A shim's result when it continues at an address instead of returning."""

    address: int


Handler = Callable[[], int | Jump | None]


class Machine:
    def __init__(self, cpu: Cpu, block_limit: int, describe: Callable[[int], str]) -> None:
        self.cpu = cpu
        self.blocks: dict[int, int] = {}  # The size of each executed basic block, in order of first execution.
        self._block_limit = block_limit
        self._blocks_run = 0
        self._describe = describe
        self._handlers: dict[int, Handler] = {}
        self._unknown_imports: list[str] = []
        self._bad_access: tuple[int, int] | None = None
        self._heap_top = HEAP.start
        self._shared: list[mmap.mmap] = []
        self._is_stepping = self._is_interrupted = False
        self.other_threads: Callable[[], bool] = lambda: False
        """Gives them a turn, and says whether any is left."""

        self._emulator = unicorn.Uc(*cpu.unicorn_target)
        if cpu.unicorn_model is not None:
            self._emulator.ctl_set_cpu_model(cpu.unicorn_model)
        self._emulator.ctl_set_tcg_buffer_size(TRANSLATION_BUFFER_SIZE)
        self.map(HEAP.start, len(HEAP), READ_WRITE)
        self.map(STACK.start, len(STACK), READ_WRITE)
        self.map(SHIMS.start, len(SHIMS), READ_EXECUTE, cpu.endless_loop * (len(SHIMS) // len(cpu.endless_loop)))
        self.set_register(cpu.stack_pointer, STACK.stop)
        self._block_hook = self._emulator.hook_add(unicorn.UC_HOOK_BLOCK, self._on_block)
        self._emulator.hook_add(unicorn.UC_HOOK_MEM_INVALID, self._on_bad_access)

    def stop_counting(self) -> None:
        """Notes each block as it is translated, and not each time that it runs, which is many times quicker.

        The limit on blocks then counts only calls of shims, so the caller must `interrupt` a run that does not end.
        """

        def on_translation(_: unicorn.Uc, block: Any, *details: object) -> None:
            self.blocks[block.pc] = block.size

        self._emulator.hook_del(self._block_hook)
        self._emulator.hook_add(unicorn.UC_HOOK_BLOCK, self._on_block, begin=SHIMS.start, end=SHIMS.stop - 1)
        self._emulator.hook_add(unicorn.UC_HOOK_EDGE_GENERATED, on_translation)
        # Unicorn does not report the first block that it translates.
        self.map(WARM_UP, self.cpu.page_size, READ_EXECUTE, self.cpu.return_instruction)
        self.call(WARM_UP)

    def interrupt(self) -> None:
        """From another thread, ends the run with Runaway."""
        self._is_interrupted = True
        self._emulator.emu_stop()

    def watch_reads(self, start: int, size: int) -> set[int]:
        """A set that fills with the addresses in this range from which the program loads."""
        addresses: set[int] = set()

        def on_read(_: unicorn.Uc, access: int, address: int, count: int, *details: object) -> None:
            addresses.update((address, min(address + count, start + size) - 1))

        self._emulator.hook_add(unicorn.UC_HOOK_MEM_READ, on_read, begin=start, end=start + size - 1)
        return addresses

    def map(self, address: int, size: int, protection: int, content: bytes = b"") -> None:
        """Mach-O's protection bits are the same as unicorn's."""
        self._emulator.mem_map(address, size, protection)
        if content:
            self.write(address, content)

    def map_shared(self, address: int, size: int, memory: mmap.mmap) -> None:
        """The program's stores go straight to `memory`."""
        self._shared.append(memory)
        self._emulator.mem_map_ptr(address, size, READ_WRITE, ctypes.addressof(ctypes.c_char.from_buffer(memory)))

    def make_read_only(self, address: int, size: int) -> None:
        self._emulator.mem_protect(address, size, unicorn.UC_PROT_READ)

    def allocate(self, size: int, content: bytes = b"") -> int:
        """Zeroed memory that is never reused."""
        address = self._heap_top
        self._heap_top += (size + 16) & ~15
        if self._heap_top > HEAP.stop:
            raise Fault(f"out of memory when allocating {size} bytes")
        self.write(address, content)
        return address

    def read(self, address: int, size: int) -> bytes:
        try:
            return bytes(self._emulator.mem_read(address & MASK64, size))
        except unicorn.UcError:
            raise Fault(f"the runtime read unmapped memory at {address:#x}") from None

    def write(self, address: int, content: bytes) -> None:
        try:
            self._emulator.mem_write(address & MASK64, content)
        except unicorn.UcError:
            raise Fault(f"the runtime wrote unmapped memory at {address:#x}") from None

    def read_integer(self, address: int, size: int = 8, *, signed: bool = False) -> int:
        return int.from_bytes(self.read(address, size), "little", signed=signed)

    def write_pointer(self, address: int, value: int) -> None:
        self.write(address, (value & MASK64).to_bytes(8, "little"))

    def read_string(self, address: int) -> bytes:
        text = b""
        while b"\0" not in text:
            position = address + len(text)
            text += self.read(position, 64 - position % 64)  # Aligned reads never reach into the next page.
        return text[: text.index(b"\0")]

    def register(self, number: int) -> int:
        return int(self._emulator.reg_read(self.cpu.unicorn_registers[number]))

    def set_register(self, number: int, value: int) -> None:
        self._emulator.reg_write(self.cpu.unicorn_registers[number], value & MASK64)

    def spoil_scratch(self) -> None:
        """In a shim, does the worst that a function may to registers, flags and the stack below its caller's."""
        cpu = self.cpu
        if self.caller()[1] % 16:
            raise Fault(f"{self._describe(self.caller()[0])} made a call with a misaligned stack")
        for register in cpu.unicorn_scratch:
            self._emulator.reg_write(register, SPOILED)
        self._emulator.reg_write(cpu.unicorn_flags, self._emulator.reg_read(cpu.unicorn_flags) ^ cpu.flag_bits)
        self.write(self.register(cpu.stack_pointer) - 2 * RED_ZONE, b"\xa5" * 2 * RED_ZONE)

    def caller(self) -> tuple[int, int]:
        """In a shim, the pc and the stack pointer that a return would leave."""
        stack = self.register(self.cpu.stack_pointer)
        if self.cpu.link_register is None:
            return self.read_integer(stack), stack + 8
        return self.register(self.cpu.link_register), stack

    def variadic_arguments(self, named_count: int) -> Iterator[int]:
        """In a shim, the integer arguments after the named ones."""
        if self.cpu.variadics_in_registers:
            yield from map(self.register, self.cpu.arguments[named_count:])
        yield from map(self.read_integer, itertools.count(self.caller()[1], 8))

    def add_shim(self, handler: Handler) -> int:
        address = SHIMS.start + SHIM_SIZE * (len(self._handlers) + 1)
        self._handlers[address] = handler
        return address

    def add_unknown_import(self, name: str) -> int:
        if name not in self._unknown_imports:
            self._unknown_imports.append(name)
        return UNKNOWN_IMPORTS_START + UNKNOWN_IMPORT_SIZE * self._unknown_imports.index(name)

    def call(self, function: int, *arguments: int) -> int:
        """Run a function to its return, leaving every register as it was. Shims may use this too."""
        cpu, saved = self.cpu, self._emulator.context_save()
        self._enter((self.register(cpu.stack_pointer) - RED_ZONE) & ~15, arguments)

        pc = function
        while (pc := self._run_to_shim(pc)) != RETURN_TO_PYTHON:
            pc = self._run_shim(pc)
        result = self.register(cpu.results[0])
        self._emulator.context_restore(saved)
        return result

    def new_thread(self, function: int, argument: int, stack: int) -> Callable[[int], bool]:
        """Returns a function that runs up to so many of its instructions, and says whether it has more."""
        emulator = self._emulator
        if not self._is_stepping:
            self._is_stepping = True
            emulator.ctl_flush_tb()  # Blocks that were translated before do not count instructions.
        creator = emulator.context_save()
        self._enter(stack, [argument])
        context, pc = emulator.context_save(), function
        emulator.context_restore(creator)

        def advance(count: int) -> bool:
            nonlocal context, pc
            interrupted = emulator.context_save()
            emulator.context_restore(context)
            pc = self._run_shim(pc) if pc in SHIMS else self._emulate(pc, count)
            context = emulator.context_save()
            emulator.context_restore(interrupted)
            return pc != RETURN_TO_PYTHON

        return advance

    def _enter(self, stack: int, arguments: Sequence[int]) -> None:
        cpu = self.cpu
        if cpu.link_register is None:
            stack -= 8
            self.write_pointer(stack, RETURN_TO_PYTHON)
        else:
            self.set_register(cpu.link_register, RETURN_TO_PYTHON)
        self.set_register(cpu.stack_pointer, stack)
        for number, value in zip(cpu.arguments, arguments, strict=False):
            self.set_register(number, value)

    def _run_to_shim(self, pc: int) -> int:
        while pc not in SHIMS and self.other_threads():
            pc = self._emulate(pc, 1)
        return pc if pc in SHIMS else self._emulate(pc, 0)

    def _emulate(self, pc: int, count: int) -> int:
        """Runs to a shim, or for `count` instructions unless that is 0."""
        try:
            self._emulator.emu_start(pc, MASK64, count=count)
        except unicorn.UcError as error:
            raise self._explain(error) from None
        pc = int(self._emulator.reg_read(self.cpu.unicorn_pc))
        if self._is_interrupted:
            raise Runaway(f"still running when its time was up, at {self._describe(pc)}")
        if self._blocks_run > self._block_limit:
            raise Runaway(f"still running after {self._block_limit} basic blocks, at {self._describe(pc)}")
        return pc

    def _run_shim(self, address: int) -> int:
        if address not in self._handlers:
            raise Fault(f"stopped at {self._describe(address)}, which is no shim's entry")
        result = self._handlers[address]()
        if isinstance(result, Jump):
            return result.address
        if result is not None:
            self.set_register(self.cpu.results[0], result)
        pc, stack = self.caller()
        self.set_register(self.cpu.stack_pointer, stack)
        return pc

    def _on_block(self, emulator: unicorn.Uc, address: int, size: int, _: object) -> None:
        self.blocks[address] = size
        self._blocks_run += 1
        if address in SHIMS or self._blocks_run > self._block_limit:
            emulator.emu_stop()

    def _on_bad_access(self, _: unicorn.Uc, access: int, address: int, *details: object) -> bool:
        self._bad_access = (access, address)
        return False

    def _explain(self, error: unicorn.UcError) -> Fault | UnknownImport:
        place = self._describe(self._emulator.reg_read(self.cpu.unicorn_pc))
        if self._bad_access is None:
            return Fault(f"{error} at {place}")
        access, address = self._bad_access
        index = (address - UNKNOWN_IMPORTS_START) // UNKNOWN_IMPORT_SIZE
        if 0 <= index < len(self._unknown_imports):
            return UnknownImport(f"the program used {self._unknown_imports[index]}, which nothing provides")
        return Fault(f"{ACCESS_NAMES[access]} memory at {self._describe(address)}, near {place}")
