"""Exports that are not one plain address: resolvers, re-exports and absolute symbols. LLVM reads the results."""

import re
from pathlib import Path

import pytest

import machorewrite
from harness import image_of, link, patched, run_tool
from machorewrite.macho.leb import uleb
from reordering import MACROS, each_cpu, fillers, reorder
from verifying import faults, report

each_form = pytest.mark.parametrize("form", ["opcodes", "chained"])
SOURCE = """
function _chosen
.symbol_resolver _chosen
.fill 8, 4, {instruction}
ret
.globl _absolute
_absolute = 0x1234
.subsections_via_symbols
"""


@pytest.fixture
def library(arch: str, form: str, tmp_path: Path) -> Path:
    """lld links neither a resolver nor a re-exported symbol."""
    source = MACROS + fillers("a", arch, 40) + SOURCE.format(instruction=0xD2800000 if arch == "arm64" else 0x01C08348)
    (listed := tmp_path / "reexported").write_text("_strlen\n")
    flags = ["-dylib", "-reexported_symbols_list", listed, "-alias", "_puts", "_say", "-exported_symbol", "_*"]
    return link(tmp_path / "library", {"library.s": source}, arch=arch, form=form, link_flags=flags)


def exports(path: Path) -> dict[str, str]:
    lines = run_tool("llvm-objdump-19", "--macho", "--exports-trie", path).splitlines()
    return {found[1]: line for line in lines if (found := re.match(r"\S+ +(_\w+)", line))}


def resolver(path: Path) -> int:
    return int(re.search(r"resolver=(0x\w+)", exports(path)["_chosen"])[1], 16)


@each_cpu
@each_form
def test_a_resolver_follows_its_function_and_the_others_stay(library: Path, form: str, out: Path) -> None:
    reorder(library, ["_a30", "_chosen", "_a3"], out)
    assert resolver(library) != resolver(out) == image_of(out).symbols["_chosen"]
    assert faults(library) == faults(library, out) == []
    machorewrite.convert(out, "chained" if form == "opcodes" else "opcodes")
    assert faults(library, out) == []
    before, after = exports(library), exports(out)
    for name, kind in ("_strlen", "re-export"), ("_say", "_puts from"), ("_absolute", "absolute"):
        assert kind in before[name]
        assert after[name] == before[name]


@each_cpu
@each_form
def test_verify_sees_a_changed_resolver_or_re_export(library: Path, out: Path) -> None:
    data, address = library.read_bytes(), resolver(library)
    stub = int(exports(library)["_chosen"].split()[0], 16)
    terminal = b"\x10" + uleb(stub)
    at = data.index(terminal + uleb(address)) + len(terminal)
    out.write_bytes(patched(data, at, uleb(image_of(library).symbols["_a39"])))
    assert "the export _chosen" in report(library, out)
    out.write_bytes(patched(data, data.index(b"\x08\x01_puts\0") + 2, b"_putc"))
    assert "the export _say changed" in report(library, out)
