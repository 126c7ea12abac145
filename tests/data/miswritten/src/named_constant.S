/* The constant reads as an instruction that forms an address. */
#include "cpu.h"
function _give_up
    CALL    _abort
    .globl  _constant
_constant:
#ifdef __arm64__
    .long   0x10040001
#else
    .byte   0x8d, 0x05, 0x00, 0x18, 0x00, 0x00
#endif
function _probe, 0
#ifdef __arm64__
    adrp    x0, _pointer@PAGE
    ldr     x0, [x0, _pointer@PAGEOFF]
    ldr     w0, [x0]
#else
    mov     _pointer(%rip), %rax
    mov     (%rax), %eax
#endif
    ret
.data
.p2align 3
_pointer:
    .quad   _constant
