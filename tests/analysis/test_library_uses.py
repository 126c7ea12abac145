"""Every use of a library is found: by the relocations of the linked objects, and by labels in assembly."""

import re
from itertools import product
from pathlib import Path

import pytest

from corpus import build
from harness import apple, need, run_tool
from library_users import CPP, OBJC, kit_uses, labels, stub_library, user
from machorewrite.analysis.library_uses import Access, SlotRead
from machorewrite.analysis.library_uses.finding import pieces_of
from machorewrite.analysis.library_uses.in_data import holds_slots
from machorewrite.arch import cpu_of
from machorewrite.code import is_stubs
from machorewrite.image.model import Image
from machorewrite.image.sections import in_sections
from machorewrite.support.columns import distinct, ints
from truth import libraries
from truth.linked import Linked
from truth.slot_uses import slot_uses

COUNT = 24
VARIABLES, CLASSES = [f"v{n}" for n in range(COUNT)], [f"C{n}" for n in range(COUNT)]
KIT = {"symbols": [*(f"_{name}" for name in VARIABLES), "_f", "_g", "_maybe", "_direct"], "objc_classes": CLASSES}


def repeated(text: str) -> str:
    return "".join(text.replace("#", str(n)).replace("%", str(n % 3)) for n in range(COUNT))


# Loops with more pages than registers, switches, landing pads, and sequences that are worth outlining.
PROGRAM = f"""
#define OPAQUE(n) asm volatile("" :: "i"(n))
extern "C" {{
{repeated("extern volatile long v#[4];")}
long f(long); long g(const void *); long maybe(void) __attribute__((weak_import));
long direct(long) __attribute__((nonlazybind));
}}
{repeated("__attribute__((objc_root_class)) @interface C# + (long)count; @end ")}
struct Guard {{ ~Guard() {{ v1[0] = v2[1] + [C3 count]; }} }};
thread_local long mine;
long crowded(long n) {{ long sum = 0; while (n--) {{ {repeated("sum += f(v#[%]) + [C# count];")} }} return sum; }}
long cases(long n) {{
  for (;; n = f(n)) switch (n) {{ {repeated("case #: v#[0] = [C# count]; OPAQUE(#); break;")} default: return n; }}
}}
long unwinds(long n) {{ while (n--) {{ Guard guard; f([C3 count] + v1[0] + mine); }} return mine + v4[0]; }}
{repeated("long alike#(long n) { return f(v%[1] + n + #) + g((void *)&v5[2]) + [C% count] + [C7 count] * #; }")}
long addresses(long n) {{ return g((void *)f) + (maybe ? maybe() : 0) + direct(n) + (n == (long)&v6); }}
long tail(long n) {{ return direct(n + 1); }}
"""
LEVELS = {"O0": ["-O0"], "O2": ["-O2"], "Oz": ["-Oz", "-mllvm", "-enable-machine-outliner"]}
QUICK = [
    ("O0", "arm64", "ld64", "opcodes", "plain"),
    ("Oz", "arm64", "ld64", "chained", "stripped"),
    ("Oz", "arm64", "lld", "opcodes", "no-starts"),
    ("O2", "x86_64", "ld64", "opcodes", "no-starts"),
]
EVERY = product(LEVELS, build.ARCHITECTURES, build.LINKERS, ("opcodes", "chained"), ("plain", "stripped", "no-starts"))
BUILDS = [pytest.param(*each, marks=[] if each in QUICK else [pytest.mark.sweep]) for each in EVERY]


def check_against_relocations(image: Image, reads: list[SlotRead], names: dict[int, str], *link) -> int:
    """None is missed, and none that is called certain is false. Returns how many there are."""
    truth = [use for use in slot_uses(*link) if use.name in set(names.values())]
    found = {(read.displacement if image.is_x86_64 else read.site, names[read.slot]): read for read in reads}
    assert [use for use in truth if not any((site, use.name) in found for site in use.sites)] == []
    real, stubs = {(site, use.name) for use in truth for site in use.sites}, filter(is_stubs, image.sections)
    stubs = [range(section.addr, section.end) for section in stubs]
    false = [key for key, read in found.items() if read.is_certain and key not in real]
    assert [key for key in false if not any(key[0] in section for section in stubs)] == []
    return len(truth)


