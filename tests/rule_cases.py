"""For each rule of the analysis, a few lines of assembly that need it. `_probe` is called with 0 and with 1."""

from dataclasses import dataclass, field

from reordering import filler, fillers


@dataclass(frozen=True)
class Case:
    source: str
    prints: str
    pinned: dict[str, str] = field(default_factory=dict)
    """The code that a reorder gives for each of these functions."""
    together: str = ""
    """Functions that must keep their distances."""
    parted: str = ""
    """Two neighbours that must be free to part."""
    free: str = ""
    """Functions that must not be pinned."""
    unhooked: str = ""
    """Functions that `instrument` must leave as they are."""
    arch: str = "arm64"
    linker: str = "lld"


def compiled(name: str, body: str, directives: str = "") -> str:
    return f"function _{name}; .cfi_startproc; {directives}\n{body}\n.cfi_endproc\n"


def address(register: str, symbol: str) -> str:
    return f"adrp {register}, {symbol}@PAGE; add {register}, {register}, {symbol}@PAGEOFF"


def section(name: str, content: str) -> str:
    return f"\n.section {name}; .p2align 3\n{content}\n.text\n"


def const(content: str) -> str:
    return section("__TEXT,__const", content)


def pointer(to: str) -> str:
    return section("__DATA,__data", f"_pointer: .quad {to}")


GAP, GAP_2 = fillers("c", count=4), fillers("d", count=4)
GAP_SIZE = 56
SEVEN, NINE = compiled("seven", "add x0, x0, #7; ret"), compiled("nine", "mov x0, #9; ret")
# The label is no first part of anything, so it cannot move and leave a branch behind.
LABEL = "function _head; nop; _label: add x0, x0, #7; ret\n"
LOAD_POINTER = "adrp x1, _pointer@PAGE; ldr x1, [x1, _pointer@PAGEOFF]"
READS_POINTED = compiled("probe", f"{LOAD_POINTER}; ldr w0, [x1]; ret")
READS_BEFORE = compiled("probe", f"{LOAD_POINTER}; ldur w0, [x1, #-4]; ret")
CALLS_SEVEN = compiled("probe", "b _seven") + GAP + SEVEN + GAP_2
JUMPS_BY_TABLE = f"{address('x1', '_table')}; ldrsw x2, [x1, x0, lsl #2]; add x2, x2, x1; br x2"
NO_INSTRUCTION = ".long 0xff00ff00"
# As instructions: `adr x0, .+0x100`, `adrp x0, .+0x4000`, and `b .+4`.
LIKE_ADR, LIKE_ADRP, LIKE_BRANCH = 0x10000800, 0x90000020, 0x14000001
FRAME = "stp x29, x30, [sp, #-16]!"
RETURN = "ldp x29, x30, [sp], #16; ret"
PERSONALITY = ".cfi_personality 155, _puts; .cfi_lsda 16, _lsda"
SLOTS = "".join(f"_slot{n}: mov x0, #{5 + n}; ret\n" for n in range(3))


def twice(value: int) -> str:
    return f"{value} {value}"


