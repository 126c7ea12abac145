"""Inputs on which rewriters of fixups are known to go wrong, and what a conversion reports."""

import random
import struct
from pathlib import Path

import pytest

import loader
import machorewrite
from corpus.build import Variant
from harness import (
    LAUNCH,
    OBJDUMP,
    checked_signature,
    command_offset,
    complaints,
    each,
    image_of,
    link,
    make_fat,
    patched,
    read_slots,
    run,
    run_tool,
    slices_of,
)
from harness.bundles import IOS, IOS_SIMULATOR, declaring, put
from loader.fixups import Bind, read_fixups
from machorewrite import RewriteError

LC_SYMTAB = 0x2
MAIN = {"main.c": "int main(void) { return 0; }"}
OTHER_FORM = {"opcodes": "chained", "chained": "opcodes"}
PAYLOAD = random.Random(0).randbytes(5000)


def grown_linkedit(data: bytes, extra: int, moved: int = 0) -> bytes:
    at = data.index(b"__LINKEDIT") + 24
    size, offset, file_size = struct.unpack_from("<3Q", data, at)
    return patched(data, at, struct.pack("<3Q", size + 0x4000, offset + moved, file_size + extra))


def with_payload(variant: Variant) -> bytes:
    """As packagers do it: at the end of an unsigned file's string table."""
    data = variant.path.read_bytes()
    at = command_offset(data, LC_SYMTAB) + 16
    offset, size = struct.unpack_from("<2I", data, at)
    assert offset + size == len(data)
    return grown_linkedit(patched(data, at + 4, struct.pack("<I", size + len(PAYLOAD))), len(PAYLOAD)) + PAYLOAD


def test_payload_keeps_its_offset(out: Path) -> None:
    variant = Variant("exceptions", "x86_64", "ld64", "opcodes")
    offset = put(out, with_payload(variant)).read_bytes().index(PAYLOAD)
    for to in (None, "chained", "opcodes"):
        machorewrite.apply(out, to=to)
        assert out.read_bytes().index(PAYLOAD) == offset
        assert run(variant, out).stdout == variant.expected_output
        assert complaints(out) == {}


@pytest.mark.parametrize("to", [None, "chained"])
def test_payload_after_the_last_table_is_refused(to: str | None, out: Path) -> None:
    with pytest.raises(RewriteError, match="5,000 bytes at file offset"):
        machorewrite.apply(put(out, LAUNCH.path.read_bytes() + PAYLOAD), to=to)


def test_payload_is_refused_when_the_tables_before_it_grow(out: Path) -> None:
    with pytest.raises(RewriteError, match="may find by that offset"):
        machorewrite.convert(put(out, with_payload(Variant("objc", "x86_64", "lld", "opcodes"))), "chained")


@each("fixups", linker="ld64", arch="arm64", form="opcodes")
@pytest.mark.parametrize("version", ["13.4", "15.0"], ids=["64", "64_OFFSET"])
def test_executable_runs_in_each_format_with_its_addends_and_top_byte(
    variant: Variant, version: str, out: Path
) -> None:
    machorewrite.convert(put(out, declaring(variant, IOS, version)), "chained")
    slots = read_slots(out).values()
    assert {255, 256, -1, 2**32} <= {slot.value for slot in slots if slot.symbol}
    assert any(slot.value >> 56 == 0x80 for slot in slots)
    assert image_of(out).base and run(variant, out).stdout == variant.expected_output


def test_streams_that_outgrow_the_chains_overlap_nothing(out: Path) -> None:
    gaps = random.Random(0).choices(range(0, 64, 8), k=3000)
    table = ".data\n.p2align 3\n" + "".join(f".quad _main\n.space {gap}\n" for gap in gaps)
    slots = read_slots(link(out, MAIN | {"table.s": table}, form="chained"))
    result = machorewrite.convert(out, "opcodes")["images"][0]["slices"][0]["convert"]
    assert result["after"]["table_bytes"] > 20 * result["before"]["table_bytes"]
    assert read_slots(out) == slots and complaints(out) == {}