@pytest.mark.parametrize(("level", "arch", "linker", "form", "kind"), BUILDS)
def test_compiled_uses_match_the_relocations(level, arch, linker, form, kind, tmp_path):
    personality = ["-U", "___objc_personality_v0"]
    flags = ["-map", tmp_path / "map", OBJC, CPP, *personality, *["-no_function_starts"] * (kind == "no-starts")]
    options = [*LEVELS[level], "-fno-objc-exceptions", "-Wno-unknown-attributes"]
    image = user(tmp_path, {"user.mm": PROGRAM}, stub_library(tmp_path, **KIT), *flags, arch=arch, linker=linker,
                 form=form, compile_flags=options)  # fmt: skip
    if kind != "plain":
        run_tool(apple("strip"), "-x", tmp_path / "user.dylib", "-o", tmp_path / "stripped")
        image = Image(memoryview((tmp_path / "stripped").read_bytes()))
    uses = kit_uses(image, False)
    assert uses.blockers == []
    names = {slot: entry.name.decode() for entry in uses.imports for slot in entry.slots}
    reads = [read for entry in uses.imports for read in entry.loads + entry.calls]
    link = tmp_path / "user.dylib", tmp_path / "map", [tmp_path / "user.o"]
    assert check_against_relocations(image, reads, names, *link) > 3 * COUNT
    assert [entry.name for entry in uses.imports if entry.may_be_missing] == [b"_maybe"]
    assert {entry.name for entry in uses.imports if entry.is_function} == {b"_f", b"_g", b"_maybe", b"_direct"}
    listed = run_tool("llvm-objdump-19", "--macho", "--indirect-symbols", tmp_path / "user.dylib")
    rows = [row.split() for row in listed.partition("__stubs)")[2].partition("Indirect")[0].splitlines()[2:]]
    stubs = {(stub.address, entry.name.decode()) for entry in uses.imports for stub in entry.stubs}
    assert stubs == {(int(row[0], 16), row[-1]) for row in rows if row[-1] in KIT["symbols"]}


@pytest.mark.wild
@pytest.mark.parametrize("library", libraries.libraries(), ids=str)
def test_real_uses_match_the_relocations(library, tmp_path):
    need(*libraries.TOOLS)
    link = libraries.link_library(library, tmp_path)
    image = Image(memoryview(link.binary.read_bytes()))
    binds = image.fixups[~image.fixups.is_rebase]
    slots = distinct(binds.address[in_sections(binds.address, list(filter(holds_slots, image.sections)))])
    names = {slot: name.decode() for slot, name in zip(slots.tolist(), binds.names_at(slots))}
    found = cpu_of(image).slot_reads(image, *pieces_of(image), slots)
    assert found.unproved_site.tolist() == []
    # A weak definition's own image also reaches it directly.
    defined = {name.decode() for name in image.symbols.names(image.symbols.defined)}
    names = {slot: name for slot, name in names.items() if name not in defined}
    reads = [read for read in found.reads if read.slot in names]
    assert check_against_relocations(image, reads, names, link.binary, link.map, link.inputs) > 20


PAGE, LOAD = "adrp {0}, _v0@GOTPAGE", "Luse: ldr x0, [{0}, _v0@GOTPAGEOFF]"
THUNK = ".section __TEXT,__thunks,regular,pure_instructions; .p2align 2; thunk: cbz x0, 1f; 1:"
FRAME, LEAVE = "sub sp, sp, #32; stp x29, x30, [sp, #16]", "ldp x29, x30, [sp, #16]; add sp, sp, #32; ret"


def page(register: str) -> str:
    return PAGE.format(register)


def load(register: str) -> str:
    return LOAD.format(register)


