// What people write by hand. There is no .subsections_via_symbols, so the assembler resolves what it can.
.macro routine name, alignment=2
    .globl _\name
    .p2align \alignment
_\name:
.endm

    .text
routine falls_on
    add w0, w0, #100
routine fallen_into
    add w0, w0, #7
    ret

routine skips_padding, 5
    cbnz w0, 1f
    mov w0, #55
    ret
1:
routine after_padding, 5
    lsl w0, w0, #3
    ret

routine shares_tail
    tbz w0, #0, Ltail
    add w0, w0, #20
    b Ltail
routine calls_out
    mov w1, #9
    b _mix
routine owns_tail
    add w0, w0, #30
Ltail:
    eor w0, w0, #0xF
    ret

routine first_entry
    add w0, w0, w0
    .alt_entry _second_entry
routine second_entry
    add w0, w0, #2
    ret

routine local_address
    adr x0, unexported
    ret
routine reads_pool
    ldr w1, Lpool
    adr x2, pool
    ldr w2, [x2, w0, uxtw #2]
    add w0, w1, w2
    ret
unexported:
    add w0, w0, #77
    ret
// These read as a BL, a B and an ADRP. An ADRP to this very page would pin all of it, and hide any fault.
pool:
    .long 0x94000010, 0x17FFFFF0
Lpool:
    .long 0x90000041

routine checks
    cbz w0, 1f
    ret
1:  stp x29, x30, [sp, #-16]!
    bl _abort
// This reads as an ADR.
routine constant_in_code
    .long 0x10FFF003
routine after_constant
    mvn w0, w0
    ret

// Only the tables below reach these.
    .p2align 2
origin:
Lorigin:
    ret
.irp number, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21
routine listed\number
Llisted\number:
    .cfi_startproc
    mov w1, #\number
    b _mix
    .cfi_endproc
.endr

routine by_offsets
    adrp x1, offsets@PAGE
    add x1, x1, offsets@PAGEOFF
    ldrsw x2, [x1, w0, uxtw #2]
    add x1, x1, x2
    br x1

routine by_wide_offsets
    adrp x1, wide_offsets@PAGE
    add x1, x1, wide_offsets@PAGEOFF
    ldr x2, [x1, w0, uxtw #3]
    add x1, x1, x2
    br x1

routine by_origin
    adrp x1, from_origin@PAGE
    add x1, x1, from_origin@PAGEOFF
    ldr w2, [x1, w0, uxtw #2]
    adr x1, origin
    add x1, x1, x2
    br x1

routine by_short_offsets
    adrp x1, short_offsets@PAGE
    add x1, x1, short_offsets@PAGEOFF
    ldrh w2, [x1, w0, uxtw #1]
    adr x1, origin
    add x1, x1, x2
    br x1

#ifdef HEADER_OFFSETS
// The x86_64 assembler cannot subtract an undefined symbol, so only this CPU has offsets from the Mach header.
routine by_header
    adrp x1, from_header@PAGE
    add x1, x1, from_header@PAGEOFF
    ldr w2, [x1, w0, uxtw #2]
    adrp x1, __mh_execute_header@GOTPAGE
    ldr x1, [x1, __mh_execute_header@GOTPAGEOFF]
    add x1, x1, x2
    br x1
#endif

routine by_slot
    adr x1, slot0
    add x1, x1, w0, uxtw #3
    br x1
.irp number, 0, 1, 2
slot\number:
    mov w0, #40 + \number
    ret
.endr

    .section __TEXT,__const
    .p2align 3
wide_offsets:
    .quad _listed13 - wide_offsets, _listed14 - wide_offsets, _listed15 - wide_offsets
offsets:
    .long _listed10 - offsets, _listed11 - offsets, _listed12 - offsets

    .section __TEXT,__offsets
    .p2align 2
from_origin:
    .long _listed16 - origin, _listed17 - origin, _listed16 - origin
#ifdef HEADER_OFFSETS
from_header:
    .long _listed20 - __mh_execute_header, _listed21 - __mh_execute_header, _listed20 - __mh_execute_header
#endif
short_offsets:
    .short Lshort18, Lshort19, Lshort18
Lshort18 = Llisted18 - Lorigin
Lshort19 = Llisted19 - Lorigin
