// What the drivers share. Each declares the functions that it calls, so that it builds with no headers but clang's.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "../src/system.h"

void exit(int status);
int memcmp(const void *left, const void *right, size_t size);
int snprintf(char *buffer, size_t size, const char *format, ...);

#define CHECK(condition) ((condition) ? (void)0 : (printf("failed: %s\n", #condition), exit(1)))

static inline void show(const char *label, const void *data, size_t size) {
    uint32_t hash = 2166136261;
    for (size_t index = 0; index < size; index++) hash = (hash ^ ((const uint8_t *)data)[index]) * 16777619;
    printf("%s: %zu bytes, %08x\n", label, size, hash);
}

static inline uint32_t below(uint32_t limit) {
    static uint32_t state = 1;
    return ((state = state * 1664525 + 1013904223) >> 8) % limit;
}

// A feed of the kind that an app caches. Returns its size.
static inline size_t fill_with_json(char *out, size_t room) {
    static const char *const words[] = {"morning", "river", "update", "photo", "the", "of", "weekend", "ticket",
                                        "garden",  "new",   "with",   "train", "and", "recipe", "concert", "from"};
    size_t size = 0;
    while (size + 200 < room)
        size += snprintf(out + size, 200, "{\"id\":%u,\"user\":\"%s%u\",\"text\":\"%s %s %s %s\",\"likes\":%u},\n",
                         below(1 << 24), words[below(16)], below(100), words[below(16)], words[below(16)],
                         words[below(16)], words[below(16)], below(500));
    return size;
}

// Gradients and a disc, with some noise.
static inline void fill_with_picture(uint8_t *out, int width, int height, int channels) {
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++) {
            int across = x - width / 2, down = y - height / 2, inside = across * across + down * down < height * 8;
            for (int channel = 0; channel < channels; channel++)
                *out++ = inside ? 240 - 50 * channel : (x * (channel + 1) + y * (3 - channel)) / 3 + below(12);
        }
}
