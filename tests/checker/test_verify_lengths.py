"""The checker's own x86_64 decoder agrees with capstone."""

import random

import capstone
import numpy as np

from machorewrite.checker.decoding.x86_lengths import padded, parse, sweep

OPENINGS = [
    "",
    "48",
    "66",
    "6648",
    "f3",
    "0f",
    "660f",
    "f20f",
    "660f38",
    "660f3a",
    "c5f9",
    "c4e279",
    "c4e379",
    "62f17d48",
]
# The first ignore ModRM's mode. Intel and AMD disagree on the rest.
DISPUTED = ("cr", "dr", "ud0", "ud1", "extrq", "insertq")


def test_sizes_and_displacements() -> None:
    rng, engine = random.Random(1), capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    samples = [(bytes.fromhex(opening) + bytes([opcode]) + rng.randbytes(15))[:16]
               for opening in OPENINGS for opcode in range(256) for _ in range(6)]  # fmt: skip
    parsed = parse(padded(b"".join(samples)), 16 * np.arange(len(samples)))
    compared, wrong = 0, []
    for sample, size, is_relative in zip(samples, parsed.size, parsed.is_rip_relative):
        for _, expected, mnemonic, operands in engine.disasm_lite(sample, 0, 1):
            is_narrow_branch = 0x66 in sample[:expected] and mnemonic.startswith(("j", "call", "ret"))
            if not is_narrow_branch and not any(word in f"{mnemonic} {operands}" for word in DISPUTED):
                compared += 1
                if (size, is_relative) != (expected, "[rip" in operands or "[eip" in operands):
                    wrong.append(f"{sample[:expected].hex()} {mnemonic}")
    assert compared > 10_000
    assert wrong == []


def test_many_ranges_are_swept_as_one_is() -> None:
    code = padded(random.Random(1).randbytes(40_000))
    starts = np.arange(0, 40_000, 100)
    together, apart = np.zeros(40_000, bool), np.zeros(40_000, bool)
    sweep(code, starts, starts + 100, together)
    for row in range(len(starts)):
        sweep(code, starts[row : row + 1], starts[row : row + 1] + 100, apart)
    assert together.sum() > 10_000
    assert (together == apart).all()