# Functions are parted by "|".
ARM64_PATHS = {
    "copied": f"{page('x8')}; mov x9, x8; mov x8, #0; cbz x0, 1f; 1: {load('x9')}; ret",
    "spilled": f"{FRAME}; {page('x8')}; str x8, [sp]; mov x8, #0; bl _f; ldr x9, [sp]; {load('x9')}; {LEAVE}",
    "in a vector register": f"{FRAME}; {page('x8')}; fmov d8, x8; mov x8, #0; fmov x9, d8; {load('x9')}; {LEAVE}",
    "past a call that keeps scratch registers": f"{FRAME}; {page('x9')}; blr x8; {load('x9')}; {LEAVE}",
    "past a switch with no bounds": f"{page('x9')}; adr x8, 1f; add x8, x8, x0; br x8; 1: ret; {load('x9')}; ret",
    "at a landing pad": f".cfi_startproc; .cfi_personality 155, ___gxx_personality_v0; .cfi_lsda 16, table; {FRAME};"
    f"{page('x19')}; bl _f; ldr x19, [sp]; {LEAVE}; {load('x19')}; brk #1; .cfi_endproc",
    "outlined load": f"{FRAME}; {page('x8')}; bl _one; {LEAVE} | {load('x8')}; ret",
    "outlined page": f"{FRAME}; bl _one; {load('x8')}; {LEAVE} | {page('x8')}; ret",
    "outlined page and call": f"{FRAME}; bl _one; {load('x19')}; {LEAVE} | {page('x19')}; b _f",
    "outlined twice": f"{FRAME}; bl _one; {load('x8')}; {LEAVE} | mov x1, #1; b _two | {page('x8')}; ret",
    "outlined copy": f"{FRAME}; {page('x8')}; bl _one; {load('x9')}; {LEAVE} | mov x9, x8; ret",
    "outlined spill": f"{FRAME}; bl _one; ldr x9, [sp]; {load('x9')}; {LEAVE} |"
    f"{page('x8')}; str x8, [sp]; mov x8, #0; ret",
    "outlined reload": f"{FRAME}; {page('x8')}; str x8, [sp]; mov x8, #0; bl _one; {LEAVE} |"
    f"ldr x9, [sp]; {load('x9')}; ret",
    "through an island": f"{FRAME}; bl 1f; {load('x8')}; {LEAVE}; 1: b _one | {page('x8')}; ret",
    "through a far island": f"{FRAME}; bl Lisland; {load('x8')}; {LEAVE} | cbz x0, 1f; 1: ret; Lisland: b _two |"
    f"{page('x8')}; ret",
    "past a label": f"{FRAME}; {page('x8')}; str x8, [sp]; mov x8, #0 | cbz x0, 1f; 1: ldr x9, [sp]; {load('x9')}; ret",
    "far": f"{page('x9')}; .rept 500; add x0, x0, #1; .endr; {load('x9')}; ret",
    "through a thunk": f"{page('x9')}; b thunk; Lback: {load('x9')}; ret; {THUNK}"
    "str x9, [sp, #-16]!; mov x9, #0; ldr x9, [sp], #16; b Lback",
    "in a thunk": f"{FRAME}; {page('x9')}; bl thunk; {LEAVE}; {THUNK} {load('x9')}; ret",
}


def assembled(folder: Path, text: str, *flags: str, arch: str = "arm64", **options) -> tuple[Image, dict[str, int]]:
    named = zip(("_start", "_one", "_two"), text.split("|"))
    source = "".join(f".globl {name}; .p2align 2; {name}: {body};" for name, body in named)
    source += ".section __TEXT,__gcc_except_tab; table: .byte 255, 255, 1, 0;"
    # A label with a symbol would start a function, so pointers tell where these are.
    names = re.findall(r"\bL(\w+):", text)
    source += ".data; .p2align 3; _marks:" + "".join(f".quad L{name};" for name in names)
    library = stub_library(folder, **KIT)
    image = user(folder, {"user.s": source.replace(";", "\n")}, library, CPP, *flags, arch=arch, **options)
    at, slots = labels(folder / "user.dylib"), Linked(folder / "user.dylib").rebases
    return image, at | {name: slots[at["_marks"] + 8 * row] for row, name in enumerate(names)}


def loads_of(image: Image) -> list[SlotRead]:
    uses = kit_uses(image)
    assert uses.blockers == []
    return [read for entry in uses.imports for read in entry.loads]


