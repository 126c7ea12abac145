"""Instructions that reach a pointer slot."""

from enum import Enum
from typing import NamedTuple

from ..support.columns import Ints


class Access(Enum):
    LOAD = "load"
    """Reads the slot. On arm64 it is an LDR of all of it into a general register, with an offset or a literal.
    On x86_64 it is any other instruction that only reads memory: MOV, CMP, PUSH, ADD, a move to a vector register."""
    ADDRESS = "address"
    """Forms the slot's own address, with ADD, ADR or LEA. It must give that of a slot which is bound already."""
    CALL = "call"
    """x86_64 `call *slot(%rip)`."""
    JUMP = "jump"
    """x86_64 `jmp *slot(%rip)`, outside a stub."""


class SlotRead(NamedTuple):
    site: int
    """The instruction's first byte."""
    length: int
    slot: int
    access: Access
    is_certain: bool = True
    """arm64: if not, its base register may hold something else, and only its value at run time tells.
    One site may then be listed for several slots, which lie at the same offset in different pages."""
    displacement: int = -1
    """x86_64: the address of its four bytes of displacement."""


class SlotReads(NamedTuple):
    reads: list[SlotRead]
    """By site. Those of the stubs are among them."""
    unproved_site: Ints
    """What may reach a slot in some other way, or may not be an instruction."""
    unproved_slot: Ints
    descriptors: Ints
    """The slots that are used as a thread-local variable's is."""
