/* A signature whose hash ends in the byte of a return, and which has no symbol of its own. */
#include "cpu.h"
function _plain
    answer  2
    .p2align 3
    .long   0xc105cafe, 0xc3501234
function _checked
    answer  3
function _probe
    lea     _checked(%rip), %rax
    mov     -8(%rax), %rax
    ret
