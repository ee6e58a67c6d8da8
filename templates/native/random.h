/* Counter-based random draws with Philox4x32-10. opgen/runtime/philox.py is the reference, and
 * says which bits each element takes. */
#ifndef OG_RANDOM_H
#define OG_RANDOM_H

#include "math.h"
#include "tile.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "random draws need a little-endian machine"
#endif

enum { OG_NORMAL, OG_UNIFORM, OG_BERNOULLI, OG_GUMBEL };

/* Each 32-bit word of the state lives in the low half of a 64-bit lane, whose high half is
 * ignored, so that a round needs no shuffle. OG_CHAINS vectors run side by side to hide latency. */
#if defined(__AVX512F__)
enum { OG_LANES = 8, OG_CHAINS = 4 };
#elif defined(__AVX2__)
enum { OG_LANES = 4, OG_CHAINS = 2 };
#elif defined(__SSE2__)
enum { OG_LANES = 2, OG_CHAINS = 2 };
#else
enum { OG_LANES = 1, OG_CHAINS = 4 };
#endif
typedef uint64_t og_lanes __attribute__((vector_size(8 * OG_LANES)));

enum { OG_GROUP_POSITIONS = 32 };
typedef union {
    og_lanes halves[2][OG_GROUP_POSITIONS / OG_LANES];
    uint32_t bits_f32[4 * OG_GROUP_POSITIONS];
    uint64_t bits_f64[2 * OG_GROUP_POSITIONS];
} og_group;

