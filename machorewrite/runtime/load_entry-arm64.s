// Starts each deferred method's gate, and its task. A branch to load_gate or load_replay is put after it.

    adrp    x2, 0                       // Becomes the method's entry in __startup_loads.
    add     x2, x2, #0
