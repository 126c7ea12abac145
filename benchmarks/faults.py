"""Puts single faults into reordered binaries, signs them again, and counts how many `verify` catches.

    python -m benchmarks.faults [--count 1000] [--seed 1] [--copy]

Places are found with LIEF, capstone and plain masks, not by the checker, so they include any that it overlooks.
"""

import argparse
import hashlib
import random
import struct
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import capstone
import lief
import numpy as np

import machorewrite
from corpus import wild

SWIFT = [("appinvoke-ios", "arm64"), ("swift-concurrency-sim", "arm64"), ("expo-image-sim", "arm64"),
         ("detox-app-sim", "x86_64"), ("mitm-redirector-fat", "arm64")]  # fmt: skip
OTHERS = [("ninja-fat", "arm64"), ("c10-arm64", "arm64"), ("dav1d-arm64", "arm64"), ("lzma-x86-64", "x86_64"),
          ("scalene-arm64e-fat", "arm64e"), ("terminal-notifier-x86-64", "x86_64")]  # fmt: skip
# Mask, value, and the lowest bit and width of the offset.
BRANCHES = [(0x7C000000, 0x14000000, 0, 26), (0xFF000000, 0x54000000, 5, 19), (0x7E000000, 0x34000000, 5, 19),
            (0x7E000000, 0x36000000, 5, 14)]  # fmt: skip
ADRP_MASK, ADRP, ADRP_OFFSET_BITS = 0x9F000000, 0x90000000, [29, 29, 29, 30, 30, *range(5, 24)]
CODE_DIRECTORY, HASHES = 0xFADE0C02, {1: "sha1", 2: "sha256"}
COMPRESSED_PAGE, FAT_MAGIC = 3, b"\xca\xfe\xba\xbe"
CPUS = {"arm64": (0x0100000C, 0), "arm64e": (0x0100000C, 2), "x86_64": (0x01000007, 3)}
Fault = tuple[int, bytes]
"""A file offset, and what to write there."""


def thin(data: bytes, arch: str) -> bytes:
    if data[:4] != FAT_MAGIC:
        return data
    table = struct.iter_unpack(">5I", data[8 : 8 + 20 * int.from_bytes(data[4:8], "big")])
    return next(data[at : at + size] for cpu, subtype, at, size, _ in table if (cpu, subtype & 0xFF) == CPUS[arch])


