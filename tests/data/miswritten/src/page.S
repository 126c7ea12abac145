/* Each slot finds its closure one page above itself. */
#include "cpu.h"
function _probe
    answer  1
function _closures, 12
.rept 256
#ifdef __arm64__
0:  adr     x9, 0b + 4096
    ldr     x17, [x9]
    ldr     x16, [x9, #8]
    br      x16
#else
0:  mov     0b + 4096(%rip), %r10
    jmp     *0b + 4104(%rip)
#endif
    .p2align 4
.endr
.data
.p2align 3
    .quad   _closures
