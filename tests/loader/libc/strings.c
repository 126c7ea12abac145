#include "libc.h"

size_t strlen(const char *text) {
    size_t size = 0;
    while (text[size]) size++;
    return size;
}

int strncmp(const char *left, const char *right, size_t size) {
    for (; size--; left++, right++)
        if (*left != *right || !*left) return (uint8_t)*left - (uint8_t)*right;
    return 0;
}

char *strchr(const char *text, int wanted) {
    for (; *text != (char)wanted; text++)
        if (!*text) return NULL;
    return (char *)text;
}

char *strrchr(const char *text, int wanted) {
    for (size_t size = strlen(text) + 1; size--;)
        if (text[size] == (char)wanted) return (char *)text + size;
    return NULL;
}

char *strstr(const char *text, const char *wanted) {
    for (size_t size = strlen(wanted); strncmp(text, wanted, size); text++)
        if (!*text) return NULL;
    return (char *)text;
}

static size_t span(const char *text, const char *set, int inside) {
    size_t size = 0;
    while (text[size] && (strchr(set, text[size]) != NULL) == inside) size++;
    return size;
}

size_t strspn(const char *text, const char *set) { return span(text, set, 1); }
size_t strcspn(const char *text, const char *set) { return span(text, set, 0); }

char *strpbrk(const char *text, const char *set) {
    text += strcspn(text, set);
    return *text ? (char *)text : NULL;
}

char *strncpy(char *to, const char *from, size_t size) {
    for (size_t index = 0; index < size; index++) to[index] = *from ? *from++ : 0;
    return to;
}

int strcmp(const char *left, const char *right) { return strncmp(left, right, SIZE_MAX); }
int strcoll(const char *left, const char *right) { return strcmp(left, right); }
char *strcpy(char *to, const char *from) { return memcpy(to, from, strlen(from) + 1); }
char *strcat(char *to, const char *from) { return strcpy(to + strlen(to), from), to; }
char *strdup(const char *text) { return strcpy(malloc(strlen(text) + 1), text); }
char *__strcpy_chk(char *to, const char *from) { return strcpy(to, from); }
char *__strcat_chk(char *to, const char *from) { return strcat(to, from); }
char *__strncpy_chk(char *to, const char *from, size_t size) { return strncpy(to, from, size); }
int __tolower(int letter) { return letter >= 'A' && letter <= 'Z' ? letter + 32 : letter; }
int __toupper(int letter) { return letter >= 'a' && letter <= 'z' ? letter - 32 : letter; }

long strtol(const char *text, const char **end, int base) {
    static const char digits[] = "0123456789abcdef";
    const char *at = text + strspn(text, " \t\n"), *digit;
    long sign = *at == '-' ? -1 : 1, value = 0;
    at += *at == '-' || *at == '+';
    if ((!base || base == 16) && at[0] == '0' && __tolower(at[1]) == 'x') at += 2, base = 16;
    if (!base) base = *at == '0' ? 8 : 10;
    for (; (digit = strchr(digits, __tolower(*at))) && digit - digits < base; text = ++at)
        value = value * base + (digit - digits);
    if (end) *end = text;
    return sign * value;
}

unsigned long strtoul(const char *text, const char **end, int base) { return strtol(text, end, base); }

// Darwin's <ctype.h> reads this table inline.
enum { ALPHA = 0x100, CONTROL = 0x200, DIGIT = 0x400, GRAPH = 0x800, LOWER = 0x1000, PUNCTUATION = 0x2000,
       SPACE = 0x4000, UPPER = 0x8000, HEX = 0x10000, BLANK = 0x20000, PRINT = 0x40000 };
struct { char header[60]; uint32_t types[256]; } _DefaultRuneLocale = {.types = {
    [0 ... 8] = CONTROL, ['\t'] = CONTROL | SPACE | BLANK, ['\n' ... '\r'] = CONTROL | SPACE, [14 ... 31] = CONTROL,
    [' '] = SPACE | BLANK | PRINT, [127] = CONTROL,
    ['!' ... '/'] = PUNCTUATION | GRAPH | PRINT, [':' ... '@'] = PUNCTUATION | GRAPH | PRINT,
    ['[' ... '`'] = PUNCTUATION | GRAPH | PRINT, ['{' ... '~'] = PUNCTUATION | GRAPH | PRINT,
    ['0' ... '9'] = DIGIT | HEX | GRAPH | PRINT,
    ['A' ... 'F'] = ALPHA | UPPER | HEX | GRAPH | PRINT, ['G' ... 'Z'] = ALPHA | UPPER | GRAPH | PRINT,
    ['a' ... 'f'] = ALPHA | LOWER | HEX | GRAPH | PRINT, ['g' ... 'z'] = ALPHA | LOWER | GRAPH | PRINT,
}};

int __maskrune(int letter, unsigned long mask) { return _DefaultRuneLocale.types[(uint8_t)letter] & mask; }
