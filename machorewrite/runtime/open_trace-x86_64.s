// The first initializer of an instrumented image: see open_trace-arm64.s.

    push    rbp
    mov     rbp, rsp
    push    rbx
    push    r12
    push    r13
    push    r14
    sub     rsp, 1024                   // The path.
    lea     rbx, [rip + 0x7fffffff]     // Becomes the state.
    lea     r13, [rbx + 80]
next_variable:
    mov     rdi, r13
    call    qword ptr [rbx]             // getenv
    test    rax, rax
    jz      unset
    cmp     byte ptr [rax], 0
    jne     found
unset:
    add     r13, 24
    lea     rax, [rbx + 128]            // The last resort.
    cmp     r13, rax
    jb      next_variable
found:
    mov     r12, rax
    call    qword ptr [rbx + 8]         // getpid
    mov     r13d, eax
    xor     r14d, r14d
next_name:
    mov     rdi, rsp
    mov     esi, 1024
    lea     rdx, [rbx + 136]
    mov     rcx, r12
    mov     r8d, r13d
    mov     r9d, r14d
    xor     eax, eax
    call    qword ptr [rbx + 16]        // snprintf
    cmp     eax, 1024
    jae     finished
    mov     rdi, rsp
    mov     esi, 0xa02                  // O_RDWR | O_CREAT | O_EXCL
    mov     edx, 0x1a4                  // rw-r--r--
    xor     eax, eax
    call    qword ptr [rbx + 24]        // open
    test    eax, eax
    jns     opened
    inc     r14d                        // An earlier process may have had this number.
    cmp     r14d, 16
    jb      next_name
    jmp     finished
opened:
    mov     r12d, eax
    mov     r13, [rbx + 72]
    lea     r14, [rbx + 256]
    mov     edi, r12d
    mov     rsi, r14
    mov     rdx, r13
    call    qword ptr [rbx + 32]        // write, which also claims the disk space
    cmp     rax, r13
    jne     close_file
    xor     edi, edi
    mov     rsi, r13
    mov     edx, 3                      // PROT_READ | PROT_WRITE
    mov     ecx, 1                      // MAP_SHARED
    mov     r8d, r12d
    xor     r9d, r9d
    call    qword ptr [rbx + 40]        // mmap
    cmp     rax, -1
    je      close_file
    mov     rcx, rax
    sub     rcx, r14
    mov     [rbx + 56], rcx
    mfence
    mov     ecx, 36                     // The first sequence number.
copy:
    mov     edx, [r14 + rcx]
    test    edx, edx
    jz      copied
    mov     [rax + rcx], edx
copied:
    add     rcx, 8
    cmp     rcx, r13
    jb      copy
close_file:
    mov     edi, r12d
    call    qword ptr [rbx + 48]        // close
finished:
    add     rsp, 1024
    pop     r14
    pop     r13
    pop     r12
    pop     rbx
    pop     rbp
    ret
