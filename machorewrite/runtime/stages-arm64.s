// The initializer that --run-stage adds. It holds no section's bounds, so later runs can move and extend them.
//
// __DATA,__startup_run lists the stages (format 1), 56 bytes each:
//    0 segment name   16 section name   32 stage name, or null to run every record
//   40 u32 record size   44 u32 offset of a record's stage   48 u32 offset of its function   52 u32 format

    stp     x29, x30, [sp, #-48]!
    mov     x29, sp
    stp     x19, x20, [sp, #16]
    stp     x21, x22, [sp, #32]
    movz    x2, #0x5f5f                 // "__DATA"
    movk    x2, #0x4144, lsl #16
    movk    x2, #0x4154, lsl #32
    movz    x3, #0
    movz    x4, #0x5f5f                 // "__startup_run"
    movk    x4, #0x7473, lsl #16
    movk    x4, #0x7261, lsl #32
    movk    x4, #0x7574, lsl #48
    movz    x5, #0x5f70
    movk    x5, #0x7572, lsl #16
    movk    x5, #0x006e, lsl #32
    bl      find_section
    mov     x19, x0
    add     x20, x0, x1
next_stage:
    cmp     x19, x20
    b.hs    finished
    ldp     x2, x3, [x19]
    ldp     x4, x5, [x19, #16]
    bl      find_section
    mov     x21, x0
    add     x22, x0, x1
next_record:
    cmp     x21, x22
    b.hs    stage_finished
    ldr     x0, [x19, #32]
    cbz     x0, run_task
    ldr     w1, [x19, #44]
    ldr     x1, [x21, x1]
    cbz     x1, skip_task
compare:
    ldrb    w2, [x0], #1
    ldrb    w3, [x1], #1
    cmp     w2, w3
    b.ne    skip_task
    cbnz    w2, compare
run_task:
    ldr     w1, [x19, #48]
    ldr     x16, [x21, x1]
    cbz     x16, skip_task
    blr     x16                         // BLRAAZ on arm64e
skip_task:
    ldr     w1, [x19, #40]
    add     x21, x21, x1
    b       next_record
stage_finished:
    add     x19, x19, #56
    b       next_stage
finished:
    ldp     x21, x22, [sp, #32]
    ldp     x19, x20, [sp, #16]
    ldp     x29, x30, [sp], #48
    ret

// Takes a segment name in x2:x3 and a section name in x4:x5. Returns the address in x0 and the size in x1.
find_section:
    adrp    x9, 0                       // Becomes the Mach header.
    add     x9, x9, #0
    ldr     w10, [x9, #16]              // ncmds
    add     x11, x9, #32
next_command:
    ldr     w12, [x11]
    cmp     w12, #0x19                  // LC_SEGMENT_64
    b.ne    command_finished
    ldp     x12, x13, [x11, #40]        // fileoff, filesize
    cbnz    x12, sections
    cbz     x13, sections
    ldr     x12, [x11, #24]
    sub     x9, x9, x12                 // This segment maps the header, so now x9 is the slide.
sections:
    ldr     w12, [x11, #64]             // nsects
    add     x13, x11, #72
next_section:
    cbz     w12, command_finished
    ldp     x14, x15, [x13]
    ldp     x16, x17, [x13, #16]
    cmp     x14, x4
    ccmp    x15, x5, #0, eq
    ccmp    x16, x2, #0, eq
    ccmp    x17, x3, #0, eq
    b.eq    found
    add     x13, x13, #80
    sub     w12, w12, #1
    b       next_section
command_finished:
    ldr     w12, [x11, #4]
    add     x11, x11, x12
    subs    w10, w10, #1
    b.ne    next_command
    movz    x0, #0
    movz    x1, #0
    ret
found:
    ldp     x0, x1, [x13, #32]
    add     x0, x0, x9
    ret
