"""From traces of blocks to the comments of an order file, and when those still hold for a function."""

import re
import struct
from pathlib import Path

import pytest

import loader
import machorewrite
from command_line import cli
from harness import LAUNCH, command_offset, image_of, link, patched, write_order
from harness.files import LC_UUID
from machorewrite import RewriteError
from machorewrite.analysis.blocks import ranges_that_ran
from machorewrite.code import Functions
from machorewrite.image.model import Image
from machorewrite.inputs.block_comments import Blocks
from machorewrite.inputs.order_file import Line, OrderFile, line_text
from machorewrite.support.columns import ints
from reordering import MACROS, each_linker, scrambled
from tracing import block_order, entries_of, write_block_trace, write_trace

DATA = Path(__file__).parents[1] / "data"
FOUR = ".text\n.p2align 12\n.globl _main\n" + "".join(
    f"_{name}:\n.rept 7\nadd x0, x0, #{number}\n.endr\nret\n" for number, name in enumerate(("main", "b", "c", "d"))
)
SUBJECT = """function _main
    adrp x19, _value@PAGE
    1: ldr x1, [x0, #8]
    cbz x1, 2f
    bl _other
    adrp x8, _other@PAGE
    add x8, x8, _other@PAGEOFF
    ldr x8, [x8, #16]
    b 1b
    2: ldr x0, [x19, _value@PAGEOFF]
    b _other
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Four functions of 32 bytes from offset 0x1000, with a fixed UUID."""
    path = link(tmp_path_factory.mktemp("four") / "program", {"main.s": FOUR}, linker="lld")
    assert image_of(path).symbols["_main"] == 0x100001000
    path.write_bytes(patched(data := path.read_bytes(), command_offset(data, LC_UUID) + 8, bytes(range(0x10, 0x20))))
    return path


def ranges_in(order: Path, binary: Path) -> dict[str, tuple[tuple[int, int], ...] | None]:
    """As `reorder` would take them for this binary."""
    lines, image = OrderFile.read(order).for_slice("arm64", ["arm64"]), Image(binary.read_bytes())
    functions, symbols = Functions.of(image), image_of(binary).symbols
    listed = functions[functions.index(ints([symbols[str(line)] for line in lines]))]
    return dict(zip(map(str, lines), ranges_that_ran(image, listed, [line.blocks for line in lines])))


def test_format_2_and_its_comments_keep_opening(program: Path, out: Path) -> None:
    """In the trace _c is whole, and two blocks have no hook: one of _main, and one of _b, which did not run."""
    machorewrite.order(program, DATA / "format-2.trace", output=out)
    expected = [("_main", ((0, 8), (12, 16), (24, 32))), ("_c", None), ("_d", ((4, 12),))]
    assert list(ranges_in(out, program).items()) == expected
    assert list(ranges_in(DATA / "blocks-1.order", program).items()) == expected


def test_runs_are_united_and_mix_with_traces_of_functions(program: Path, tmp_path: Path, out: Path) -> None:
    one = write_block_trace(tmp_path / "1.trace", program, [("_main", 0, 4), ("_b", 0, 8), ("_main", 12, 4)])
    other = write_block_trace(tmp_path / "2.trace", program, [("_main", 0, 4), ("_main", 4, 4), ("_b", 0, 8)])
    plain = write_trace(tmp_path / "3.trace", program, ["_main", "_b", "_d"])
    result = machorewrite.order(program, [one, other, plain], output=out)["slices"][0]
    assert list(ranges_in(out, program).items()) == [("_main", ((0, 8), (12, 16))), ("_b", ((0, 8),)), ("_d", None)]
    assert result["blocks"] == {"functions": 2, "bytes": 12 + 8 + 32, "pages": 1}
    assert "have 52 bytes, and would fill 1 page" in cli(f"order {program} {tmp_path} -o {out}").output
    texts = []
    for trace in (one, other):
        machorewrite.order(program, trace, output=out)
        texts.append(out.read_text())
    assert ranges_in(write_order(tmp_path, texts), program)["_main"] == ((0, 8), (12, 16))


def test_until_cuts_between_blocks(program: Path, tmp_path: Path, out: Path) -> None:
    blocks = [("_main", 0, 4), ("_b", 0, 8), ("_c", 0, 4), ("_c", 4, 4), ("_main", 4, 4), ("_d", 0, 4)]
    machorewrite.order(program, write_block_trace(tmp_path / "1.trace", program, blocks), output=out, until="_c")
    assert ranges_in(out, program) == {"_main": ((0, 4),), "_b": ((0, 8),), "_c": ((0, 4),)}


@pytest.mark.parametrize(
    "block", [("_main", 28, 8), ("_main", 2, 4), ("_main", 0, 6), ("_main", 4, 0), ("_d", 1 << 20, 4)]
)
def test_a_block_that_no_function_has_is_refused(block: tuple, program: Path, tmp_path: Path, out: Path) -> None:
    with pytest.raises(RewriteError, match="Record it again"):
        machorewrite.order(program, write_block_trace(tmp_path / "1.trace", program, [block]), output=out)


def test_a_trace_without_its_sizes_is_refused(program: Path, tmp_path: Path, out: Path) -> None:
    (tmp_path / "1.trace").write_bytes((DATA / "format-2.trace").read_bytes()[:-4])
    with pytest.raises(RewriteError, match="not a whole trace"):
        machorewrite.order(program, tmp_path / "1.trace", output=out)


