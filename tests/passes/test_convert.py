"""Conversion keeps what every slot means, and says it as the linker would have."""

from dataclasses import replace
from pathlib import Path

import lief
import pytest

import loader
import machorewrite
from corpus.build import Variant
from harness import LAUNCH, OBJDUMP, Slot, each, image_of, link, make_fat, read_slots, run, run_tool, slices_of

OTHER_FORM = {"opcodes": "chained", "chained": "opcodes"}
# Linkers fill these differently for each form, so their slots do not correspond one to one.
LINKER_MADE = ("__got", "__auth_got", "__la_symbol_ptr", "__nl_symbol_ptr", "__thread_ptrs", "__mod_init_func")


def converted(variant: Variant, output: Path) -> Path:
    machorewrite.convert(variant.path, OTHER_FORM[variant.form], output=output)
    return output


def form_of(path: Path, arch: str | None = None) -> str:
    return "chained" if image_of(path, arch).chained_fixups else "opcodes"


def by_name(path: Path) -> tuple[dict[str, object], set[Slot]]:
    """The program's own pointers with names for addresses, and everything that it imports."""
    image, slots = image_of(path), read_slots(path)
    # ld64 itself signs a thread-local variable's thunk in chains, and not in threaded binds.
    slots |= {at: slot._replace(auth=None) for at, slot in slots.items() if slot.symbol == "__tlv_bootstrap"}

    def section_at(address: int) -> loader.image.Section:
        return next(s for s in image.sections if s.address <= address < s.address + s.size)

    def name(address: int) -> str:
        section = section_at(address)
        before = [(at, symbol) for symbol, at in image.symbols.items() if section.address <= at <= address]
        start, label = max(before, default=(section.address, section.name))
        return f"{label}+{address - start}"

    def value(slot: Slot) -> object:
        top_byte, target = divmod(slot.value, 1 << 56)
        return slot if slot.symbol else (name(target), top_byte, slot.auth)

    own = {name(at): value(slot) for at, slot in slots.items() if section_at(at).name not in LINKER_MADE}
    return own, {slot for slot in slots.values() if slot.symbol not in (None, "dyld_stub_binder")}


@each()
def test_program_runs_the_same(variant: Variant, out: Path) -> None:
    assert form_of(converted(variant, out)) == OTHER_FORM[variant.form]
    assert run(variant, out).stdout == variant.expected_output


@each("fixups")
@pytest.mark.parametrize("with_program", [False, True], ids=["library", "both"])
def test_weak_definitions_still_coalesce_with_a_converted_library(
    variant: Variant, with_program: bool, tmp_path: Path
) -> None:
    library = converted(variant.libraries[0], tmp_path / "library")
    program = converted(variant, tmp_path / "program") if with_program else variant.path
    assert run(variant, program, libraries=[library]).stdout == variant.expected_output


@each(runnable=False)
def test_every_slot_keeps_its_value_there_and_back(variant: Variant, out: Path) -> None:
    slots = read_slots(variant.path)
    assert slots
    assert read_slots(converted(variant, out)) == slots
    machorewrite.convert(out, variant.form)
    assert form_of(out) == variant.form
    assert read_slots(out) == slots
    assert read_slots(out, coalesce=False) == read_slots(variant.path, coalesce=False)


@each(runnable=False)
def test_agrees_with_the_linkers_other_form(variant: Variant, out: Path) -> None:
    assert by_name(converted(variant, out)) == by_name(replace(variant, form=OTHER_FORM[variant.form]).path)


@each("fixups", runnable=False, arch="arm64e")
def test_authenticated_pointers_keep_key_and_diversity(variant: Variant, out: Path) -> None:
    slots, table = read_slots(converted(variant, out)), image_of(out).symbols["_authenticated"]
    assert [slots[table + 8 * index].auth for index in range(4)] == [(42, 1, 0), (65535, 0, 1), (1, 0, 2), (7, 1, 3)]


