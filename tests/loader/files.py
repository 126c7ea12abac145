"""The environment and files. Paths are real files under a folder that the test chooses, with Darwin's flag values."""

import mmap
from dataclasses import dataclass, field
from pathlib import Path

from .cursor import signed
from .errors import Fault
from .process import Process
from .system.libsystem import libsystem

O_RDWR, O_CREAT, O_EXCL = 0x2, 0x200, 0x800
PROT_READ_WRITE, MAP_SHARED = 3, 1
FIRST_DESCRIPTOR = 3
MAPPINGS_START, MAPPING_STRIDE, MAPPING_ALIGNMENT = 0x50_0000_0000, 1 << 28, 0x1000


@dataclass(frozen=True)
class System:
    root: Path | None = None  # What the program sees as /. Without one, no file opens.
    environment: dict[str, str] = field(default_factory=dict)
    pid: int = 77
    largest_file: int = 1 << 30  # As if the disk were then full.
    can_map: bool = True
    uptime: int = 5_000_000_000  # In nanoseconds, as the process starts.


@dataclass
class Files:
    system: System = field(default_factory=System)
    descriptors: dict[int, Path] = field(default_factory=dict)
    mappings: int = 0


def _path_of(process: Process, descriptor: int) -> Path:
    if (path := process.state(Files).descriptors.get(signed(descriptor, 32))) is None:
        raise Fault(f"{signed(descriptor, 32)} is not an open file")
    return path


@libsystem.export("_getenv")
def getenv(process: Process, name: int) -> int:
    value = process.state(Files).system.environment.get(process.machine.read_string(name).decode())
    return 0 if value is None else process.machine.allocate(len(value.encode()) + 1, value.encode())


@libsystem.export("_getpid")
def getpid(process: Process) -> int:
    return process.state(Files).system.pid


@libsystem.export("_open")
def open_file(process: Process, name: int, flags: int) -> int:
    files, machine = process.state(Files), process.machine
    if flags & 0xFFFFFFFF != O_RDWR | O_CREAT | O_EXCL:
        raise Fault(f"the open shim only makes new files, and has no flags {flags:#x}")
    if files.system.root is None:
        return -1
    path = files.system.root / machine.read_string(name).decode().lstrip("/")
    try:
        path.touch(next(machine.variadic_arguments(2)) & 0o777, exist_ok=False)
    except OSError:
        return -1
    descriptor = max(files.descriptors, default=FIRST_DESCRIPTOR - 1) + 1
    files.descriptors[descriptor] = path
    return descriptor


@libsystem.export("_write")
def write(process: Process, descriptor: int, buffer: int, size: int) -> int:
    path = _path_of(process, descriptor)
    room = process.state(Files).system.largest_file - path.stat().st_size
    with path.open("ab") as file:
        return file.write(process.machine.read(buffer, min(size, room)))


@libsystem.export("_mmap")
def map_file(process: Process, hint: int, size: int, protection: int, flags: int, descriptor: int, offset: int) -> int:
    files, path = process.state(Files), _path_of(process, descriptor)
    if (hint, protection & 0xFFFFFFFF, flags & 0xFFFFFFFF, offset) != (0, PROT_READ_WRITE, MAP_SHARED, 0):
        raise Fault("the mmap shim only maps the start of a file, shared and writable")
    if not files.system.can_map:
        return -1
    address = MAPPINGS_START + MAPPING_STRIDE * files.mappings
    files.mappings += 1
    with path.open("r+b") as file:
        process.machine.map_shared(address, size + -size % MAPPING_ALIGNMENT, mmap.mmap(file.fileno(), size))
    return address


@libsystem.export("_close")
def close(process: Process, descriptor: int) -> int:
    _path_of(process, descriptor)
    del process.state(Files).descriptors[signed(descriptor, 32)]
    return 0
