"""What `inspect` says of copies before they are made, and when it suggests them."""

import shlex
from pathlib import Path

import machorewrite
from command_line import cli
from harness import LAUNCH, image_of, link, write_order
from machorewrite.inputs.order_file import OrderFile, line_text
from reordering import MACROS, each_cpu, filler
from tracing import block_order


def commands(binary: Path, **options: object) -> dict[str, str]:
    return {
        each["kind"]: each["command"] for each in machorewrite.inspect(binary, **options)["slices"][0]["suggestions"]
    }


def test_it_tells_what_the_reorder_will_do(tmp_path: Path, out: Path) -> None:
    order, sizes = block_order(LAUNCH.path, tmp_path), []
    for flag in ("", " --copy"):
        said = cli(f"inspect {LAUNCH.path} --order {order}{flag}").output
        command = commands(LAUNCH.path, order=order, copy=bool(flag))["reorder"]
        cli(f"{shlex.join(shlex.split(command)[1:])} -o {out}")
        sizes.append(image_of(out).section("__text_copies").size)
        assert f"{sizes[-1]:,} bytes added" in said and ("for whole functions" in said) != bool(flag)
    assert sizes[0] < sizes[1]
    config = tmp_path / "machorewrite.toml"
    config.write_text('order = "blocks.order"\ncopy = true\n')
    assert machorewrite.inspect(LAUNCH.path, config=config)["slices"][0]["order"]["copies"]["bytes_added"] == sizes[1]


def test_blocks_that_went_stale_are_to_be_recorded_again(tmp_path: Path) -> None:
    order = block_order(LAUNCH.path, tmp_path)
    assert not {"record", "blocks", "copy"} & commands(LAUNCH.path, order=order).keys()
    lines = [line._replace(blocks=line.blocks._replace(digest=bytes(8))) for line in OrderFile.read(order).lines]
    stale = write_order(tmp_path, [line_text(line).decode() for line in lines])
    assert " --blocks " in commands(LAUNCH.path, order=stale)["record"]


@each_cpu
def test_blocks_and_copies_are_suggested_where_they_can_gain(arch: str, tmp_path: Path) -> None:
    functions = "".join(filler(f"hot{n}", 64, arch) + filler(f"cold{n}", 20_000, arch) for n in range(5))
    program = link(tmp_path / "program", {"main.s": f"{MACROS}function _main\nret\n{functions}"}, arch=arch)
    small = write_order(tmp_path, [f"_hot{n}" for n in range(5)], "small.order")
    large = write_order(tmp_path, [f"_cold{n}" for n in range(5)], "large.order")
    assert not {"blocks", "copy"} & commands(program, order=small).keys()
    assert ("blocks" in commands(program, order=large)) == (arch == "arm64")
    assert "copy" not in commands(program, order=small, pin=small)


def test_copying_is_suggested_where_pinned_functions_hold_pages(tmp_path: Path) -> None:
    hot = "function _hot{}\nldr x0, 1f\nret\n1: .quad 0x1000000190000001\n"
    functions = "".join(hot.format(n) + filler(f"cold{n}", 20_000) for n in range(5))
    calls = "".join(f"bl _hot{n}\n" for n in range(5))
    program = link(tmp_path / "program", {"main.s": f"{MACROS}function _main\n{calls}ret\n{functions}"})
    command = commands(program, order=write_order(tmp_path, [f"_hot{n}" for n in range(5)]))["copy"]
    assert "5 pages of 16 KiB now, 1 after" in cli(command.removeprefix("machorewrite ")).output
