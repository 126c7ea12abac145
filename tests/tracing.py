"""What the tests of `instrument` and `order` share. Traces are read and written here from the documented format."""

import re
import struct
import tempfile
from collections.abc import Iterable
from pathlib import Path

import loader
import machorewrite
from harness import image_of, uuid_of
from machorewrite.passes.instrument.result import InstrumentResult

HEADER = struct.Struct("<8s2I16s")


def instrument(binary: Path, output: Path, **options: object) -> InstrumentResult:
    return machorewrite.instrument(binary, output=output, **options)["images"][0]["slices"][0]["instrument"]


def system_in(folder: Path, **fields: object) -> loader.System:
    """One whose traces land in a new folder, its root."""
    return loader.System(Path(tempfile.mkdtemp(dir=folder)), {"MACHOREWRITE_TRACE": "/"}, **fields)


def run_traced(binary: Path, **options: object) -> tuple[loader.Result, Path]:
    system = system_in(binary.parent)
    result = loader.run(binary, system=system, **options)
    [trace] = system.root.iterdir()
    return result, trace


def numbers_in(trace: Path, original: Path) -> dict[int, int]:
    """The sequence number of every hooked function, by its address in the original."""
    data, base = trace.read_bytes(), image_of(original).base
    assert HEADER.unpack_from(data) == (b"MRTRACE\0", 1, (len(data) - HEADER.size) // 8, uuid_of(original).bytes)
    return {base + offset: number for offset, number in struct.iter_unpack("<2I", data[HEADER.size :])}


def recorded(trace: Path, original: Path) -> list[int]:
    numbers = numbers_in(trace, original)
    return sorted(filter(numbers.get, numbers), key=numbers.get)


def write_trace(path: Path, binary: Path, functions: Iterable[str | int]) -> Path:
    image = image_of(binary)
    symbols = image.symbols
    entries = sorted((symbols.get(name, name) - image.base, number) for number, name in enumerate(functions, 1))
    header = HEADER.pack(b"MRTRACE\0", 1, len(entries), uuid_of(binary).bytes)
    path.write_bytes(header + b"".join(struct.pack("<2I", *entry) for entry in entries))
    return path


def blocks_in(trace: Path, original: Path) -> list[tuple[int, int, int]]:
    """From format 2: the address, sequence number and size of each entry."""
    data, base = trace.read_bytes(), image_of(original).base
    count = (len(data) - HEADER.size) // 12
    assert HEADER.unpack_from(data) == (b"MRTRACE\0", 2, count, uuid_of(original).bytes)
    numbers = struct.unpack_from(f"<{3 * count}I", data, HEADER.size)
    return [(base + numbers[2 * n], numbers[2 * n + 1], numbers[2 * count + n]) for n in range(count)]


def write_block_trace(path: Path, binary: Path, blocks: Iterable[tuple[str, int, int]]) -> Path:
    """Each is a function, an offset in it and a size, in the order that they ran. An odd size has no hook."""
    image = image_of(binary)
    rows = sorted(
        (image.symbols[name] + offset - image.base, number * (size % 2 == 0), size)
        for number, (name, offset, size) in enumerate(blocks, 1)
    )
    numbers = [number for row in rows for number in row[:2]] + [row[2] for row in rows]
    header = HEADER.pack(b"MRTRACE\0", 2, len(rows), uuid_of(binary).bytes)
    path.write_bytes(header + struct.pack(f"<{len(numbers)}I", *numbers))
    return path


def block_order(binary: Path, folder: Path, **options: object) -> Path:
    """The whole loop, up to the order file."""
    instrument(binary, folder / "traced", blocks=True)
    machorewrite.order(binary, run_traced(folder / "traced")[1], output=folder / "blocks.order", **options)
    return folder / "blocks.order"


def without_fingerprints(order: Path) -> str:
    return re.sub(r"\n# fp1:.*", "", order.read_text())


def entries_of(order: Path) -> list[str]:
    return [line for line in without_fingerprints(order).splitlines() if not line.startswith("#")]


def order(binary: Path, *traces: Path, output: Path, **options: object) -> list[str]:
    machorewrite.order(binary, traces, output=output, **options)
    return entries_of(output)