/* The full product of each lane's low half. GCC does not find this instruction by itself. */
OG_INLINE og_lanes og_multiply_low(og_lanes a, uint32_t factor) {
    og_lanes b = (og_lanes){0} + factor;
#if defined(__AVX__)
    __asm__("vpmuludq %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
#elif defined(__SSE2__)
    __asm__("pmuludq %1, %0" : "+x"(a) : "x"(b));
#else
    a = (a & UINT32_MAX) * b;
#endif
    return a;
}

OG_INLINE void og_fill_group(uint64_t key, uint64_t stream, uint64_t number, og_group *group) {
    og_lanes positions;
    for (int lane = 0; lane < OG_LANES; lane++) positions[lane] = (uint64_t)lane;
    positions += number * OG_GROUP_POSITIONS;
    for (int first = 0; first < OG_GROUP_POSITIONS / OG_LANES; first += OG_CHAINS) {
        og_lanes a[OG_CHAINS], b[OG_CHAINS], c[OG_CHAINS], d[OG_CHAINS];
#pragma GCC unroll 4
        for (int i = 0; i < OG_CHAINS; i++) {
            a[i] = positions, b[i] = positions >> 32;
            c[i] = (og_lanes){0} + stream, d[i] = c[i] >> 32;
            positions += (uint64_t)OG_LANES;
        }
        og_lanes key_low = (og_lanes){0} + key, key_high = key_low >> 32;
#pragma GCC unroll 10
        for (int turn = 0; turn < 10; turn++) {
#pragma GCC unroll 4
            for (int i = 0; i < OG_CHAINS; i++) {
                og_lanes left = og_multiply_low(a[i], 0xD2511F53);
                og_lanes right = og_multiply_low(c[i], 0xCD9E8D57);
                a[i] = (right >> 32) ^ b[i] ^ key_low, b[i] = right;
                c[i] = (left >> 32) ^ d[i] ^ key_high, d[i] = left;
            }
            key_low += 0x9E3779B9, key_high += 0xBB67AE85;
        }
#pragma GCC unroll 4
        for (int i = 0; i < OG_CHAINS; i++) {
            group->halves[0][first + i] = (a[i] & UINT32_MAX) | b[i] << 32;
            group->halves[1][first + i] = (c[i] & UINT32_MAX) | d[i] << 32;
        }
    }
}

/* Uniform on [0, 1). */
OG_INLINE float og_unit_f32(uint32_t bits) { return (float)(int32_t)(bits >> 8) * 0x1p-24f; }
OG_INLINE double og_unit_f64(uint64_t bits) {
    return og_from_bits_f64(bits >> 12 | og_bits_f64(1)) - 1;
}

/* Uniform on (0, 1], with extra bits near 0 in float, where they make the tails. */
OG_INLINE float og_open_unit_f32(uint32_t bits) {
    return og_mad_f32((float)(int32_t)(bits >> 1), 0x1p-31f, 0x1p-32f);
}
OG_INLINE double og_open_unit_f64(uint64_t bits) { return og_unit_f64(bits) + 0x1p-53; }

/* Uniform within pi/4 of zero, and never zero. */
OG_INLINE float og_small_angle_f32(uint32_t bits) {
    return (og_unit_f32(bits) - (0.5f - 0x1p-25f)) * 1.57079637f;
}
OG_INLINE double og_small_angle_f64(uint64_t bits) {
    return (og_unit_f64(bits) - (0.5 - 0x1p-53)) * 1.5707963267948966;
}

/* Defines og_draw_S for the type T. */
#define OG_DEFINE_DRAW(T, S, WORD, BELOW_ONE, NEXTAFTER)                                           \
    OG_INLINE void og_normal_group_##S(const og_group *group, T shift, T scale, T *restrict out) { \
        enum { half = OG_COUNT(group->bits_##S) / 2, top = 8 * sizeof(T) - 1 };                    \
        for (int i = 0; i < half; i++) {                                                           \
            WORD angle_bits = group->bits_##S[half + i];                                           \
            T angle = og_small_angle_##S(angle_bits), square = angle * angle;                      \
            T sin_tail = og_polynomial_##S(square, og_sin_terms_##S, OG_COUNT(og_sin_terms_##S));  \
            T cos_tail = og_polynomial_##S(square, og_cos_terms_##S, OG_COUNT(og_cos_terms_##S));  \
            T sin = og_mad_##S(angle * square, sin_tail, angle);                                   \
            T cos = og_mad_##S(og_mad_##S(cos_tail, square, -0.5f), square, 1);                    \
            T unit = og_open_unit_##S(group->bits_##S[i]);                                         \
            T radius = og_sqrt_##S(-2 * og_log_of_normal_##S(unit));                               \
            radius = og_flip_sign_##S(radius, og_from_bits_##S(angle_bits << (top - 1)));          \
            out[i] = shift + scale * (radius * (angle_bits & 1 ? sin : cos));                      \
            out[half + i] = shift + scale * (radius * (angle_bits & 1 ? cos : sin));               \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    OG_INLINE T og_gumbel_##S(WORD bits) {                                                         \
        T unit = og_clamp_positive_##S(og_open_unit_##S(bits), BELOW_ONE);                         \
        return -og_log_of_normal_##S(-og_log1p_##S(-unit));                                        \
    }                                                                                              \
                                                                                                   \
    /* Writes elements first to first + count - 1 of a draw. */                                    \
    __attribute__((unused, noinline)) static void og_draw_##S(const og_draw *draw, uint64_t first, \
                                                              int64_t count, T *out) {             \
        const uint64_t key = draw->key, stream = draw->stream;                                     \
        const int kind = draw->kind;                                                               \
        const T shift = (T)draw->shift, scale = (T)draw->scale, end = shift + scale;               \
        const T before_end = kind == OG_UNIFORM ? NEXTAFTER(end, shift) : end;                     \
        /* A threshold of 2^32 wraps to 0: then no word is below it, and failure is success. */    \
        const uint64_t threshold = kind == OG_BERNOULLI ? (uint64_t)(draw->p * 0x1p32 + 0.5) : 0;  \
        const T success = shift + scale, failure = threshold >> 32 ? success : shift + scale * 0;  \
                                                                                                   \
        og_group group;                                                                            \
        enum { words = OG_COUNT(group.bits_f32), reals = OG_COUNT(group.bits_##S) };               \
        const int size = kind == OG_BERNOULLI ? words : reals;                                     \
        uint64_t number = kind == OG_BERNOULLI ? first / words : first / reals;                    \
        for (int skip = (int)(first & (uint64_t)(size - 1)); count > 0; skip = 0, number++) {      \
            const int taken = count < size - skip ? (int)count : size - skip;                      \
            T partial[words], *restrict values = taken == size ? out : partial;                    \
            og_fill_group(key, stream, number, &group);                                            \
            if (kind == OG_NORMAL)                                                                 \
                og_normal_group_##S(&group, shift, scale, values);                                 \
            else if (kind == OG_UNIFORM)                                                           \
                for (int i = 0; i < reals; i++) {                                                  \
                    T value = shift + scale * og_unit_##S(group.bits_##S[i]);                      \
                    values[i] = value == end ? before_end : value;                                 \
                }                                                                                  \
            else if (kind == OG_BERNOULLI)                                                         \
                for (int i = 0; i < words; i++)                                                    \
                    values[i] = group.bits_f32[i] < (uint32_t)threshold ? success : failure;       \
            else                                                                                   \
                for (int i = 0; i < reals; i++)                                                    \
                    values[i] = shift + scale * og_gumbel_##S(group.bits_##S[i]);                  \
            if (taken < size) __builtin_memcpy(out, partial + skip, (unsigned)taken * sizeof(T));  \
            out += taken, count -= taken;                                                          \
        }                                                                                          \
    }

OG_DEFINE_DRAW(float, f32, uint32_t, 1 - 0x1p-24f, __builtin_nextafterf)
OG_DEFINE_DRAW(double, f64, uint64_t, 1 - 0x1p-53, __builtin_nextafter)

#endif
