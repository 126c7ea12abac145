"""What the tests of moving code share."""

import random
from collections.abc import Iterable, Iterator
from pathlib import Path

import pytest

import loader
import machorewrite
from harness import image_of, link, write_order
from machorewrite.edit.shift import shift
from machorewrite.image.model import Image
from machorewrite.image.writer import write_image
from machorewrite.passes.reorder.result import ReorderResult

CPUS = ("arm64", "x86_64")
each_cpu = pytest.mark.parametrize("arch", CPUS)
each_linker = pytest.mark.parametrize("linker", ["ld64", "lld"])
# A library name longer than any header padding.
FORCES_A_SHIFT = {"tasks": ["_puts"], "library": "/" + "long" * 5000}

PRINT_PROBE = '#include "system.h"\nlong probe(long);\nint main(void) { printf("%ld %ld\\n", probe(0), probe(1)); }'
MACROS = ".macro function name\n.globl \\name\n.p2align 2\n\\name:\n.endm\n.text\n"


def filler(name: str, size: int, arch: str = "arm64") -> str:
    """A function that nothing calls, of about this many bytes."""
    instruction = 0xD2800000 if arch == "arm64" else 0x01C08348  # mov x0, #0 and add $1, %rax
    body = f".cfi_startproc\n.fill {size // 4 - 1}, 4, {instruction:#x}\nret\n.cfi_endproc\n"
    return f".globl _{name}\n.p2align 2\n_{name}:\n{body}"


def fillers(prefix: str, arch: str = "arm64", count: int = 12) -> str:
    return "".join(filler(f"{prefix}{index}", 8 + 4 * (index % 7), arch) for index in range(count))


def probe_program(folder: Path, assembly: str, **options: object) -> Path:
    """Prints what `_probe` returns for 0 and for 1."""
    return link(folder / "program", {"main.c": PRINT_PROBE, "probe.s": MACROS + assembly}, **options)


def reorder(binary: Path, lines: Iterable[str], output: Path, **options: object) -> ReorderResult:
    result = machorewrite.reorder(binary, write_order(output.parent, lines), output=output, **options)
    return result["images"][0]["slices"][0]["reorder"]


def scrambled(binary: Path, count: int = 3) -> Iterator[Path]:
    """Each lists every function start, named or not, in another random order."""
    starts = image_of(binary).function_starts
    for seed in range(count):
        output = binary.with_name(f"scrambled{seed}")
        reorder(binary, map(hex, random.Random(seed).sample(starts, len(starts))), output)
        yield output


def shifted(binary: Path, output: Path) -> Path:
    image = Image(memoryview(binary.read_bytes()))
    shift(image, 1, "a test")
    output.write_bytes(write_image(image, None))
    return output


def output_of(binary: Path) -> str:
    result = loader.run(binary)
    assert result.status == 0
    return result.stdout


def assert_survives_scrambling(binary: Path, expected: str) -> None:
    assert output_of(binary) == expected
    for output in scrambled(binary):
        assert image_of(output).symbols != image_of(binary).symbols
        assert output_of(output) == expected


def bytes_at(image: loader.Image, address: int, size: int) -> bytes:
    segment = image.segment_at(address)
    assert segment
    return image.data[address - segment.address + segment.offset :][:size]


def number_at(image: loader.Image, address: int, size: int = 4, signed: bool = False) -> int:
    return int.from_bytes(bytes_at(image, address, size), "little", signed=signed)


def codes(notes: list) -> dict[str, str]:
    return {note["line"]: note["code"] for note in notes}
