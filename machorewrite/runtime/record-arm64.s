// Notes a function's first call. It changes no flag, and no register but x30.
// x16 points to the function's sequence number. passes/instrument/state.py describes the state.

    stp     x0, x1, [sp, #-32]!
    str     x2, [sp, #16]
    adrp    x0, 0                       // Becomes the state.
    add     x0, x0, #0
    add     x0, x0, #64
count:
    ldxr    w1, [x0]
    add     w1, w1, #1
    stxr    w2, w1, [x0]
    cbnz    w2, count
    str     w1, [x16]
    dmb     ish                         // Either this sees the mapping, or open_trace sees the number.
    ldur    x2, [x0, #-8]
    cbz     x2, finished
    str     w1, [x16, x2]
finished:
    ldr     x2, [sp, #16]
    ldp     x0, x1, [sp], #32
    ret
