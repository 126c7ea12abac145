"""Code that is longer than a branch can reach, so that the linker adds islands."""

from pathlib import Path

import loader
from harness import image_of, link
from reordering import MACROS, PRINT_PROBE, each_linker, fillers, reorder

MEGABYTES = 132


@each_linker
def test_calls_through_islands_stay_in_reach(linker: str, out: Path) -> None:
    # Any word of these bytes is an ADD, and one repeated byte is quick to assemble.
    bulk = "".join(f"function _bulk{n}\n.space {(1 << 20) - 4}, 0x0b\nret\n" for n in range(MEGABYTES))
    near = f"function _probe\nb _far\n{fillers('a')}function _near\nadd x0, x0, #7\nret\n{fillers('b')}"
    far = f"{fillers('c')}function _far\nadd x0, x0, #1\nb _near\n{fillers('d')}"
    source = MACROS + near + bulk + far + ".subsections_via_symbols\n"
    program = link(out.with_name("program"), {"main.c": PRINT_PROBE, "big.s": source}, linker=linker)
    out.with_name("big.o").unlink()
    before = image_of(program).symbols
    assert before["_far"] - before["_near"] > 128 << 20
    reorder(program, ["_d7", "_far", "_c2", "_near", "_b3", "_probe", "_main", "_bulk64"], out, sign=False)
    program.unlink()
    after = image_of(out).symbols
    assert after["_near"] < after["_b3"] < after["_b0"] and after["_d7"] < after["_c2"]
    assert loader.run(out).stdout == "8 9\n"
    out.unlink()
