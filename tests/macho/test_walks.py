"""Records that lead to each other are read to the end, and refused where they lead astray."""

import struct

import numpy as np
import pytest

from machorewrite import RewriteError
from machorewrite.macho.commands import Segment
from machorewrite.macho.eh_frame import read_frames
from machorewrite.macho.fixups import pointers
from machorewrite.macho.fixups.table import Slots
from machorewrite.macho.trie import read_trie

LEAF = bytes([2, 0, 0x40, 0])


def test_a_trie_gives_every_offset() -> None:
    root = b"\0\x02_a\0\x0a_b\0\x0e"
    assert read_trie(root + LEAF + bytes([3, 0, 0x80, 0x02, 0])).offsets.tolist() == [0x40, 0x100]


@pytest.mark.parametrize(
    ("table", "fault"),
    [
        (b"\0\x01_a\0\0", "reached twice"),
        (b"\0\x02_a\0\x0a_b\0\x0a" + LEAF, "reached twice"),
        (b"\0\x01_a\0\x7f", "truncated"),
        (b"\0\x01_never_ends", "truncated"),
        (b"\0\x01_a\0" + b"\xff" * 9 + b"\x01", "out of range"),
        # Each node's label starts in the one before, and all end at one NUL.
        (b"\0\x03a\0\x0bb\0\x0ec\0\x11" + b"\x01\x01\x01" * 3 + b"x" * 90 + b"\0\x70" + LEAF, "overlap"),
    ],
)
def test_a_damaged_trie_is_refused(table: bytes, fault: str) -> None:
    with pytest.raises(RewriteError, match=fault):
        read_trie(table)


def walked(steps: list[int], firsts: list[int]) -> tuple[list[int], list[int]]:
    data = (np.array(steps, np.uint64) << np.uint64(51) | np.uint64(1 << 63)).view(np.uint8)
    slots = Slots(data, [Segment("__DATA", 0x4000, len(data), 0, len(data), 3, 3)], 0)
    addresses, chain = pointers.walk(slots, 0x4000 + np.array(firsts), pointers.PTR_64)
    return (addresses - 0x4000).tolist(), chain.tolist()


def test_chains_are_merged_by_address() -> None:
    assert walked([4, 4, 0, 0], [8, 0]) == ([0, 8, 16, 24], [1, 0, 1, 0])


def test_a_chain_may_not_leave_the_file_or_be_walked_over_and_over() -> None:
    with pytest.raises(IndexError):  # Its callers make that a message.
        walked([2, 0xFFF], [0])
    with pytest.raises(RewriteError, match="chains overlap"):
        walked([2] * 9 + [0], [0] * 10)


def frame_record(back: int, body: bytes) -> bytes:
    return struct.pack("<2I", 4 + len(body), back) + body


CIE = frame_record(0, b"\x01zLR\0\x01\x78\x1e\x02\x1b\x1b\0")


def fde(position: int, function: int, lsda: int = 0, program: bytes = b"\0\0\0") -> bytes:
    lsda = lsda and lsda - (position + 17)
    return frame_record(position + 4, struct.pack("<iIBi", function - (position + 8), 0x20, 4, lsda) + program)


def test_frames_go_on_after_a_terminator() -> None:
    data = CIE + fde(20, -0x100, program=b"\x0e\x01\0") + bytes(4) + fde(48, -0x80, lsda=0x400) + bytes(8)
    frames = read_frames(data)
    assert (frames.function.target.tolist(), frames.size.tolist()) == ([-0x100, -0x80], [0x20, 0x20])
    assert (frames.lsda.target.tolist(), frames.lsda_owner.tolist(), frames.end) == ([0x400], [1], 72)


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (CIE + fde(20, 0)[:-1], "runs past"),
        (CIE + fde(24, 0), "has no CIE"),
        (CIE + fde(20, 0, program=b"\x01" + bytes(6)), "DW_CFA_set_loc"),
    ],
)
def test_frames_that_cannot_follow_a_move_are_refused(data: bytes, fault: str) -> None:
    with pytest.raises(RewriteError, match=fault):
        read_frames(data)
