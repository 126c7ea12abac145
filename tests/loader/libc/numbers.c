// Hands doubles and va_lists, which each CPU passes in its own way, to system/numbers.py as plain words.
#include "libc.h"

int format_words(char *buffer, size_t size, const char *format, const uint64_t *words);
uint64_t parse_double(const char *text, char **end);
uint64_t calculate(const char *function, int count, uint64_t first, uint64_t second);

#define BITS(value) __builtin_bit_cast(uint64_t, (double)(value))
#define DOUBLE(bits) __builtin_bit_cast(double, bits)

int vsnprintf(char *buffer, size_t size, const char *format, va_list arguments) {
    uint64_t words[strlen(format) + 1], *word = words;
    for (const char *at = format; (at = strchr(at, '%')); at++) {
        while (strchr("-+ #.0123456789hlztj", *++at)) {}
        if (*at != '%') *word++ = strchr("efg", *at) ? BITS(va_arg(arguments, double)) : va_arg(arguments, uint64_t);
    }
    return format_words(buffer, size, format, words);
}

#define FORMAT(size) \
    va_list arguments; \
    va_start(arguments, format); \
    return vsnprintf(buffer, size, format, arguments)

int snprintf(char *buffer, size_t size, const char *format, ...) { FORMAT(size); }
int sprintf(char *buffer, const char *format, ...) { FORMAT(SIZE_MAX); }

double strtod(const char *text, char **end) { return DOUBLE(parse_double(text, end)); }

#define UNARY(name) double name(double x) { return DOUBLE(calculate(#name, 1, BITS(x), 0)); }
#define BINARY(name) double name(double x, double y) { return DOUBLE(calculate(#name, 2, BITS(x), BITS(y))); }
UNARY(sin) UNARY(cos) UNARY(exp) UNARY(log) UNARY(floor) UNARY(ceil) BINARY(pow) BINARY(fmod)
float floorf(float x) { return floor(x); }
float ceilf(float x) { return ceil(x); }

// Not for subnormal numbers.
double frexp(double x, int *exponent) {
    *exponent = x ? (int)(BITS(x) >> 52 & 0x7FF) - 1022 : 0;
    return DOUBLE(BITS(x) - ((uint64_t)*exponent << 52));
}
