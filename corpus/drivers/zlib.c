// Writes a feed as gzip, and reads it back in pieces, as from a socket.
#include "driver.h"

typedef struct {
    const void *next_in; unsigned avail_in; unsigned long total_in;
    void *next_out; unsigned avail_out; unsigned long total_out;
    void *message, *state, *allocate, *release, *opaque; int data_type; unsigned long adler, reserved;
} z_stream;
enum { Z_OK, Z_STREAM_END, Z_FINISH = 4, Z_DEFLATED = 8, GZIP_WINDOW = 15 + 16, PIECE = 1400 };

const char *zlibVersion(void);
int deflateInit2_(z_stream *, int level, int method, int window, int memory, int strategy, const char *, int size);
int inflateInit2_(z_stream *, int window, const char *version, int size);
int deflate(z_stream *, int flush), deflateEnd(z_stream *), inflate(z_stream *, int flush), inflateEnd(z_stream *);

static char feed[48000], packed[48000], unpacked[48000];

int main(void) {
    size_t size = fill_with_json(feed, sizeof feed);
    z_stream writer = {feed, size, 0, packed, sizeof packed};
    CHECK(deflateInit2_(&writer, 6, Z_DEFLATED, GZIP_WINDOW, 8, 0, zlibVersion(), sizeof writer) == Z_OK);
    CHECK(deflate(&writer, Z_FINISH) == Z_STREAM_END && deflateEnd(&writer) == Z_OK);
    show("gzip", packed, writer.total_out);

    z_stream reader = {packed, 0, 0, unpacked, sizeof unpacked};
    CHECK(inflateInit2_(&reader, GZIP_WINDOW, zlibVersion(), sizeof reader) == Z_OK);
    int status;
    do reader.avail_in = PIECE; while ((status = inflate(&reader, 0)) == Z_OK);
    CHECK(status == Z_STREAM_END && inflateEnd(&reader) == Z_OK && !memcmp(feed, unpacked, size));
    show("feed", unpacked, reader.total_out);
}
