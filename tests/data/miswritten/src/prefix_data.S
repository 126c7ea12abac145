/* Twelve bytes that describe the function after them. */
#include "cpu.h"
function _plain
    answer  2
    .long   0xa9bf7bfd, 0x12345678, 0xd65f03c0
#ifndef __arm64__
    .byte   0xc3
#endif
function _described, 0
    answer  3
function _probe
#ifdef __arm64__
    adrp    x0, _described@PAGE
    add     x0, x0, _described@PAGEOFF
    ldur    w0, [x0, #-8]
#else
    lea     _described(%rip), %rax
    mov     -8(%rax), %eax
#endif
    ret
