// As lazy_bind-arm64.s, with the record in r11. `bind` returns at once if the symbol is bound, and accepts any stack.

    push    rbp
    mov     rbp, rsp
    call    bind
    pop     rbp
    jmp     qword ptr [r11 + 8]         // value
bind:
    push    rcx
    mov     rcx, [r11]                  // state
    jrcxz   unbound                     // The one test that leaves the flags alone.
    pop     rcx
    ret
unbound:
    pop     rcx
    push    rbp
    mov     rbp, rsp
    push    r15
    push    r14
    push    r13
    push    r12
    push    rbx
    pushfq
    push    rax
    push    rcx
    push    rdx
    push    rsi
    push    rdi
    push    r8
    push    r9
    push    r10
    push    r11
    sub     rsp, 16                     // [rbp - 128] has XSAVE, [rbp - 136] errno
    cld
    mov     eax, 1
    cpuid
    and     ecx, 0x8000000              // OSXSAVE. Only XSAVE keeps the upper halves of vectors.
    mov     [rbp - 128], ecx
    jz      narrow
    mov     eax, 13
    xor     ecx, ecx
    cpuid
    sub     rsp, rcx
    and     rsp, -64
    lea     rdi, [rsp + 512]            // XRSTOR wants a clean header.
    mov     ecx, 8
    xor     eax, eax
    rep stosq
    mov     eax, 0xe7                   // x87, SSE, AVX and AVX-512
    xor     edx, edx
    xsave64 [rsp]
    jmp     saved
narrow:
    sub     rsp, 512
    and     rsp, -64
    fxsave64 [rsp]
saved:
    emms                                // A callee expects an empty x87 stack.
    mov     rbx, r11
    movsxd  r12, dword ptr [rbx + 36]
    add     r12, rbx                    // The library.
    lea     r15, [rip + 0x7fffffff]     // Becomes the table.
    call    qword ptr [r15 + 48]        // __error
    mov     eax, [rax]
    mov     [rbp - 136], eax
    xor     r14d, r14d                  // Calls of dlopen still under way.
    mov     rax, [r12]                  // handle
    test    rax, rax
    jnz     opened
    lock inc dword ptr [r12 + 8]
    movsxd  rdi, dword ptr [r12 + 16]
    add     rdi, r12
    mov     esi, 0x109                  // RTLD_LAZY | RTLD_GLOBAL | RTLD_FIRST
    call    qword ptr [r15 + 24]        // dlopen
    test    rax, rax
    jnz     returned
    test    byte ptr [r12 + 12], 1      // Weak?
    jz      fail
    call    qword ptr [r15 + 40]        // dlerror
    mov     eax, 1
returned:
    dec     r14d
    lock xadd [r12 + 8], r14d
    dec     r14d
    jnz     opened
    mov     [r12], rax
opened:
    mov     rdi, rax
    dec     rax
    jz      found
    movsxd  rsi, dword ptr [rbx + 32]
    lea     rsi, [rbx + rsi + 1]        // Without the underscore.
    call    qword ptr [r15 + 32]        // dlsym
    test    rax, rax
    jnz     found
    test    byte ptr [rbx + 40], 1      // Weak?
    jz      fail
    call    qword ptr [r15 + 40]        // dlerror
    xor     eax, eax
found:
    add     rax, [rbx + 24]             // addend
    mov     [rbx + 8], rax              // value
    test    r14d, r14d
    jnz     done
    mov     [rbx + 16], rax             // call
    mov     qword ptr [rbx], 1          // state
done:
    call    qword ptr [r15 + 48]        // __error
    mov     ecx, [rbp - 136]
    mov     [rax], ecx
    cmp     dword ptr [rbp - 128], 0
    je      restore_narrow
    mov     eax, 0xe7
    xor     edx, edx
    xrstor64 [rsp]
    jmp     restored
restore_narrow:
    fxrstor64 [rsp]
restored:
    lea     rsp, [rbp - 120]
    pop     r11
    pop     r10
    pop     r9
    pop     r8
    pop     rdi
    pop     rsi
    pop     rdx
    pop     rcx
    pop     rax
    popfq
    pop     rbx
    pop     r12
    pop     r13
    pop     r14
    pop     r15
    pop     rbp
    ret
fail:
    call    qword ptr [r15 + 40]        // dlerror
    mov     r8, rax
    movsxd  rcx, dword ptr [rbx + 32]
    add     rcx, rbx
    movsxd  rdx, dword ptr [r12 + 16]
    add     rdx, r12
    lea     rsi, [r15 + 72]             // The message.
    mov     edi, 2
    xor     eax, eax
    call    qword ptr [r15 + 56]        // dprintf
    call    qword ptr [r15 + 64]        // abort
    ud2
