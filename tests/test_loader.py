"""The loader runs every corpus program correctly, and notices the kinds of damage that a bad rewrite causes."""

import re
import struct
from pathlib import Path

import pytest

import loader
from corpus import build
from harness import each, relink


def run(variant: build.Variant, path: Path | None = None) -> loader.Result:
    return loader.run(path or variant.path, libraries=[library.path for library in variant.libraries])


class Copy:
    """A corpus file to damage. It is addressed by file offset, which in __TEXT is also the image offset."""

    def __init__(self, variant: build.Variant, folder: Path) -> None:
        self.variant = variant
        self.image = loader.Image(variant.path)
        self.data = bytearray(self.image.data)
        self.path = folder / "damaged"

    def symbol(self, name: str) -> int:
        return self.image.symbols[name] - self.image.base

    def section(self, name: str) -> int:
        section = self.image.section(name)
        assert section
        return section.offset

    def words(self, offset: int, count: int) -> tuple[int, ...]:
        return struct.unpack_from(f"<{count}I", self.data, offset)

    def write(self, offset: int, content: bytes) -> None:
        self.data[offset : offset + len(content)] = content

    def add(self, offset: int, amount: int) -> None:
        self.write(offset, struct.pack("<I", (self.words(offset, 1)[0] + amount) % 2**32))

    def replace_main(self, arm64: str, x86_64: str) -> None:
        self.write(self.symbol("_main"), bytes.fromhex(arm64 if self.variant.arch == "arm64" else x86_64))

    def unwind_index(self) -> tuple[int, int, int]:
        """The first index entry of __unwind_info: its function, and the file offsets of its page and its LSDAs."""
        table = self.section("__unwind_info")
        function, page, lsdas = self.words(table + self.words(table, 7)[5], 3)
        return function, table + page, table + lsdas

    def unwind_entries(self) -> dict[int, tuple[int, int]]:
        """Each function on the first, compressed page, with the file offset of its entry and its encoding."""
        table, (first, page, _) = self.section("__unwind_info"), self.unwind_index()
        _, common_at, common_count = self.words(table, 3)
        entries_at, count, local_at, local_count = struct.unpack_from("<4H", self.data, page + 4)
        encodings = self.words(table + common_at, common_count) + self.words(page + local_at, local_count)
        return {
            first + (word & 0xFFFFFF): (page + entries_at + 4 * index, encodings[word >> 24])
            for index, word in enumerate(self.words(page + entries_at, count))
        }

    def run(self) -> loader.Result:
        self.path.write_bytes(self.data)
        return run(self.variant, self.path)


@pytest.fixture
def copy(variant: build.Variant, tmp_path: Path) -> Copy:
    return Copy(variant, tmp_path)


@each()
def test_program_prints_its_expected_output(variant: build.Variant) -> None:
    result = run(variant)
    assert (result.stdout, result.status) == (variant.expected_output, 0)


@each("launch")
def test_launch_calls_match_the_order_file(variant: build.Variant) -> None:
    symbols = loader.Image(variant.path).symbols
    lines = (build.CORPUS / "launch.order").read_text().splitlines()
    listed = [symbols[line] for line in lines if not line.startswith("#")]
    result = run(variant)
    assert result.calls == listed
    assert result.pages >= {address & ~0x3FFF for address in listed}
    assert 6 <= len(result.pages) <= 9


@each("launch")
def test_launch_all_runs_everything_but_the_tasks(variant: build.Variant) -> None:
    image = loader.Image(variant.path)
    result = loader.run(variant.path, arguments=["all"])
    assert result.stdout == (build.EXPECTED / "launch-all.txt").read_text()
    assert set(image.function_starts) - set(result.calls) == {image.symbols["_task_one"], image.symbols["_task_two"]}


@each("launch", form="chained")
def test_launcher_runs_a_startup_section(copy: Copy) -> None:
    header = copy.image.section("__data").header_offset
    copy.write(header, struct.pack("<16s16s2Q", b"__startup", b"__DATA", copy.image.symbols["_first_screen"], 8))
    result = copy.run()
    names = {address: name for name, address in copy.image.symbols.items()}
    assert [names[address] for address in result.calls[3:5]] == ["_run_startup_tasks", "_window_open"]


def test_fat_file_runs_the_chosen_slice(tmp_path: Path) -> None:
    slices = [build.Variant("launch", arch, "ld64", "chained") for arch in ("x86_64", "arm64")]
    header, body = struct.pack(">2I", 0xCAFEBABE, len(slices)), b""
    for variant in slices:
        data = variant.path.read_bytes()
        header += struct.pack(">5I", *struct.unpack_from("<2I", data, 4), 0x4000 + len(body), len(data), 14)
        body += data + bytes(-len(data) % 0x4000)
    fat = tmp_path / "fat"
    fat.write_bytes(header.ljust(0x4000, b"\0") + body)
    assert [loader.run(fat, arch=variant.arch) for variant in slices] == [run(variant) for variant in slices]
    assert loader.run(fat) == run(slices[1])


