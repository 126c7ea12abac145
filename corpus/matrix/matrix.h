// What the matrix's sources share. They print no address, so that the output survives any reordering.
#pragma once
#include "system.h"

// A flag set may define this to put some functions into a section of their own.
#ifdef SECTION
#define PLACED NOINLINE __attribute__((section(SECTION)))
#else
#define PLACED NOINLINE
#endif

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)

#ifdef __cplusplus
extern "C" {
#endif

typedef unsigned (*Step)(unsigned);

// Zero, but the optimizer cannot know.
extern volatile unsigned unknown;

__attribute__((noreturn)) void abort(void), exit(int), give_up(const char *why, unsigned value);
unsigned mix(unsigned hash, unsigned value);
void run_switches(void), run_pointers(void), run_classes(void), run_messages(void);

#ifdef __cplusplus
}
#endif
