// The initializer that --run-stage adds. stages-arm64.s describes the list that it reads.

    push    rbp
    mov     rbp, rsp
    push    r12
    push    r13
    push    r14
    push    r15
    movabs  r8, 0x415441445f5f          // "__DATA"
    xor     r9d, r9d
    movabs  r10, 0x7574726174735f5f     // "__startup_run"
    movabs  r11, 0x6e75725f70
    call    find_section
    mov     r12, rax
    lea     r13, [rax + rdx]
next_stage:
    cmp     r12, r13
    jae     finished
    mov     r8, [r12]
    mov     r9, [r12 + 8]
    mov     r10, [r12 + 16]
    mov     r11, [r12 + 24]
    call    find_section
    mov     r14, rax
    lea     r15, [rax + rdx]
next_record:
    cmp     r14, r15
    jae     stage_finished
    mov     rdi, [r12 + 32]
    test    rdi, rdi
    jz      run_task
    mov     eax, [r12 + 44]
    mov     rsi, [r14 + rax]
    test    rsi, rsi
    jz      skip_task
compare:
    mov     al, [rdi]
    cmp     al, [rsi]
    jne     skip_task
    inc     rdi
    inc     rsi
    test    al, al
    jnz     compare
run_task:
    mov     eax, [r12 + 48]
    mov     rax, [r14 + rax]
    test    rax, rax
    jz      skip_task
    call    rax
skip_task:
    mov     eax, [r12 + 40]
    add     r14, rax
    jmp     next_record
stage_finished:
    add     r12, 56
    jmp     next_stage
finished:
    pop     r15
    pop     r14
    pop     r13
    pop     r12
    pop     rbp
    ret

// Takes a segment name in r8:r9 and a section name in r10:r11. Returns the address in rax and the size in rdx.
find_section:
    lea     rax, [rip + 0x7fffffff]     // Becomes the Mach header.
    mov     ecx, [rax + 16]             // ncmds
    lea     rsi, [rax + 32]
next_command:
    cmp     dword ptr [rsi], 0x19       // LC_SEGMENT_64
    jne     command_finished
    cmp     qword ptr [rsi + 40], 0     // fileoff
    jne     sections
    cmp     qword ptr [rsi + 48], 0     // filesize
    je      sections
    sub     rax, [rsi + 24]             // This segment maps the header, so now rax is the slide.
sections:
    mov     edx, [rsi + 64]             // nsects
    lea     rdi, [rsi - 8]
next_section:
    add     rdi, 80
    sub     edx, 1
    jb      command_finished
    cmp     r10, [rdi]
    jne     next_section
    cmp     r11, [rdi + 8]
    jne     next_section
    cmp     r8, [rdi + 16]
    jne     next_section
    cmp     r9, [rdi + 24]
    jne     next_section
    add     rax, [rdi + 32]
    mov     rdx, [rdi + 40]
    ret
command_finished:
    mov     edx, [rsi + 4]
    add     rsi, rdx
    dec     ecx
    jnz     next_command
    xor     eax, eax
    xor     edx, edx
    ret
