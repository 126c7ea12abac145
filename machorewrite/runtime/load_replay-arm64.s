// A deferred +load's task. x2 is its entry: see metadata/deferred.py.
// It first makes any held calls of the same stage that come earlier, so the order of the records does not matter.
// The lock is recursive, as the runtime's is: another thread waits, and a method may run the stage itself.

    hint    #27                         // PACIBSP on arm64e
    stp     x22, x21, [sp, #-48]!
    stp     x20, x19, [sp, #16]
    stp     x29, x30, [sp, #32]
    add     x29, sp, #32
    mov     x19, x2
    adrp    x20, 0                      // Becomes __startup_loads.
    add     x20, x20, #0
    add     x0, x20, #40
    ldr     x16, [x20, #8]              // pthread_mutex_lock
    blr     x16                         // BLRAAZ on arm64e
    ldr     x16, [x20, #24]             // objc_autoreleasePoolPush
    blr     x16
    mov     x22, x0
    add     x21, x20, #104
next:
    ldr     x9, [x21, #24]              // stage
    ldr     x10, [x19, #24]
    cmp     x9, x10
    b.ne    skip
    mov     x9, #1
release:
    ldaxr   x1, [x21]                   // state
    stlxr   w10, x9, [x21]
    cbnz    w10, release
    cmp     x1, #1
    b.ls    skip
    ldp     x0, x16, [x21, #8]          // owner, method
    blr     x16
skip:
    add     x21, x21, #40
    cmp     x21, x19
    b.ls    next
    mov     x0, x22
    ldr     x16, [x20, #32]             // objc_autoreleasePoolPop
    blr     x16
    add     x0, x20, #40
    ldr     x16, [x20, #16]             // pthread_mutex_unlock
    blr     x16
    ldp     x29, x30, [sp, #32]
    ldp     x20, x19, [sp, #16]
    ldp     x22, x21, [sp], #48
    hint    #31                         // AUTIBSP on arm64e
    ret