def test_a_damaged_or_newer_comment_means_the_whole_function(program: Path, tmp_path: Path) -> None:
    first, *_, last = re.findall(r".*\n.* bl1:.*", (DATA / "blocks-1.order").read_text())
    start = first.index("bl1:") + 4
    damaged = [first[:cut] for cut in range(start, len(first))] + [first + "A", first + "é"]
    damaged += [first[:at] + "AB"[first[at] == "A"] + first[at + 1 :] for at in range(start, len(first) - 1)]
    for text, word in [*((each, "damaged") for each in damaged), (first.replace("bl1:", "bl2:"), "Upgrade")]:
        order = OrderFile.parse(f"{last}\n{text}", "app.order")
        assert [bool(line.blocks) for line in order.lines] == [True, False] and order.lines[1].fingerprint
        assert word in order.warnings[0] and "line 4" in order.warnings[0]
    order = write_order(tmp_path, [last, damaged[3]])
    assert any("damaged" in warning for warning in machorewrite.reorder(program, order, dry_run=True)["warnings"])
    assert any("damaged" in warning for warning in machorewrite.inspect(program, order=order)["warnings"])


@each_linker
def test_linkers_read_past_the_longest_comments(linker: str, tmp_path: Path) -> None:
    blocks = Blocks(bytes(8), tuple((start, start + 4) for start in range(0, 1 << 19, 8)))
    texts = [line_text(Line(name, blocks=blocks)).decode() for name in (b"_d", b"_b", b"_main", b"_c")]
    order = write_order(tmp_path, texts)
    assert len(texts[0]) > 150_000 and OrderFile.read(order).lines[0].blocks == blocks
    source = {"main.s": FOUR.replace("12", "2") + ".subsections_via_symbols\n"}
    flags = ["-order_file", order]
    symbols = image_of(link(tmp_path / "program", source, linker=linker, link_flags=flags)).symbols
    assert sorted(["_main", "_b", "_c", "_d"], key=symbols.get) == ["_d", "_b", "_main", "_c"]


def subject(folder: Path, before: str = "", between: str = "", data: int = 0, **options: object) -> Path:
    folder.mkdir()
    text = f"{MACROS}{before}{SUBJECT}{between}function _other\nret\n.data\n.space {data + 8}\n_value: .quad 0\n"
    return link(folder / "program", {"main.s": text}, **options)


def test_only_distances_may_change(tmp_path: Path) -> None:
    first, order = subject(tmp_path / "first"), tmp_path / "app.order"
    machorewrite.order(first, write_block_trace(tmp_path / "1.trace", first, [("_main", 0, 8)]), output=order)
    filler = "function _{}\n.space {}\n"
    later = subject(tmp_path / "later", filler.format("x", 0x5004), ".p2align 6\n" + filler.format("y", 0x7008), 0x9010)
    assert ranges_in(order, later) == {"_main": ((0, 8),)}

    image, data = image_of(first), first.read_bytes()
    page, offset, branch = 0x60FFFFE0, 0x003FFC00, 0x03FFFFFF
    distances = {0: page, 3: branch, 4: page, 5: offset, 8: offset, 9: branch}
    for number in range(10):
        at = image.symbols["_main"] - image.base + 4 * number
        for bit in (bit for bit in range(32) if not distances.get(number, 0) >> bit & 1):
            later.write_bytes(patched(data, at, struct.pack("<I", struct.unpack_from("<I", data, at)[0] ^ 1 << bit)))
            assert ranges_in(order, later) == {"_main": None}, (number, bit)


def test_a_linkers_shorter_forms_of_an_address_change_nothing(tmp_path: Path) -> None:
    near = "adr x8, _other\nnop\nnop\nldr x9, _number\n"
    far = "adrp x8, _other@PAGE\nadd x8, x8, _other@PAGEOFF\nadrp x9, _number@PAGE\nldr x9, [x9, _number@PAGEOFF]\n"
    first, later = (
        link(
            tmp_path / name,
            {"main.s": f"{MACROS}function _main\n{code}ret\n_other: ret\n.p2align 3\n_number: .quad 1\n"},
        )
        for name, code in (("near", near), ("far", far))
    )
    order = tmp_path / "app.order"
    machorewrite.order(first, write_block_trace(tmp_path / "1.trace", first, [("_main", 0, 8)]), output=order)
    assert ranges_in(order, later) == {"_main": ((0, 8),)}


def test_the_loop_closes_and_the_blocks_outlast_a_move(tmp_path: Path, out: Path) -> None:
    order, before = block_order(LAUNCH.path, tmp_path), loader.run(LAUNCH.path)
    assert [image_of(LAUNCH.path).symbols[name] for name in entries_of(order)] == before.calls
    ranges = ranges_in(order, LAUNCH.path)
    [moved] = scrambled(Path(machorewrite.sign(LAUNCH.path, output=tmp_path / "App")["output"]), 1)
    assert None not in ranges.values() and ranges_in(order, moved) == ranges
    machorewrite.reorder(LAUNCH.path, order, output=out)
    assert loader.run(out).stdout == before.stdout
    assert not machorewrite.reorder(out, order)["changed"]
    # The same functions with other blocks are another order.
    lines = OrderFile.read(order).lines
    lines[0] = lines[0]._replace(blocks=lines[0].blocks._replace(ranges=((0, 4),)))
    with pytest.raises(RewriteError, match="made from"):
        machorewrite.reorder(out, write_order(tmp_path, [line_text(line).decode() for line in lines]))
