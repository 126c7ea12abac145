#pragma once
#include "system.h"

struct Guard {
    const char *name;
    ~Guard() { printf("unwound %s\n", name); }
};

long thrower(long kind);
long small_frameless(long kind);
long large_frameless(long kind);
