"""What differs between the two CPUs: registers and the calling convention. Registers go by DWARF number."""

from dataclasses import dataclass

import unicorn
from unicorn import arm64_const as arm64
from unicorn import x86_const as x86


@dataclass(frozen=True)
class Cpu:
    name: str
    unicorn_target: tuple[int, int]
    unicorn_model: int | None
    page_size: int
    endless_loop: bytes
    return_instruction: bytes
    unicorn_registers: dict[int, int]
    unicorn_pc: int
    stack_pointer: int
    frame_pointer: int
    link_register: int | None  # None where a call pushes its return address.
    arguments: tuple[int, ...]
    results: tuple[int, int]
    callee_saved: tuple[int, ...]
    variadics_in_registers: bool
    unicorn_scratch: tuple[int, ...]
    unicorn_flags: int
    flag_bits: int


ARM64_D0 = 64
ARM64 = Cpu(
    name="arm64",
    unicorn_target=(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM),
    unicorn_model=arm64.UC_CPU_ARM64_MAX,  # Compilers assume Armv8.5 on macOS.
    page_size=0x4000,
    endless_loop=b"\x00\x00\x00\x14",
    return_instruction=b"\xc0\x03\x5f\xd6",
    unicorn_registers={
        **{number: getattr(arm64, f"UC_ARM64_REG_X{number}") for number in range(31)},
        31: arm64.UC_ARM64_REG_SP,
        **{ARM64_D0 + number: getattr(arm64, f"UC_ARM64_REG_D{number}") for number in range(32)},
    },
    unicorn_pc=arm64.UC_ARM64_REG_PC,
    stack_pointer=31,
    frame_pointer=29,
    link_register=30,
    arguments=tuple(range(8)),
    results=(0, 1),
    callee_saved=(*range(19, 30), *range(ARM64_D0 + 8, ARM64_D0 + 16)),
    variadics_in_registers=False,  # Unlike the standard Arm convention, Darwin's passes them all on the stack.
    unicorn_scratch=(
        *(getattr(arm64, f"UC_ARM64_REG_X{number}") for number in range(18)),
        *(getattr(arm64, f"UC_ARM64_REG_Q{number}") for number in (*range(8), *range(16, 32))),
    ),
    unicorn_flags=arm64.UC_ARM64_REG_NZCV,
    flag_bits=0xF000_0000,
)

_X86_NAMES = ("RAX", "RDX", "RCX", "RBX", "RSI", "RDI", "RBP", "RSP", *(f"R{number}" for number in range(8, 16)))
RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15 = range(16)
X86_64 = Cpu(
    name="x86_64",
    unicorn_target=(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64),
    unicorn_model=None,
    page_size=0x1000,
    endless_loop=b"\xeb\xfe",
    return_instruction=b"\xc3",
    unicorn_registers={number: getattr(x86, f"UC_X86_REG_{name}") for number, name in enumerate(_X86_NAMES)},
    unicorn_pc=x86.UC_X86_REG_RIP,
    stack_pointer=RSP,
    frame_pointer=RBP,
    link_register=None,
    arguments=(RDI, RSI, RDX, RCX, R8, R9),
    results=(RAX, RDX),
    callee_saved=(RBX, RBP, R12, R13, R14, R15),
    variadics_in_registers=True,
    unicorn_scratch=(
        *(getattr(x86, f"UC_X86_REG_{_X86_NAMES[number]}") for number in (RAX, RDX, RCX, RSI, RDI, R8, R9, R10, R11)),
        *(getattr(x86, f"UC_X86_REG_XMM{number}") for number in range(16)),
    ),
    unicorn_flags=x86.UC_X86_REG_EFLAGS,
    flag_bits=0x8C5,
)

CPUS = {cpu.name: cpu for cpu in (ARM64, X86_64)}
