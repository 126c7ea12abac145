"""Images that use dyld's own delay-init or lazy loading. Neither linker here writes them, so they are made by hand."""

import struct

import pytest

import machorewrite
from harness import command_offset, image_of, link, patched, read_slots
from reordering import FORCES_A_SHIFT, MACROS, PRINT_PROBE, bytes_at, fillers, output_of, reorder
from verifying import faults, report

LC_SYMTAB, LC_DYSYMTAB, LC_LOAD_DYLIB, LC_FUNCTION_STARTS, LC_DATA_IN_CODE, LC_LAZY = 0x2, 0xB, 0xC, 0x26, 0x29, 0x3A
WEAK, REEXPORT, UPWARD, DELAYED = 1, 2, 4, 8
PTR_64_OFFSET, BIND, NEXT = 6, 1 << 63, 2 << 51
CHAINS = struct.pack("<3Q", BIND | NEXT, BIND | 1, BIND)
# As in ld's helpers for a function with no frame, control comes back to the middle of `_probe`.
PROBE = {
    "arm64": ("b helper\nLback: add x0, x0, x8\nret", "adrp x1, __mh_execute_header@PAGE\n"
              "add x1, x1, __mh_execute_header@PAGEOFF\nldrb w8, [x1]\nb _probe+4"),
    "x86_64": ("jmp helper\nLback: addq %rdi, %rax\nret", "leaq __mh_execute_header(%rip), %rsi\n"
               "movzbl (%rsi), %eax\njmp _probe+5"),
}  # fmt: skip
DATA = f"""
.section __DATA,__lazy_load_got
.p2align 3
_chain_a: .quad {BIND | NEXT}, {BIND | 1}
_chain_b: .quad {BIND}
.zerofill __DATA,__bss,_full,{0x4000 - 24}
.section __LATE,__flags
.p2align 3
.quad 0
_flag_a: .long 0
_flag_b: .long 0
.subsections_via_symbols
"""


def records_for(path):
    symbols, made = image_of(path).symbols, []
    for letter, names in ("a", [b"_one", b"_two"]), ("b", [b"_three"]):
        flag, chain = (symbols[f"_{what}_{letter}"] - symbols["__mh_execute_header"] for what in ("flag", "chain"))
        start, text = 24 + 4 * len(names), b"\0".join([f"@rpath/lib{letter}.dylib".encode(), *names, b""])
        offsets = [start + text.index(name) for name in names]
        record = struct.pack(f"<2I2H3I{len(names)}I", start, flag, 0, PTR_64_OFFSET, chain, len(names), 24, *offsets)
        made.append(record + text + bytes(-len(record + text) % 8))
    return made


def places_of_records(data):
    first = command_offset(data, LC_LAZY)
    return [struct.unpack_from("<2I", data, first + 16 * index + 8) for index in range(2)]


def records_in(path):
    data = path.read_bytes()
    return [data[offset : offset + size] for offset, size in places_of_records(data)]


def with_command(data, command):
    count, size = struct.unpack_from("<2I", data, 16)
    return patched(patched(data, 32 + size, command), 16, struct.pack("<2I", count + 1, size + len(command)))


def with_records(data, records):
    """They go before the function starts."""
    data, size = bytearray(data), sum(map(len, records))
    (start,) = struct.unpack_from("<I", data, command_offset(data, LC_FUNCTION_STARTS) + 8)
    later = [(LC_FUNCTION_STARTS, 8), (LC_DATA_IN_CODE, 8), (LC_SYMTAB, 8), (LC_SYMTAB, 16), (LC_DYSYMTAB, 56)]
    sizes = [data.index(b"__LINKEDIT") + field for field in (24, 40)]
    for at in [*(command_offset(data, kind) + field for kind, field in later), *sizes]:
        struct.pack_into("<I", data, at, struct.unpack_from("<I", data, at)[0] + size)
    data = bytes(data[:start] + b"".join(records) + data[start:])
    for record in records:
        data, start = with_command(data, struct.pack("<4I", LC_LAZY, 16, start, len(record))), start + len(record)
    return data


def use_command(name, flags):
    text = name + bytes(8 - (28 + len(name)) % 8)
    return struct.pack("<7I", LC_LOAD_DYLIB, 28 + len(text), 28, 0x1A741800, 0x10000, 0x10000, flags) + text