@pytest.mark.parametrize("room", [0, 8, 16])
def test_header_with_too_little_room_for_the_signature(room: int, out: Path) -> None:
    source = {"main.c": 'int puts(const char *); int main(void) { return puts("hello") < 0; }'}
    data = link(out, source, arch="x86_64", linker="lld").read_bytes()
    count, size = struct.unpack_from("<2I", data, 16)
    spare = min(section.offset for section in image_of(out).sections) - 32 - size - room
    filler = struct.pack("<3I", 0x8000001C, spare // 8 * 8, 12) + b"/"
    put(out, patched(patched(data, 16, struct.pack("<2I", count + 1, size + spare // 8 * 8)), 32 + size, filler))
    machorewrite.sign(out)
    assert checked_signature(out.read_bytes()) and loader.run(out).stdout == "hello\n"


def test_file_gap_before_linkedit(out: Path) -> None:
    data = link(out, MAIN, arch="x86_64", linker="lld").read_bytes()
    start, gap = image_of(out).segments[-1].offset, 0x4000
    positions = {LC_SYMTAB: (8, 16), 0x80000022: range(8, 48, 8), 0xB: (56,), 0x26: (8,), 0x29: (8,)}
    for at in (command_offset(data, kind) + field for kind, fields in positions.items() for field in fields):
        (offset,) = struct.unpack_from("<I", data, at)
        data = patched(data, at, struct.pack("<I", offset and offset + gap))
    machorewrite.convert(put(out, grown_linkedit(data[:start] + bytes(gap) + data[start:], 0, gap)), "chained")
    assert checked_signature(out.read_bytes()) and loader.run(out).status == 0


@each("fixups")
def test_tables_that_fishhook_reads_are_kept(variant: Variant, out: Path) -> None:
    def listing(path: Path) -> list[str]:
        return run_tool(OBJDUMP, "--macho", "--indirect-symbols", path).splitlines()[1:]

    machorewrite.convert(variant.path, OTHER_FORM[variant.form], output=out)
    assert listing(out) == listing(variant.path) != []


@each("fixups", "libfixups", form="chained", runnable=False, arch=["arm64", "x86_64"])
def test_weak_stream_is_sorted_by_name(variant: Variant, out: Path) -> None:
    machorewrite.convert(variant.path, "opcodes", output=out)
    names = [fixup.symbol for fixup in read_fixups(image_of(out)) if isinstance(fixup, Bind) and fixup.stream == "weak"]
    assert names == sorted(names) != []


def test_pointer_across_a_page_boundary_is_refused(out: Path) -> None:
    table = ".data\n.p2align 12\n_table: .space 4092\n.quad _main\n"
    with pytest.raises(RewriteError, match=r"_table\+4092.*straddles"):
        machorewrite.convert(link(out, MAIN | {"table.s": table}, arch="x86_64"), "chained")


def test_32_bit_slice_passes_through(out: Path) -> None:
    old = put(out.with_name("old"), struct.pack("<7I", 0xFEEDFACE, 7, 3, 2, 0, 0, 0))
    warnings = machorewrite.convert(make_fat(out, old, LAUNCH.path), "chained")["warnings"]
    assert "(i386): left as it is" in warnings[0]
    assert slices_of(out)["i386"] == old.read_bytes() and image_of(out, "arm64").chained_fixups


def test_lazy_and_flat_imports_are_warned_about(out: Path) -> None:
    source = {"main.c": "int elsewhere(void); int main(void) { return elsewhere(); }"}
    lazy, flat = machorewrite.convert(link(out, source, link_flags=["-U", "_elsewhere"]), "chained")["warnings"]
    assert "1 lazy import will be bound at launch" in lazy and "flat lookups of _elsewhere" in flat


@pytest.mark.parametrize(
    ("program", "platform", "linked", "dirty"),
    [("fixups", IOS, [True, True], 0), ("objc", IOS, [True, False], 1), ("fixups", IOS_SIMULATOR, [False, False], 3)],
)
def test_page_in_linking_is_reported(program: str, platform: int, linked: list[bool], dirty: int, out: Path) -> None:
    put(out, declaring(Variant(program, "arm64", "ld64", "opcodes"), platform, "16.0"))
    pages, streams = {address >> 14 for address in read_slots(out)}, image_of(out).opcodes.values()
    result = machorewrite.convert(out, "chained")["images"][0]["slices"][0]["convert"]
    assert [segment["page_in_linking"] for segment in result["segments"]] == linked
    assert all(segment["page_in_linking"] or segment["reason"] for segment in result["segments"])
    assert result["before"] == {"form": "opcodes", "table_bytes": sum(map(len, streams)), "dirty_pages": len(pages)}
    assert result["after"] == {
        "form": "chained",
        "table_bytes": len(image_of(out).chained_fixups),
        "dirty_pages": dirty,
    }
