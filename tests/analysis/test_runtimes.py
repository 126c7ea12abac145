"""Code that finds itself by private offsets, or hashes itself, is pinned whole or refused by name."""

from pathlib import Path

import pytest

import machorewrite
from harness import image_of, link
from reordering import MACROS, bytes_at, codes, each_cpu, filler, fillers, reorder

ORDER = ["_b5", "_inner2", "_a3", "_after", "_main", "_a7"]


def program(folder: Path, middle: str, arch: str = "arm64", *flags: str) -> Path:
    source = MACROS + filler("main", 16, arch) + fillers("a", arch) + middle + "\n.text\n" + fillers("b", arch)
    return link(folder / "program", {"main.s": source}, arch=arch, link_flags=flags)


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        (".section __DATA_CONST,__gopclntab\n.long 0xfffffff1", "Go"),
        (".globl _kDartVmSnapshotInstructions\n_kDartVmSnapshotInstructions: ret", "Dart"),
        ('.cstring\n.asciz "EmbeddedBlobCode"', "V8"),
        ('.cstring\n.asciz "FIPS integrity test"', "FIPS"),
        ("_BORINGSSL_bcm_text_start: ret", "FIPS"),
    ],
)
def test_refused_by_name(marker: str, name: str, out: Path) -> None:
    with pytest.raises(machorewrite.RewriteError, match=rf"\b{name}\b"):
        reorder(program(out.parent, marker), ORDER, out)
    assert not out.exists()


def test_v8_builtins_are_pinned(out: Path) -> None:
    blob = "_v8_Default_embedded_blob_code_:\n" + fillers("inner", count=4)
    binary = program(out.parent, blob + ".const\n_v8_Default_embedded_blob_code_size_: .long 56")
    assert codes(reorder(binary, ORDER, out)["pinned"]) == {"_inner2": "runtime"}
    before, after = image_of(binary).symbols, image_of(out).symbols
    assert all(after[f"_inner{index}"] == before[f"_inner{index}"] for index in range(4))
    assert after["_b5"] < after["_a3"]


@each_cpu
def test_no_byte_of_a_fips_module_changes(arch: str, out: Path) -> None:
    call = "b _a3\n" if arch == "arm64" else "jmp _a3\n"
    module = f"_BORINGSSL_bcm_text_start: {call}{fillers('inner', arch, 4)}_BORINGSSL_bcm_text_end:\n"
    binary = program(out.parent, module + filler("after", 16, arch), arch, "-headerpad", "0x400")
    assert codes(reorder(binary, ORDER, out)["pinned"])["_inner2"] == "runtime"
    before, after = image_of(binary), image_of(out)
    start, end = (before.symbols[f"_BORINGSSL_bcm_text_{edge}"] for edge in ("start", "end"))
    assert (after.symbols["_BORINGSSL_bcm_text_start"], after.symbols["_BORINGSSL_bcm_text_end"]) == (start, end)
    assert bytes_at(after, start, end - start) == bytes_at(before, start, end - start)
    assert after.symbols["_a3"] != before.symbols["_a3"]