@pytest.fixture(
    scope="module",
    params=[("arm64", "__delay_helper"), pytest.param(("x86_64", "__lazy_helpers"), marks=pytest.mark.sweep)],
    ids=str,
)
def program(request, tmp_path_factory):
    (arch, section), path = request.param, tmp_path_factory.mktemp("dyld") / "program"
    probe, helper = PROBE[arch]
    source = f"{MACROS}{fillers('a', arch)}function _probe\n{probe}\n{fillers('b', arch)}"
    source += f".section __TEXT,{section},regular,pure_instructions\n.p2align 2\nhelper:\n{helper}\n{DATA}"
    flags = ["-no_adhoc_codesign", "-headerpad", "0x400"]
    link(path, {"main.c": PRINT_PROBE, "probe.s": source}, arch=arch, linker="lld", form="chained", link_flags=flags)
    data = with_records(path.read_bytes(), records_for(path))
    path.write_bytes(with_command(data, use_command(b"/usr/lib/libobjc.A.dylib", DELAYED)))
    return path


on_one_cpu = pytest.mark.parametrize("program", [("arm64", "__delay_helper")], ids=str, indirect=True)


def test_it_is_sound_as_it_stands(program):
    assert machorewrite.verify(program, strict=True)["passed"]
    assert output_of(program) == "207 208\n"


@pytest.mark.parametrize("change", ["convert", "reorder", "shift", "data move", "instrument"])
def test_records_and_helpers_survive(program, out, change):
    if change == "reorder":
        reorder(program, ["_b3", "_probe", "_a5", "_main"], out)
    elif change == "convert":
        machorewrite.convert(program, to="opcodes", output=out)
    elif change == "shift":
        machorewrite.apply(program, output=out, **FORCES_A_SHIFT)
    elif change == "data move":
        machorewrite.inject(program, tasks=["_a1"], output=out)
    else:
        machorewrite.instrument(program, output=out)
    assert records_in(out) == records_for(out)
    assert (records_in(out) != records_in(program)) == (change in ("shift", "data move")) or change == "instrument"
    old, new = image_of(program), image_of(out)
    assert bytes_at(new, new.symbols["_chain_a"], len(CHAINS)) == CHAINS
    assert new.symbols["_chain_a"] not in read_slots(out)
    assert not faults(program, out)
    if change == "reorder":
        assert new.symbols["_probe"] != old.symbols["_probe"]
    if change != "shift":
        assert output_of(out) == "207 208\n"


@on_one_cpu
def test_verify_sees_a_stale_record(program, out):
    machorewrite.apply(program, output=out, sign=False, **FORCES_A_SHIFT)
    data = out.read_bytes()
    first, second = (offset for offset, _ in places_of_records(data))
    out.write_bytes(patched(data, second + 4, data[first + 4 : first + 8]))
    assert report(program, out) == "the record by which dyld loads @rpath/libb.dylib on first use changed"
    out.write_bytes(patched(data, second + 12, data[first + 4 : first + 8]))
    assert report(out) == "the chain that binds @rpath/libb.dylib on first use is broken"
    out.write_bytes(patched(data, second + 4, bytes(4)))
    assert "is not writable" in report(out)


@on_one_cpu
def test_the_minimum_os_stays_where_dyld_has_it(program, out):
    with pytest.raises(machorewrite.RewriteError, match="dyld's lazy loading"):
        machorewrite.convert(program, to="opcodes", min_os="11.0", output=out)


@pytest.mark.parametrize(
    ("flags", "kind"), [(0, "required"), (WEAK, "weak"), (REEXPORT, "re-exported"), (UPWARD, "upward"), (9, "delayed")]
)
@on_one_cpu
def test_flags_give_a_librarys_kind(program, out, flags, kind):
    out.write_bytes(with_command(program.read_bytes(), use_command(b"/usr/lib/libz.dylib", flags)))
    library = machorewrite.inspect(out)["slices"][0]["libraries"][-1]
    assert (library["name"], library["kind"], library["unused"]) == ("/usr/lib/libz.dylib", kind, flags != REEXPORT)
