"""Swift's records, written out in assembly. Each field must follow its function, and need no branch left behind."""

import re
from pathlib import Path

import pytest

from harness import image_of, link
from reordering import CPUS, MACROS, filler, number_at, reorder

# `@name` is a field that reaches the function _name, and `~label` one that reaches a label.
NAME = '.section __TEXT,__swift5_typeref\n.p2align 1\n_int: .asciz "Si"\n.p2align 1\n'
CONST = ".const\n.p2align 2\n"


def listed(section: str, record: str) -> str:
    return f".section __TEXT,{section}\n.p2align 2\n~_record\n{CONST}_record:\n{record}\n"


def nominal(flags: int, rest: str = "") -> str:
    fixed = 6 if flags & 0x1F == 16 else 2
    return listed("__swift5_types", f".long {flags:#x}, 0, 0; @access; .long 0; .fill {fixed}, 4, 0\n{rest}")


def generics(flags: int = 0) -> str:
    return f".long 0; ~_pattern; .short 5, 1, 5, {flags}; .byte 128, 128, 128, 128, 128, 0, 0, 0; .long 128, 0, 0\n"


VTABLE = ".long 9, 2; .long 16; @method; .long 18; @getter\n"
CLASS_PATTERN = "_pattern: @instantiate; @complete; .long 0; @destroy; @ivars"
KEY_PATH = NAME + CONST + ".long 0, 0; ~_int; ~_int; .long 0\n"
RECORDS = {
    "struct": nominal(0x51),
    "generic-enum": nominal(0xD2, generics() + "_pattern: @instantiate; @complete"),
    "singleton": nominal(0x10051, ".long 0, 0; @complete"),
    "foreign": nominal(0x20051, "@complete"),
    "class": nominal(0xC0000050, VTABLE + ".long 2; .long 0, 0; @override; .long 0, 0; @another"),
    "generic-class": nominal(0x800000D0, generics() + VTABLE + CLASS_PATTERN),
    "class-with-packs": nominal(0x800000D0, generics(1) + ".short 1, 1; .short 0, 0, 0, 0\n" + VTABLE + CLASS_PATTERN),
    "resilient-class": nominal(
        0xA0010050, ".long 0; .long 0; ~_pattern; @complete\n" + VTABLE + "_pattern: @relocate; @destroy; @ivars"
    ),
    "async-method": nominal(0x80000050, ".long 9, 1; .long 0x50; ~_pointer\n_pointer: @body; .long 32"),
    "protocol": listed("__swift5_protos", ".long 0x43, 0, 0, 1, 2, 0; .long 128, 0, 0; .long 17; @one; .long 17; @two"),
    "conformance": listed(
        "__swift5_proto",
        ".long 0, 0, 0, 0x30140; .long 0; .long 128, 0, 0; .long 2, 0; @one; .long 0; @two; .short 3, 0; @instantiate",
    ),
    "entry": ".section __TEXT,__swift5_entry\n@start\n",
    "async-lists": NAME + ".section __TEXT,__swift_as_entry\n@one\n.section __TEXT,__swift_as_ret\n@two; @three\n",
    "accessible-function": ".section __TEXT,__swift5_acfuncs\n.long 0, 0, 0; @remote; .long 0\n",
    "replacement": ".section __TEXT,__swift5_replace\n.long 0, 1; ~_scope; .long 0\n"
    + CONST
    + "_scope: .long 0, 2; .long 0; @one; .long 0, 0; .long 0; @two; .long 0, 0",
    "mangled-accessors": NAME + ".byte 255, 7; @conformance; .byte 0, 0, 255, 9; @metadata; .byte 0",
    "key-path": KEY_PATH + ".long 16, 0x02400000; @identity; @getter; @setter",
    "key-path-with-arguments": KEY_PATH + ".long 32, 0x01000008; ~_int; .long 0x02080000; @identity; @getter; "
    "@layout; .long 0; @initializer",
    "property-descriptor": NAME + CONST + '"_$s1m1SV1xSivpMV": .long 0x02400000; @identity; @getter; @setter',
    "async-pointer": NAME + '.data\n.p2align 3\n"_$s1m1fyyYaFTu": @body; .long 32',
}


def program(folder: Path, records: str, arch: str) -> tuple[Path, list[str]]:
    names = re.findall(r"@(\w+)", records)
    records = re.sub(r"@(\w+)", r"\n_field_\1: .long _\1 - _field_\1\n", records)
    records = re.sub(r"~(\w+)", lambda m: f"\n_at{m.start()}: .long {m[1]} - _at{m.start()}\n", records)
    cpu = "x86_64" if arch == "x86_64" else "arm64"
    code = "".join(filler(name, 32, cpu) + filler(f"after_{name}", 48, cpu) for name in ["main", *names])
    source = MACROS + code + records.replace(";", "\n")
    return link(folder / "program", {"records.s": source}, arch=arch), names


@pytest.mark.parametrize(
    ("case", "arch"),
    [*((case, CPUS[number % 2]) for number, case in enumerate(RECORDS)), ("generic-class", "arm64e")],
)
def test_fields_follow_their_functions(case: str, arch: str, out: Path) -> None:
    binary, names = program(out.parent, RECORDS[case], arch)
    result = reorder(binary, [*reversed(names), "_main", *(f"after_{name}" for name in names)], out)
    assert (result["pinned"], result["branches_left"]) == ([], 0)
    before, after = image_of(binary), image_of(out)
    assert any(after.symbols[f"_{name}"] != before.symbols[f"_{name}"] for name in names)
    for name in names:
        field = after.symbols[f"_field_{name}"]
        assert field + number_at(after, field, signed=True) == after.symbols[f"_{name}"], name


@pytest.mark.parametrize(
    "records",
    [
        nominal(0x800000D0, generics(2) + ".long 0; .long 9, 1; .long 16; @unknown\n_pattern: .long 0, 0, 0, 0, 0"),
        KEY_PATH + ".long 20, 0x02000000, 0; @unknown; .long 0x7f000000, 0",
        NAME + CONST + "_plain: @unknown; .long 32",
    ],
    ids=["newer-generic-flags", "key-path-of-the-wrong-size", "unnamed-async-pointer"],
)
def test_record_that_is_not_understood_is_never_patched(records: str, out: Path) -> None:
    binary, _ = program(out.parent, records, "arm64")
    assert reorder(binary, ["unknown", "main", "after_main"], out)["branches_left"] == 1
    before, after = image_of(binary), image_of(out)
    assert number_at(after, after.symbols["_field_unknown"]) == number_at(before, before.symbols["_field_unknown"])
