// As load_gate-arm64.s, with the receiver in rdi, the selector in rsi, and the entry in rdx.

    cmp     rdi, [rdx + 8]              // owner
    jne     pass
    xor     eax, eax
    lock cmpxchg [rdx], rsi             // state
    jne     pass
    ret
pass:
    jmp     qword ptr [rdx + 16]        // method
