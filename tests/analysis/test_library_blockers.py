"""Each use of a library that cannot wait is refused, under its own code and with the symbol's name."""

from typing import NamedTuple

import numpy as np
import pytest

from library_users import CPP, OBJC, kit_uses, stub_library, user
from machorewrite.analysis.library_uses import uses_of
from machorewrite.analysis.library_uses.reasons import REASONS
from machorewrite.macho.commands import LC

SYMBOLS = ["_f", "_v", "__ZTV5Shape", "__ZTI5Shape", "_personality", "_$s3Kit5ShapeVMn", "bare", "_dlopen"]
KIT = {"symbols": SYMBOLS, "objc_classes": ["Base"], "weak_symbols": ["_shared"], "thread_local_symbols": ["_mine"]}
BASE = "__attribute__((objc_root_class)) @interface Base @end\n"
CALLS = "int f(void); int call(void) { return f(); }\n"
FUNCTION = ".globl _code; .p2align 2; _code:"
RELATIVE = {"arm64": ".long {0}@GOT - .", "x86_64": ".long {0}@GOTPCREL + 4"}


class Case(NamedTuple):
    code: str
    symbol: str
    sources: dict[str, str]
    flags: tuple = ()
    options: tuple = ()


def c(code: str, symbol: str, text: str, *flags, suffix: str = "c", **options) -> Case:
    text = text.replace(";", "\n") if suffix == "s" else text
    return Case(code, symbol, {f"user.{suffix}": text + "\n"}, flags, tuple(options.items()))


def s(code: str, symbol: str, text: str, *flags, **options) -> Case:
    return c(code, symbol, text, *flags, suffix="s", **options)


CASES = [
    c("superclass", "_OBJC_CLASS_$_Base", BASE + "@interface Sub : Base @end @implementation Sub @end", OBJC,
      suffix="m"),
    c("category", "_OBJC_CLASS_$_Base", BASE + "@implementation Base (More) - (void)more {} @end", OBJC, suffix="m"),
    s("vtable", "__ZTV5Shape", ".data; .p2align 3; _object: .quad __ZTV5Shape + 16"),
    s("type-info", "__ZTI5Shape", ".const_data; .p2align 3; _derived: .quad __ZTI5Shape"),
    *(
        c("type-info", "__ZTI5Shape", 'struct Shape { virtual ~Shape(); }; extern "C" int f();\n'
          "int g() { try { return f(); } catch (Shape &) { return 0; } }", CPP, suffix="cpp", arch=arch)
        for arch in RELATIVE
    ),
    s("personality", "_personality", f"{FUNCTION} .cfi_startproc; .cfi_personality 155, _personality;"
      ".cfi_lsda 16, table; ret; .cfi_endproc; .section __TEXT,__gcc_except_tab; table: .byte 255, 255, 1, 0"),
    s("personality", "_personality", f"{FUNCTION} .cfi_startproc; .cfi_personality 155, _personality;"
      ".cfi_escape 0; ret; .cfi_endproc", arch="x86_64"),
    c("pointer", "_v", "extern int v; int *p = &v;"),
    c("pointer", "_v", "extern int v; int *p = &v; int *get(void) { return &v; }", arch="x86_64"),
    c("pointer", "_f", "int f(void); void *p = f;"),
    c("pointer", "_f", CALLS + "char *p = (char *)f + 4;", form="chained"),
    c("weak-pointer", "_f", "int f(void) __attribute__((weak_import));" + CALLS + "void *p = f;"),
    c("initializer", "_f", CALLS + 'void *p __attribute__((section("__DATA,__interpose"))) = f;'),
    s("swift-metadata", "_$s3Kit5ShapeVMn", '.data; .p2align 3; _p: .quad "_$s3Kit5ShapeVMn"'),
    s("swift-metadata", "_v", ".section __TEXT,__swift5_typeref; _name: .byte 2; .long _v@GOT - .; .byte 0"),
    s("swift-metadata", "_v", ".section __TEXT,__swift5_proto; .p2align 2; _p: .long _v@GOTPCREL + 5", arch="x86_64"),
    *(s("slot-in-data", "_v", ".const; .p2align 2; _p:" + RELATIVE[arch].format("_v"), arch=arch) for arch in RELATIVE),
    s("slot-in-data", "_v", ".section __DATA,__objc_classrefs; .p2align 3; _ref: .quad _v; .data; _p: .quad _ref"),
    *(c("thread-local", "_mine", "extern __thread int mine; int get(void) { return mine; }", arch=a) for a in RELATIVE),
    s("thread-local", "_v", f"{FUNCTION} adrp x0, _v@GOTPAGE; ldr x0, [x0, _v@GOTPAGEOFF]; ldr x8, [x0]; blr x8; ret"),
    s("thread-local", "_v", f"{FUNCTION} movq _v@GOTPCREL(%rip), %rdi; callq *(%rdi); ret", arch="x86_64"),
    c("re-export", "", CALLS, "-reexport_library", "KIT"),
    c("re-export", "_f", CALLS, "-exported_symbol", "_f"),
    *(
        c("weak-definition", "_shared", "int shared(void); int get(void) { return shared(); }", form=form)
        for form in ("opcodes", "chained")
    ),
    c("flat-lookup", "_other", CALLS + "int other(void); int get(void) { return other(); }", "-U", "_other"),
    c("flat-namespace", "", CALLS, "-flat_namespace", linker="lld"),
    s("name", "bare", f"{FUNCTION} b bare"),
    c("system", "_dlopen", "void *dlopen(const char *, int); void *get(void) { return dlopen(0, 1); }"),
    c("early-code", "_f", CALLS + 'void *p[] __attribute__((section("__DATA,__interpose"))) = {call, call};'),
    s("early-code", "_f", f"{FUNCTION} .symbol_resolver _code; b _f"),
    c("arm64e", "", CALLS, arch="arm64e", form="chained"),
    s("unproved", "_v", f"{FUNCTION} incq _v@GOTPCREL(%rip); ret", arch="x86_64"),
    s("unproved", "_v", f"{FUNCTION} adrp x8, _ref@PAGE; ldr w0, [x8, _ref@PAGEOFF]; ret;"
      ".section __DATA,__objc_classrefs; .p2align 3; _ref: .quad _v"),
    s("unproved", "_v", f"{FUNCTION} ret; .section __TEXT,__mine; .p2align 2; _hidden: adrp x0, _v@GOTPAGE;"
      "ldr x0, [x0, _v@GOTPAGEOFF]; ret"),
    s("unexplained", "_v", f"{FUNCTION} ret; .const; _p: .byte 0; .long _v@GOT - ."),
]  # fmt: skip


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.code)
def test_it_is_refused_by_name(case, tmp_path):
    library = stub_library(tmp_path, **KIT)
    flags = [library if flag == "KIT" else flag for flag in case.flags]
    image = user(tmp_path, case.sources, OBJC if library in flags else library, *flags, **dict(case.options))
    blockers = kit_uses(image, is_function=case.code == "flat-lookup" or None).blockers
    assert (case.code, case.symbol.encode()) in [(each.code, each.symbol) for each in blockers]
    assert {each.code for each in blockers} <= {case.code, "early-code"}
    assert all(each.symbol.decode() in each.reason for each in blockers if each.code != "system")


