// As load_replay-arm64.s, with the entry in rdx.

    push    rbp
    mov     rbp, rsp
    push    r15
    push    r14
    push    r12
    push    rbx
    mov     r14, rdx
    lea     r15, [rip + 0x7fffffff]     // Becomes __startup_loads.
    lea     rdi, [r15 + 40]
    call    qword ptr [r15 + 8]         // pthread_mutex_lock
    call    qword ptr [r15 + 24]        // objc_autoreleasePoolPush
    mov     r12, rax
    lea     rbx, [r15 + 104]
next:
    mov     rax, [rbx + 24]             // stage
    cmp     rax, [r14 + 24]
    jne     skip
    mov     esi, 1
    xchg    [rbx], rsi                  // state
    cmp     rsi, 1
    jbe     skip
    mov     rdi, [rbx + 8]              // owner
    call    qword ptr [rbx + 16]        // method
skip:
    add     rbx, 40
    cmp     rbx, r14
    jbe     next
    mov     rdi, r12
    call    qword ptr [r15 + 32]        // objc_autoreleasePoolPop
    lea     rdi, [r15 + 40]
    call    qword ptr [r15 + 16]        // pthread_mutex_unlock
    pop     rbx
    pop     r12
    pop     r14
    pop     r15
    pop     rbp
    ret
