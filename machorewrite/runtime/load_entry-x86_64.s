// As load_entry-arm64.s.

    lea     rdx, [rip + 0x7fffffff]     // Becomes the method's entry in __startup_loads.
