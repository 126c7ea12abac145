"""Damaged input is refused: no traceback, and no memory out of proportion to the file."""

import struct

import numpy as np
import pytest

import machorewrite
from corpus.build import Variant
from harness import patched, write_order
from machorewrite import RewriteError
from machorewrite.image.debug_file import DebugFile
from machorewrite.macho import functions, trie, unwind
from machorewrite.macho.commands import Segment
from machorewrite.macho.fixups import opcodes
from machorewrite.macho.fixups.table import Slots
from machorewrite.macho.leb import uleb
from machorewrite.macho.linkedit import Table
from machorewrite.macho.symbols import Symbols

MANY = 2000


def words(*values):
    return struct.pack(f"<{len(values)}I", *values)


@pytest.mark.parametrize(
    "table",
    [
        pytest.param(words(1, 28, 0, 28, 0xFFFFFFFF, 28, 0), id="personalities"),
        pytest.param(words(1, 28, 0, 28, 0, 28, 2, 0, 52, 0, 8, 0, 0xFFFFFFF0, 3, 12), id="LSDAs"),
        pytest.param(words(1, 28, 0, 28, 0, 28, 2, 0, 52, 0, 8, 0, 0, 2, 0xFFFF0008), id="entries"),
    ],
)
def test_unwind_counts_are_checked_against_the_section(table):
    with pytest.raises(RewriteError, match="__unwind_info"):
        unwind.offset_positions(table)


def test_a_debug_file_with_a_section_beyond_any_address():
    data = Variant("objc", "x86_64", "lld", "chained").path.read_bytes()
    with pytest.raises(RewriteError, match="__TEXT,__text: addr"):
        DebugFile(memoryview(patched(data, data.index(b"__text") + 32, b"\xff" * 8)))


def test_code_sections_that_overlap(out):
    data = Variant("objc", "arm64", "lld", "opcodes").path.read_bytes()
    size = data.index(b"__text") + 40
    out.write_bytes(patched(data, size, words(struct.unpack_from("<I", data, size)[0] + 64)))
    with pytest.raises(RewriteError, match="__TEXT,__text and __TEXT,__stubs overlap"):
        machorewrite.reorder(out, write_order(out.parent, ["_main"]))


def test_code_that_is_not_in_memory(out):
    data = Variant("objc", "arm64", "lld", "chained").path.read_bytes()
    out.write_bytes(patched(data, data.index(b"__TEXT") + 24, bytes(8)))
    with pytest.raises(RewriteError, match=r"segment __TEXT: .* vmsize 0x0"):
        machorewrite.inject(out, ["_main"], stage="early", run_stages=["early"])


def symbols_with_one_name():
    Symbols(bytes(16 * MANY), b"x" * 50_000).names(np.arange(MANY))


def binds_with_one_name():
    segment = Segment("__DATA", 0, 8 * MANY, 0, 8 * MANY, 3, 3)
    stream = b"\x70\0\x40" + b"x" * 50_000 + b"\0" + b"\x11\x90\x12\x90" * (MANY // 2)
    opcodes.decode({Table.BIND: stream}, Slots(np.zeros(8 * MANY, np.uint8), [segment], 0))


def variants_with_one_table():
    functions.variant_positions(words(MANY, *[4 + 4 * MANY] * MANY, 0, MANY) + bytes(8 * MANY))


def nodes_with_one_label():
    edges = b"".join(b"a\0" + uleb(1000 + 2 * child) for child in range(200))
    trie.read_trie((b"\0\xc8" + edges).ljust(1000, b"\0") + b"\1\1" * MANY + b"\0\0")


@pytest.mark.parametrize(
    "read", [symbols_with_one_name, binds_with_one_name, variants_with_one_table, nodes_with_one_label]
)
def test_shared_bytes_cannot_multiply(read):
    with pytest.raises(RewriteError, match=r"share the same bytes|overlap"):
        read()
