"""A clock that moves only when the program sleeps or reads it, so that times are exact."""

from dataclasses import dataclass

from .errors import Fault
from .files import Files
from .process import Process
from .system.libsystem import libsystem

CLOCK_UPTIME_RAW = 8
NANOSECONDS_TO_READ = 100


@dataclass
class Clock:
    elapsed: int = 0


@libsystem.export("_clock_gettime_nsec_np")
def read_clock(process: Process, kind: int) -> int:
    if kind & 0xFFFFFFFF != CLOCK_UPTIME_RAW:
        raise Fault(f"there is no clock {kind & 0xFFFFFFFF}")
    clock = process.state(Clock)
    clock.elapsed += NANOSECONDS_TO_READ
    return process.state(Files).system.uptime + clock.elapsed


@libsystem.export("_usleep")
def usleep(process: Process, microseconds: int) -> int:
    process.state(Clock).elapsed += 1000 * (microseconds & 0xFFFFFFFF)
    return 0
