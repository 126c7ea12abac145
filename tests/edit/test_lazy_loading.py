"""Runs programs whose library was made lazy."""

import re
from functools import cache
from random import Random

import pytest

import loader
import machorewrite
from harness import apple, complaints, image_of, run_tool, uuid_of, write_order
from lazy_programs import KIT, WAYS, build
from machorewrite.image.model import Image
from machorewrite.metadata.lazy import lazy_libraries
from reordering import reorder
from startup import ALL, each_cpu
from symbolication import frames, translated
from tracing import system_in

FEW_WAYS = ("call", "leaf", "registers", "address", "table", "class", "throw")
# The six builds that `each_cpu` leaves out run with the broad sweeps.
every_build = pytest.mark.parametrize(
    "toolchain", [ALL[0], ALL[7], *(pytest.param(each, marks=pytest.mark.sweep) for each in ALL[1:7])], ids=str
)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """By toolchain: the program, its lazy copy, and what it prints in each way."""

    @cache
    def made(toolchain):
        program = build(toolchain, tmp_path_factory.mktemp(str(toolchain)), compile_flags=["-g"])
        return program, lazy(program.main, KIT), cache(lambda way: program.run(way).stdout)

    return made


def lazy(binary, *names, output=None):
    output = output or binary.with_name(f"{binary.name}.lazy")
    machorewrite.lazy(binary, names, output=output)
    return output


def shuffled(binary, seed=0):
    starts = image_of(binary).function_starts
    return [f"# uuid: {uuid_of(binary)}", *map(hex, Random(seed).sample(starts, len(starts)))]


def assert_same(program, binary, expected, ways=FEW_WAYS):
    for way in ways:
        result = program.run(way, binary)
        assert (result.stdout, result.loads["libkit.dylib"]) == (expected(way), "later"), way
    assert "libkit.dylib" not in program.run("none", binary).loads


@every_build
def test_every_use_loads_the_library_and_prints_the_same(programs, toolchain):
    program, binary, expected = programs(toolchain)
    assert program.run("none").loads["libkit.dylib"] == "launch"
    assert_same(program, binary, expected, [way for way in WAYS if way != "threads"])
    assert machorewrite.verify(program.main, binary)["passed"]


@each_cpu
def test_racing_threads_wait_for_an_initializer_that_uses_the_library_itself(programs, toolchain):
    program, binary, _ = programs(toolchain)
    for seed in range(2):
        assert program.run("threads", binary, seed).stdout.split()[1:] == ["141"] * 8


@each_cpu
def test_other_tools_accept_it_and_name_the_same_libraries(programs, toolchain):
    program, binary, _ = programs(toolchain)
    assert complaints(binary) == {}
    assert KIT not in run_tool(apple("otool"), "-L", binary)
    symbols = run_tool("llvm-nm-19", "-m", binary)
    assert "_after (from libafter)" in symbols and "_objc_msgSend (from libobjc)" in symbols
    assert "_kit_add (dynamically looked up)" in symbols
    [library] = lazy_libraries(Image(memoryview(binary.read_bytes())))
    assert library.install_name == KIT.encode()
    imported = re.findall(r"(\S+) \(from libkit\)", run_tool("llvm-nm-19", "-m", program.main))
    assert sorted(name.decode() for name in library.symbols) == sorted(imported)


@each_cpu
def test_a_missing_library_stops_the_program_with_dylds_message(programs, toolchain):
    program, binary, _ = programs(toolchain)
    with pytest.raises(loader.Fault, match="aborted") as caught:
        loader.run(binary, on_demand=[program.after], arguments=["call"])
    assert caught.value.stderr == f"cannot load {KIT} for _kit_add: dlopen({KIT}): no such file\n"


@every_build
def test_hooked_functions_move_in_a_shuffle(programs, toolchain):
    program, binary, expected = programs(toolchain)
    hooked, places = ["_leaf", "_probe_registers", "_address_of_negate", "_way_class"], []
    for seed in range(2):
        output = binary.with_name("shuffled")
        result = reorder(binary, shuffled(binary, seed), output)
        assert (result["pinned"], result["not_honoured"], result["branches_left"]) == ([], [], 0)
        assert_same(program, output, expected)
        places.append([image_of(output).symbols[name] for name in hooked])
    assert all(len({image_of(binary).symbols[name], *moved}) > 1 for name, moved in zip(hooked, zip(*places)))


STEPS = {
    "convert": lambda path, form: machorewrite.convert(path, "chained" if form == "opcodes" else "opcodes"),
    "reorder": lambda path, _: machorewrite.reorder(path, write_order(path.parent, ["_way_class", "_leaf", "_main"])),
    "inject": lambda path, _: machorewrite.inject(path, ["_way_none"], stage="early", run_stages=["early"]),
    "shift": lambda path, _: machorewrite.inject(path, ["_puts"], library="/usr/lib/libSystem." + "long" * 5000),
    "rebind": lambda path, _: machorewrite.rebind(path, ["_pthread_join=_tail"]),
    "lazy": lambda path, _: machorewrite.lazy(path, KIT),
    "second": lambda path, _: machorewrite.lazy(path, "libafter.dylib"),
}


@every_build
@pytest.mark.parametrize("steps", ["lazy convert inject reorder rebind second shift reorder",
                                   "shift rebind reorder inject convert second lazy inject"])  # fmt: skip
def test_it_composes_with_the_other_passes(programs, toolchain, steps):
    program, _, expected = programs(toolchain)
    binary = program.main.with_name("composed")
    binary.write_bytes(program.main.read_bytes())
    for step in steps.split():
        STEPS[step](binary, toolchain.form)
    assert_same(program, binary, expected)
    assert program.run("none", binary).loads["libafter.dylib"] == "later"


@each_cpu
def test_a_lazy_program_can_be_traced(programs, toolchain, tmp_path):
    program, binary, expected = programs(toolchain)
    machorewrite.instrument(binary, output=tmp_path / "traced")
    for way in FEW_WAYS:
        options = {"on_demand": [program.kit, program.after], "arguments": [way], "system": system_in(tmp_path)}
        assert loader.run(tmp_path / "traced", **options).stdout == expected(way)


@each_cpu
def test_the_dsym_follows(programs, toolchain, tmp_path):
    program, _, _ = programs(toolchain)
    old, new, address_map = (tmp_path / name for name in ("Old.dSYM", "New.dSYM", "map.json"))
    run_tool("dsymutil-19", program.main, "-o", old)
    options = {"output": tmp_path / "New", "dsym": old, "dsym_output": new, "address_map": address_map}
    machorewrite.apply(program.main, lazy=[KIT], order=write_order(tmp_path, shuffled(program.main)), **options)
    text = image_of(program.main).section("__text")
    addresses = list(range(text.address, text.address + text.size, 4))
    pairs = [pair for pair in zip(addresses, translated(address_map, toolchain.arch, addresses)) if pair[1]]
    before, after = (frames(dsym, toolchain.arch, side) for dsym, side in zip((old, new), zip(*pairs)))
    assert before == after and {"leaf", "main"} <= {answer[0][0] for answer in before}
    assert len(pairs) > 0.9 * len(addresses) and any(old != new for old, new in pairs)
