"""LC_FUNCTION_VARIANTS. Neither linker writes it, so it takes the place of a data-in-code table of the same size."""

import struct

import pytest

import machorewrite
from harness import command_offset, image_of, link, patched
from reordering import FORCES_A_SHIFT, MACROS, each_cpu, fillers, reorder

LC_DATA_IN_CODE, LC_FUNCTION_VARIANTS = 0x29, 0x37
PER_PROCESS, SYSTEM_WIDE, OTHER_TABLE = 1, 2, 0x80000000
TABLE_SIZE = 64
ROOM = f"function _room\n.rept {TABLE_SIZE // 8}\n.data_region\nnop\n.end_data_region\nnop\n.endr\nret\n"


def table_for(path):
    """Two tables of two entries each. The first entry of the second hands the choice to the first table."""
    image = image_of(path)
    fast, plain, fallback = (
        image.symbols[name] - image.symbols["__mh_execute_header"] for name in ("_a9", "_a2", "_a5")
    )
    first = struct.pack("<6I", PER_PROCESS, 2, fast, 7, plain, 0)
    second = struct.pack("<6I", SYSTEM_WIDE, 2, OTHER_TABLE, 3, fallback, 0)
    return (struct.pack("<3I", 2, 12, 12 + len(first)) + first + second).ljust(TABLE_SIZE, b"\0")


def table_in(path):
    data = path.read_bytes()
    offset, size = struct.unpack_from("<2I", data, command_offset(data, LC_FUNCTION_VARIANTS) + 8)
    return data[offset : offset + size]


@pytest.fixture
def program(arch, tmp_path):
    source = MACROS + fillers("a", arch) + ROOM + "function _main\nret\n.subsections_via_symbols\n"
    path = link(tmp_path / "program", {"program.s": source}, arch=arch, form="chained")
    data = path.read_bytes()
    command = command_offset(data, LC_DATA_IN_CODE)
    offset, size = struct.unpack_from("<2I", data, command + 8)
    assert size == TABLE_SIZE
    path.write_bytes(patched(patched(data, command, bytes([LC_FUNCTION_VARIANTS])), offset, table_for(path)))
    return path


@each_cpu
def test_variants_follow_their_functions(program, out):
    reorder(program, ["_a9", "_a5", "_main", "_a2"], out)
    assert table_in(out) == table_for(out) != table_in(program)


@each_cpu
def test_variants_follow_a_shift(program, out):
    machorewrite.apply(program, output=out, **FORCES_A_SHIFT)
    assert table_in(out) == table_for(out) != table_in(program)
