"""An analysis that is carried over a shift is the one that a new look at the shifted image gives."""

from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from harness import image_of, link
from machorewrite.analysis.pins import FREE, REASONS, Reason
from machorewrite.analysis.sliding import slid
from machorewrite.analysis.survey import Analysis, analyse
from machorewrite.edit.shift import shift
from machorewrite.image.model import Image
from reordering import each_cpu, filler, probe_program

PROGRAM = """#include "system.h"
NOINLINE unsigned magic(void) { return *(const unsigned *)&_mh_execute_header; }
NOINLINE int twice(int x) { return 2 * x; }
int (*volatile pointer)(int), (*const volatile stored)(int) = twice;
int main(void) { pointer = twice; printf("%x %d\\n", magic(), pointer(1) + stored(2)); }
"""


def carried_and_fresh(program: Path) -> tuple[Analysis | None, Analysis]:
    image = Image(memoryview(program.read_bytes()))
    before = analyse(image)
    return slid(before, image, shift(image, 1, "a test")), analyse(image)


@each_cpu
def test_every_column_follows(arch: str, out: Path) -> None:
    program = link(out, {"main.c": PROGRAM}, arch=arch, linker="lld", link_flags=["-ignore_optimization_hints"])
    carried, fresh = carried_and_fresh(program)
    assert image_of(program).base in fresh.references.target
    for one, other in ((carried, fresh), (carried.references, fresh.references), (carried.functions, fresh.functions)):
        for name in (field.name for field in fields(one)):
            if isinstance(getattr(one, name), np.ndarray):
                assert np.array_equal(getattr(one, name), getattr(other, name)), name
    for pins in (carried.pins, fresh.pins):
        pins.pin_at(fresh.functions.start[1:2], Reason.USER)
    assert np.array_equal(carried.pins.body, fresh.pins.body)


def test_a_guess_that_may_count_from_the_header_needs_a_new_look(out: Path) -> None:
    probe = "function _probe\nret\n.section __TEXT,__custom\n.p2align 2\nLhere: .long 0, _probe - Lhere\n"
    carried, fresh = carried_and_fresh(probe_program(out.parent, probe, linker="lld"))
    assert Reason.OFFSET in [REASONS[code] for code in (*fresh.pins.body, *fresh.pins.entry) if code != FREE]
    assert carried is None


@pytest.mark.parametrize(("between", "is_carried"), [(0x1000, True), (0xFD000, False)], ids=["near", "far"])
def test_a_hint_that_the_shift_undid_needs_a_new_look(between: int, is_carried: bool, out: Path) -> None:
    probe = """function _probe
        Lpage: adrp x0, ___dso_handle@PAGE
        Ladd: add x0, x0, ___dso_handle@PAGEOFF
        ldrb w0, [x0]
        ret
        .loh AdrpAdd Lpage, Ladd
    """
    carried, _ = carried_and_fresh(probe_program(out.parent, filler("between", between) + probe, linker="lld"))
    assert (carried is not None) == is_carried
