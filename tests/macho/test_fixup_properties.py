"""Random fixup tables go through both encoders, and come back the same from the test loader's decoder and from ours."""

import random
from pathlib import Path

import pytest

import machorewrite
from corpus.build import Variant
from harness import Slot, image_of, read_slots
from harness.bundles import IOS, declaring
from machorewrite.image.model import Image
from machorewrite.image.writer import write_image
from machorewrite.macho.fixups import chains
from machorewrite.macho.fixups.table import AUTHENTICATED, Fixups, Import, Kind
from machorewrite.macho.linkedit import Table
from machorewrite.support.columns import ints

# By the import format that they lead to: addends, and library ordinals.
LIMITS = {
    1: ([0, 0, 1, 255], [-2, -1, 0, 1, 15, 16, 240]),
    2: (
        [0, 255, 256, -1, 63, 64, -64, -65, 2**18 - 1, 2**18, -(2**18), -(2**18) - 1, 2**31 - 1, -(2**31)],
        [-3, 1, 240],
    ),
    3: ([0, 1, 2**31, 0x90000000, 2**32, -(2**31) - 1, 2**63 - 1, -(2**63)], [-3, -2, 0, 1, 241, 255, 256, 4000]),
}
# By pointer format: a CPU and an iOS version that lead to it.
SYSTEMS = [
    (2, "arm64", "13.4"),
    (6, "arm64", "15.0"),
    (6, "x86_64", "15.0"),
    (1, "arm64e", "14.0"),
    (12, "arm64e", "15.0"),
]


def random_addresses(rng: random.Random, image: Image) -> list[int]:
    """Runs, even strides and scattered slots, with the first and last slot of a page among them."""
    step, page, found = 8 if image.arch == "arm64e" else 4, image.page_size, []
    for segment in (segment for segment in image.segments if segment.segname.startswith("__DATA")):
        address, end = segment.vmaddr + rng.choice([0, step, 120]), segment.vmaddr + segment.filesize
        while address + 8 <= end:
            stride = rng.choice([8, 8, 8 + step, 16, 128, 136, 1024])
            for _ in range(rng.choice([1, 1, 2, 15, 16, 17])):
                if address + 8 <= end and address % page <= page - 8:
                    found.append(address)
                address += stride
            address += rng.choice([0, 0, step, 120, 128, rng.randrange(0, 2000, step)])
            address += -(address + 8) % page if rng.random() < 0.05 else 0
    return found


def random_slots(rng: random.Random, image: Image, import_format: int) -> dict[int, Slot]:
    addends, ordinals = LIMITS[import_format]
    imports = [(f"_{rng.choice('az')}{n}", rng.choice(ordinals), rng.random() < 0.3) for n in range(rng.randint(1, 60))]
    bind_share, slots = rng.choice([0.2, 0.5, 1]), {}
    for address in random_addresses(rng, image):
        is_signed = image.arch == "arm64e" and rng.random() < 0.5
        auth = (rng.choice([0, 1, 0xFFFF]), rng.randrange(2), rng.randrange(4)) if is_signed else None
        if rng.random() < bind_share:
            addend = 0 if is_signed and import_format == 1 else rng.choice(addends)
            slots[address] = Slot(addend, *rng.choice(imports), auth)
        else:
            top_byte = 0 if is_signed else rng.choice([0, 0, 0x01, 0x80, 0xFF])
            slots[address] = Slot(
                image.base + rng.choice([0, rng.getrandbits(20), 2**32 - 1]) | top_byte << 56, auth=auth
            )
    return slots


def table_of(slots: dict[int, Slot]) -> Fixups:
    imports, rows = [], []
    for slot in slots.values():
        auth = AUTHENTICATED | slot.auth[0] | slot.auth[1] << 16 | slot.auth[2] << 17 if slot.auth else 0
        if slot.symbol:
            rows.append((Kind.BIND, slot.value, len(imports), 0, auth))
            imports.append(Import(slot.symbol.encode(), slot.ordinal, slot.weak_import))
        else:
            rows.append((Kind.REBASE, slot.value % 2**56, -1, slot.value >> 56, auth))
    return Fixups.merged(Fixups.rows(ints(list(slots)), *ints(rows).T, imports))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("import_format", LIMITS)
@pytest.mark.parametrize(("pointer_format", "arch", "version"), SYSTEMS)
def test_round_trip(pointer_format: int, arch: str, version: str, import_format: int, seed: int, out: Path) -> None:
    image = Image(memoryview(declaring(Variant("fixups", arch, "ld64", "opcodes"), IOS, version)))
    slots = random_slots(random.Random(f"{arch} {version} {import_format} {seed}"), image, import_format)
    image.fixups = table = table_of(slots)
    out.write_bytes(write_image(image, None))
    assert read_slots(out) == slots

    machorewrite.convert(out, "chained")
    assert read_slots(out) == slots
    chained = Image(memoryview(out.read_bytes()))
    assert not len(chained.fixups.differences(table))
    layout = chains.read_layout(chained.table(Table.CHAINS), chained.slots)
    assert (layout.pointer_format.number, layout.import_format) == (pointer_format, import_format)

    machorewrite.convert(out, "opcodes")
    assert not image_of(out).chained_fixups
    assert read_slots(out) == slots
