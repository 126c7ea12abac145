"""`verify` proves a library that is loaded on first use, and finds a fault that is planted in any part of that."""

import struct
from pathlib import Path

import pytest

import machorewrite
from harness import image_of, link, patched, read_slots, write_order
from lazy_programs import KIT, build
from machorewrite.analysis.library_uses import LibraryUses, uses_of
from machorewrite.edit.lazy import make_lazy
from machorewrite.image.model import Image
from machorewrite.image.writer import write_image
from reordering import FORCES_A_SHIFT, MACROS, bytes_at, filler, number_at
from startup import ALL
from verifying import faults

ARRAYS, LIBRARY, SYMBOL, SLOT, HOOK = 104, 24, 48, 16, 8
STATE, CALL, ADDEND, NAME, FLAGS, STUB = 0, 16, 24, 32, 40, 44
UNSIGNED, NOP, DELAYED = "-no_adhoc_codesign", 0xD503201F, 8


class Lazy:
    """With opcodes, so that a pointer is its plain address."""

    def __init__(self, before: Path, library: str) -> None:
        self.before, self.after = before, before.with_name("after")
        machorewrite.lazy(before, library, output=self.after, sign=False)
        assert not faults(before, self.after)
        self.old, self.new = image_of(before), image_of(self.after)
        self.is_arm, self.shift = self.new.arch == "arm64", self.new.symbols["_main"] - self.old.symbols["_main"]
        self.table = self.new.section("__lazy_data1", "__DATA").address
        self.code = self.new.section("__lazy_code1", "__TEXT").address
        at, arrays = self.table + ARRAYS, []
        for size, count in zip((LIBRARY, SYMBOL, SLOT, HOOK), struct.unpack("<4I", self.read(self.table + 4, 16))):
            arrays.append(range(at, at := at + size * count, size))
        self.libraries, records, self.slots, self.hooks = arrays
        names = [self.read(each + self.number(each + NAME), 64).partition(b"\0")[0].decode() for each in records]
        self.records = dict(zip(names, records))

    def read(self, address: int, size: int) -> bytes:
        return bytes_at(self.new, address, size)

    def number(self, address: int, size: int = 4) -> int:
        return number_at(self.new, address, size, signed=True)

    def faults_with(self, *patches: tuple[int, bytes]) -> str:
        data, wrong = self.after.read_bytes(), self.after.with_name("wrong")
        for address, content in patches:
            segment = self.new.segment_at(address)
            data = patched(data, address - segment.address + segment.offset, content)
        wrong.write_bytes(data)
        return "\n".join(faults(self.before, wrong))

    def adding(self, address: int, amount: int) -> tuple[int, bytes]:
        return address, struct.pack("<i", self.number(address) + amount)

    def swapping(self, first: int, second: int, size: int) -> list[tuple[int, bytes]]:
        return [(first, self.read(second, size)), (second, self.read(first, size))]

    def slot_records(self, name: str) -> list[int]:
        return [each for each in self.slots if self.number(each + 8) == list(self.records).index(name)]

    def thunk(self, hook: int) -> int:
        return self.code + self.number(hook)

    def site(self, hook: int) -> int:
        """The one branch from the program's own code to this thunk."""
        text, thunk = self.new.section("__text", "__TEXT"), self.thunk(hook)
        code = self.read(text.address, text.size)
        for at in range(0, text.size, 4 if self.is_arm else 1):
            distance = thunk - text.address - at
            branch = struct.pack("<I", 0x14000000 | distance // 4 % 2**26) if self.is_arm else b""
            if code.startswith(branch or b"\xe9" + struct.pack("<i", distance - 5), at):
                return text.address + at
        raise AssertionError("no site")

    def unhooking(self, hook: int) -> list[tuple[int, bytes]]:
        """As if the analysis had missed it. The bytes after a hook are the original's or one-byte NOPs."""
        site = self.site(hook)
        size = 4 if self.is_arm else 16 - len(self.read(site + 5, 11).lstrip(b"\x90"))
        original = bytes_at(self.old, site - self.shift, size)
        return [(site, original), (hook, self.read(self.hooks[-1], HOOK)), self.adding(self.table + 16, -1)]

    def hook_of(self, name: str) -> int:
        return next(each for each in self.hooks if self.slots[self.number(each + 4)] in self.slot_records(name))


@pytest.fixture(scope="module", params=[ALL[0], ALL[6]], ids=str)
def lazy(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Lazy:
    return Lazy(build(request.param, tmp_path_factory.mktemp("lazy"), UNSIGNED).main, KIT)


on_one_cpu = pytest.mark.parametrize("lazy", [ALL[0]], ids=str, indirect=True)


@on_one_cpu
def test_the_change_is_listed(lazy: Lazy) -> None:
    changes = machorewrite.verify(lazy.before, lazy.after, strict=True)["checked"][0]["changes"]
    assert f"library loaded on first use: {KIT}, for {len(lazy.records)} symbols" in changes
    assert "1 import that only data names, taken to be code: _kit_twice" in changes


@on_one_cpu
def test_a_record_with_the_wrong_symbol(lazy: Lazy) -> None:
    add, negate = lazy.records["_kit_add"], lazy.records["_kit_negate"]
    named = struct.pack("<i", negate + lazy.number(negate + NAME) - add)
    assert "was bound to _kit_add (library 2), and now reaches _kit_negate" in lazy.faults_with((add + NAME, named))
    assert "now reaches _kit_add+0x8" in lazy.faults_with(lazy.adding(add + ADDEND, 8))
    assert "now reaches _kit_add (library 2, weak)" in lazy.faults_with(lazy.adding(add + FLAGS, 1))


@on_one_cpu
def test_a_record_with_the_wrong_library(lazy: Lazy) -> None:
    (library,) = lazy.libraries
    assert "was bound to _kit_add" in lazy.faults_with((library + lazy.number(library + 16), b"@rpath/libcat"))
    assert "may be missing changed" in lazy.faults_with(lazy.adding(library + 12, 1))


@on_one_cpu
def test_a_table_that_starts_out_wrong(lazy: Lazy) -> None:
    add, big = lazy.records["_kit_add"], lazy.records["_kit_big"]
    assert "does not start _kit_add out unbound" in lazy.faults_with(lazy.adding(add + STATE, 1))
    assert "is loaded already" in lazy.faults_with(lazy.adding(lazy.libraries[0], 1))
    assert "the stub of _kit_add does not load it" in lazy.faults_with(*lazy.swapping(add + CALL, big + CALL, 8))


def test_a_stub_with_the_wrong_symbol(lazy: Lazy) -> None:
    stubs, (add, big) = lazy.new.section("__stubs", "__TEXT"), (lazy.records[name] for name in ("_kit_add", "_kit_big"))
    size = 12 if lazy.is_arm else 6
    own = lazy.code + lazy.number(add + STUB)

    def leads_to_add(at: int) -> bool:
        return (
            lazy.read(at + 4, 8) == lazy.read(own + 4, 8) if lazy.is_arm else at + 6 + lazy.number(at + 2) == add + CALL
        )

    def misled(at: int) -> tuple[int, bytes]:
        return lazy.adding(at + 4, (big - add) // 8 << 10) if lazy.is_arm else lazy.adding(at + 2, big - add)

    (linkers,) = filter(leads_to_add, range(stubs.address, stubs.address + stubs.size, size))
    assert "__TEXT,__stubs" in lazy.faults_with(misled(linkers))
    assert "the stub of _kit_add does not load it" in lazy.faults_with(misled(own))


@on_one_cpu
def test_swapped_slots(lazy: Lazy) -> None:
    first, second = lazy.slot_records("_kit_value")[0], lazy.slot_records("_kit_values")[0]
    found = lazy.faults_with(*lazy.swapping(first, second, 8))
    assert "was bound to _kit_value (library 2), and now reaches _kit_values" in found


@on_one_cpu
def test_a_pointer_in_data_to_the_wrong_stub(lazy: Lazy) -> None:
    other = struct.pack("<Q", lazy.code + lazy.number(lazy.records["_kit_add"] + STUB))
    assert "no longer gives the address of _kit_twice" in lazy.faults_with((lazy.new.symbols["_table"], other))


def test_a_load_into_the_wrong_register(lazy: Lazy) -> None:
    thunk = lazy.thunk(lazy.hook_of("_kit_values"))
    if lazy.is_arm:
        assert lazy.read(thunk + 15, 1) != b"\xcb", "the linker made a literal load"
        patches = [lazy.adding(thunk + 28, 1), lazy.adding(thunk + 32, 1 << 5 | 1)]
    else:
        patches = [lazy.adding(thunk + 31, 1 << 3)]
    assert "the instructions of" in lazy.faults_with(*patches)


def test_a_thunk_that_goes_back_to_the_wrong_place(lazy: Lazy) -> None:
    back = lazy.thunk(lazy.hook_of("_kit_values")) + (36 if lazy.is_arm else 37)
    assert "does not stand in for a load of _kit_values" in lazy.faults_with(lazy.adding(back, 1))


@pytest.mark.sweep
def test_a_hook_that_leads_to_another_thunk(lazy: Lazy) -> None:
    hook, other = lazy.hook_of("_kit_value"), lazy.hook_of("_kit_values")
    distance, site = lazy.thunk(other) - lazy.thunk(hook), lazy.site(hook)
    patch = lazy.adding(site, distance // 4) if lazy.is_arm else lazy.adding(site + 1, distance)
    assert "does not stand in for a load of _kit_value" in lazy.faults_with(patch)


def test_another_routine(lazy: Lazy) -> None:
    assert "not the known one" in lazy.faults_with(lazy.adding(lazy.code + 40, 1))


@pytest.mark.parametrize("name", ["_kit_value", "_OBJC_CLASS_$_Widget"])
def test_a_missed_load(lazy: Lazy, name: str) -> None:
    assert f"reads {name} without loading its library" in lazy.faults_with(*lazy.unhooking(lazy.hook_of(name)))


@on_one_cpu
def test_an_ordinal_that_was_not_renumbered(lazy: Lazy, out: Path) -> None:
    data = lazy.after.read_bytes()
    ordinal = next(slot.ordinal for slot in read_slots(lazy.after).values() if slot.symbol == "_after")
    name = data.index(b"\x40_after\0", lazy.new.segments[-1].offset)
    out.write_bytes(patched(data, data.rindex(bytes([0x10 | ordinal]), 0, name + 9), bytes([0x10 | ordinal + 1])))
    assert "was bound to _after" in "\n".join(faults(lazy.before, out))


STEPS = {
    "lazy": lambda path: machorewrite.lazy(path, KIT),
    "second": lambda path: machorewrite.lazy(path, "libafter.dylib"),
    "convert": lambda path: machorewrite.convert(path, "chained"),
    "shift": lambda path: machorewrite.apply(path, **FORCES_A_SHIFT),
    "import": lambda path: machorewrite.inject(path, ["_kit_ready"], library=KIT),
    "trace": lambda path: machorewrite.instrument(path),
    "reorder": lambda path: machorewrite.reorder(path, write_order(path.parent, ["_leaf", "_main", "_way_class"])),
}


@pytest.mark.parametrize("lazy", [ALL[0], pytest.param(ALL[6], marks=pytest.mark.sweep)], ids=str, indirect=True)
def test_with_other_passes(lazy: Lazy) -> None:
    """Against the original, and against a file that is lazy already."""
    path, half_way = lazy.before.with_name("steps"), lazy.before.with_name("half")
    path.write_bytes(lazy.before.read_bytes())
    steps = "lazy reorder convert second import shift trace" if lazy.is_arm else "reorder import trace lazy convert"
    for step in steps.split():
        STEPS[step](path)
        if step == "lazy":
            half_way.write_bytes(path.read_bytes())
    assert faults(lazy.before, path) == faults(half_way, path) == []


FLOWS = {
    "copied": "adrp x8, _first@GOTPAGE\nmov x9, x8\nmov x8, #0\nldr x0, [x9, _first@GOTPAGEOFF]\nret",
    "spilled": "sub sp, sp, #16\nadrp x8, _first@GOTPAGE\nstr x8, [sp, #8]\nmov x8, #0\nldr x9, [sp, #8]\n"
    "ldr x0, [x9, _first@GOTPAGEOFF]\nadd sp, sp, #16\nret",
    "switch": "adrp x19, _first@GOTPAGE\nadr x8, 1f\nbr x8\n1: ldr x0, [x19, _first@GOTPAGEOFF]\nret",
    "outlined_page": "bl _page\nldr x0, [x8, _first@GOTPAGEOFF]\nbrk #1\nfunction _page\nadrp x8, _first@GOTPAGE\nret",
    "outlined_load": "adrp x8, _first@GOTPAGE\nbl _load\nbrk #1\nfunction _load\nldr x0, [x8, _first@GOTPAGEOFF]\nret",
}


@pytest.fixture(scope="module")
def flows(tmp_path_factory: pytest.TempPathFactory) -> Lazy:
    folder, flags = tmp_path_factory.mktemp("flows"), ["-dylib", "-install_name"]
    libraries = [
        link(folder / name, {"a.c": f"long {name};"}, link_flags=[*flags, f"@rpath/{name}"])
        for name in ("idle", "first")
    ]
    source = MACROS + "".join(f"function _{name}\n{code}\n" for name, code in FLOWS.items()) + "function _main\nret\n"
    return Lazy(link(folder / "App", {"main.s": source}, link_flags=[*libraries, UNSIGNED]), "first")


def test_a_missed_load_far_from_its_page(flows: Lazy) -> None:
    assert len(flows.hooks) == len(FLOWS)
    for hook in flows.hooks:
        assert "reads _first without loading its library" in flows.faults_with(*flows.unhooking(hook)), hook


def test_only_an_unused_library_may_be_dropped(flows: Lazy, out: Path) -> None:
    machorewrite.lazy(flows.before, "idle", output=out, sign=False)
    result = machorewrite.verify(flows.before, out)
    assert result["passed"] and result["checked"][0]["changes"] == ["unused library no longer loaded: @rpath/idle"]
    # Now it is the other library's command that is gone, and its import is bound from the wrong one.
    out.write_bytes(out.read_bytes().replace(b"@rpath/first\0", b"@rpath/idle\0\0"))
    assert "was bound to _first" in "\n".join(faults(flows.before, out))


@pytest.mark.sweep
def test_every_word_of_a_guarded_thunk_matters(flows: Lazy) -> None:
    thunk = flows.thunk(flows.hooks[0])
    for at in range(thunk, thunk + 72, 4):
        assert "does not stand in for a load of _first" in flows.faults_with(flows.adding(at, 1)), at - thunk


@pytest.mark.sweep
def test_a_literal_load_that_a_reorder_takes_out_of_reach(tmp_path: Path, flows: Lazy, out: Path) -> None:
    load = "La: adrp x0, _first@GOTPAGE\nLb: ldr x0, [x0, _first@GOTPAGEOFF]\nret\n.loh AdrpLdrGot La, Lb\n"
    source = f"{MACROS}function _main\nret\n{filler('large', 1 << 20)}function _near\n{load}.subsections_via_symbols\n"
    path = link(tmp_path / "App", {"main.s": source}, link_flags=[flows.before.with_name("first")])
    assert number_at(image_of(path), image_of(path).symbols["_near"]) == NOP
    machorewrite.lazy(path, "first", output=out)
    machorewrite.reorder(out, write_order(tmp_path, ["_near", "_main", "_large"]))
    assert image_of(out).symbols["_near"] < image_of(out).symbols["_large"]
    assert not faults(path, out)


def test_delay_init(tmp_path: Path, out: Path) -> None:
    name, newer = "/System/Library/Frameworks/Maps.framework/Maps", ["-platform_version", "macos", "15.0", "15.0"]
    maps = link(
        tmp_path / "Maps", {"a.c": "void a(void) {} void b(void) {}"}, link_flags=["-dylib", "-install_name", name]
    )
    source = {"main.c": "void a(void); int main(void) { a(); }"}
    path = link(tmp_path / "App", source, linker="lld", link_flags=[maps, *newer, UNSIGNED])
    machorewrite.lazy(path, "Maps", output=out, sign=False)
    result = machorewrite.verify(path, out)
    assert (
        result["passed"]
        and f"library initialized on first use: {name}, for 1 symbol" in result["checked"][0]["changes"]
    )

    # An import that dyld binds needs the library to be initialized at launch.
    assert "at launch again" in machorewrite.inject(out, ["_b"], library=name, sign=False)["warnings"][0]
    assert not faults(path, out)
    data = out.read_bytes()
    out.write_bytes(patched(data, data.index(name.encode()) - 4, bytes([DELAYED])))
    assert faults(path, out) == [f"_b is used without first loading {name}"]


def misjudged(path: Path, out: Path, spoil) -> list[str]:
    """The faults of an edit that follows a wrong analysis."""
    image = Image(memoryview(path.read_bytes()))
    (uses,) = uses_of(image, [len(image.libraries)], lambda *_: None).values()
    spoil(uses)
    make_lazy(image, [uses])
    out.write_bytes(write_image(image, None))
    return faults(path, out)


def test_a_variable_that_was_taken_for_a_function(flows: Lazy, out: Path) -> None:
    def spoil(uses: LibraryUses) -> None:
        uses.imports[0].pointers, uses.imports[0].loads = uses.imports[0].slots, []

    assert misjudged(flows.before, out, spoil) == ["a stub stands for _first, which nothing shows to be a function"]


def test_an_exception_table_that_reads_a_slot(flows: Lazy, tmp_path: Path, out: Path) -> None:
    source = MACROS + "function _main\nret\n.section __TEXT,__gcc_except_tab\n.p2align 2\n_types: .long _first@GOT-.\n"
    path = link(tmp_path / "App", {"main.s": source}, link_flags=[flows.before.with_name("first")])
    (fault,) = misjudged(path, out, lambda uses: uses.blockers.clear())
    assert fault.startswith("_types") and fault.endswith("reads _first without loading its library")


@pytest.mark.parametrize(
    "detour",
    [pytest.param("", marks=pytest.mark.sweep), "str x8, [sp, #-16]!\nmov x8, #0\nldr x8, [sp], #16\n"],
    ids=["held", "spilled"],
)
def test_one_load_of_two_slots(tmp_path: Path, out: Path, detour: str) -> None:
    """Slots a page apart share their low bits, so the load gets a chain of thunks. A re-export's ordinal changes."""
    names = {"a": ["a"], "b": ["b"], "c": [f"a{n:03}" for n in range(511)]}
    libraries = [
        link(
            tmp_path / name, {"a.c": f"long {','.join(own)};"}, link_flags=["-dylib", "-install_name", f"@rpath/{name}"]
        )
        for name, own in names.items()
    ]
    source = MACROS + "function _pick\nadrp x8, _a@GOTPAGE\ncbz x0, 1f\nadrp x8, _b@GOTPAGE\n"
    source += f"1:\n{detour}ldr x0, [x8, _b@GOTPAGEOFF]\nret\n"
    for name in ["a", *names["c"]]:
        source += f"function _get_{name}\nadrp x0, _{name}@GOTPAGE\nldr x0, [x0, _{name}@GOTPAGEOFF]\nret\n"
    (tmp_path / "exported").write_text("_a000\n")
    flags = ["-dylib", *libraries, "-reexported_symbols_list", tmp_path / "exported"]
    path = link(tmp_path / "Kit", {"kit.s": source}, link_flags=flags)
    machorewrite.lazy(path, "a", output=out)
    machorewrite.lazy(out, "b")
    (checked,) = machorewrite.verify(path, out)["checked"]
    assert checked["faults"] == [] and checked["counts"]["lazy uses"] == 3
