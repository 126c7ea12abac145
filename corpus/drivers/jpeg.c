// Writes a picture, baseline and progressive, and reads the first at full size and the second as a thumbnail.
#include "driver.h"

// The first fields of the two structures in version 6b. The library checks their sizes.
typedef struct {
    void *error, *memory, *progress, *client; int is_decompressor, state; void *destination;
    unsigned width, height; int components, color_space; char rest[456];
} compressor;
typedef struct {
    void *error, *memory, *progress, *client; int is_decompressor, state; void *source;
    unsigned width, height; int components, color_space, out_color_space; unsigned scale_up, scale_down; char rest[556];
} decompressor;
enum { VERSION = 62, JCS_RGB = 2, WIDTH = 120, HEIGHT = 88 };

void *jpeg_std_error(void *manager), jpeg_destroy(void *);
void jpeg_CreateCompress(compressor *, int version, size_t), jpeg_CreateDecompress(decompressor *, int version, size_t);
void jpeg_mem_dest(compressor *, uint8_t **, size_t *), jpeg_mem_src(decompressor *, const uint8_t *, size_t);
void jpeg_set_defaults(compressor *), jpeg_set_quality(compressor *, int, int), jpeg_simple_progression(compressor *);
void jpeg_start_compress(compressor *, int all_tables), jpeg_finish_compress(compressor *);
int jpeg_read_header(decompressor *, int), jpeg_start_decompress(decompressor *), jpeg_finish_decompress(decompressor *);
unsigned jpeg_write_scanlines(compressor *, uint8_t **, unsigned), jpeg_read_scanlines(decompressor *, uint8_t **, unsigned);

static uint8_t pixels[HEIGHT][WIDTH * 3];
static void *errors[32];

static void round_trip(int progressive, unsigned scale_down) {
    uint8_t *file = NULL, *row;
    size_t size = 0;
    compressor writer = {jpeg_std_error(errors)};
    fill_with_picture(*pixels, WIDTH, HEIGHT, 3);
    jpeg_CreateCompress(&writer, VERSION, sizeof writer);
    jpeg_mem_dest(&writer, &file, &size);
    writer.width = WIDTH, writer.height = HEIGHT, writer.components = 3, writer.color_space = JCS_RGB;
    jpeg_set_defaults(&writer);
    jpeg_set_quality(&writer, 85, 1);
    if (progressive) jpeg_simple_progression(&writer);
    jpeg_start_compress(&writer, 1);
    for (unsigned y = 0; y < HEIGHT; y++) CHECK(jpeg_write_scanlines(&writer, (row = pixels[y], &row), 1));
    jpeg_finish_compress(&writer);
    jpeg_destroy(&writer);
    show("file", file, size);

    decompressor reader = {jpeg_std_error(errors)};
    jpeg_CreateDecompress(&reader, VERSION, sizeof reader);
    jpeg_mem_src(&reader, file, size);
    CHECK(jpeg_read_header(&reader, 1) && reader.width == WIDTH);
    reader.scale_down = scale_down;
    CHECK(jpeg_start_decompress(&reader));
    for (unsigned y = 0; y < HEIGHT / scale_down; y++) CHECK(jpeg_read_scanlines(&reader, (row = pixels[y], &row), 1));
    CHECK(jpeg_finish_decompress(&reader));
    jpeg_destroy(&reader);
    show("pixels", pixels, sizeof pixels);
}

int main(void) {
    round_trip(0, 1);
    round_trip(1, 2);
}
