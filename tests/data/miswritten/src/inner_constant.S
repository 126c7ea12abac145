/* The constant has no symbol, and reads as a jump to the function before. */
#include "cpu.h"
function _neighbour
    answer  1
function _probe
#ifdef __arm64__
    adr     x1, Lconstant
    ldr     w0, [x1]
    ret
Lconstant:
    .long   0x17fffffb
#else
    lea     Lconstant(%rip), %rcx
    mov     (%rcx), %eax
    ret
Lconstant:
    .byte   0xe9
    .long   _neighbour - . - 4
#endif
