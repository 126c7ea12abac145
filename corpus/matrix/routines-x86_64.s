// What people write by hand. There is no .subsections_via_symbols, so the assembler resolves what it can.
.macro routine name, alignment=0
    .globl _\name
    .p2align \alignment
_\name:
.endm

    .text
routine falls_on
    addl $100, %edi
routine fallen_into
    leal 7(%rdi), %eax
    ret

routine skips_padding, 5
    testl %edi, %edi
    jnz 1f
    movl $55, %eax
    ret
1:
routine after_padding, 5
    leal (,%rdi,8), %eax
    ret

routine shares_tail
    testl $1, %edi
    jz Ltail
    addl $20, %edi
    jmp Ltail
routine calls_out
    movl $9, %esi
    jmp _mix
routine owns_tail
    addl $30, %edi
Ltail:
    movl %edi, %eax
    xorl $15, %eax
    ret

routine first_entry
    addl %edi, %edi
    .alt_entry _second_entry
routine second_entry
    leal 2(%rdi), %eax
    ret

routine local_address
    leaq unexported(%rip), %rax
    ret
routine reads_pool
    movl %edi, %edi
    leaq pool(%rip), %rax
    movl (%rax,%rdi,4), %eax
    addl Lpool(%rip), %eax
    // An immediate follows this displacement.
    cmpl $0x12345, Lpool(%rip)
    adcl $0, %eax
    ret
unexported:
    leal 77(%rdi), %eax
    ret
// These read as a CALL, a JMP and a RET.
pool:
    .byte 0xE8, 0x40, 0, 0, 0, 0xE9, 0x80, 0xFF
Lpool:
    .byte 0xFF, 0xFF, 0x90, 0xC3

routine checks
    movl %edi, %eax
    testl %edi, %edi
    jz 1f
    ret
1:  pushq %rax
    call _abort
// This reads as a JMP.
routine constant_in_code
    .byte 0xE9, 0x00, 0xFF, 0xFF, 0xFF
routine after_constant
    movl %edi, %eax
    notl %eax
    ret

// Only the tables below reach these.
    .p2align 2
origin:
Lorigin:
    ret
.irp number, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19
routine listed\number
Llisted\number:
    .cfi_startproc
    movl $(\number), %esi
    jmp _mix
    .cfi_endproc
.endr

routine by_offsets
    movl %edi, %edi
    leaq offsets(%rip), %rcx
    movslq (%rcx,%rdi,4), %rax
    addq %rcx, %rax
    jmp *%rax

routine by_wide_offsets
    movl %edi, %edi
    leaq wide_offsets(%rip), %rax
    addq (%rax,%rdi,8), %rax
    jmp *%rax

routine by_origin
    movl %edi, %edi
    leaq from_origin(%rip), %rax
    movl (%rax,%rdi,4), %eax
    leaq origin(%rip), %rcx
    addq %rcx, %rax
    jmp *%rax

routine by_short_offsets
    movl %edi, %edi
    leaq short_offsets(%rip), %rax
    movzwl (%rax,%rdi,2), %eax
    leaq origin(%rip), %rcx
    addq %rcx, %rax
    jmp *%rax

routine by_slot
    movl %edi, %edi
    leaq slot0(%rip), %rax
    leaq (%rax,%rdi,8), %rax
    jmp *%rax
.irp number, 0, 1, 2
    .p2align 3
slot\number:
    movl $40 + \number, %eax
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
short_offsets:
    .short Lshort18, Lshort19, Lshort18
Lshort18 = Llisted18 - Lorigin
Lshort19 = Llisted19 - Lorigin
