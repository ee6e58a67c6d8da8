/* OG_CONVERT turns adjacent items of one storage type into another. They need not be aligned. */
#ifndef OG_CONVERT_H
#define OG_CONVERT_H

#include "../tile.h"
#include "storage.h"

/* GCC does not vectorise to x86's half conversions. These give the number of items done. */
#ifdef __F16C__
#ifdef __AVX512F__
enum { OG_HALVES = 16 };
#else
enum { OG_HALVES = 8 };
#endif
typedef float og_wide_vector __attribute__((vector_size(4 * OG_HALVES), aligned(1)));
typedef short og_half_vector __attribute__((vector_size(2 * OG_HALVES), aligned(1)));

OG_INLINE word og_widen_halves(char *to, const char *from, word count) {
    for (word v = 0; v < count / OG_HALVES; v++)
        __asm__("vcvtph2ps %1, %0"
                : "=v"(((og_wide_vector *)to)[v])
                : "v"(((const og_half_vector *)from)[v]));
    return count / OG_HALVES * OG_HALVES;
}

OG_INLINE word og_narrow_to_halves(char *to, const char *from, word count) {
    for (word v = 0; v < count / OG_HALVES; v++)
        __asm__("vcvtps2ph $0, %1, %0"
                : "=v"(((og_half_vector *)to)[v])
                : "v"(((const og_wide_vector *)from)[v]));
    return count / OG_HALVES * OG_HALVES;
}
#else
#define og_widen_halves(...) 0
#define og_narrow_to_halves(...) 0
#endif

#if defined(__AVX512BF16__) && defined(__AVX512DQ__) && defined(__AVX512BW__)
/* The instruction rounds as `to_bfloat` does, but it would flush a subnormal to zero. */
OG_INLINE word og_narrow_to_bfloats(char *to, const char *from, word count) {
    const og_wide_vector *floats = (const og_wide_vector *)from;
    uint16_t subnormals = 0, found;
    for (word v = 0; v < count / (2 * OG_HALVES); v++)
        __asm__("vfpclassps $32, %3, %2; korw %2, %1, %1; vfpclassps $32, %4, %2; korw %2, %1, %1;"
                "vcvtne2ps2bf16 %3, %4, %0"
                : "=v"(((og_wide_vector *)to)[v]), "+k"(subnormals), "=&k"(found)
                : "v"(floats[2 * v]), "v"(floats[2 * v + 1]));
    return __builtin_expect(subnormals, 0) ? 0 : count / (2 * OG_HALVES) * 2 * OG_HALVES;
}
#else
#define og_narrow_to_bfloats(...) 0
#endif

OG_INLINE word og_convert_vectors(int source, int target, char *to, const char *from, word count) {
    if (source == OG_float16 && target == OG_float32) return og_widen_halves(to, from, count);
    if (source == OG_float32 && target == OG_float16) return og_narrow_to_halves(to, from, count);
    if (source == OG_float32 && target == OG_bfloat16) return og_narrow_to_bfloats(to, from, count);
    return 0;
}

#define OG_CONVERT(From, To, to, from, count)                                                        \
    for (word k = og_convert_vectors(OG_##From, OG_##To, (char *)(to), (const char *)(from), count); \
         k < count; k++) {                                                                           \
        og_##From##_item x;                                                                          \
        memcpy(&x, (const char *)(from) + k * sizeof x, sizeof x);                                   \
        og_##To##_item y = OG_CONVERTED(From, To, x);                                                \
        memcpy((char *)(to) + k * sizeof y, &y, sizeof y);                                           \
    }

/* For a loop's block, and a line of a half type. */
#define OG_WIDEN(From, block, line) OG_CONVERT(From, float32, block, line + 2 * start, OG_BLOCK)
#define OG_NARROW(To, line, block) OG_CONVERT(float32, To, line + 2 * start, block, OG_BLOCK)

#endif
