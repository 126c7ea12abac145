// Writes an icon with transparency and a picture without, and reads each back as BGRA, as a screen wants it.
#include "driver.h"

typedef struct {
    void *opaque;
    uint32_t version, width, height, format, flags, colormap_entries, warning_or_error;
    char message[64];
} png_image;
enum { VERSION = 1, RGB = 2, RGBA = 3, BGRA = 0x13, WIDTH = 72, HEIGHT = 48 };

int png_image_write_to_memory(png_image *, void *out, size_t *size, int to_8_bit, const void *, int stride, void *map);
int png_image_begin_read_from_memory(png_image *, const void *in, size_t size);
int png_image_finish_read(png_image *, const void *background, void *out, int stride, void *map);

static uint8_t pixels[WIDTH * HEIGHT * 4], file[sizeof pixels * 2];

static void round_trip(uint32_t format, int channels) {
    png_image writer = {NULL, VERSION, WIDTH, HEIGHT, format}, reader = {NULL, VERSION};
    size_t size = sizeof file;
    fill_with_picture(pixels, WIDTH, HEIGHT, channels);
    CHECK(png_image_write_to_memory(&writer, file, &size, 0, pixels, 0, NULL));
    show("file", file, size);
    CHECK(png_image_begin_read_from_memory(&reader, file, size) && reader.width == WIDTH);
    reader.format = BGRA;
    CHECK(png_image_finish_read(&reader, NULL, pixels, 0, NULL));
    show("pixels", pixels, sizeof pixels);
}

int main(void) {
    round_trip(RGBA, 4);
    round_trip(RGB, 3);
}