@each("fixups", runnable=False)
def test_lief_reads_the_same_binds(variant: Variant, out: Path) -> None:
    binary = lief.MachO.parse(str(converted(variant, out))).at(0)
    assert binary.has_dyld_chained_fixups == (variant.form == "opcodes")
    binds = {(bind.address, bind.symbol.name) for bind in binary.bindings}
    assert binds == {(address, slot.symbol) for address, slot in read_slots(variant.path).items() if slot.symbol}


@each("fixups", form="opcodes")
def test_llvm_walks_the_chains_to_every_slot(variant: Variant, out: Path) -> None:
    rows = run_tool(OBJDUMP, "--macho", "--dyld-info", converted(variant, out)).splitlines()[3:]
    assert {int(row.split()[2], 16) for row in rows} == set(read_slots(variant.path))


@each(runnable=False)
def test_same_bytes_every_time_and_nothing_to_do_again(variant: Variant, tmp_path: Path) -> None:
    first, second = converted(variant, tmp_path / "first"), converted(variant, tmp_path / "second")
    assert not machorewrite.convert(second, OTHER_FORM[variant.form])["changed"]
    assert first.read_bytes() == second.read_bytes()


@each(runnable=False)
def test_its_own_form_unsigned_is_a_copy(variant: Variant, out: Path) -> None:
    machorewrite.convert(variant.path, variant.form, output=out, sign=False)
    assert out.read_bytes() == variant.path.read_bytes()


@each("fixups", linker="ld64")
def test_result_counts_the_slots(variant: Variant) -> None:
    result = machorewrite.convert(variant.path, OTHER_FORM[variant.form], dry_run=True)
    counts, slots = result["images"][0]["slices"][0]["convert"], read_slots(variant.path).values()
    assert (counts["converted"], counts["binds"]) == (len(slots), sum(slot.symbol is not None for slot in slots))


def test_fat_file_with_a_slice_of_each_form(out: Path) -> None:
    make_fat(out, Variant("launch", "x86_64", "lld", "chained").path, LAUNCH.path)
    machorewrite.convert(out, "chained")
    for arch in ("arm64", "x86_64"):
        assert form_of(out, arch) == "chained"
        assert loader.run(out, arch=arch).stdout == LAUNCH.expected_output


def test_slices_that_are_not_chosen_pass_through(out: Path) -> None:
    intel = replace(LAUNCH, arch="x86_64").path
    machorewrite.convert(make_fat(out, LAUNCH.path, intel), "chained", archs=["arm64"])
    assert form_of(out, "arm64") == "chained"
    assert slices_of(out)["x86_64"] == intel.read_bytes()


def odd_pointer(output: Path, padding: int) -> Path:
    table = f".data\n.p2align 3\n.globl _table\n_table: .space {padding}\n.quad _main\n"
    return link(output, {"main.c": "int main(void) { return 0; }", "table.s": table}, arch="x86_64")


def test_pointer_aligned_to_four_bytes_is_chained(out: Path) -> None:
    machorewrite.convert(odd_pointer(out, 4), "chained")
    symbols = image_of(out).symbols
    assert form_of(out) == "chained"
    assert read_slots(out)[symbols["_table"] + 4] == Slot(symbols["_main"])


def test_unaligned_pointer_is_refused_by_name(out: Path) -> None:
    before = odd_pointer(out, 3).read_bytes()
    with pytest.raises(machorewrite.RewriteError, match=r"_table\+(0x)?3.*aligned"):
        machorewrite.convert(out, "chained")
    assert out.read_bytes() == before


@pytest.mark.parametrize(
    ("arch", "form", "to", "warns"),
    [("arm64e", "chained", "opcodes", True), ("arm64e", "opcodes", "opcodes", False),
     ("arm64e", "opcodes", "chained", False), ("arm64", "chained", "opcodes", False)],
)  # fmt: skip
def test_writing_threaded_binds_warns(arch: str, form: str, to: str, warns: bool, out: Path) -> None:
    result = machorewrite.convert(Variant("fixups", arch, "ld64", form).path, to, output=out)
    assert any("threaded binds" in warning for warning in result["warnings"]) == warns
