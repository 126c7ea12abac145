// Compiled without frame pointers. On x86_64 these get the immediate and the indirect compact encodings;
// arm64 has no such encodings for a function that calls, so there they go to __eh_frame.
#include "exceptions.h"

NOINLINE long small_frameless(long kind) {
    Guard guard{"small frameless"};
    return thrower(kind) * kind;
}

// The frame is too large for the encoding, so the unwinder reads its size from the function's own code.
NOINLINE long large_frameless(long kind) {
    volatile char buffer[3000];
    buffer[kind] = 1;
    return small_frameless(kind) + buffer[kind];
}