CASES: dict[str, Case] = {
    "function_signature": Case(
        "function _probe; movq _pointer(%rip), %rax; movl -4(%rax), %eax; ret\n"
        + compiled("before", "ret")
        + ".p2align 4; .long 0xc105cafe, 0xc3123456\n_after: .cfi_startproc; ret; .cfi_endproc"
        + pointer("_after"),
        twice(0xC3123456),
        parted="_before _after",
        arch="x86_64",
    ),
    "type_hash": Case(
        READS_BEFORE + compiled("before", "ret") + f".long {LIKE_ADR}\n" + SEVEN + pointer("_seven"),
        twice(LIKE_ADR),
        parted="_before _seven",
    ),
    "patchable_nops": Case(
        READS_BEFORE + compiled("before", "ret") + "nop; nop\n" + SEVEN + pointer("_seven"),
        twice(0xD503201F),
        parted="_before _seven",
    ),
    "labelled_data": Case(
        READS_BEFORE + compiled("before", "ret") + f"_prefix: {NO_INSTRUCTION}\n{SEVEN}" + pointer("_seven"),
        twice(0xFF00FF00),
        together="_prefix _seven",
        parted="_before _seven",
    ),
    "undecodable": Case(
        CALLS_SEVEN + compiled("odd", f"cbz x0, 1f; {NO_INSTRUCTION}; 1: ret"), "7 8", {"_odd": "data"}
    ),
    "branches_astray": Case(CALLS_SEVEN + compiled("odd", ".long 0x15000000"), "7 8", {"_odd": "data"}),
    "is_read": Case(
        compiled("probe", "adr x1, Linside; ldr w0, [x1]; ret") + GAP + compiled("odd", "nop; Linside: b _probe"),
        twice(0x17FFFFEE),
        {"_odd": "data"},
    ),
    "marked_as_data": Case(
        CALLS_SEVEN + compiled("odd", "nop\n.data_region\nb _seven\n.end_data_region"), "7 8", {"_odd": "data"}
    ),
    "unreached_references": Case(
        compiled("probe", f"{LOAD_POINTER}; ldr w0, [x1, #4]; ret")
        + GAP
        + compiled("odd", f"b 1f; .long {LIKE_ADRP}; 1: ret")
        + pointer("_odd"),
        twice(LIKE_ADRP),
        {"_odd": "data"},
    ),
    "unproved_and_unusual": Case(
        READS_POINTED + GAP + f"_odd: .long {LIKE_ADR}; ret\n" + pointer("_odd"), twice(LIKE_ADR), {"_odd": "data"}
    ),
    "unproved_and_unfinished": Case(
        READS_POINTED + GAP + f"function _fail; bl _abort; _odd: .long {LIKE_ADRP}\n" + pointer("_odd"),
        twice(LIKE_ADRP),
        {"_odd": "data"},
    ),
    "unproved_lone_branch": Case(
        READS_POINTED
        + GAP
        + f"_odd: .long {LIKE_BRANCH + GAP_SIZE // 2}\n"
        + GAP_2
        + GAP.replace("_c", "_e")
        + SEVEN
        + pointer("_odd"),
        twice(LIKE_BRANCH + GAP_SIZE // 2),
        {"_odd": "data"},
    ),
    "shared_jump_table": Case(
        compiled(
            "probe",
            f"{address('x1', '_odd')}; 0: adr x2, 0b; ldrsw x3, [x1, x0, lsl #2]; add x2, x2, x3; br x2\n"
            "1: mov x0, #7; ret; 2: mov x0, #8; ret",
        )
        + "_odd: .long 1b - 0b, 2b - 0b"
        + pointer("_odd"),
        "7 8",
        {"_odd": "data"},
    ),
    "trampolines": Case(
        CALLS_SEVEN
        + "".join(compiled(f"slot{n}", "ldr x16, . + 0x4000; br x16") for n in range(8))
        + compiled("caller", "".join(f"bl _slot{n}; " for n in range(8)) + "ret"),
        "7 8",
        {"_slot0": "data", "_slot7": "data"},
        unhooked="_slot0 _slot7",
    ),
    "fixed_section": Case(
        CALLS_SEVEN + section("__TEXT,__lcxx_override,regular,pure_instructions", NINE + compiled("other", "ret")),
        "7 8",
        {"_nine": "section"},
    ),
    "runtime_blob": Case(
        CALLS_SEVEN
        + "_v8_Default_embedded_blob_code_:\n"
        + NINE
        + const("_v8_Default_embedded_blob_code_size_: .long 8"),
        "7 8",
        {"_nine": "runtime"},
    ),
    "unproved_page": Case(
        compiled("probe", "adrp x1, _seven@PAGE; fmov d0, x1; fmov x2, d0; add x2, x2, _seven@PAGEOFF; br x2") + SEVEN,
        "7 8",
        {"_seven": "page"},
    ),
    "shared_adrp": Case(
        compiled(
            "probe",
            "stp x19, x30, [sp, #-16]!; adrp x19, _label@PAGE; bl _nine; add x1, x19, _label@PAGEOFF\n"
            "ldp x19, x30, [sp], #16; br x1",
        )
        + NINE
        + LABEL,
        "16 16",
        {"_label": "shared-adrp"},
    ),
    "doubtful": Case(
        compiled("probe", f"b 1f; {NO_INSTRUCTION}; 1: b _seven") + GAP + SEVEN, "7 8", {"_probe": "data"}
    ),
    "beside_data": Case(
        compiled("probe", "adr x1, Lfirst; ldr w0, [x1, #12]; ret")
        + GAP
        + f"_first: Lfirst: {NO_INSTRUCTION}; _second: ret; _third: ret; _fourth: ret\n",
        twice(0xD65F03C0),
        {"_c3": "beside-data", "_fourth": "beside-data"},
    ),
    "reached_from_doubtful": Case(
        compiled("probe", f"b 1f; {NO_INSTRUCTION}; 1: b _label") + GAP + LABEL, "7 8", {"_label": "from-data"}
    ),
    "landing_pad_base": Case(
        CALLS_SEVEN
        + compiled("odd", "ret", PERSONALITY)
        + section("__TEXT,__gcc_except_tab", "_lsda: .byte 0x1b; .long _nine - .; .byte 0xff, 1, 0")
        + GAP.replace("_c", "_e")
        + NINE,
        "7 8",
        {"_odd": "exceptions", "_nine": "exceptions"},
    ),
    "stray_pointer": Case(
        compiled("probe", f"{LOAD_POINTER}; {address('x2', '_numbers')}; sub x0, x2, x1; ret")
        + GAP
        + filler("large", 4096)
        + const("_numbers: .long 1")
        + pointer("_numbers - 2000"),
        "2000 2000",
        {"_large": "pointer"},
    ),
    "relative_pointer": Case(
        compiled("probe", f"{address('x1', '_table')}; add x1, x1, #4; ldrsw x2, [x1]; add x2, x2, x1; br x2")
        + LABEL
        + const("_table: .long 0x7fffffff, _label - ."),
        "7 8",
        {"_label": "relative"},
    ),
    "relative_pointer_in_code": Case(
        compiled("probe", "adr x1, Ldata; add x1, x1, #4; ldrsw x2, [x1]; add x2, x2, x1; br x2")
        + GAP
        + LABEL
        + GAP_2
        + "_data: Ldata: .long 0x7fffffff, _label - .\n",
        "7 8",
        {"_label": "relative"},
    ),
    "offset_table": Case(
        compiled("probe", JUMPS_BY_TABLE)
        + GAP
        + compiled("odd", "nop; Lone: add x0, x0, #1; Ltwo: add x0, x0, #2; ret")
        + const("_table: .long Lone - _table, Ltwo - _table"),
        "3 3",
        {"_odd": "table"},
    ),
    "backward_table": Case(
        compiled("odd", "nop; add x0, x0, #1; add x0, x0, #2; ret")
        + GAP
        + "function _probe; adr x1, Ltable; ldrh w2, [x1, x0, lsl #1]; sub x1, x1, w2, uxtw; br x1\n"
        + f"Ltable: .hword {GAP_SIZE + 28}, {GAP_SIZE + 24}\n",
        "3 3",
        {"_odd": "table"},
    ),
    "biased_table": Case(
        compiled("probe", "add x0, x0, #1; " + JUMPS_BY_TABLE)
        + GAP
        + LABEL
        + NINE
        + const("_table: .long 0x7fffffff, _label - _table, _nine - _table"),
        "8 9",
        {"_label": "table"},
    ),
    "probe": Case(
        CALLS_SEVEN + compiled("odd", "nop; Lsite: ret") + section("__TEXT,__dof_x", "_dof: .long 1, Lsite - _dof"),
        "7 8",
        {"_odd": "probe"},
    ),
    "code_in_data": Case(
        compiled("probe", f"{LOAD_POINTER}; br x1")
        + GAP
        + LABEL
        + section("__TEXT,__mine", "_hidden: b _label")
        + pointer("_hidden"),
        "7 8",
        {"_label": "from-data"},
        linker="ld64",
    ),
    "offset_in_custom_section": Case(
        compiled("probe", f"{address('x1', '_record')}; ldr x2, [x1, #8]!; add x2, x2, x1; br x2")
        + GAP
        + compiled("odd", "nop; Lsite: add x0, x0, #7; ret")
        + section("__TEXT,__mine", "_record: .quad 0x7fffffff; _field: .quad Lsite - _field"),
        "7 8",
        {"_odd": "offset"},
    ),
    "offsets_from_header": Case(
        compiled(
            "probe",
            f"{address('x1', '_table')}; ldr w2, [x1, x0, lsl #2]; {address('x3', '__mh_execute_header')}\n"
            "add x2, x2, x3; br x2",
        )
        + LABEL
        + NINE
        + const("_table: .long _label - __mh_execute_header, _nine - __mh_execute_header"),
        "7 9",
        {"_label": "offset"},
    ),
    "offsets_from_function": Case(
        compiled(
            "probe",
            f"{address('x1', '_table')}; ldrh w2, [x1, x0, lsl #1]; {address('x3', '_c0')}\n"
            f"add x2, x3, x2; {FRAME}; blr x2; {RETURN}",
        )
        + GAP
        + SEVEN
        + GAP_2
        + NINE
        + const(f"_table: .hword {GAP_SIZE}, {2 * GAP_SIZE + 8}"),
        "7 9",
        {"_c0": "offset", "_seven": "offset", "_nine": "offset"},
    ),
    "unwind_record": Case(
        CALLS_SEVEN + compiled("whole", "ret; .alt_entry _part; _part: ret", ".cfi_escape 0") + pointer("_part"),
        "7 8",
        together="_whole _part",
    ),
    "inner_or_short_branch": Case(
        compiled("probe", "cbz x0, Lseven; ret") + GAP + "function _seven; Lseven: add x0, x0, #7; ret\n",
        "7 1",
        together="_probe _seven",
    ),
    "own_jump_table": Case(
        compiled(
            "probe",
            f"{address('x1', '_table')}; 0: adr x2, 0b; ldrsw x3, [x1, x0, lsl #2]; add x2, x2, x3; br x2\n"
            "1: mov x0, #7; ret; 2: mov x0, #8; ret",
        )
        + "_table: .long 1b - 0b, 2b - 0b\n",
        "7 8",
        together="_probe _table",
    ),
    "cases_under_labels": Case(
        f"function _probe; {address('x1', '_table')}\n"
        "adr x2, Lfirst; ldrb w3, [x1, x0]; add x2, x2, x3, lsl #2; br x2\n"
        "Lfirst: mov x0, #7; ret; function _other; ret; function _case; mov x0, #8; ret\n"
        + const("_table: .byte 0, 3")
        + pointer("_other, _case"),
        "7 8",
        together="_probe _case",
    ),
    "landing_pads_under_labels": Case(
        CALLS_SEVEN
        + compiled("odd", "ret", PERSONALITY)
        + "function _first; ret; function _pad; ret"
        + section("__TEXT,__gcc_except_tab", "_lsda: .byte 0xff, 0xff, 1, 4, 0, 4, 8, 0"),
        "7 8",
        together="_odd _pad",
    ),
    "fall_through": Case(compiled("probe", "add x0, x0, #1") + SEVEN, "8 9", together="_probe _seven"),
    "entered_padding": Case(
        compiled("probe", "testl %edi, %edi; jne 1f; xorl %eax, %eax; ret; 1: nop; nop")
        + compiled("seven", "leaq 7(%rdi), %rax; ret"),
        "0 8",
        together="_probe _seven",
        arch="x86_64",
    ),
    "returning_call": Case(
        compiled("probe", f"{FRAME}; bl _nine") + compiled("rest", RETURN) + GAP + NINE, "9 9", together="_probe _rest"
    ),
    "unreached_tail": Case(
        READS_BEFORE + compiled("before", "ret; ret") + SEVEN + pointer("_seven"),
        twice(0xD65F03C0),
        together="_before _seven",
    ),
    "unreached_piece": Case(
        READS_BEFORE + GAP + "_prefix: ret\n" + SEVEN + pointer("_seven"), twice(0xD65F03C0), together="_prefix _seven"
    ),
    "unproved_branch": Case(
        READS_POINTED + GAP + f"_odd: .long {LIKE_BRANCH}\n" + SEVEN + pointer("_odd"),
        twice(LIKE_BRANCH),
        together="_odd _seven",
        unhooked="_odd",
    ),
    "table_of_jumps": Case(
        compiled("probe", f"{address('x2', '_one')}; {LOAD_POINTER}; subs x0, x1, x2; ror x0, x0, #2; ret")
        + "".join(compiled(name, "b _seven") for name in ("one", "two", "three"))
        + GAP
        + SEVEN
        + pointer("_three, _two"),
        "2 2",
        together="_one _two _three",
        unhooked="_one _two _three",
    ),
    "unreferenced_entries": Case(
        compiled("probe", f"{LOAD_POINTER}; add x1, x1, x0, lsl #4; {FRAME}; blr x1; {RETURN}")
        + GAP
        + SLOTS
        + pointer("_slot0"),
        "5 7",
        together="_slot0 _slot1 _slot2",
        unhooked="_slot0",
    ),
    "summed_entries": Case(
        compiled("probe", f"{address('x1', '_slot0')}; add x1, x1, x0, lsl #4; {FRAME}; blr x1; {RETURN}")
        + GAP
        + "".join(compiled(f"slot{n}", f"mov x0, #{5 + n}; ret") for n in range(3)),
        "5 7",
        together="_slot0 _slot1 _slot2",
        unhooked="_slot0 _slot2",
    ),
    "copied_page": Case(
        CALLS_SEVEN
        + ".p2align 14; _shared: ldr x16, [x17]; br x16; _more: ret; _also: ret\n"
        + "_slots: .rept 4; adr x17, . + 0x4000; b _shared; .endr"
        + pointer("_shared, _more, _also"),
        "7 8",
        together="_shared _slots",
        unhooked="_shared",
    ),
    "computed_jump": Case(
        f"function _probe; adr x1, Lbase; mov x2, #{320 + GAP_SIZE}; add x1, x2, x1; br x1\n"
        + GAP
        + "_base: Lbase: .fill 80, 4, 0xd65f03c0\n"
        + GAP_2
        + "_hidden: .fill 20, 4, 0x91000400; ret\n",
        "20 21",
        {"_hidden": "computed"},
    ),
    "section_bounds": Case(
        compiled("probe", f"{LOAD_POINTER}; {address('x2', '_seven')}; cmp x2, x1; cset x0, ne; ret")
        + section("__TEXT,__own,regular,pure_instructions", SEVEN + GAP)
        + pointer("section$start$__TEXT$__own, section$end$__TEXT$__own"),
        "0 0",
        {"_seven": "bounds"},
    ),
    "section_edge": Case(
        compiled("probe", "b _last")
        + section("__TEXT,__one,regular,pure_instructions", GAP + compiled("last", "nop; add x0, x0, #1"))
        + section("__TEXT,__two,regular,pure_instructions", SEVEN + GAP_2),
        "8 9",
        {"_last": "reach", "_seven": "reach"},
    ),
    "split_address": Case(
        compiled("probe", f"{address('x1', '_table')}; ldrsw x2, [x1]; add x2, x2, x1; add x2, x2, x0, lsl #3; br x2")
        + GAP
        + "_slots: mov x0, #5; ret; mov x0, #6; ret; nop\n"
        + GAP_2
        + const("_table: .long _slots - ."),
        "5 6",
        {"_slots": "relative"},
    ),
}

# More of the same kinds, each of which one part of a rule is there for.
VARIANTS: dict[str, Case] = {
    "constant-under-an-unwind-record": Case(
        READS_POINTED
        + GAP
        + compiled("fail", f"{FRAME}; bl _abort; .alt_entry _odd; _odd: .long {LIKE_ADRP}")
        + pointer("_odd"),
        twice(LIKE_ADRP),
        {"_odd": "data"},
    ),
    "unlabelled-constant-after-a-call": Case(
        compiled("probe", f"{LOAD_POINTER}; ldr w0, [x1, #4]; ret")
        + f"function _fail; bl _abort; .long {LIKE_BRANCH}\n"
        + SEVEN
        + pointer("_fail"),
        twice(LIKE_BRANCH),
        {"_fail": "data"},
    ),
    "pointed-constant-after-an-unknown-call": Case(
        READS_POINTED + compiled("fail", f"blr x0; Lodd: .long {LIKE_BRANCH}") + SEVEN + pointer("Lodd"),
        twice(LIKE_BRANCH),
        {"_fail": "data"},
    ),
    "hash-that-looks-like-a-branch": Case(
        "_hash: cbz w0, Linside\n" + CALLS_SEVEN + compiled("odd", "nop; Linside: ret"),
        "7 8",
        {"_hash": "data"},
        parted="_c1 _d1",
    ),
    "traps-with-operands": Case(
        compiled(
            "probe",
            "jmp 1f; " + "ud1 2(%eax), %eax; ud1 (%eax), %eax; ud1 0x1e8(%eax), %eax; " * 60 + "\n"
            "1: movq _pointer(%rip), %rax; movzbl 4(%rax), %eax; ret",
        )
        + compiled("odd", "ud1 7(%eax), %eax; .p2align 3")
        + compiled("after", "ret")
        + pointer("_odd"),
        "7 7",
        free="_probe _odd",
        parted="_odd _after",
        arch="x86_64",
    ),
    "case-in-padding": Case(
        f"function _probe; {address('x1', '_table')}; adr x2, 1f; ldrb w3, [x1, x0]; add x2, x2, x3, lsl #2; br x2\n"
        "1: mov x0, #3; ret; nop\n" + SEVEN + compiled("caller", "bl _seven; ret") + const("_table: .byte 0, 2"),
        "3 8",
        together="_probe _seven",
    ),
    "case-that-is-a-function": Case(
        f"function _probe; {address('x1', '_table')}; adr x2, 1f; ldrh w3, [x1, x0, lsl #1]; add x2, x2, x3, lsl #2\n"
        "br x2; 1: mov x0, #3; ret\n" + GAP + SEVEN + const(f"_table: .hword 0, {2 + GAP_SIZE // 4}"),
        "3 8",
        together="_probe _seven",
    ),
    "table-that-cannot-be-found": Case(
        f"function _probe; {LOAD_POINTER}; adr x2, 1f; ldrb w3, [x1, x0]; add x2, x2, x3, lsl #2; br x2\n"
        "1: mov x0, #3; ret; function _case; mov x0, #8; ret\n"
        + const("_table: .byte 0, 2")
        + pointer("_table, _case"),
        "3 8",
        together="_probe _case",
    ),
    "pointer-into-padding": Case(
        compiled("probe", f"{LOAD_POINTER}; br x1") + compiled("odd", "ret; Lpad: nop") + SEVEN + pointer("Lpad"),
        "7 8",
        together="_odd _seven",
    ),
    "labels-of-a-computed-goto-move": Case(
        compiled("probe", f"{address('x1', '_pointer')}; ldr x1, [x1, x0, lsl #3]; br x1; L0: b _seven; L1: b _nine")
        + SEVEN
        + NINE
        + pointer("L0, L1"),
        "7 9",
        free="_probe",
    ),
    "pointers-to-cases-of-another-function": Case(
        CALLS_SEVEN + compiled("odd", "br x1; L0: ret; L1: ret") + pointer("L0, L1"), "7 8", {"_odd": "pointer"}
    ),
    "thunks-with-no-check-move-apart": Case(
        compiled("probe", f"{address('x1', '_one')}; br x1")
        + compiled("one", "b _seven")
        + compiled("two", "b _seven")
        + SEVEN,
        "7 8",
        parted="_one _two",
    ),
    "wide-table": Case(
        compiled("probe", f"{address('x1', '_table')}; ldr x2, [x1, x0, lsl #3]; add x2, x2, x1; br x2")
        + compiled("odd", "nop; Lone: mov x0, #3; ret")
        + GAP
        + compiled("other", "nop; Ltwo: mov x0, #4; ret")
        + const("_table: .quad Lone - _table, Ltwo - _table"),
        "3 4",
        {"_other": "table"},
    ),
    **{
        f"custom-{name}": Case(
            CALLS_SEVEN + LABEL + section("__DATA,__mine", f"_first: .quad 0x7fffffff; {entry}"),
            "7 8",
            {"_label": "offset"},
        )
        for name, entry in {
            "from-the-section": ".long _label - _first",
            "from-the-header": ".long _label - __mh_execute_header",
            "backwards": "_field: .long _field - _label",
            "packed": ".byte 1; .long _label - _first",
        }.items()
    },
}
