/* Just enough for one assembly source to serve both CPUs. */
.macro function name, alignment=2
    .globl \name
    .p2align \alignment
\name:
.endm

.macro answer value
#ifdef __arm64__
    mov     w0, #\value
#else
    mov     $\value, %eax
#endif
    ret
.endm

.macro unless_zero target
#ifdef __arm64__
    cbnz    x0, \target
#else
    test    %rdi, %rdi
    jnz     \target
#endif
.endm

#ifdef __arm64__
#define CALL bl
#else
#define CALL call
#endif
.text
