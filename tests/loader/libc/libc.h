// The part of the C library that real libraries call too often for shims in Python. It runs in the emulator.
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

void abort(void);
void *malloc(size_t size);
void *calloc(size_t count, size_t size);
void free(void *block);
void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int value, size_t size);
size_t strlen(const char *text);
char *strchr(const char *text, int wanted);