@pytest.mark.parametrize("name", ARM64_PATHS)
def test_a_page_is_followed(name, tmp_path):
    image, at = assembled(tmp_path, ARM64_PATHS[name], linker="lld")
    assert [(read.site, read.is_certain) for read in loads_of(image)] == [(at["use"], False)]


def test_a_load_with_the_same_offset_is_left_where_its_base_is_known(tmp_path):
    spills = f"{FRAME}; {page('x8')}; {load('x8')}; str x8, [sp]; add x9, x1, #8; ldr x0, [x9]; ldr x0, [sp]; {LEAVE}"
    image, at = assembled(tmp_path, f"{spills} | ldr x0, [x1]; ret", "-no_fixup_chains", linker="lld")
    [read] = loads_of(image)
    assert read.slot % 4096 == 0
    assert (read.site, read.is_certain) == (at["use"], True)


def test_data_that_looks_like_a_literal_load_is_left(tmp_path):
    text = f"{page('x8')}; {load('x8')}; ret | .long 1, 2; Lnoise: .long 3, 4"
    image, at = assembled(tmp_path, text, linker="lld")
    [read] = loads_of(image)
    image.write(ints([at["noise"]]), "<u4", ints([0x58000000 | (read.slot - at["noise"]) // 4 << 5]))
    assert loads_of(image) == [read]


X86_64_READS = {
    "movq _v0@GOTPCREL(%rip), %r9": Access.LOAD,
    "cmpq $0, _v0@GOTPCREL(%rip)": Access.LOAD,
    "cmpq %rax, _v0@GOTPCREL(%rip)": Access.LOAD,
    "pushq _v0@GOTPCREL(%rip)": Access.LOAD,
    "addq _v0@GOTPCREL(%rip), %rax": Access.LOAD,
    "cmovneq _v0@GOTPCREL(%rip), %rax": Access.LOAD,
    "btq $62, _v0@GOTPCREL(%rip)": Access.LOAD,
    "movq _v0@GOTPCREL(%rip), %xmm1": Access.LOAD,
    "movhps _v0@GOTPCREL(%rip), %xmm9": Access.LOAD,
    "vpinsrq $1, _v0@GOTPCREL(%rip), %xmm0, %xmm1": Access.LOAD,
    "leaq _v0@GOTPCREL(%rip), %rax": Access.ADDRESS,
    "callq *_v0@GOTPCREL(%rip)": Access.CALL,
    "jmpq *_v0@GOTPCREL(%rip)": Access.JUMP,
}


def test_every_x86_64_instruction_that_reads_a_slot(tmp_path):
    text = "".join(f"Lat{row}: {line}; Lend{row}:;" for row, line in enumerate(X86_64_READS))
    image, at = assembled(tmp_path, text, arch="x86_64")
    [entry] = (uses := kit_uses(image)).imports
    assert uses.blockers == []
    expected = [(at[f"at{row}"], at[f"end{row}"], access) for row, access in enumerate(X86_64_READS.values())]
    assert [(read.site, read.site + read.length, read.access) for read in entry.loads + entry.calls] == expected


def test_x86_64_decoding_resumes_after_data(tmp_path):
    text = "jmp 1f; .byte 6; 1: .rept 40; incq %rax; .endr; cmpq $0, _v0@GOTPCREL(%rip); ret"
    image, at = assembled(tmp_path, text, arch="x86_64")
    assert [(read.site, read.length) for read in loads_of(image)] == [(at["_start"] + 123, 8)]


@pytest.mark.parametrize("arch", build.ARCHITECTURES)
def test_a_function_in_static_data_needs_no_loads(arch, tmp_path):
    source = "long f(long); long (*table[])(long) = {f}; void *get(void) { return f; } long call(void) { return f(1); }"
    image = user(tmp_path, {"user.c": source}, stub_library(tmp_path, **KIT), arch=arch, linker="lld")
    [entry] = (uses := kit_uses(image)).imports
    assert (uses.blockers, entry.loads, entry.pointers) == ([], [], [labels(tmp_path / "user.dylib")["_table"]])
