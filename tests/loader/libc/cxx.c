// What libraries need of libc++, apart from the exceptions in system/libcxx.py.
#include "libc.h"

// Libraries look these up among weak definitions.
#define WEAK __attribute__((weak))
WEAK void *_ZTISt12length_error[3], *_ZTISt9bad_alloc[2];
WEAK void *_Znwm(size_t size) { return malloc(size); }
WEAK void *_ZnwmRKSt9nothrow_t(size_t size) { return malloc(size); }
WEAK void _ZdlPv(void *block) { free(block); }

int __cxa_guard_acquire(char *guard) { return !*guard; }
void __cxa_guard_release(char *guard) { *guard = 1; }

// std::system_error keeps its code, but has no message.
struct system_error { void *vtable, *message; int value; void *category; };
WEAK void *_ZTINSt3__112system_errorE[3], *_ZTINSt3__114error_categoryE[2];

struct system_error *_ZNSt3__112system_errorC2ENS_10error_codeE(struct system_error *self, int value, void *category) {
    self->value = value;
    self->category = category;
    return self;
}

void *_ZNSt3__112system_errorD2Ev(void *self) { return self; }
void *_ZNSt3__114error_categoryD2Ev(void *self) { return self; }
