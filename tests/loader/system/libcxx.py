"""C++ exceptions, driven by the running image's own tables so that a stale one fails the run."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from ..errors import BadImage, Fault, UnwindError
from ..machine import RETURN_TO_PYTHON, Jump
from ..process import Process, SystemLibrary
from ..unwinding.compact_unwind import find_record
from ..unwinding.frames import Frame
from ..unwinding.lsda import LandingPad, find_landing_pad
from .libsystem import libsystem

PERSONALITY = "___gxx_personality_v0"
CLASS_VTABLE = "__ZTVN10__cxxabiv117__class_type_infoE"
DERIVED_CLASS_VTABLE = "__ZTVN10__cxxabiv120__si_class_type_infoE"
MANY_BASES_VTABLE = "__ZTVN10__cxxabiv121__vmi_class_type_infoE"
VTABLE_ADDRESS_POINT = 16
TYPE_INFO_BASE_CLASS = 16

libcxx = SystemLibrary(
    "libc++", variables=(PERSONALITY, CLASS_VTABLE, DERIVED_CLASS_VTABLE, MANY_BASES_VTABLE, "__ZTIi")
)


@dataclass
class Thrown:
    address: int
    type_info: int
    destructor: int
    active_handlers: int = 0
    in_flight: bool = True


@dataclass
class Exceptions:
    by_address: dict[int, Thrown] = field(default_factory=dict)
    caught: list[Thrown] = field(default_factory=list)


def _catches(process: Process, thrown: Thrown, clause_type: int) -> bool:
    """Whether the clause is `...`, the thrown type, or one of its bases by single inheritance."""
    type_info, derived_vtable = thrown.type_info, process.shim_address(libcxx, DERIVED_CLASS_VTABLE)
    while clause_type not in (0, type_info):
        if process.machine.read_integer(type_info) - VTABLE_ADDRESS_POINT != derived_vtable:
            return False
        type_info = process.machine.read_integer(type_info + TYPE_INFO_BASE_CLASS)
    return True


def _landing_pads(process: Process, thrown: Thrown) -> Iterator[tuple[Frame, LandingPad]]:
    """Walk up from the shim's caller, giving each frame that has a cleanup or a handler for the exception."""
    machine, cpu = process.machine, process.machine.cpu
    pc, stack = machine.caller()
    frame = Frame(pc, {**{number: machine.register(number) for number in cpu.callee_saved}, cpu.stack_pointer: stack})
    while frame.pc != RETURN_TO_PYTHON:
        try:
            pad, caller = _examine(process, thrown, frame)
        except (UnwindError, BadImage, Fault) as error:
            raise UnwindError(f"cannot unwind {process.describe(frame.pc)}: {error}") from None
        if pad:
            yield frame, pad
        frame = caller


def _examine(process: Process, thrown: Thrown, frame: Frame) -> tuple[LandingPad | None, Frame]:
    machine, call = process.machine, frame.pc - 1
    if (image := process.image_at(call)) is None:
        raise UnwindError("the address is in no image")
    record, pad = find_record(machine, image, call), None
    if record.personality and record.personality != process.shim_address(libcxx, PERSONALITY):
        raise UnwindError(f"its personality is not {PERSONALITY}")
    if record.personality and record.lsda:
        pad = find_landing_pad(machine, image, record, call, partial(_catches, process, thrown))
    caller = record.caller_of(frame)
    if caller.registers[machine.cpu.stack_pointer] <= frame.registers[machine.cpu.stack_pointer]:
        raise UnwindError("its caller's frame is not above its own")
    return pad, caller


def _unwind(process: Process, thrown: Thrown) -> Jump:
    """Enter the nearest landing pad. As in the real runtime, no cleanup runs unless a handler is waiting."""
    machine, nearest = process.machine, None
    for found in _landing_pads(process, thrown):
        nearest = nearest or found
        if found[1].selector:
            frame, pad = nearest
            for number in (*machine.cpu.callee_saved, machine.cpu.stack_pointer):
                machine.set_register(number, frame.registers[number])
            machine.set_register(machine.cpu.results[0], thrown.address)
            machine.set_register(machine.cpu.results[1], pad.selector)
            return Jump(pad.address)
    raise UnwindError(f"nothing catches the exception from {process.describe(machine.caller()[0])}")


def _thrown_at(process: Process, address: int) -> Thrown:
    if (thrown := process.state(Exceptions).by_address.get(address)) is None:
        raise UnwindError(f"{process.describe(process.machine.caller()[0])} took {address:#x} for an exception")
    return thrown


def _being_handled(process: Process) -> Thrown:
    if not (caught := process.state(Exceptions).caught):
        raise UnwindError(f"{process.describe(process.machine.caller()[0])} is not inside a catch clause")
    return caught[-1]


@libcxx.export("___cxa_allocate_exception")
def allocate_exception(process: Process, size: int) -> int:
    return process.machine.allocate(size)


@libcxx.export("___cxa_throw")
def throw(process: Process, address: int, type_info: int, destructor: int) -> Jump:
    thrown = process.state(Exceptions).by_address[address] = Thrown(address, type_info, destructor)
    return _unwind(process, thrown)


@libsystem.export("__Unwind_Resume")
def resume(process: Process, address: int) -> Jump:
    return _unwind(process, _thrown_at(process, address))


@libcxx.export("___cxa_rethrow")
def rethrow(process: Process) -> Jump:
    thrown = _being_handled(process)
    thrown.in_flight = True
    return _unwind(process, thrown)


@libcxx.export("___cxa_begin_catch")
def begin_catch(process: Process, address: int) -> int:
    thrown = _thrown_at(process, address)
    thrown.active_handlers += 1
    thrown.in_flight = False
    process.state(Exceptions).caught.append(thrown)
    return address


@libcxx.export("___cxa_end_catch")
def end_catch(process: Process) -> None:
    thrown = _being_handled(process)
    process.state(Exceptions).caught.pop()
    thrown.active_handlers -= 1
    if not thrown.active_handlers and not thrown.in_flight and thrown.destructor:
        process.machine.call(thrown.destructor, thrown.address)


@libcxx.export("__ZSt9terminatev", "___cxa_pure_virtual")
def terminate(process: Process) -> None:
    raise Fault(f"terminated at {process.describe(process.machine.caller()[0])}")
