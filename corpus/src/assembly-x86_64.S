// Every way in which x86_64 code ties one function to another. Each function maps %rdi to %rax.
// There is no .subsections_via_symbols, as in most hand-written files: the linker keeps the section whole.

.macro function name
    .globl \name
\name:
.endm

// The assembler widens a branch that leaves its function, so the short forms are spelled out.
#define JL 0x7C
#define JRCXZ 0xE3
#define JMP 0xEB
.macro rel8 opcode, target
    .set    Ldistance\@, \target - Lnext\@
    .byte   \opcode, Ldistance\@
Lnext\@:
.endm

    .text

// rel8 branches into other functions.
function _cross_conditional
    cmp     $2, %rdi
    rel8    JL, Ladd_hundred
    lea     1(%rdi), %rax
    ret

function _add_hundred
Ladd_hundred:
    lea     100(%rdi), %rax
    ret

function _add_fifty
Ladd_fifty:
    lea     50(%rdi), %rax
    ret

function _cross_zero
    mov     %rdi, %rcx
    rel8    JRCXZ, Ladd_fifty
    mov     %rdi, %rax
    neg     %rax
    ret

// A conditional tail call, far enough to need rel32.
function _cross_bit
    test    $1, %dil
    jz      Ladd_twenty
    mov     %rdi, %rax
    ret

function _fall_through
    add     $3, %rdi
function _fall_target
    lea     (%rdi,%rdi), %rax
    ret

// The final call looks like one that never returns.
function _call_then_fall
    push    %rbp
    call    _triple
function _after_call
    pop     %rbp
    inc     %rax
    ret

// One FDE covers both entries; the escape keeps it out of compact unwind.
function _with_alt_entry
    .cfi_startproc
    .cfi_escape 0x00
    add     $10, %rdi
    .alt_entry _alt_entry
    .globl  _alt_entry
_alt_entry:
    lea     5(%rdi), %rax
    ret
    .cfi_endproc

function _into_interior
    add     $4, %rdi
    rel8    JMP, Linterior

function _has_interior
    xor     %edi, %edi
Linterior:
    lea     (%rdi,%rdi,4), %rax
    ret

function _address_in_other_chunk
    lea     Lwords(%rip), %rax
    mov     (%rax,%rdi,4), %eax
    ret

function _load_from_pool
    movslq  Lminus_seven(%rip), %rax
    add     Lthousand(%rip), %rax
    movq    Lthousand(%rip), %xmm0
    movq    %xmm0, %rcx
    add     %rcx, %rax
    add     %rdi, %rax
    ret

// Data with no data-in-code entry.
    .p2align 3
constant_pool:
Lthousand:
    .quad   1000
Lminus_seven:
    .long   -7
Lwords:
    .long   11, 22, 0x94000010, 0x90000000

// Immediates of 4, 2 and 1 bytes follow the displacement, which counts from the end of the instruction.
    .p2align 4
function _touch_data
    movq    $0x10000, counter(%rip)
    addw    $0x200, counter(%rip)
    addb    $3, counter(%rip)
    imul    $1, counter(%rip), %rax
    add     %rdi, %rax
    ret

function _call_by_address
    lea     _triple(%rip), %rax
    jmp     *%rax

// The linker relaxes this load to an LEA.
function _call_by_split_address
    movq    _quadruple@GOTPCREL(%rip), %rax
    inc     %rdi
    jmp     *%rax

function _call_two_by_address
    lea     _page_mate_one(%rip), %rax
    lea     _page_mate_two(%rip), %rcx
    test    $1, %dil
    cmovnz  %rcx, %rax
    jmp     *%rax

    .p2align 4
function _page_mate_one
    lea     60(%rdi), %rax
    ret

    .p2align 4
function _page_mate_two
    lea     70(%rdi), %rax
    ret

    .p2align 4
function _triple
    lea     (%rdi,%rdi,2), %rax
    ret

    .p2align 4
function _quadruple
    lea     (,%rdi,4), %rax
    ret

.macro cases prefix, base
    .irp index, 0, 1, 2, 3
\prefix\index:
    mov     $(\base + \index), %eax
    ret
    .endr
.endm

.macro dispatch table
    and     $3, %edi
    lea     \table(%rip), %rcx
    movslq  (%rcx,%rdi,4), %rax
    add     %rcx, %rax
    jmp     *%rax
.endm

// The compilers' form: the table follows the body, and data-in-code marks it.
    .p2align 4
function _switch_in_text
    dispatch Lmarked_table
    cases   Lnear, 200
    .p2align 2
    .data_region jt32
Lmarked_table:
    .long   Lnear2 - Lmarked_table, Lnear0 - Lmarked_table, Lnear3 - Lmarked_table, Lnear1 - Lmarked_table
    .end_data_region

// The same with no mark, as some linkers leave it.
    .p2align 4
function _switch_distant_table
    dispatch Lunmarked_table
    cases   Lfar, 300
    .p2align 2
Lunmarked_table:
    .long   Lfar3 - Lunmarked_table, Lfar2 - Lunmarked_table, Lfar1 - Lunmarked_table, Lfar0 - Lunmarked_table

// Entries count from the table, which stays in __const when the code moves.
    .p2align 4
function _switch_table_relative
    dispatch relative_table
    cases   Lrelative, 400

// Bytes that count from a label in the function.
    .p2align 4
function _switch_byte_table
    and     $3, %edi
    lea     byte_table(%rip), %rcx
    movzbl  (%rcx,%rdi), %eax
    lea     Lbyte0(%rip), %rcx
    add     %rcx, %rax
    jmp     *%rax
    cases   Lbyte, 500

    .p2align 4
function _add_twenty
Ladd_twenty:
    lea     20(%rdi), %rax
    ret

    .p2align 4
    .globl  _second_name
_second_name:
function _first_name
    lea     77(%rdi), %rax
    ret

// Adds its own misalignment to the result.
    .p2align 8
function _over_aligned
Lover_aligned:
    lea     Lover_aligned(%rip), %rax
    movzbl  %al, %eax
    add     %rdi, %rax
    ret

    .section __TEXT,__const
    .p2align 2
relative_table:
    .long   Lrelative1 - relative_table, Lrelative3 - relative_table
    .long   Lrelative0 - relative_table, Lrelative2 - relative_table
byte_table:
    .byte   Lbyte1 - Lbyte0, 0, Lbyte3 - Lbyte0, Lbyte2 - Lbyte0

    .data
    .p2align 3
counter:
    .quad   0
