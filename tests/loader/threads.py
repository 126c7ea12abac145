"""Threads that take turns of a few instructions over the same memory, in a seeded order."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from .errors import Fault
from .machine import Jump
from .process import Process
from .system.libsystem import libsystem

STACK_SIZE = 0x10000
LONGEST_TURN = 3
RECURSIVE_MUTEX = 0x32AAABA2
MAIN_THREAD = 0x1F00


@dataclass
class Threads:
    random: Random = field(default_factory=Random)
    running: dict[int, Callable[[int], bool]] = field(default_factory=dict)
    current: int = 0
    """0 is the main thread."""
    in_turn: set[int] = field(default_factory=set)
    holders: dict[int, list[int]] = field(default_factory=dict)
    """By mutex: its owner, once for each time that it has locked it."""

    def take_turn(self) -> bool:
        """A thread whose shim calls back into the program gives the others turns from within its own."""
        if ready := [thread for thread in self.running if thread not in self.in_turn]:
            interrupted, thread = self.current, self.random.choice(ready)
            self.current = thread
            self.in_turn.add(thread)
            if not self.running[thread](self.random.randint(1, LONGEST_TURN)):
                del self.running[thread]
            self.in_turn.remove(thread)
            self.current = interrupted
        return len(self.running) > len(self.in_turn)


@libsystem.export("_pthread_create")
def pthread_create(process: Process, thread_out: int, attributes: int, function: int, argument: int) -> int:
    machine, threads = process.machine, process.state(Threads)
    stack = machine.allocate(STACK_SIZE) + STACK_SIZE
    threads.running[stack] = machine.new_thread(function, argument, stack)
    machine.other_threads = threads.take_turn
    machine.write_pointer(thread_out, stack)
    return 0


@libsystem.export("_pthread_join")
def pthread_join(process: Process, thread: int) -> int:
    """For the main thread only, and without the result."""
    threads = process.state(Threads)
    while thread in threads.running:
        threads.take_turn()
    return 0


@libsystem.export("_pthread_mutex_lock")
def pthread_mutex_lock(process: Process, mutex: int) -> int | Jump:
    """Only for one that was statically initialized as recursive."""
    threads = process.state(Threads)
    if process.machine.read(mutex, 64) != RECURSIVE_MUTEX.to_bytes(64, "little"):
        raise Fault(f"{process.describe(mutex)} is no recursive mutex")
    holders = threads.holders.setdefault(mutex, [])
    if holders and holders[0] != threads.current:
        if holders[0] and holders[0] not in threads.running:
            raise Fault("a thread ended with a mutex locked")
        if not threads.current:
            threads.take_turn()
        return Jump(process.shim_address(libsystem, "_pthread_mutex_lock") or 0)
    holders.append(threads.current)
    return 0


@libsystem.export("_pthread_mutex_unlock")
def pthread_mutex_unlock(process: Process, mutex: int) -> int:
    threads = process.state(Threads)
    if threads.holders.get(mutex, [])[:1] != [threads.current]:
        raise Fault(f"{process.describe(mutex)} was unlocked by a thread that does not hold it")
    threads.holders[mutex].pop()
    return 0


@libsystem.export("_pthread_self")
def pthread_self(process: Process) -> int:
    return process.state(Threads).current or MAIN_THREAD