class Subject:
    """A thin binary, and the same with a random tenth of its functions brought together."""

    def __init__(self, data: bytes, folder: Path, rng: random.Random, copy: bool = False) -> None:
        lief.logging.disable()
        self.original, self.faulty, self.rng = folder / "original", folder / "faulty", rng
        self.original.write_bytes(data)
        self.before = lief.MachO.parse(data).at(0)
        starts = [self.before.imagebase + offset for offset in self.before.function_starts.functions]
        (folder / "order").write_text("".join(f"{at:#x}\n" for at in rng.sample(starts, len(starts) // 10 + 2)))
        machorewrite.reorder(self.original, folder / "order", output=self.faulty, copy=copy)
        assert machorewrite.verify(self.original, self.faulty)["passed"]
        self.data = self.faulty.read_bytes()
        self.image = lief.MachO.parse(self.data).at(0)
        self.text = self.image.get_section("__text_copies" if copy else "__text")
        self.starts = list(self.image.function_starts.functions)  # In __TEXT, these are file offsets too.
        self.is_arm = self.image.header.cpu_type == lief.MachO.Header.CPU_TYPE.ARM64
        self.words = np.frombuffer(self.data, "<u4", self.text.size // 4, self.text.offset)

    def word(self, at: int) -> int:
        return int.from_bytes(self.data[at : at + 4], "little")

    def written(self, at: int, value: int) -> Fault:
        return at, (value % 2**32).to_bytes(4, "little")

    def flipped(self, at: int, bit: int) -> Fault:
        return at + bit // 8, bytes([self.data[at + bit // 8] ^ 1 << bit % 8])

    def instruction(self, mask: int, value: int) -> int | None:
        found = np.flatnonzero(self.words & mask == value)
        return self.text.offset + 4 * int(self.rng.choice(found)) if self.is_arm and len(found) else None

    def branch(self) -> Fault | None:
        if not self.is_arm:
            return self._x86_branch()
        mask, value, lowest, width = self.rng.choice([BRANCHES[0], BRANCHES[0], *BRANCHES])
        if (at := self.instruction(mask, value)) is None:
            return None
        if not lowest and self.rng.random() < 0.5:
            return self.written(
                at, self.word(at) >> width << width | (self.rng.choice(self.starts) - at) // 4 % 2**width
            )
        return self.flipped(at, lowest + self.rng.randrange(width))

    def _x86_branch(self) -> Fault | None:
        first, last = self.text.offset, self.text.offset + self.text.size
        starts = [*(at for at in self.starts if first <= at < last), last]
        index = self.rng.randrange(len(starts) - 1)
        start, end = starts[index : index + 2]
        code = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64).disasm_lite(self.data[start:end], start)
        found = [(at + size, size) for at, size, name, to in code if name.startswith(("j", "call")) and to[:2] == "0x"]
        if not found:
            return None
        after, size = self.rng.choice(found)
        if size < 5:
            return self.flipped(after - 1, self.rng.randrange(8))
        return self.written(after - 4, self.rng.choice(self.starts) - after)

    def any_bit(self) -> Fault | None:
        at = self.instruction(0, 0) if self.text.name == "__text_copies" else None
        return self.flipped(at, self.rng.randrange(32)) if at is not None and self.word(at) else None

    def adrp(self) -> Fault | None:
        at = self.instruction(ADRP_MASK, ADRP)
        return None if at is None else self.flipped(at, self.rng.choice(ADRP_OFFSET_BITS))

    @cached_property
    def _slots(self) -> list[int]:
        """Of rebases, and of binds where the slot says what is bound."""
        chained = self.image.dyld_chained_fixups
        addresses = {found.address for found in [*self.image.relocations, *(chained.bindings if chained else ())]}
        if not chained:
            addresses -= {found.address for found in self.image.bindings}
        return sorted(self.image.virtual_address_to_offset(address) for address in addresses)

    def pointer(self) -> Fault | None:
        at = self.rng.choice(self._slots)
        if self.word(at) in self.starts:
            return self.written(at, self.rng.choice(self.starts))
        return self.flipped(at, self.rng.randrange(16))

    @cached_property
    def _relative_fields(self) -> list[tuple[int, int]]:
        """The offset of each word of metadata that leads to a function, and its value in the original."""
        found = []
        for section in self.image.sections if self.image.has_section("__swift5_types") else ():
            if section.segment_name == "__TEXT" and section.name.startswith(("__const", "__swift")):
                stale = bytes(self.before.get_section("__TEXT", section.name).content)
                values = np.frombuffer(self.data, "<i4", section.size // 4, section.offset)
                offsets = section.offset + 4 * np.arange(len(values))
                for index in np.flatnonzero(np.isin(offsets + values, self.starts)).tolist():
                    found.append((int(offsets[index]), int.from_bytes(stale[4 * index : 4 * index + 4], "little")))
        return found

    def relative_pointer(self) -> Fault | None:
        if not self._relative_fields:
            return None
        at, stale = self.rng.choice(self._relative_fields)
        return self.written(at, self.rng.choice([stale, self.rng.choice(self.starts) - at, self.word(at) + 4]))

    def unwind_entry(self) -> Fault | None:
        if not (section := self.image.get_section("__unwind_info")):
            return None
        start = section.offset
        index = [start + self.word(start + 20) + 12 * row for row in range(self.word(start + 24))]
        lsdas = range(start + self.word(index[0] + 8), start + self.word(index[-1] + 8), 4)
        if lsdas and self.rng.random() < 0.25:
            return self.flipped(self.rng.choice(lsdas), self.rng.randrange(2, 10))
        page = start + self.word(self.rng.choice(index[:-1]) + 4)
        kind, first, count = struct.unpack_from("<IHH", self.data, page)
        at = page + first + 4 * self.rng.randrange(count * (1 if kind == COMPRESSED_PAGE else 2))
        return self.flipped(at, self.rng.choice([2, 3, 4, 5, 6, 24, 24, 25, 25, 26]))

    def export(self) -> Fault | None:
        trie = self.image.dyld_exports_trie or self.image.dyld_info
        start = trie.data_offset if self.image.dyld_exports_trie else trie.export_info[0]
        entries = [entry for entry in trie.exports if entry.address]
        # A terminal node is a size, flags and then the address.
        return (
            self.flipped(start + self.rng.choice(entries).node_offset + 2, self.rng.randrange(7)) if entries else None
        )

    def signed_with(self, fault: Fault) -> bytes:
        at, content = fault
        data = bytearray(self.data)
        data[at : at + len(content)] = content
        table = self.image.code_signature.data_offset
        for row in range(int.from_bytes(data[table + 8 : table + 12], "big")):
            blob = table + struct.unpack_from(">I", data, table + 16 + 8 * row)[0]
            if struct.unpack_from(">I", data, blob)[0] == CODE_DIRECTORY:
                first, limit, size, kind, bits = struct.unpack_from(">I12xIBBxB", data, blob + 16)
                for page in {at >> bits, at + len(content) - 1 >> bits}:
                    digest = hashlib.new(HASHES[kind], data[page << bits : min(page + 1 << bits, limit)]).digest()
                    data[blob + first + page * size : blob + first + (page + 1) * size] = digest
        return bytes(data)

    def is_caught(self, fault: Fault) -> bool:
        self.faulty.write_bytes(self.signed_with(fault))
        (checked,) = machorewrite.verify(self.original, self.faulty)["checked"]
        assert not any("signature" in text for text in checked["faults"]), "a stale hash would give the fault away"
        return bool(checked["faults"])

    def draw(self, kind: str) -> Fault | None:
        """None if this binary has no place for that kind."""
        for _ in range(50):
            if (fault := KINDS[kind](self)) and not self.data.startswith(fault[1], fault[0]):
                return fault
        return None


IN_COPIES = "bit of a copy"
KINDS: dict[str, Callable[[Subject], Fault | None]] = {
    "branch": Subject.branch,
    "ADRP": Subject.adrp,
    "pointer": Subject.pointer,
    "Swift relative pointer": Subject.relative_pointer,
    "unwind entry": Subject.unwind_entry,
    "export": Subject.export,
    IN_COPIES: Subject.any_bit,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--copy", action="store_true", help="copy the functions, and put faults of code in the copies")
    options = parser.parse_args()
    kinds = [kind for kind in KINDS if options.copy or kind != IN_COPIES]
    rng, tried, caught = random.Random(options.seed), Counter[str](), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        subjects = {
            f"{name} ({arch})": Subject(
                thin(wild.fetch(name).read_bytes(), arch), Path(tempfile.mkdtemp(dir=scratch)), rng, options.copy
            )
            for name, arch in SWIFT + OTHERS
        }
        while tried.total() < options.count:
            kind, name = kinds[tried.total() % len(kinds)], rng.choice(list(subjects))
            if fault := subjects[name].draw(kind):
                tried[kind] += 1
                if subjects[name].is_caught(fault):
                    caught[kind] += 1
                else:
                    at, content = fault
                    was = subjects[name].data[at : at + len(content)]
                    print(f"missed: {kind} in {name} at offset {at:#x}: {was.hex()} to {content.hex()}", flush=True)
    for kind in kinds:
        print(f"{kind:24}{caught[kind]:5} of {tried[kind]}")
    print(f"{'all':24}{caught.total():5} of {tried.total()}")
    return int(caught.total() < 0.99 * tried.total())


if __name__ == "__main__":
    sys.exit(main())
