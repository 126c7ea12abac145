// Notes a function's first call. It changes no flag and no register.
// rcx points to the function's sequence number. passes/instrument/state.py describes the state.

    pushfq
    push    rax
    push    rdx
    lea     rdx, [rip + 0x7fffffff]     // Becomes the state.
    mov     eax, 1
    lock xadd [rdx + 64], eax
    inc     eax
    mov     [rcx], eax
    mfence                              // Either this sees the mapping, or open_trace sees the number.
    mov     rdx, [rdx + 56]
    test    rdx, rdx
    jz      finished
    mov     [rcx + rdx], eax
finished:
    pop     rdx
    pop     rax
    popfq
    ret
