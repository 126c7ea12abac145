"""The checker's own x86_64 decoder agrees with capstone."""

import random

import capstone
import numpy as np
import pytest

from machorewrite.checker.decoding import x86_64, x86_sweep
from machorewrite.checker.decoding.x86_lengths import NOTABLE, ORDINARY, operations, padded, parse, sweep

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


@pytest.mark.parametrize("size", [100, 4000])
def test_both_sweeps_step_as_parse_does(size: int, monkeypatch: pytest.MonkeyPatch) -> None:
    rng = random.Random(1)
    openings = [*OPENINGS, "67", "6766", "4866", "8fe8", "8fea", "62f3", "66" * 12, "2e" * 15]
    data = b"".join(bytes.fromhex(rng.choice(openings)) + rng.randbytes(rng.randrange(1, 9)) for _ in range(20_000))
    code, starts = padded(data), np.arange(0, len(data) - size, size)
    mark_of = np.where(operations("80-8f", "10-1f"), NOTABLE + 1, ORDINARY)
    parsed, expected = parse(code, np.arange(len(data))), np.zeros(len(data), np.uint8)
    wanted = np.maximum(mark_of[parsed.operation], NOTABLE * (parsed.is_undefined | parsed.is_rip_relative))
    for start in starts.tolist():
        at = start
        while at < start + size:
            expected[at], at = wanted[at], at + int(parsed.size[at])
    assert np.bincount(expected).min() > 1000
    for is_stepwise in True, False:
        monkeypatch.setattr(x86_sweep, "IS_COMPILED", is_stepwise)
        sweep(code, starts, starts + size, marks := np.zeros(len(data), np.uint8), mark_of)
        assert (marks == expected).all()


def test_batches_decode_as_the_whole_does(monkeypatch: pytest.MonkeyPatch) -> None:
    rng, address = random.Random(2), 0x1000
    data, starts = rng.randbytes(20_000), address + np.array(sorted(rng.sample(range(3, 20_000), 200)))
    marked = [(at, at + rng.randrange(300)) for at in range(address, address + 20_000, 900)]

    def decoded(size: int) -> tuple[int, bytes, list[list[int]]]:
        monkeypatch.setattr(x86_64, "IS_COMPILED", True)
        monkeypatch.setattr(x86_64, "_BATCH", size)
        parts = [batch.decoded for batch in x86_64.decode(data, address, starts, marked)]
        rows = [zip(part.sites, part.targets, part.kinds) for part in parts]
        rows += [zip(*columns) for part in parts for columns in ([part.body_ends], part.inner, part.turns)]
        return (
            len(parts),
            b"".join(part.blanked for part in parts),
            sorted(list(map(int, r)) for each in rows for r in each),
        )

    whole, batched = decoded(1 << 20), decoded(512)
    assert whole[0] == 1 < batched[0]
    assert whole[1:] == batched[1:]
