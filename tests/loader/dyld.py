"""`dlopen` and its kin. They spoil errno and every scratch register, so that a careless caller fails."""

from dataclasses import dataclass, field

from .launch import initialize
from .linker import bring_in, link
from .machine import Jump
from .process import Process
from .system.libsystem import libsystem
from .threads import Threads

ENOENT = 2


@dataclass
class Dyld:
    errno: dict[int, int] = field(default_factory=dict)
    """Its address, by thread."""
    errors: dict[int, str] = field(default_factory=dict)
    holders: list[int] = field(default_factory=list)
    """The thread that is in dlopen, once for each call."""


def _errno(process: Process) -> int:
    addresses, thread = process.state(Dyld).errno, process.state(Threads).current
    if thread not in addresses:
        addresses[thread] = process.machine.allocate(4)
    return addresses[thread]


def _finish(process: Process, result: int, error: str) -> int:
    if not result:
        process.state(Dyld).errors[process.state(Threads).current] = error
    process.machine.write(_errno(process), ENOENT.to_bytes(4, "little"))
    process.machine.spoil_scratch()
    return result


@libsystem.export("___error")
def error_address(process: Process) -> int:
    process.machine.spoil_scratch()
    return _errno(process)


@libsystem.export("_dlopen")
def dlopen(process: Process, path: int) -> int | Jump:
    """Other threads wait until the initializers have run. An initializer's own call returns at once."""
    holders, threads = process.state(Dyld).holders, process.state(Threads)
    if holders and holders[0] != threads.current:
        return Jump(process.shim_address(libsystem, "_dlopen") or 0)
    name, count = process.machine.read_string(path).decode(), len(process.images)
    bring_in(process, name)
    link(process, count)
    if image := next((image for image in process.images if image.install_name == name), None):
        holders.append(threads.current)
        initialize(process, image, with_delayed=True)
        holders.pop()
    return _finish(process, image.header_address if image else 0, f"dlopen({name}): no such file")


@libsystem.export("_dlsym")
def dlsym(process: Process, handle: int, name: int) -> int:
    """Only for a handle, and only in that image."""
    image, symbol = process.image_at(handle), process.machine.read_string(name).decode()
    export = image.export("_" + symbol) if image else None
    return _finish(process, export.address if export else 0, f"dlsym({symbol}): symbol not found")


@libsystem.export("_dlerror")
def dlerror(process: Process) -> int:
    text = process.state(Dyld).errors.pop(process.state(Threads).current, "").encode()
    process.machine.spoil_scratch()
    return process.machine.allocate(len(text) + 1, text) if text else 0
