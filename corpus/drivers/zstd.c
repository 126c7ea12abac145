// Packs a feed at the default level and a small message at the fastest, and reads both back, the feed as a stream.
#include "driver.h"

typedef struct { void *data; size_t size, position; } buffer;
enum { ZSTD_c_checksumFlag = 201, PIECE = 1400 };

void *ZSTD_createCCtx(void), *ZSTD_createDCtx(void);
size_t ZSTD_freeCCtx(void *), ZSTD_freeDCtx(void *), ZSTD_CCtx_setParameter(void *, int parameter, int value);
size_t ZSTD_compress2(void *, void *out, size_t room, const void *in, size_t size);
size_t ZSTD_compress(void *out, size_t room, const void *in, size_t size, int level);
size_t ZSTD_decompress(void *out, size_t room, const void *in, size_t size);
size_t ZSTD_decompressStream(void *, buffer *out, buffer *in);
unsigned long long ZSTD_getFrameContentSize(const void *in, size_t size);
unsigned ZSTD_isError(size_t result);

static char feed[48000], packed[48000], unpacked[48000];

int main(void) {
    size_t size = fill_with_json(feed, sizeof feed);
    void *writer = ZSTD_createCCtx(), *reader = ZSTD_createDCtx();
    ZSTD_CCtx_setParameter(writer, ZSTD_c_checksumFlag, 1);
    size_t packed_size = ZSTD_compress2(writer, packed, sizeof packed, feed, size), left;
    CHECK(!ZSTD_isError(packed_size) && ZSTD_getFrameContentSize(packed, packed_size) == size);
    show("packed feed", packed, packed_size);

    buffer in = {packed}, out = {unpacked, sizeof unpacked};
    do {
        in.size = in.position + PIECE < packed_size ? in.position + PIECE : packed_size;
        CHECK(!ZSTD_isError(left = ZSTD_decompressStream(reader, &out, &in)));
    } while (left);
    CHECK(out.position == size && !memcmp(feed, unpacked, size));
    show("feed", unpacked, size);

    CHECK(!ZSTD_isError(packed_size = ZSTD_compress(packed, sizeof packed, feed + 5000, 900, 1)));
    show("packed message", packed, packed_size);
    CHECK(ZSTD_decompress(unpacked, sizeof unpacked, packed, packed_size) == 900);
    show("message", unpacked, 900);
    ZSTD_freeCCtx(writer);
    ZSTD_freeDCtx(reader);
}
