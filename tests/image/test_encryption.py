"""After any rewrite, the range that the App Store encrypts is the one that a linker would have written."""

import struct
from collections.abc import Callable
from pathlib import Path

import pytest

import machorewrite
from harness import command_offset, complaints, image_of, link, patched, run_tool
from reordering import FORCES_A_SHIFT, MACROS, each_cpu, each_linker, filler, fillers, output_of, reorder

LC_ENCRYPTION_INFO_64 = 0x2C
PAGE = 0x4000
LOG = '.section __TEXT,__oslogstring,cstring_literals\n.asciz "%d"\n'
MAIN = '#include "system.h"\nvoid task(void) { puts("task"); }\nint main(void) { puts("main"); }'
# Entries that must stay callable, so that a reorder needs more bytes than the code has.
HELD = ".const\n.p2align 2\n_held: .long _a3 - _held, 0, _a5 - .\n"


def stated_range(path: Path) -> range:
    data = path.read_bytes()
    start, size = struct.unpack_from("<2I", data, command_offset(data, LC_ENCRYPTION_INFO_64) + 8)
    return range(start, start + size)


def commands_end(path: Path) -> int:
    return 32 + struct.unpack_from("<I", path.read_bytes(), 20)[0]


def assert_as_linked(path: Path, page: int = PAGE) -> None:
    text = [section for section in image_of(path).sections if section.segment == "__TEXT"]
    covered = [section for section in text if section.name != "__oslogstring"]
    start, end = min(s.offset for s in covered), max(s.offset + s.size for s in covered)
    assert stated_range(path) == range(start - start % page, end + -end % page)
    assert commands_end(path) <= stated_range(path).start
    assert all(section.offset >= stated_range(path).stop for section in text if section not in covered)


def encryptable(folder: Path, assembly: str, *flags: str, **options: str) -> Path:
    sources = {"main.c": MAIN, "more.s": MACROS + assembly}
    return link(folder / "program", sources, link_flags=["-encryptable", *flags], **options)


JOBS: dict[str, Callable[[Path, Path], object]] = {
    "reorder": lambda program, out: reorder(program, ["_a5", "_a3", "_main"], out),
    "instrument": lambda program, out: machorewrite.instrument(program, output=out),
    "new code": lambda program, out: machorewrite.inject(program, ["_task"], stage="a", run_stages=["a"], output=out),
    "long command": lambda program, out: machorewrite.inject(program, output=out, **FORCES_A_SHIFT),
}


@each_cpu
@each_linker
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.sweep(3)
def test_range_follows_the_code(arch: str, linker: str, job: str, out: Path) -> None:
    program = encryptable(out.parent, fillers("a", arch) + HELD + LOG, arch=arch, linker=linker)
    page = 0x1000 if (arch, linker) == ("x86_64", "lld") else PAGE
    assert_as_linked(program, page)
    JOBS[job](program, out)
    assert image_of(out).sections[0] != image_of(program).sections[0]
    assert_as_linked(out, page)
    assert machorewrite.verify(program, out)["passed"]
    assert complaints(out) == {}
    if job != "long command":
        assert output_of(out).endswith("main\n")


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda program: machorewrite.sign(program),
        lambda program: machorewrite.rebind(program, ["_puts=_puts"], library="/usr/lib/libother.dylib", sign=False),
        lambda program: machorewrite.inject(program, ["_task"], sign=False),
    ],
    ids=["sign", "rebind", "inject"],
)
def test_load_commands_stop_at_the_range_though_the_code_starts_later(rewrite: Callable, out: Path) -> None:
    program = encryptable(out.parent, "", "-no_adhoc_codesign", "-no_source_version", "-no_data_in_code_info")
    data = bytearray(program.read_bytes())
    # As install_name_tool would, fill the header's page with one more search path.
    end, (count, size) = commands_end(program), struct.unpack_from("<2I", data, 16)
    struct.pack_into("<3I2s", data, end, 0x8000001C, PAGE - 8 - end, 12, b"/x")
    struct.pack_into("<2I", data, 16, count + 1, size + PAGE - 8 - end)
    program.write_bytes(data)
    assert image_of(program).section("__text").offset > stated_range(program).start + 0x1000
    rewrite(program)
    assert commands_end(program) > PAGE
    assert_as_linked(program)


def alternating_frames(count: int) -> str:
    """Neighbours share an unwind entry in pairs, so listing every other function doubles the table."""
    frames = [16 + index // 2 % 2 * 16 for index in range(count)]
    return "".join(
        f"function _f{index}\n.cfi_startproc\nsub sp, sp, #{frame}\n.cfi_def_cfa_offset {frame}\n"
        f"add sp, sp, #{frame}\nret\n.cfi_endproc\n"
        for index, frame in enumerate(frames)
    )


@each_linker
@pytest.mark.parametrize("log", ["", LOG], ids=["plain", "log"])
@pytest.mark.parametrize("count", [3000, 10_000])
@pytest.mark.sweep(3)
def test_range_follows_a_larger_unwind_info(linker: str, log: str, count: int, out: Path) -> None:
    program = encryptable(out.parent, alternating_frames(count) + ".subsections_via_symbols\n" + log, linker=linker)
    reorder(program, [f"_f{index}" for index in range(0, count, 2)], out)
    assert image_of(out).section("__unwind_info").size > image_of(program).section("__unwind_info").size
    assert_as_linked(out)
    assert machorewrite.verify(program, out)["passed"]
    run_tool("llvm-strip-19", out, "-o", stripped := out.with_name("stripped"))
    assert machorewrite.verify(stripped)["passed"]


def with_range(program: Path, start: int, end: int, output: Path) -> Path:
    data = program.read_bytes()
    output.write_bytes(
        patched(data, command_offset(data, LC_ENCRYPTION_INFO_64) + 8, struct.pack("<2I", start, end - start))
    )
    return output


def test_code_that_came_on_the_page_of_the_header_is_a_warning(out: Path) -> None:
    program = encryptable(out.parent, fillers("a") + filler("large", 2 * PAGE) + HELD, linker="lld")
    data = bytearray(program.read_bytes())
    section = data.index(b"__text\0")
    address, size, offset = struct.unpack_from("<2QI", data, section + 32)
    struct.pack_into("<2QI", data, section + 32, address - 64, size + 64, offset - 64)
    program.write_bytes(data)
    result = machorewrite.inject(program, ["_task"], stage="a", run_stages=["a"], output=out)
    assert any("cannot be encrypted" in warning for warning in result["warnings"])
    assert stated_range(out) == stated_range(program)


@pytest.mark.parametrize(
    ("start", "end", "fault"),
    [
        (-PAGE, 0, "the load commands run into"),
        (PAGE, 0, "__text is not wholly inside"),
        (0, -PAGE, "no longer covers __TEXT,__const"),
        (0, -8, "whole pages"),
        (0, PAGE, "now covers __TEXT,__oslogstring"),
        (0, 2 * PAGE, "past the end of __TEXT"),
    ],
)
def test_verify_rejects_a_wrong_range(start: int, end: int, fault: str, out: Path) -> None:
    source = filler("large", 2 * PAGE) + f".const\n.fill {PAGE}\n" + LOG
    program = encryptable(out.parent, source, "-no_adhoc_codesign")
    assert machorewrite.verify(program)["passed"]
    right = stated_range(program)
    with_range(program, right.start + start, right.stop + end, out)
    assert fault in "\n".join(machorewrite.verify(program, out)["checked"][0]["faults"])
