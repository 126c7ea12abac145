// The few declarations that the programs need, so that they build without an SDK.
#pragma once

#define NOINLINE __attribute__((noinline))

#ifdef __cplusplus
extern "C" {
#endif

struct mach_header_64;
extern const struct mach_header_64 _mh_execute_header;

int printf(const char *format, ...);
int puts(const char *text);
int strcmp(const char *left, const char *right);
unsigned char *getsectiondata(const struct mach_header_64 *header, const char *segment, const char *section,
                              unsigned long *size);

#ifdef __cplusplus
}
#endif