def test_arm64e_is_refused() -> None:
    with pytest.raises(loader.BadImage, match="no arm64 or x86_64 slice"):
        run(build.Variant("fixups", "arm64e", "ld64", "chained"))


def test_missing_library_is_named() -> None:
    with pytest.raises(loader.BadImage, match=r"needs @executable_path/libfixups\.dylib"):
        loader.run(build.Variant("fixups", "arm64", "lld", "chained").path)


@each("launch", linker="lld", form="chained")
def test_status_is_what_main_returns(copy: Copy) -> None:
    copy.replace_main(arm64="e0008052 c0035fd6", x86_64="b807000000 c3")  # return 7
    assert copy.run().status == 7


@each("launch", linker="lld", form="chained")
def test_writing_to_code_faults(copy: Copy) -> None:
    copy.replace_main(arm64="00000010 1f0000b9", x86_64="890500000000")  # A store to the code's own address.
    with pytest.raises(loader.Fault, match=r"write to read-only memory at .*_main") as caught:
        copy.run()
    assert caught.value.stdout.startswith("constructor")


@each("launch", linker="lld", form="chained")
def test_endless_loop_is_stopped(copy: Copy) -> None:
    copy.replace_main(arm64="00000014", x86_64="ebfe")
    copy.path.write_bytes(copy.data)
    with pytest.raises(loader.Runaway, match="_main"):
        loader.run(copy.path, block_limit=1000)


@each("launch", linker="ld64")
def test_unknown_import_is_named_when_called(copy: Copy) -> None:
    copy.data = copy.data.replace(b"_printf\0", b"_absent\0")
    with pytest.raises(loader.UnknownImport, match="_absent"):
        copy.run()


@each("fixups", linker="ld64")
def test_symbol_missing_from_a_library_stops_the_load(copy: Copy) -> None:
    copy.data = copy.data.replace(b"_library_value\0", b"_library_other\0")
    with pytest.raises(loader.BadImage, match="_library_other not found"):
        copy.run()


@each("launch", form="opcodes")
def test_lost_rebases_fault(copy: Copy) -> None:
    copy.write(copy.data.index(copy.image.opcodes["rebase"]), b"\0")
    with pytest.raises(loader.Fault, match="jump to unmapped memory"):
        copy.run()


@each("launch", form="chained")
def test_stale_initializer_offset_faults(copy: Copy) -> None:
    copy.write(copy.section("__init_offsets"), struct.pack("<I", copy.symbol("_salt")))
    with pytest.raises(loader.Fault, match=r"jump to non-executable memory at .*_salt"):
        copy.run()


@each("exceptions")
def test_unwind_entry_that_starts_late_fails(copy: Copy) -> None:
    copy.add(copy.unwind_entries()[copy.symbol("__Z15compact_cleanupl")][0], 4)
    with pytest.raises(loader.UnwindError, match=r"compact_cleanup.*LSDA index has no entry"):
        copy.run()


@each("exceptions")
def test_lsda_of_another_function_fails(copy: Copy) -> None:
    lsdas = copy.unwind_index()[2]
    slots = {copy.words(entry, 1)[0]: entry + 4 for entry in range(lsdas, copy.unwind_index()[1], 8)}
    cleanup_only = slots[copy.symbol("__Z15compact_cleanupl")]
    copy.write(slots[copy.symbol("__Z13catch_by_typel")], copy.data[cleanup_only : cleanup_only + 4])
    with pytest.raises(loader.UnwindError):
        copy.run()


@each("exceptions")
def test_stale_fde_fails(copy: Copy) -> None:
    fde_offset = copy.unwind_entries()[copy.symbol("__Z11dwarf_plainl")][1] & 0xFFFFFF
    copy.add(copy.section("__eh_frame") + fde_offset + 8, 0x100)
    with pytest.raises(loader.UnwindError, match=r"dwarf_plain.*does not cover"):
        copy.run()


@each("exceptions", linker="lld")
def test_regular_unwind_page_is_read(copy: Copy) -> None:
    """Both linkers compress so small a table. lld pads its page, which leaves room to spell the entries out."""
    entries = copy.unwind_entries()
    pairs = b"".join(struct.pack("<2I", function, encoding) for function, (_, encoding) in entries.items())
    copy.write(copy.unwind_index()[1], struct.pack("<IHH", 2, 8, len(entries)) + pairs)
    assert copy.run().stdout == copy.variant.expected_output


def test_loader_shares_no_code_with_the_rewriter() -> None:
    for source in Path(loader.__file__).parent.rglob("*.py"):
        assert not re.search(r"^\s*(from|import) (machorewrite|lief)", source.read_text(), re.MULTILINE), source


@each("launch", form="chained")
@pytest.mark.sweep(3)
def test_relinking_with_the_order_file_touches_fewer_pages(variant: build.Variant, tmp_path: Path) -> None:
    result = run(variant, relink(variant, tmp_path, "-order_file", build.CORPUS / "launch.order"))
    assert result.stdout == variant.expected_output
    assert len(result.pages) <= 2
