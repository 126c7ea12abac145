// Calls the function of the entry in x16, and notes when it began and ended. Every register that can hold an argument
// or a result passes through. The frame is a plain one, so that one compact unwind record describes it.
// passes/instrument/state.py describes the state, and inputs/timings.py the trace. open_trace follows this routine.

    hint    #27                         // PACIBSP on arm64e, else NOP.
    stp     x29, x30, [sp, #-16]!
    mov     x29, sp
    sub     sp, sp, #224
    stp     x0, x1, [sp]
    stp     x2, x3, [sp, #16]
    stp     x4, x5, [sp, #32]
    stp     x6, x7, [sp, #48]
    stp     x8, x16, [sp, #64]
    stp     q0, q1, [sp, #96]
    stp     q2, q3, [sp, #128]
    stp     q4, q5, [sp, #160]
    stp     q6, q7, [sp, #192]
    ldr     x0, [x16, #16]
    bl      began
    str     x0, [sp, #80]
    ldp     x0, x1, [sp]
    ldp     x2, x3, [sp, #16]
    ldp     x4, x5, [sp, #32]
    ldp     x6, x7, [sp, #48]
    ldp     x8, x16, [sp, #64]
    ldp     q0, q1, [sp, #96]
    ldp     q2, q3, [sp, #128]
    ldp     q4, q5, [sp, #160]
    ldp     q6, q7, [sp, #192]
    ldr     x16, [x16]
    blr     x16                         // BLRAAZ on arm64e
    stp     x0, x1, [sp]
    stp     q0, q1, [sp, #96]
    stp     q2, q3, [sp, #128]
    ldr     x0, [sp, #80]
    bl      ended
    ldp     x0, x1, [sp]
    ldp     q0, q1, [sp, #96]
    ldp     q2, q3, [sp, #128]
    mov     sp, x29
    ldp     x29, x30, [sp], #16
    hint    #31                         // AUTIBSP on arm64e, else NOP.
    ret

// Takes a function's number. Returns its new event, or 0 if there is no trace or no room in it.
// The first call makes the file: a +load runs before any initializer could.
began:
    stp     x29, x30, [sp, #-48]!
    mov     x29, sp
    stp     x19, x20, [sp, #16]
    stp     x21, x22, [sp, #32]
    mov     x20, x0
    adrp    x19, 0                      // Becomes the state.
    add     x19, x19, #0
    ldur    x16, [x19, #-8]
    blr     x16                         // pthread_self
    mov     x21, x0
    add     x22, x19, #64               // 0, then the thread that is making the file, then -1.
wait:
    ldaxr   x0, [x22]
    cmn     x0, #1
    b.eq    opened
    cmp     x0, x21
    b.eq    no_event                    // Making the file led back here.
    cbnz    x0, wait
    stxr    w0, x21, [x22]
    cbnz    w0, wait
    ldr     x16, [x19, #8]
    blr     x16                         // getpid
    str     w0, [x19, #288]
    bl      open_trace
    movn    x0, #0
    stlr    x0, [x22]
opened:
    ldr     x0, [x19, #56]
    cbz     x0, no_event
    add     x22, x19, x0
    add     x22, x22, #296              // The file's count of calls, which its events follow.
count:
    ldxr    x0, [x22]
    add     x1, x0, #1
    stxr    w2, x1, [x22]
    cbnz    w2, count
    ldr     w1, [x19, #292]
    cmp     x0, x1
    b.hs    no_event
    add     x22, x22, x0, lsl #5
    add     x22, x22, #8
    stp     x20, x21, [x22]             // Before the clock is read, so that a page fault is not the function's.
    str     xzr, [x22, #24]
    movz    w0, #8                      // CLOCK_UPTIME_RAW
    ldur    x16, [x19, #-16]
    blr     x16                         // clock_gettime_nsec_np
    str     x0, [x22, #16]
    mov     x0, x22
    b       finished
no_event:
    movz    x0, #0
finished:
    ldp     x21, x22, [sp, #32]
    ldp     x19, x20, [sp, #16]
    ldp     x29, x30, [sp], #48
    ret

// Takes what `began` returned.
ended:
    cbz     x0, unrecorded
    stp     x29, x30, [sp, #-32]!
    mov     x29, sp
    str     x0, [sp, #16]
    adrp    x1, 0                       // Becomes the state.
    add     x1, x1, #0
    movz    w0, #8
    ldur    x16, [x1, #-16]
    blr     x16                         // clock_gettime_nsec_np
    ldr     x1, [sp, #16]
    str     x0, [x1, #24]
    ldp     x29, x30, [sp], #32
unrecorded:
    ret
open_trace:
