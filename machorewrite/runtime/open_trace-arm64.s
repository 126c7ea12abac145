// The first initializer of an instrumented image. It makes the trace file, maps it, and copies in the calls so far.
// On any failure it just returns. passes/instrument/state.py describes the state.

    stp     x29, x30, [sp, #-48]!
    mov     x29, sp
    stp     x19, x20, [sp, #16]
    stp     x21, x22, [sp, #32]
    sub     sp, sp, #1056               // Variadic arguments, then the path.
    adrp    x19, 0                      // Becomes the state.
    add     x19, x19, #0
    add     x21, x19, #80
next_variable:
    mov     x0, x21
    ldr     x16, [x19]
    blr     x16                         // getenv
    cbz     x0, unset
    ldrb    w1, [x0]
    cbnz    w1, found
unset:
    add     x21, x21, #24
    add     x0, x19, #128               // The last resort.
    cmp     x21, x0
    b.lo    next_variable
found:
    mov     x20, x0
    ldr     x16, [x19, #8]
    blr     x16                         // getpid
    mov     w21, w0
    movz    x22, #0
next_name:
    stp     x20, x21, [sp]
    str     x22, [sp, #16]
    add     x0, sp, #32
    movz    x1, #1024
    add     x2, x19, #136
    ldr     x16, [x19, #16]
    blr     x16                         // snprintf
    cmp     w0, #1024
    b.hs    finished
    movz    x1, #0x1a4                  // rw-r--r--
    str     x1, [sp]
    add     x0, sp, #32
    movz    w1, #0xa02                  // O_RDWR | O_CREAT | O_EXCL
    ldr     x16, [x19, #24]
    blr     x16                         // open
    tbz     w0, #31, opened
    add     x22, x22, #1                // An earlier process may have had this number.
    cmp     x22, #16
    b.lo    next_name
    b       finished
opened:
    mov     w20, w0
    ldr     x21, [x19, #72]
    add     x22, x19, #256
    mov     x1, x22
    mov     x2, x21
    ldr     x16, [x19, #32]
    blr     x16                         // write, which also claims the disk space
    cmp     x0, x21
    b.ne    close_file
    movz    x0, #0
    mov     x1, x21
    movz    w2, #3                      // PROT_READ | PROT_WRITE
    movz    w3, #1                      // MAP_SHARED
    mov     w4, w20
    movz    x5, #0
    ldr     x16, [x19, #40]
    blr     x16                         // mmap
    cmn     x0, #1
    b.eq    close_file
    sub     x1, x0, x22
    str     x1, [x19, #56]
    dmb     ish
    movz    x1, #36                     // The first sequence number.
copy:
    ldr     w2, [x22, x1]
    cbz     w2, copied
    str     w2, [x0, x1]
copied:
    add     x1, x1, #8
    cmp     x1, x21
    b.lo    copy
close_file:
    mov     w0, w20
    ldr     x16, [x19, #48]
    blr     x16                         // close
finished:
    mov     sp, x29
    ldp     x21, x22, [sp, #32]
    ldp     x19, x20, [sp, #16]
    ldp     x29, x30, [sp], #48
    ret
