// Takes the place of one function: see time_entry-arm64.s.

    lea     r11, [rip + 0x7fffffff]     // Becomes the entry.
    .byte   0xe9, 0, 0, 0, 0            // Becomes a jump to time_call.
