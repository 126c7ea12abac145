#include "libc.h"

// Blocks come in powers of two, each with a list of the free ones.
struct header { size_t shift; struct header *next; };
static _Alignas(16) char arena[1 << 29];
static size_t arena_used;
static struct header *free_lists[64];

static size_t shift_for(size_t size) { return 64 - __builtin_clzl(size + sizeof(struct header)); }

void *malloc(size_t size) {
    size_t shift = shift_for(size);
    struct header *header = free_lists[shift];
    if (header) {
        free_lists[shift] = header->next;
        return header + 1;
    }
    header = (struct header *)(arena + arena_used);
    if ((arena_used += 1ul << shift) > sizeof arena) abort();
    header->shift = shift;
    return header + 1;
}

void free(void *block) {
    if (!block) return;
    struct header *header = (struct header *)block - 1;
    header->next = free_lists[header->shift];
    free_lists[header->shift] = header;
}

void *calloc(size_t count, size_t size) {
    size *= count;
    return free_lists[shift_for(size)] ? memset(malloc(size), 0, size) : malloc(size);
}

void *realloc(void *block, size_t size) {
    if (!block) return malloc(size);
    size_t room = (1ul << ((struct header *)block - 1)->shift) - sizeof(struct header);
    if (size <= room) return block;
    void *larger = memcpy(malloc(size), block, room);
    free(block);
    return larger;
}

typedef uint64_t __attribute__((aligned(1), may_alias)) word;

void *memmove(void *to, const void *from, size_t size) {
    char *out = to;
    const char *in = from;
    if (out > in && out < in + size) {
        while (size--) out[size] = in[size];
        return to;
    }
    for (; size >= 8; size -= 8, out += 8, in += 8) *(word *)out = *(const word *)in;
    while (size--) *out++ = *in++;
    return to;
}

void *memset(void *to, int value, size_t size) {
    char *out = to;
    for (; size >= 8; size -= 8, out += 8) *(word *)out = (uint8_t)value * 0x0101010101010101ul;
    while (size--) *out++ = value;
    return to;
}

void memset_pattern16(char *to, const char *pattern, size_t size) {
    for (size_t index = 0; index < size; index++) to[index] = pattern[index % 16];
}

int memcmp(const void *left, const void *right, size_t size) {
    for (const uint8_t *a = left, *b = right; size--; a++, b++)
        if (*a != *b) return *a - *b;
    return 0;
}

void *memchr(const void *start, int wanted, size_t size) {
    for (const char *at = start; size--; at++)
        if (*at == (char)wanted) return (void *)at;
    return NULL;
}

void *memcpy(void *to, const void *from, size_t size) { return memmove(to, from, size); }
void *__memcpy_chk(void *to, const void *from, size_t size) { return memmove(to, from, size); }
void *__memmove_chk(void *to, const void *from, size_t size) { return memmove(to, from, size); }
void *__memset_chk(void *to, int value, size_t size) { return memset(to, value, size); }
void bzero(void *to, size_t size) { memset(to, 0, size); }
void __bzero(void *to, size_t size) { memset(to, 0, size); }

// A Shell sort.
void qsort(char *items, size_t count, size_t size, int (*compare)(const void *, const void *)) {
    char held[size];
    for (size_t gap = count / 2; gap; gap /= 2)
        for (size_t next = gap; next < count; next++) {
            size_t at = next;
            memcpy(held, items + next * size, size);
            for (; at >= gap && compare(items + (at - gap) * size, held) > 0; at -= gap)
                memcpy(items + at * size, items + (at - gap) * size, size);
            memcpy(items + at * size, held, size);
        }
}
