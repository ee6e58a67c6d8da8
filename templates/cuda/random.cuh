// Counter-based random draws with Philox4x32-10, one element at a time. opgen/runtime/philox.py is
// the reference, and says which bits each element takes. Includes nothing, because NVRTC has no
// standard headers, and also compiles as host C++ for testing.
#ifndef OG_RANDOM_CUH
#define OG_RANDOM_CUH

namespace og_random {

enum Kind { normal, uniform, bernoulli, gumbel };

#ifdef __CUDA_ARCH__
#define OG_RANDOM_LIBM(name) ::name
// Never fused with the addition that follows, which would round differently from NumPy.
__device__ __forceinline__ float product(float a, float b) { return __fmul_rn(a, b); }
__device__ __forceinline__ double product(double a, double b) { return __dmul_rn(a, b); }
// sinf and cosf would bring a float64 path for large arguments.
__device__ __forceinline__ void waves(float t, float *s, float *c) { sincospif(t, s, c); }
__device__ __forceinline__ void waves(double t, double *s, double *c) { sincospi(t, s, c); }
#else
#define OG_RANDOM_LIBM(name) __builtin_##name
template <typename T> __device__ __forceinline__ T product(T a, T b) { return a * b; }
template <typename T> __device__ __forceinline__ void waves(T t, T *s, T *c) {
    *s = __builtin_sin(3.141592653589793 * t), *c = __builtin_cos(3.141592653589793 * t);
}
#endif

// The bits at one place in both halves of a group, and which half the element is in.
template <typename Word> struct Bits {
    Word first, second;
    bool in_second;
    __device__ Word own() const { return in_second ? second : first; }
};

template <typename Word>
__device__ __forceinline__ Bits<Word> bits_at(unsigned long long key, unsigned long long stream,
                                              unsigned long long index) {
    const unsigned group_positions = 32, per_position = 8 / sizeof(Word);
    unsigned long long slot = index / per_position;
    unsigned long long position =
        slot / (2 * group_positions) * group_positions + slot % group_positions;
    unsigned a = unsigned(position), b = unsigned(position >> 32);
    unsigned c = unsigned(stream), d = unsigned(stream >> 32);
    for (unsigned turn = 0; turn < 10; turn++) {
        unsigned long long left = 0xD2511F53ull * a, right = 0xCD9E8D57ull * c;
        a = unsigned(right >> 32) ^ b ^ (unsigned(key) + turn * 0x9E3779B9u);
        c = unsigned(left >> 32) ^ d ^ (unsigned(key >> 32) + turn * 0xBB67AE85u);
        b = unsigned(right), d = unsigned(left);
    }
    unsigned offset = 32 * unsigned(index % per_position);
    return {Word(((unsigned long long)b << 32 | a) >> offset),
            Word(((unsigned long long)d << 32 | c) >> offset), slot / group_positions % 2 == 1};
}

// unit is uniform on [0, 1), open_unit on (0, 1], and centred on (-1/2, 1/2).
template <typename T> struct Real;

template <> struct Real<float> {
    typedef unsigned Word;
    static __device__ float unit(Word bits) { return float(bits >> 8) / 16777216.0f; }
    static __device__ float open_unit(Word bits) {
        return (float(bits >> 1) + 0.5f) / 2147483648.0f;
    }
    static __device__ float centred(Word bits) { return unit(bits) - 0.5f + 0.5f / 16777216.0f; }
    static __device__ float sqrt(float x) { return OG_RANDOM_LIBM(sqrtf)(x); }
    static __device__ float log(float x) { return OG_RANDOM_LIBM(logf)(x); }
    static __device__ float log1p(float x) { return OG_RANDOM_LIBM(log1pf)(x); }
    static __device__ float next(float x, float to) { return OG_RANDOM_LIBM(nextafterf)(x, to); }
};

template <> struct Real<double> {
    typedef unsigned long long Word;
    static __device__ double unit(Word bits) { return double(bits >> 12) / 4503599627370496.0; }
    static __device__ double open_unit(Word bits) { return unit(bits) + 0.5 / 4503599627370496.0; }
    static __device__ double centred(Word bits) { return open_unit(bits) - 0.5; }
    static __device__ double sqrt(double x) { return OG_RANDOM_LIBM(sqrt)(x); }
    static __device__ double log(double x) { return OG_RANDOM_LIBM(log)(x); }
    static __device__ double log1p(double x) { return OG_RANDOM_LIBM(log1p)(x); }
    static __device__ double next(double x, double to) { return OG_RANDOM_LIBM(nextafter)(x, to); }
};

#undef OG_RANDOM_LIBM

// Elements `index` and the next, which share a position if `index` is even.
__device__ __forceinline__ void neighbours_at(unsigned long long key, unsigned long long stream,
                                              unsigned long long index, Bits<unsigned> *pair) {
    const auto wide = bits_at<unsigned long long>(key, stream, index / 2);
    pair[0] = {unsigned(wide.first), unsigned(wide.second), wide.in_second};
    pair[1] = {unsigned(wide.first >> 32), unsigned(wide.second >> 32), wide.in_second};
}

template <typename T, typename Word> __device__ __forceinline__ T standard_normal(Bits<Word> bits) {
    T radius = Real<T>::sqrt(T(-2) * Real<T>::log(Real<T>::open_unit(bits.first)));
    T sine, cosine;
    waves(T(0.5) * Real<T>::centred(bits.second), &sine, &cosine);
    T wave = bool(bits.second & 1) != bits.in_second ? sine : cosine;
    return (bits.second & 2 ? -radius : radius) * wave;
}

template <typename T, typename Word> __device__ __forceinline__ T standard_gumbel(Word bits) {
    T unit = Real<T>::open_unit(bits);
    return -Real<T>::log(-Real<T>::log1p(unit < T(1) ? -unit : Real<T>::next(T(-1), T(0))));
}

// `threshold` is philox.threshold(p), and only Bernoulli draws read it.
template <typename T, typename Word>
__device__ __forceinline__ T value(int kind, Bits<Word> bits, unsigned long long threshold, T shift,
                                   T scale) {
    if (kind == bernoulli) return shift + product(scale, bits.own() < threshold ? T(1) : T(0));
    if (kind == uniform) {
        T found = shift + product(scale, Real<T>::unit(bits.own()));
        return found == shift + scale ? Real<T>::next(found, shift) : found;
    }
    T base = kind == normal ? standard_normal<T>(bits) : standard_gumbel<T>(bits.own());
    return shift + product(scale, base);
}

}  // namespace og_random

// Element `index` of a draw.
template <typename T>
__device__ __forceinline__ T og_draw(int kind, unsigned long long key, unsigned long long stream,
                                     unsigned long long index, unsigned long long threshold,
                                     T shift, T scale) {
    using namespace og_random;
    if (sizeof(T) == 8 && kind == bernoulli)
        return value(bernoulli, bits_at<unsigned>(key, stream, index), threshold, shift, scale);
    return value(kind, bits_at<typename Real<T>::Word>(key, stream, index), threshold, shift, scale);
}

#endif
