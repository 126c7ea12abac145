// Writes and reads a lossless picture, and is then given damaged files, for which the library throws and catches.
#include "driver.h"

typedef struct { uint32_t width, height; int32_t bits, components; } frame_info;
enum { INTERLEAVE_LINES = 1, WIDTH = 96, HEIGHT = 64 };

void *charls_jpegls_encoder_create(void), charls_jpegls_encoder_destroy(void *);
int charls_jpegls_encoder_set_frame_info(void *, const frame_info *), charls_jpegls_encoder_set_interleave_mode(void *, int);
int charls_jpegls_encoder_set_destination_buffer(void *, void *out, size_t room);
int charls_jpegls_encoder_encode_from_buffer(void *, const void *in, size_t size, uint32_t stride);
int charls_jpegls_encoder_get_bytes_written(void *, size_t *size);
void *charls_jpegls_decoder_create(void), charls_jpegls_decoder_destroy(void *);
int charls_jpegls_decoder_set_source_buffer(void *, const void *in, size_t size), charls_jpegls_decoder_read_header(void *);
int charls_jpegls_decoder_decode_to_buffer(void *, void *out, size_t room, uint32_t stride);
const char *charls_get_error_message(int error);

static uint8_t pixels[WIDTH * HEIGHT * 3], decoded[sizeof pixels], file[sizeof pixels * 2];

static int decode(const uint8_t *start, size_t size) {
    void *reader = charls_jpegls_decoder_create();
    int error = charls_jpegls_decoder_set_source_buffer(reader, start, size);
    if (!error) error = charls_jpegls_decoder_read_header(reader);
    if (!error) error = charls_jpegls_decoder_decode_to_buffer(reader, decoded, sizeof decoded, 0);
    charls_jpegls_decoder_destroy(reader);
    printf("%d: %s\n", error, charls_get_error_message(error));
    return error;
}

int main(void) {
    void *writer = charls_jpegls_encoder_create();
    size_t size;
    fill_with_picture(pixels, WIDTH, HEIGHT, 3);
    CHECK(!charls_jpegls_encoder_set_frame_info(writer, &(frame_info){WIDTH, HEIGHT, 8, 3}));
    CHECK(!charls_jpegls_encoder_set_interleave_mode(writer, INTERLEAVE_LINES));
    CHECK(!charls_jpegls_encoder_set_destination_buffer(writer, file, sizeof file));
    CHECK(!charls_jpegls_encoder_encode_from_buffer(writer, pixels, sizeof pixels, 0));
    CHECK(!charls_jpegls_encoder_get_bytes_written(writer, &size));
    charls_jpegls_encoder_destroy(writer);
    show("file", file, size);
    CHECK(!decode(file, size) && !memcmp(pixels, decoded, sizeof pixels));
    CHECK(decode(file + 1, size - 1) && decode(file, size / 2));
}
