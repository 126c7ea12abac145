"""Runs programs whose library was made lazy."""

import re
from functools import cache

import pytest

import loader
import machorewrite
from corpus.build import SOURCES
from harness import OBJDUMP, apple, complaints, image_of, link, run_tool, write_order
from lazy_programs import KIT, WAYS, build
from machorewrite.analysis.library_uses.finding import uses_of
from machorewrite.edit.lazy import make_lazy
from machorewrite.image.model import Image
from machorewrite.image.writer import write_image
from machorewrite.metadata.lazy import lazy_libraries
from reordering import FORCES_A_SHIFT, scrambled
from startup import ALL, each_cpu, every_toolchain, some_toolchains
from symbolication import frames, translated
from tracing import system_in

FEW_WAYS = ("call", "leaf", "registers", "address", "table", "class", "throw")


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


def edited(binary, *names, delayed=False):
    """By the edit alone, which does not ask whether the library is at hand, or the system's."""
    image = Image(memoryview(binary.read_bytes()))
    ordinals = [ordinal for ordinal, name in enumerate(image.libraries, 1) if name.decode() in names]
    make_lazy(image, list(uses_of(image, ordinals, lambda *_: None).values()), ordinals if delayed else ())
    binary.with_name("edited").write_bytes(write_image(image, None))
    return binary.with_name("edited")


def assert_same(program, binary, expected, ways=FEW_WAYS):
    for way in ways:
        result = program.run(way, binary)
        assert (result.stdout, result.loads["libkit.dylib"]) == (expected(way), "later"), way
    assert "libkit.dylib" not in program.run("none", binary).loads


@every_toolchain
def test_every_use_loads_the_library_and_prints_the_same(programs, toolchain):
    program, binary, expected = programs(toolchain)
    assert program.run("none").loads["libkit.dylib"] == "launch"
    assert_same(program, binary, expected, [way for way in WAYS if way != "threads"])


@each_cpu
def test_racing_threads_wait_for_an_initializer_that_uses_the_library_itself(programs, toolchain):
    program, binary, _ = programs(toolchain)
    for seed in range(2):
        assert program.run("threads", binary, seed).stdout.split()[1:] == ["141"] * 8


@some_toolchains
def test_other_tools_accept_it_and_name_the_same_libraries(programs, toolchain):
    program, binary, _ = programs(toolchain)
    assert complaints(binary) == {}
    assert KIT not in run_tool(apple("otool"), "-L", binary)
    symbols = run_tool(apple("nm"), "-mu", binary)
    assert "_after (from libafter)" in symbols and "_objc_msgSend (from libobjc)" in symbols
    assert "_kit_add (dynamically looked up)" in symbols
    [library] = lazy_libraries(Image(memoryview(binary.read_bytes())))
    assert library.install_name == KIT.encode()
    imported = re.findall(r"(\S+) \(from libkit\)", run_tool(apple("nm"), "-mu", program.main))
    assert sorted(name.decode() for name in library.symbols) == sorted(imported)


@each_cpu
def test_a_missing_library_stops_the_program_with_dylds_message(programs, toolchain):
    program, binary, _ = programs(toolchain)
    with pytest.raises(loader.Fault, match="aborted") as caught:
        loader.run(binary, on_demand=[program.after], arguments=["call"])
    assert caught.value.stderr == f"cannot load {KIT} for _kit_add: dlopen({KIT}): no such file\n"


@some_toolchains
def test_hooked_functions_move_in_a_shuffle(programs, toolchain):
    program, binary, expected = programs(toolchain)
    hooked, places = ["_leaf", "_probe_registers", "_address_of_negate", "_way_class"], []
    for output in scrambled(binary, 2):
        assert_same(program, output, expected)
        places.append([image_of(output).symbols[name] for name in hooked])
    assert all(len({image_of(binary).symbols[name], *moved}) > 1 for name, moved in zip(hooked, zip(*places)))


STEPS = {
    "convert": lambda path, form: machorewrite.convert(path, "chained" if form == "opcodes" else "opcodes"),
    "reorder": lambda path, _: machorewrite.reorder(path, write_order(path.parent, ["_way_class", "_leaf", "_main"])),
    "inject": lambda path, _: machorewrite.inject(path, snippets=["ret"]),
    "shift": lambda path, _: machorewrite.inject(path, ["_puts"], library="/usr/lib/libSystem." + "long" * 5000),
    "rebind": lambda path, _: machorewrite.rebind(path, ["_pthread_join=_tail"]),
    "lazy": lambda path, _: machorewrite.lazy(path, KIT),
    "second": lambda path, _: machorewrite.lazy(path, "libafter.dylib"),
}


@some_toolchains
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
    traced = program.main.with_name("traced")
    machorewrite.instrument(program.main, output=traced)
    assert_same(program, lazy(traced, KIT), expected)
