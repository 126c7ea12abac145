// What the fixups executable and its library share.
#pragma once
#include "system.h"

#define WEAK __attribute__((weak))

extern char library_bytes[512];
extern int library_value;
extern __thread int library_thread_value;
extern int weak_counter;

int library_add(int left, int right);
int library_negate(int value);
int library_optional(void) __attribute__((weak_import));
void library_report(void);

// Each returns the name of the image whose definition won.
const char *weak_in_both(void);
const char *weak_in_library(void);
const char *strong_in_executable(void);
const char *strong_in_library(void);
const char *only_in_executable(void);
