"""Threads that take turns of a few instructions over the same memory, in a seeded order."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from .process import Process
from .system.libsystem import libsystem

STACK_SIZE = 0x10000
LONGEST_TURN = 3


@dataclass
class Threads:
    random: Random = field(default_factory=Random)
    running: dict[int, Callable[[int], bool]] = field(default_factory=dict)

    def take_turn(self) -> bool:
        if self.running:
            thread = self.random.choice(list(self.running))
            if not self.running[thread](self.random.randint(1, LONGEST_TURN)):
                del self.running[thread]
        return bool(self.running)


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