def test_every_reason_has_a_case():
    assert {case.code for case in CASES} | {"relocations", "reach"} == set(REASONS)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    source = CALLS + "int other(void); int get(void) { return other(); } extern int v; void *p = &v;"
    return user(folder, {"user.c": source}, stub_library(folder, **KIT), "-U", "_other")


def test_the_library_itself_can_settle_a_doubt(plain):
    ordinal = plain.libraries.index(b"@rpath/libkit.dylib") + 1
    assert {each.code for each in kit_uses(plain).blockers} == {"pointer"}
    assert uses_of(plain, [ordinal], lambda _, name: name == b"_v")[ordinal].blockers == []


@pytest.mark.parametrize(("flags", "codes"), [([], {"slot-in-data"}), (["-fno-jump-tables"], set())])
def test_a_table_of_class_references_is_refused_and_the_advice_helps(flags, codes, tmp_path):
    classes = [f"C{n}" for n in range(6)]
    source = "".join(BASE.replace("Base", f"{name} + (id)new;") for name in classes)
    source += "id make(int n) { switch (n) {" + "".join(f"case {name[1]}: return [{name} new];" for name in classes)
    library = stub_library(tmp_path, objc_classes=classes)
    image = user(tmp_path, {"user.m": source + "} __builtin_unreachable(); }"}, library, OBJC, compile_flags=flags)
    assert {each.code for each in kit_uses(image).blockers} == codes


@pytest.mark.parametrize(("neighbours", "codes"), [(0, ["slot-in-data"]), (4, [])])
def test_a_number_in_a_table_of_like_numbers_is_no_relative_pointer(neighbours, codes, tmp_path):
    source = "extern int v; int get(void) { return v; } const int table[5] = {1};"
    image = user(tmp_path, {"user.c": source}, stub_library(tmp_path, **KIT), linker="lld")
    table, slot = image.section("__const").addr, image.section("__got").addr
    image.write(table + 4 * np.arange(neighbours + 1), "<i4", slot - table + 101 * np.arange(neighbours + 1))
    assert [each.code for each in kit_uses(image).blockers] == codes


def test_the_system_library_is_refused(plain):
    assert "system" in [each.code for each in kit_uses(plain, name="/usr/lib/libSystem.B.dylib").blockers]


def test_classic_relocations_are_refused(tmp_path):
    image = user(tmp_path, {"user.c": CALLS}, stub_library(tmp_path, **KIT), linker="lld")
    image.remove_commands(LC.DYLD_INFO_ONLY)
    assert [each.code for each in kit_uses(image).blockers] == ["relocations"]
