// Stands in for a deferred +load. x0 is the receiver, x1 the selector, and x2 the entry: see metadata/deferred.py.
// It holds the first call to the owning class, unless the stage has run. It has no frame.

    ldr     x9, [x2, #8]                // owner
    cmp     x0, x9
    b.ne    pass
hold:
    ldaxr   x9, [x2]                    // state
    cbnz    x9, pass
    stlxr   w9, x1, [x2]
    cbnz    w9, hold
    ret
pass:
    ldr     x16, [x2, #16]              // method
    br      x16                         // BRAAZ on arm64e
