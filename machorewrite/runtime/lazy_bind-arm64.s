// Loads a library and binds one symbol. x16 is the symbol's record: see metadata/lazy.py.
// A first call arrives at the start. A hooked load calls `bind`, which keeps every register but x30, and the flags.
// No lock is held. An initializer may come back here, so a result is final only when no dlopen is under way:
// until then other threads must go on asking dyld, which makes them wait.

    stp     x29, x30, [sp, #-16]!
    mov     x29, sp
    bl      bind
    ldp     x29, x30, [sp], #16
    ldr     x16, [x16, #8]              // value
    br      x16
bind:
    stp     x29, x30, [sp, #-16]!
    mov     x29, sp
    sub     sp, sp, #720                // 0 arguments, 24 flags, 32 errno, 40 is final, 48 library, 56 table
    stp     x0, x1, [sp, #64]
    stp     x2, x3, [sp, #80]
    stp     x4, x5, [sp, #96]
    stp     x6, x7, [sp, #112]
    stp     x8, x9, [sp, #128]
    stp     x10, x11, [sp, #144]
    stp     x12, x13, [sp, #160]
    stp     x14, x15, [sp, #176]
    stp     x16, x17, [sp, #192]
    stp     q0, q1, [sp, #208]
    stp     q2, q3, [sp, #240]
    stp     q4, q5, [sp, #272]
    stp     q6, q7, [sp, #304]
    stp     q8, q9, [sp, #336]
    stp     q10, q11, [sp, #368]
    stp     q12, q13, [sp, #400]
    stp     q14, q15, [sp, #432]
    stp     q16, q17, [sp, #464]
    stp     q18, q19, [sp, #496]
    stp     q20, q21, [sp, #528]
    stp     q22, q23, [sp, #560]
    stp     q24, q25, [sp, #592]
    stp     q26, q27, [sp, #624]
    stp     q28, q29, [sp, #656]
    stp     q30, q31, [sp, #688]
    mrs     x9, nzcv
    str     x9, [sp, #24]
    ldrsw   x9, [x16, #36]
    add     x9, x16, x9
    adrp    x10, 0                      // Becomes the table.
    add     x10, x10, #0
    stp     x9, x10, [sp, #48]
    ldr     x16, [x10, #48]             // __error
    blr     x16
    ldr     w9, [x0]
    mov     x10, #1
    stp     x9, x10, [sp, #32]
    ldr     x9, [sp, #48]
    ldar    x0, [x9]                    // handle
    cbnz    x0, opened
    add     x11, x9, #8
enter:
    ldaxr   w12, [x11]
    add     w12, w12, #1
    stlxr   w13, w12, [x11]
    cbnz    w13, enter
    ldrsw   x0, [x9, #16]
    add     x0, x9, x0
    mov     w1, #0x109                  // RTLD_LAZY | RTLD_GLOBAL | RTLD_FIRST
    ldr     x10, [sp, #56]
    ldr     x16, [x10, #24]             // dlopen
    blr     x16
    cbnz    x0, leave
    ldp     x9, x10, [sp, #48]
    ldr     w9, [x9, #12]
    tbz     w9, #0, fail                // Not weak.
    ldr     x16, [x10, #40]             // dlerror, so that the program does not find this error.
    blr     x16
    mov     x0, #1
leave:
    ldr     x9, [sp, #48]
    add     x11, x9, #8
again:
    ldaxr   w12, [x11]
    sub     w12, w12, #1
    stlxr   w13, w12, [x11]
    cbnz    w13, again
    cbz     w12, settled
    str     xzr, [sp, #40]
    b       opened
settled:
    stlr    x0, [x9]
opened:
    subs    x9, x0, #1
    csel    x0, xzr, x0, eq
    b.eq    found
    ldr     x9, [sp, #192]              // The record.
    ldrsw   x1, [x9, #32]
    add     x1, x9, x1
    add     x1, x1, #1                  // Without the underscore.
    ldr     x10, [sp, #56]
    ldr     x16, [x10, #32]             // dlsym
    blr     x16
    cbnz    x0, found
    ldr     x9, [sp, #192]
    ldr     w9, [x9, #40]
    tbz     w9, #0, fail                // Not weak.
    ldr     x10, [sp, #56]
    ldr     x16, [x10, #40]             // dlerror
    blr     x16
    mov     x0, #0
found:
    ldr     x9, [sp, #192]
    ldr     x10, [x9, #24]              // addend
    add     x0, x0, x10
    str     x0, [x9, #8]                // value
    ldr     x10, [sp, #40]
    cbz     x10, done
    add     x11, x9, #16
    stlr    x0, [x11]                   // call
    stlr    x10, [x9]                   // state
done:
    ldr     x10, [sp, #56]
    ldr     x16, [x10, #48]             // __error
    blr     x16
    ldp     x10, x9, [sp, #24]
    str     w9, [x0]
    msr     nzcv, x10
    ldp     x0, x1, [sp, #64]
    ldp     x2, x3, [sp, #80]
    ldp     x4, x5, [sp, #96]
    ldp     x6, x7, [sp, #112]
    ldp     x8, x9, [sp, #128]
    ldp     x10, x11, [sp, #144]
    ldp     x12, x13, [sp, #160]
    ldp     x14, x15, [sp, #176]
    ldp     x16, x17, [sp, #192]
    ldp     q0, q1, [sp, #208]
    ldp     q2, q3, [sp, #240]
    ldp     q4, q5, [sp, #272]
    ldp     q6, q7, [sp, #304]
    ldp     q8, q9, [sp, #336]
    ldp     q10, q11, [sp, #368]
    ldp     q12, q13, [sp, #400]
    ldp     q14, q15, [sp, #432]
    ldp     q16, q17, [sp, #464]
    ldp     q18, q19, [sp, #496]
    ldp     q20, q21, [sp, #528]
    ldp     q22, q23, [sp, #560]
    ldp     q24, q25, [sp, #592]
    ldp     q26, q27, [sp, #624]
    ldp     q28, q29, [sp, #656]
    ldp     q30, q31, [sp, #688]
    mov     sp, x29
    ldp     x29, x30, [sp], #16
    ret
fail:
    ldr     x10, [sp, #56]
    ldr     x16, [x10, #40]             // dlerror
    blr     x16
    str     x0, [sp, #16]
    ldp     x9, x10, [sp, #48]
    ldrsw   x11, [x9, #16]
    add     x11, x9, x11
    ldr     x9, [sp, #192]
    ldrsw   x12, [x9, #32]
    add     x12, x9, x12
    stp     x11, x12, [sp]
    mov     w0, #2
    add     x1, x10, #72                // The message.
    ldr     x16, [x10, #56]             // dprintf
    blr     x16
    ldr     x10, [sp, #56]
    ldr     x16, [x10, #64]             // abort
    blr     x16
    brk     #1
