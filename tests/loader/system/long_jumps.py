"""`setjmp` and `longjmp`."""

from ..machine import Jump
from ..process import Process
from .libsystem import libsystem


@libsystem.export("_setjmp", "__setjmp")
def setjmp(process: Process, buffer: int) -> int:
    machine = process.machine
    for index, value in enumerate((*machine.caller(), *map(machine.register, machine.cpu.callee_saved))):
        machine.write_pointer(buffer + 8 * index, value)
    return 0


@libsystem.export("_longjmp", "__longjmp")
def longjmp(process: Process, buffer: int, value: int) -> Jump:
    machine, cpu = process.machine, process.machine.cpu
    for index, register in enumerate((cpu.stack_pointer, *cpu.callee_saved), 1):
        machine.set_register(register, machine.read_integer(buffer + 8 * index))
    machine.set_register(cpu.results[0], value & 0xFFFFFFFF or 1)
    return Jump(machine.read_integer(buffer))
