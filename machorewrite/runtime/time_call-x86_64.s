// Calls the function of the entry in r11, and notes when it began and ended: see time_call-arm64.s.

    push    rbp
    mov     rbp, rsp
    sub     rsp, 208
    mov     [rsp], rdi
    mov     [rsp + 8], rsi
    mov     [rsp + 16], rdx
    mov     [rsp + 24], rcx
    mov     [rsp + 32], r8
    mov     [rsp + 40], r9
    mov     [rsp + 48], rax
    mov     [rsp + 56], r11
    movups  [rsp + 80], xmm0
    movups  [rsp + 96], xmm1
    movups  [rsp + 112], xmm2
    movups  [rsp + 128], xmm3
    movups  [rsp + 144], xmm4
    movups  [rsp + 160], xmm5
    movups  [rsp + 176], xmm6
    movups  [rsp + 192], xmm7
    mov     rdi, [r11 + 16]
    call    began
    mov     [rsp + 64], rax
    mov     rdi, [rsp]
    mov     rsi, [rsp + 8]
    mov     rdx, [rsp + 16]
    mov     rcx, [rsp + 24]
    mov     r8, [rsp + 32]
    mov     r9, [rsp + 40]
    mov     rax, [rsp + 48]
    mov     r11, [rsp + 56]
    movups  xmm0, [rsp + 80]
    movups  xmm1, [rsp + 96]
    movups  xmm2, [rsp + 112]
    movups  xmm3, [rsp + 128]
    movups  xmm4, [rsp + 144]
    movups  xmm5, [rsp + 160]
    movups  xmm6, [rsp + 176]
    movups  xmm7, [rsp + 192]
    call    qword ptr [r11]
    mov     [rsp], rax
    mov     [rsp + 8], rdx
    movups  [rsp + 80], xmm0
    movups  [rsp + 96], xmm1
    mov     rdi, [rsp + 64]
    call    ended
    mov     rax, [rsp]
    mov     rdx, [rsp + 8]
    movups  xmm0, [rsp + 80]
    movups  xmm1, [rsp + 96]
    mov     rsp, rbp
    pop     rbp
    ret

began:
    push    rbp
    mov     rbp, rsp
    push    rbx
    push    r12
    push    r13
    push    r14
    mov     r12, rdi
    lea     rbx, [rip + 0x7fffffff]     // Becomes the state.
    call    qword ptr [rbx - 8]         // pthread_self
    mov     r13, rax
waiting:
    xor     eax, eax
    lock cmpxchg [rbx + 64], r13        // 0, then the thread that is making the file, then -1.
    je      make_file
    cmp     rax, -1
    je      opened
    cmp     rax, r13
    je      no_event                    // Making the file led back here.
    pause
    jmp     waiting
make_file:
    call    qword ptr [rbx + 8]         // getpid
    mov     [rbx + 288], eax
    call    open_trace
    mov     qword ptr [rbx + 64], -1
opened:
    mov     r14, [rbx + 56]
    test    r14, r14
    jz      no_event
    lea     r14, [r14 + rbx + 296]      // The file's count of calls, which its events follow.
    mov     eax, 1
    lock xadd [r14], rax
    mov     ecx, [rbx + 292]
    cmp     rax, rcx
    jae     no_event
    shl     rax, 5
    lea     r14, [r14 + rax + 8]
    mov     [r14], r12
    mov     [r14 + 8], r13
    mov     qword ptr [r14 + 24], 0
    mov     edi, 8                      // CLOCK_UPTIME_RAW
    call    qword ptr [rbx - 16]        // clock_gettime_nsec_np
    mov     [r14 + 16], rax
    mov     rax, r14
    jmp     finished
no_event:
    xor     eax, eax
finished:
    pop     r14
    pop     r13
    pop     r12
    pop     rbx
    pop     rbp
    ret

ended:
    test    rdi, rdi
    jz      unrecorded
    push    rbp
    mov     rbp, rsp
    push    rdi
    push    rdi                         // Keeps the stack aligned.
    lea     rax, [rip + 0x7fffffff]     // Becomes the state.
    mov     edi, 8
    call    qword ptr [rax - 16]        // clock_gettime_nsec_np
    pop     rdi
    pop     rdi
    mov     [rdi + 24], rax
    pop     rbp
unrecorded:
    ret
open_trace:
