/* Jumps to the entry with this number. */
#include "cpu.h"
function _probe
#ifdef __arm64__
    adrp    x1, _slot0@PAGE
    add     x1, x1, _slot0@PAGEOFF
    add     x1, x1, x0, lsl #3
    br      x1
#else
    lea     _slot0(%rip), %rax
    lea     (%rax,%rdi,8), %rax
    jmp     *%rax
#endif
.irp n, 0, 1, 2, 3
    .p2align 3
_slot\n:
    answer  4\n
.endr
