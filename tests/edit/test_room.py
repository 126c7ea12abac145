"""Room comes from free space, then from commands that nothing needs, then from a shift."""

import struct
from pathlib import Path

import pytest

from corpus.build import Variant
from harness import LAUNCH, command_offset, each, image_of, link, read_slots, run, uuid_of
from machorewrite.edit.header_space import make_header_room
from machorewrite.image.model import Image
from machorewrite.image.writer import write_image
from machorewrite.support.errors import RewriteError
from reordering import CPUS, each_cpu, each_linker, output_of, probe_program, reorder, shifted

LC_SOURCE_VERSION, LC_DATA_IN_CODE = 0x2A, 0x29
PAGE = 0x4000


@each(arch=CPUS)
def test_shifted_program_runs_the_same(variant: Variant, tmp_path: Path) -> None:
    program = shifted(variant.path, tmp_path / "program")
    libraries = [shifted(library.path, tmp_path / library.program) for library in variant.libraries]
    assert run(variant, program, libraries=libraries).stdout == variant.expected_output
    assert image_of(program).function_starts == [start + PAGE for start in image_of(variant.path).function_starts]
    assert uuid_of(program) != uuid_of(variant.path)


def test_cheapest_room_is_taken_first(out: Path) -> None:
    source = LAUNCH.path.read_bytes()
    free = image_of(LAUNCH.path).section("__text").offset - 32 - struct.unpack_from("<I", source, 20)[0]
    steps = [(0, [True, True], 0), (16, [False, True], 0), (32, [False, False], 0), (33, [True, True], PAGE)]
    for extra, commands, distance in steps:
        image = Image(memoryview(source))
        make_header_room(image, free + extra)
        out.write_bytes(written := bytes(write_image(image, None)))
        assert [bool(command_offset(written, kind)) for kind in (LC_SOURCE_VERSION, LC_DATA_IN_CODE)] == commands
        assert image_of(out).symbols["_main"] - image_of(LAUNCH.path).symbols["_main"] == distance
        assert any("shifted" in note for note in image.notes) == bool(distance)
        assert output_of(out) == LAUNCH.expected_output


HEADER_USER = """
#include "system.h"
struct mach_header_64 { unsigned magic, cpu, subtype, type, count, size, flags, reserved; };
extern const struct mach_header_64 __dso_handle;
const void *volatile handle = &__dso_handle;
NOINLINE unsigned magic(void) { return _mh_execute_header.magic; }
NOINLINE unsigned type(void) { return _mh_execute_header.type; }
NOINLINE const unsigned *first_command(void) { return (const unsigned *)(&__dso_handle + 1); }
__attribute__((visibility("hidden"))) extern const struct mach_header_64 hidden __asm("___dso_handle");
NOINLINE unsigned hidden_type(void) { return hidden.type; }
NOINLINE const unsigned *hidden_command(void) { return (const unsigned *)(&hidden + 1); }
unsigned (*volatile pointer)(void);
int main(void) {
    pointer = type;
    printf("%x %d %d %x %x", magic(), pointer(), hidden_type(), *first_command(), *hidden_command());
    printf(" %d %d", handle == &_mh_execute_header, handle == &__dso_handle);
}
"""


@each_cpu
@each_linker
@pytest.mark.parametrize("flags", [[], ["-ignore_optimization_hints"]], ids=["hinted", "plain"])
def test_references_to_the_header_and_its_fields_stay(arch: str, linker: str, flags: list[str], out: Path) -> None:
    program = link(out.with_name("program"), {"main.c": HEADER_USER}, arch=arch, linker=linker, link_flags=flags)
    assert output_of(program) == "feedfacf 2 2 19 19 1 1"
    assert output_of(shifted(program, out)) == "feedfacf 2 2 19 19 1 1"


def sharing_the_header_page(folder: Path, body: str) -> Path:
    program = probe_program(folder, f"function _probe\n{body}\nfunction _near\nmov x0, #5\nret\n", linker="lld")
    image = image_of(program)
    assert image.symbols["_near"] - image.symbols["__mh_execute_header"] < 0x1000
    return program


def test_header_and_code_on_one_adrp_page(out: Path) -> None:
    body = """cbz x0, 1f
        adrp x1, ___dso_handle@PAGE
        mov x0, #0
        ldrb w0, [x1, ___dso_handle@PAGEOFF]
        ret
        1: adrp x1, _near@PAGE
        mov x0, #0
        add x2, x1, _near@PAGEOFF
        br x2"""
    assert output_of(shifted(sharing_the_header_page(out.parent, body), out)) == "5 207\n"


@pytest.mark.parametrize(
    "rest",
    ["add x2, x1, _near@PAGEOFF\nldrb w0, [x1, ___dso_handle@PAGEOFF]", "str x1, [sp, #-8]"],
    ids=["serves-both", "spilled"],
)
def test_adrp_that_cannot_be_proved_refuses_the_shift(rest: str, out: Path) -> None:
    program = sharing_the_header_page(out.parent, f"adrp x1, ___dso_handle@PAGE\n{rest}\nret")
    with pytest.raises(RewriteError, match="may or may not refer to the Mach header"):
        shifted(program, out)


@each("fixups", runnable=False, arch="arm64e")
def test_authenticated_pointers_follow_a_reorder_and_a_shift(variant: Variant, tmp_path: Path) -> None:
    """The loader cannot run arm64e, so this compares the words that hold each pointer."""
    before = image_of(variant.path)
    names = [name for name, address in before.symbols.items() if address in before.function_starts]
    reorder(variant.path, sorted(names, key=before.symbols.get, reverse=True), tmp_path / "reordered")
    output = shifted(tmp_path / "reordered", tmp_path / "shifted")
    after = image_of(output)
    moved = {before.symbols[name]: after.symbols[name] for name in names}
    expected = {}
    for address, slot in read_slots(variant.path).items():
        value = slot.value if slot.symbol or slot.value == before.base else moved.get(slot.value, slot.value + PAGE)
        expected[address + PAGE] = slot._replace(value=value)
    assert read_slots(output) == expected
    assert any(new != old + PAGE for old, new in moved.items())
    assert any(slot.auth and slot.value in moved.values() for slot in expected.values())
