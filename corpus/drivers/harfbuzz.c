// Opens a font, shapes the labels of a first screen in several scripts, and measures and outlines their glyphs.
#include "driver.h"

typedef struct { uint32_t glyph, mask, cluster, private[2]; } glyph_info;
typedef struct { int32_t x_advance, y_advance, x_offset, y_offset, private; } glyph_position;
typedef struct { uint32_t tag, value, start, end; } feature;
enum { HB_MEMORY_MODE_READONLY = 1 };

void *hb_blob_create(const void *data, unsigned size, int mode, void *user, void *destroy);
void *hb_face_create(void *blob, unsigned index), *hb_font_create(void *face), *hb_buffer_create(void);
void hb_font_set_scale(void *font, int x, int y), hb_buffer_reset(void *), hb_buffer_guess_segment_properties(void *);
void hb_buffer_add_utf8(void *buffer, const char *text, int size, unsigned offset, int length);
void hb_shape(void *font, void *buffer, const feature *, unsigned count);
int hb_feature_from_string(const char *text, int size, feature *), hb_font_get_h_extents(void *font, int32_t *out);
int hb_font_get_glyph_extents(void *font, uint32_t glyph, int32_t *out);
glyph_info *hb_buffer_get_glyph_infos(void *buffer, unsigned *count);
glyph_position *hb_buffer_get_glyph_positions(void *buffer, unsigned *count);
void *hb_draw_funcs_create(void), hb_draw_funcs_set_line_to_func(void *, void *function, void *user, void *destroy);
void hb_font_draw_glyph(void *font, uint32_t glyph, void *functions, void *data);

static const char *const labels[] = {
    "Welcome back, Zoë", "Your office files (12) · 3½ GB free", "Cafe\u0301 déjà vu — AVATAR, To: fjord",
    "Настройки и уведомления", "Καλημέρα κόσμε", "مَرحبا بالعالم، لا رسائل", "שָׁלוֹם עולם",
};

static void on_line(void *functions, int *sum, void *state, float x, float y) { *sum += (int)x + 3 * (int)y; }

int main(void) {
    size_t size;
    const void *file = getsectiondata(&_mh_execute_header, "__DATA", "__input", &size);
    void *font = hb_font_create(hb_face_create(hb_blob_create(file, size, HB_MEMORY_MODE_READONLY, NULL, NULL), 0));
    void *buffer = hb_buffer_create(), *pen = hb_draw_funcs_create();
    int32_t extents[12];
    feature ligatures;
    hb_font_set_scale(font, 17 * 64, 17 * 64);
    hb_draw_funcs_set_line_to_func(pen, on_line, NULL, NULL);
    CHECK(hb_font_get_h_extents(font, extents) && hb_feature_from_string("+dlig", -1, &ligatures));
    printf("ascender %d, descender %d\n", extents[0], extents[1]);
    for (size_t label = 0; label < sizeof labels / sizeof *labels; label++) {
        unsigned count;
        hb_buffer_reset(buffer);
        hb_buffer_add_utf8(buffer, labels[label], -1, 0, -1);
        hb_buffer_guess_segment_properties(buffer);
        hb_shape(font, buffer, &ligatures, label == 1);
        glyph_info *info = hb_buffer_get_glyph_infos(buffer, &count);
        glyph_position *position = hb_buffer_get_glyph_positions(buffer, &count);
        for (; count--; info++, position++) {
            int outline = 0;
            CHECK(info->glyph && hb_font_get_glyph_extents(font, info->glyph, extents));
            hb_font_draw_glyph(font, info->glyph, pen, &outline);
            printf("%u=%u+%d@%d,%d/%d/%d ", info->glyph, info->cluster, position->x_advance, position->x_offset,
                   position->y_offset, extents[2], outline);
        }
        puts("");
    }
}
