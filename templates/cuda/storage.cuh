/* From arrays to values and back: conversions, and packs of neighbours that move together. */

/* Bare bits, since cuda_fp16.h and cuda_bf16.h take longer to compile than most kernels. */
struct og_float16 { unsigned short bits; };
struct og_bfloat16 { unsigned short bits; };

OG_INLINE float og_float16_to_float(unsigned short bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

OG_INLINE unsigned short og_float_to_float16(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

template <typename S> OG_INLINE S og_get(S stored) { return stored; }
/* As a signed number it would be negative, and so at the wrong end of an axis. */
OG_INLINE unsigned long long og_get(unsigned long long stored) { return min(stored, ~0ull >> 1); }
OG_INLINE float og_get(og_float16 stored) { return og_float16_to_float(stored.bits); }
OG_INLINE float og_get(og_bfloat16 stored) { return __uint_as_float((unsigned)stored.bits << 16); }

/* A float that rounds to 16 bits as x itself would: an inexact one is made odd, so it is no tie. */
template <typename V> OG_INLINE float og_rounded_to_odd(V x) { return (float)x; }
OG_INLINE float og_rounded_to_odd(double x) {
    const float nearest = (float)x;
    if ((double)nearest == x || x != x) return nearest;
    return __uint_as_float((__float_as_uint(nearest) - (fabs((double)nearest) > fabs(x))) | 1u);
}

template <typename S> struct og_storage {
    template <typename V> OG_INLINE S from(V x) { return (S)x; }
};

/* An index that is too large, or NaN, stays out of range. */
template <> struct og_storage<int> {
    template <typename V> OG_INLINE int from(V x) { return (int)x; }
    OG_INLINE int from(double x) { return __double2int_rz(x); }
};

template <> struct og_storage<og_float16> {
    template <typename V> OG_INLINE og_float16 from(V x) {
        return {og_float_to_float16(og_rounded_to_odd(x))};
    }
};

template <> struct og_storage<og_bfloat16> {
    template <typename V> OG_INLINE og_bfloat16 from(V x) {
#if __CUDA_ARCH__ >= 800
        unsigned short rounded;
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded) : "f"(og_rounded_to_odd(x)));
        return {rounded};
#else
        const unsigned bits = __float_as_uint(og_rounded_to_odd(x));
        const unsigned nearest_even = bits + 0x7fffu + (bits >> 16 & 1u);
        return {(unsigned short)(x != x ? 0x7fc0u : nearest_even >> 16)};
#endif
    }
};

template <typename S, int N> struct alignas(sizeof(S) * N < 16 ? sizeof(S) * N : 16) og_pack {
    S at[N];
};

/* Asks for memory that a later load will want, and takes no register for it. */
OG_INLINE void og_prefetch(const void *place) { asm volatile("prefetch.L2 [%0];" ::"l"(place)); }

/* Where up to N entries lie, `step` bytes apart. */
template <typename S, int N, typename At> struct og_place {
    char *first;
    At step;

    /* Zero if N neighbours can move as one pack. It is no bool, so a kernel tests all at once. */
    __device__ __forceinline__ int misfit() const {
        return (int)(og_int)first & (int)(alignof(og_pack<S, N>) - 1);
    }

    __device__ __forceinline__ og_pack<S, N> &whole() const { return *(og_pack<S, N> *)first; }

    /* Entries past `count` repeat the first. */
    __device__ __forceinline__ og_pack<S, N> gather(int count) const {
        og_pack<S, N> pack;
#pragma unroll
        for (int j = 0; j < N; j++)
            pack.at[j] = j && j >= count ? pack.at[0] : *(S *)(first + j * step);
        return pack;
    }

    __device__ __forceinline__ void scatter(const og_pack<S, N> &pack, int count) const {
#pragma unroll
        for (int j = 0; j < N; j++)
            if (j < count) *(S *)(first + j * step) = pack.at[j];
    }
};
