/* The types that arrays store, under NumPy's names, and their conversions to and from numbers. */
#ifndef OG_STORAGE_H
#define OG_STORAGE_H

#include <stdint.h>
#include <string.h>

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

static inline float as_float(float value) { return value; }
#define TO_NARROW(value) _Generic(value, double: to_odd_float, default: as_float)(value)

#define OG_STORAGE(name, Item, Number, read, written)                        \
    enum { OG_##name = __COUNTER__ };                                        \
    typedef Item og_##name##_item;                                           \
    static inline Number og_read_##name(Item x) { return read; }             \
    static inline Item og_##name##_of_float(float x) { return written; }     \
    static inline Item og_##name##_of_double(double x) { return written; }

OG_STORAGE(float16, uint16_t, float, from_half(x), to_half(TO_NARROW(x)))
OG_STORAGE(bfloat16, uint16_t, float, from_bfloat(x), to_bfloat(TO_NARROW(x)))
OG_STORAGE(float32, float, float, x, x)
OG_STORAGE(float64, double, double, x, x)
OG_STORAGE(bool8, uint8_t, float, x != 0, x != 0)
OG_STORAGE(int8, int8_t, double, x, x)
OG_STORAGE(int16, int16_t, double, x, x)
OG_STORAGE(int32, int32_t, double, x, x)
OG_STORAGE(int64, int64_t, double, x, x)
OG_STORAGE(uint8, uint8_t, double, x, x)
OG_STORAGE(uint16, uint16_t, double, x, x)
OG_STORAGE(uint32, uint32_t, double, x, x)
OG_STORAGE(uint64, uint64_t, double, x, x)

/* An item of one type as an item of another, rounded once. */
#define OG_CONVERTED(from, to, x)                                                        \
    _Generic(og_read_##from(x), float: og_##to##_of_float, double: og_##to##_of_double)( \
        og_read_##from(x))

#endif
