/* Moves values between arrays, of any type, strides and alignment, and dense tiles. */
#include <string.h>

#define RARELY_USED __attribute__((cold, noinline))

static inline float float_of_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, 4);
    return value;
}

static inline uint32_t bits_of_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, 4);
    return bits;
}

static inline float from_half(uint16_t half) {
    uint32_t magnitude = half & 0x7fffu, sign = (uint32_t)(half & 0x8000u) << 16;
    uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00u ? 224u << 23 : 112u << 23);
    uint32_t subnormal = bits_of_float((float)(int32_t)magnitude * 0x1p-24f);
    return float_of_bits(sign | (magnitude < 0x400u ? subnormal : normal));
}

static inline uint16_t to_half(float value) {
    uint32_t bits = bits_of_float(value), magnitude = bits & 0x7fffffffu;
    uint32_t normal = (magnitude - (112u << 23) + 0xfffu + (magnitude >> 13 & 1)) >> 13;
    /* Beside 0.5 a float's last place is half's smallest subnormal, so the addition rounds. */
    uint32_t subnormal = bits_of_float(float_of_bits(magnitude) + 0.5f) - bits_of_float(0.5f);
    uint32_t finite = magnitude < 113u << 23 ? subnormal : normal > 0x7c00u ? 0x7c00u : normal;
    return (uint16_t)((bits >> 16 & 0x8000u) | (magnitude > 0x7f800000u ? 0x7e00u : finite));
}

static inline float from_bfloat(uint16_t bits) { return float_of_bits((uint32_t)bits << 16); }

static inline uint16_t to_bfloat(float value) {
    uint32_t bits = bits_of_float(value);
    return (uint16_t)((value != value ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1)) >> 16);
}

/* Rounds to odd, so that rounding again to a half type gives what one rounding would. */
static inline float to_odd_float(double value) {
    float nearest = (float)value;
    uint32_t bits = bits_of_float(nearest);
    if (nearest == value || value != value) return nearest;
    return float_of_bits((bits - (__builtin_fabs(nearest) > __builtin_fabs(value))) | 1);
}

#define CONVERT(From, To, expression)                                \
    for (word i = 0; i < count; i++) {                               \
        From x;                                                      \
        memcpy(&x, (const char *)from + i * sizeof x, sizeof x);     \
        To y = (expression);                                         \
        memcpy((char *)to + i * sizeof y, &y, sizeof y);             \
    }                                                                \
    return

#define PAIR(from, to) ((from) * 4 + (to))

RARELY_USED static void convert_rare(void *restrict to, word to_type, const void *restrict from,
                                     word from_type, word count) {
    switch (PAIR(from_type, to_type)) {
    case PAIR(F16, F64): CONVERT(uint16_t, double, from_half(x));
    case PAIR(BF16, F64): CONVERT(uint16_t, double, from_bfloat(x));
    case PAIR(F64, F16): CONVERT(double, uint16_t, to_half(to_odd_float(x)));
    case PAIR(F64, BF16): CONVERT(double, uint16_t, to_bfloat(to_odd_float(x)));
    case PAIR(I8, F64): CONVERT(int8_t, double, x);
    case PAIR(I16, F64): CONVERT(int16_t, double, x);
    case PAIR(U8, F64): CONVERT(uint8_t, double, x);
    case PAIR(U16, F64): CONVERT(uint16_t, double, x);
    case PAIR(U32, F64): CONVERT(uint32_t, double, x);
    case PAIR(U64, F64): CONVERT(uint64_t, double, x);
    }
    abort();
}

static void convert(void *restrict to, word to_type, const void *restrict from, word from_type,
                    word count) {
    switch (PAIR(from_type, to_type)) {
    case PAIR(F32, F32):
    case PAIR(F64, F64): memcpy(to, from, count * item_sizes[to_type]); return;
    case PAIR(F16, F32): CONVERT(uint16_t, float, from_half(x));
    case PAIR(BF16, F32): CONVERT(uint16_t, float, from_bfloat(x));
    case PAIR(F32, F16): CONVERT(float, uint16_t, to_half(x));
    case PAIR(F32, BF16): CONVERT(float, uint16_t, to_bfloat(x));
    case PAIR(F32, F64): CONVERT(float, double, x);
    case PAIR(F64, F32): CONVERT(double, float, (float)x);
    case PAIR(BOOL, F32): CONVERT(uint8_t, float, x != 0);
    case PAIR(BOOL, F64): CONVERT(uint8_t, double, x != 0);
    case PAIR(I32, F64): CONVERT(int32_t, double, x);
    case PAIR(I64, F64): CONVERT(int64_t, double, x);
    }
    convert_rare(to, to_type, from, from_type, count);
}

/* A tile's place in an array. */
typedef struct {
    char *data;
    word line_stride, stride;
} og_window;

#define COPY_ITEMS(Item)                                                                   \
    for (word line = 0; line < lines; line++) {                                            \
        const char *source = from.data + line * from.line_stride;                          \
        char *target = to.data + line * to.line_stride;                                    \
        Item item;                                                                         \
        if (from.stride == 0 && to.stride == sizeof item) {                                \
            memcpy(&item, source, sizeof item);                                            \
            for (word i = 0; i < width; i++) memcpy(target + i * sizeof item, &item, sizeof item); \
        } else {                                                                           \
            for (word i = 0; i < width; i++)                                               \
                memcpy(target + i * to.stride, source + i * from.stride, sizeof item);     \
        }                                                                                  \
    }                                                                                      \
    return

static void copy_items(og_window to, og_window from, word size, word lines, word width) {
    if (width < 8 && lines > width) {
        copy_items((og_window){to.data, to.stride, to.line_stride},
                   (og_window){from.data, from.stride, from.line_stride}, size, width, lines);
        return;
    }
    switch (size) {
    case 1: COPY_ITEMS(uint8_t);
    case 2: COPY_ITEMS(uint16_t);
    case 4: COPY_ITEMS(uint32_t);
    default: COPY_ITEMS(uint64_t);
    }
}

static inline og_window dense(char *data, word type, word width) {
    return (og_window){data, width * item_sizes[type], item_sizes[type]};
}

static inline bool has_long_lines(og_window window, word type, word width) {
    return window.stride == item_sizes[type] && width >= 16;
}

static void gather(char *tile, word tile_type, og_window from, word type, word lines, word width,
                   char *staging) {
    if (has_long_lines(from, type, width)) {
        for (word line = 0; line < lines; line++)
            convert(tile + line * width * item_sizes[tile_type], tile_type,
                    from.data + line * from.line_stride, type, width);
        return;
    }
    copy_items(dense(type == tile_type ? tile : staging, type, width), from, item_sizes[type],
               lines, width);
    if (type != tile_type) convert(tile, tile_type, staging, type, lines * width);
}

static void scatter(og_window to, word type, char *tile, word tile_type, word lines, word width,
                    char *staging) {
    if (has_long_lines(to, type, width)) {
        for (word line = 0; line < lines; line++)
            convert(to.data + line * to.line_stride, type,
                    tile + line * width * item_sizes[tile_type], tile_type, width);
        return;
    }
    if (type != tile_type) convert(staging, type, tile, tile_type, lines * width);
    copy_items(to, dense(type == tile_type ? tile : staging, type, width), item_sizes[type], lines,
               width);
}
