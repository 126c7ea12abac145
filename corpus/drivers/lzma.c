// Packs a feed as .xz at the default preset, and reads it back.
#include "driver.h"

enum { LZMA_OK, LZMA_CHECK_CRC64 = 4 };

int lzma_easy_buffer_encode(uint32_t preset, int check, void *allocator, const void *in, size_t size, void *out,
                            size_t *written, size_t room);
int lzma_stream_buffer_decode(uint64_t *memory_limit, uint32_t flags, void *allocator, const void *in, size_t *read,
                              size_t size, void *out, size_t *written, size_t room);

static char feed[16000], packed[16000], unpacked[16000];

int main(void) {
    size_t size = fill_with_json(feed, sizeof feed), packed_size = 0, read = 0, written = 0;
    uint64_t limit = UINT64_MAX;
    CHECK(lzma_easy_buffer_encode(6, LZMA_CHECK_CRC64, NULL, feed, size, packed, &packed_size, sizeof packed) == LZMA_OK);
    show("xz", packed, packed_size);
    CHECK(lzma_stream_buffer_decode(&limit, 0, NULL, packed, &read, packed_size, unpacked, &written, size) == LZMA_OK);
    CHECK(written == size && !memcmp(feed, unpacked, size));
    show("feed", unpacked, size);
}
