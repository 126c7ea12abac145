// Every way in which arm64 code ties one function to another. Each function maps x0 to x0.
// There is no .subsections_via_symbols, as in most hand-written files: references to L labels are resolved by
// the assembler and leave no relocation. A label that starts with "l" becomes a function start with no symbol.

.macro function name
    .globl \name
    .p2align 2
\name:
.endm

    .text

// Conditional branches into other functions, forwards and backwards.
function _cross_conditional
    cmp     x0, #2
    b.lt    Ladd_hundred
    add     x0, x0, #1
    ret

function _add_hundred
Ladd_hundred:
    add     x0, x0, #100
    ret

function _cross_zero
    cbz     x0, Ladd_fifty
    neg     x0, x0
    ret

function _add_fifty
Ladd_fifty:
    add     x0, x0, #50
    ret

function _add_twenty
Ladd_twenty:
    add     x0, x0, #20
    ret

function _cross_bit
    tbz     x0, #0, Ladd_twenty
    ret

function _fall_through
    add     x0, x0, #3
function _fall_target
    lsl     x0, x0, #1
    ret

// The final call looks like one that never returns.
function _call_then_fall
    stp     x29, x30, [sp, #-16]!
    bl      _triple
function _after_call
    ldp     x29, x30, [sp], #16
    add     x0, x0, #1
    ret

// One FDE covers both entries; the escape keeps it out of compact unwind.
function _with_alt_entry
    .cfi_startproc
    .cfi_escape 0x00
    add     x0, x0, #10
    .alt_entry _alt_entry
    .globl  _alt_entry
_alt_entry:
    add     x0, x0, #5
    ret
    .cfi_endproc

function _into_interior
    add     x0, x0, #4
    b       Linterior

function _has_interior
    mov     x0, #0
Linterior:
    add     x0, x0, x0, lsl #2
    ret

function _address_in_other_chunk
    adr     x1, Lwords
    ldr     w0, [x1, x0, lsl #2]
    ret

function _load_from_pool
    prfm    pldl1keep, Lthousand
    ldr     x1, Lthousand
    ldrsw   x2, Lminus_seven
    ldr     d0, Lthousand
    fmov    x3, d0
    add     x0, x0, x1
    add     x0, x0, x2
    add     x0, x0, x3
    ret

// Data with no data-in-code entry. Its last two words read as BL and ADRP, and must not be patched.
    .p2align 3
constant_pool:
Lthousand:
    .quad   1000
Lminus_seven:
    .long   -7
Lwords:
    .long   11, 22, 0x94000010, 0x90000000

// The linkers turn these into "adr; nop", "nop; ldr literal" and its SIMD form.
function _touch_data
Lhint0:
    adrp    x1, counter@PAGE
Lhint1:
    add     x1, x1, counter@PAGEOFF
    str     x0, [x1]
Lhint2:
    adrp    x2, counter@PAGE
Lhint3:
    ldr     x2, [x2, counter@PAGEOFF]
Lhint4:
    adrp    x3, bias@PAGE
Lhint5:
    ldr     d0, [x3, bias@PAGEOFF]
    fmov    x3, d0
    add     x0, x2, x3
    ret
    .loh AdrpAdd Lhint0, Lhint1
    .loh AdrpLdr Lhint2, Lhint3
    .loh AdrpLdr Lhint4, Lhint5

function _call_by_address
    adrp    x1, _triple@PAGE
    add     x1, x1, _triple@PAGEOFF
    br      x1

function _call_by_split_address
    adrp    x1, _quadruple@PAGE
    add     x0, x0, #1
    add     x2, x1, _quadruple@PAGEOFF
    br      x2

// One ADRP serves two functions, which therefore must stay on one page.
function _call_two_by_address
    adrp    x1, _page_mate_one@PAGE
    add     x2, x1, _page_mate_one@PAGEOFF
    add     x3, x1, _page_mate_two@PAGEOFF
    tst     x0, #1
    csel    x2, x2, x3, eq
    br      x2

    .p2align 4
function _page_mate_one
    add     x0, x0, #60
    ret

function _page_mate_two
    add     x0, x0, #70
    ret

function _triple
    add     x0, x0, x0, lsl #1
    ret

function _quadruple
    lsl     x0, x0, #2
    ret

.macro cases prefix, base
    .irp index, 0, 1, 2, 3
\prefix\index:
    mov     x0, #(\base + \index)
    ret
    .endr
.endm

// Recent Apple compilers put the table after the function, with entries that count from the user's own ADR.
function _switch_in_text
    .cfi_startproc
    and     x0, x0, #3
    adrp    x9, ltable_in_text@PAGE
    add     x9, x9, ltable_in_text@PAGEOFF
Lnear_anchor:
    adr     x10, Lnear_anchor
    ldrsw   x11, [x9, x0, lsl #2]
    add     x10, x10, x11
    br      x10
    cases   Lnear, 200
    .cfi_endproc
ltable_in_text:
    .long   Lnear2 - Lnear_anchor, Lnear0 - Lnear_anchor, Lnear3 - Lnear_anchor, Lnear1 - Lnear_anchor

// The same, but other functions lie between it and its table.
function _switch_distant_table
    .cfi_startproc
    adrp    x9, ldistant_table@PAGE
    add     x9, x9, ldistant_table@PAGEOFF
    and     x0, x0, #3
Lfar_anchor:
    adr     x10, Lfar_anchor
    ldrsw   x11, [x9, x0, lsl #2]
    add     x10, x10, x11
    br      x10
    cases   Lfar, 300
    .cfi_endproc

// Entries count from the table, which stays in __const when the code moves.
function _switch_table_relative
    and     x0, x0, #3
    adrp    x9, relative_table@PAGE
    add     x9, x9, relative_table@PAGEOFF
    ldrsw   x10, [x9, x0, lsl #2]
    add     x10, x10, x9
    br      x10
    cases   Lrelative, 400

// GCC's form: signed bytes that count instructions from a label.
function _switch_byte_table
    .cfi_startproc
    and     x0, x0, #3
    adrp    x9, byte_table@PAGE
    add     x9, x9, byte_table@PAGEOFF
    ldrb    w10, [x9, x0]
    adr     x11, Lbyte0
    add     x10, x11, w10, sxtb #2
    br      x10
    cases   Lbyte, 500
    .cfi_endproc
ldistant_table:
    .long   Lfar3 - Lfar_anchor, Lfar2 - Lfar_anchor, Lfar1 - Lfar_anchor, Lfar0 - Lfar_anchor

    .globl  _second_name
_second_name:
function _first_name
    add     x0, x0, #77
    ret

// Adds its own misalignment to the result.
    .p2align 8
function _over_aligned
Lover_aligned:
    adr     x1, Lover_aligned
    and     x1, x1, #255
    add     x0, x0, x1
    ret

    .section __TEXT,__const
    .p2align 3
bias:
    .quad   0x10203
relative_table:
    .long   Lrelative1 - relative_table, Lrelative3 - relative_table
    .long   Lrelative0 - relative_table, Lrelative2 - relative_table
byte_table:
    .byte   (Lbyte1 - Lbyte0) / 4, 0, (Lbyte3 - Lbyte0) / 4, (Lbyte2 - Lbyte0) / 4

    .data
    .p2align 3
counter:
    .quad   0
