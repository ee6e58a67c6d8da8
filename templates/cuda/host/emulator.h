/* Lets a host C++ compiler compile the CUDA kernels, for tests. Follows machine.h.
 * It includes standard headers only on request, because they would double the time to compile. */

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
/* Blocks run one after another. */
#define __shared__ static

#ifdef OG_HOST_STANDARD_HEADERS
#include <math.h>
#include <complex>
using std::complex;
#else
#define OG_LIBM_1(name) float name##f(float); double name(double);
#define OG_LIBM_2(name) float name##f(float, float); double name(double, double);
extern "C" {
OG_LIBM_1(exp) OG_LIBM_1(exp2) OG_LIBM_1(expm1) OG_LIBM_1(sqrt) OG_LIBM_1(cbrt)
OG_LIBM_1(log) OG_LIBM_1(log1p) OG_LIBM_1(log2) OG_LIBM_1(log10)
OG_LIBM_1(sin) OG_LIBM_1(cos) OG_LIBM_1(tan) OG_LIBM_1(asin) OG_LIBM_1(acos) OG_LIBM_1(atan)
OG_LIBM_1(sinh) OG_LIBM_1(cosh) OG_LIBM_1(tanh) OG_LIBM_1(asinh) OG_LIBM_1(acosh) OG_LIBM_1(atanh)
OG_LIBM_1(erf) OG_LIBM_1(erfc) OG_LIBM_1(tgamma) OG_LIBM_1(lgamma)
OG_LIBM_1(fabs) OG_LIBM_1(floor) OG_LIBM_1(ceil) OG_LIBM_1(trunc) OG_LIBM_1(rint)
OG_LIBM_2(pow) OG_LIBM_2(hypot) OG_LIBM_2(atan2) OG_LIBM_2(copysign) OG_LIBM_2(fmod)
float fmaf(float, float, float);
double fma(double, double, double);
}
#endif

static og_machine og_host;
static const og_dim3 &threadIdx = og_host.thread, &blockIdx = og_host.block;
static const og_dim3 &blockDim = og_host.block_size, &gridDim = og_host.grid_size;

template <typename To, typename From> static inline To og_host_bits(From from) {
    To to = 0;
    __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

#define __int_as_float og_host_bits<float, int>
#define __uint_as_float og_host_bits<float, unsigned>
#define __float_as_uint og_host_bits<unsigned, float>
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll

static inline void __syncthreads() { og_host.barrier(); }

template <typename V> static inline V __shfl_xor_sync(unsigned, V value, int distance) {
    return og_host_bits<V>(og_host.exchange(og_host_bits<unsigned long long>(value), distance));
}

static inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

static inline double erfcx(double x) {
    if (x < -27) return __builtin_inf();
    if (x < 12) {
        const double square = x * x, product = exp(square) * erfc(x);
        return product < __builtin_inf() ? product + product * fma(x, x, -square) : product;
    }
    double fraction = x; /* Laplace's continued fraction */
    for (int k = 16; k > 0; k--) fraction = x + 0.5 * k / fraction;
    return 0.5641895835477563 / fraction;
}

static inline float erfcxf(float x) { return (float)erfcx(x); }

/* These two are single instructions on the device. */
static inline float og_float16_to_float(unsigned short bits) {
    const unsigned sign = (bits & 0x8000u) << 16, rest = (bits & 0x7fffu) << 13;
    if (rest >= 0x7c00u << 13) return __uint_as_float(sign | 0x7f800000u | rest);
    return __uint_as_float(sign | rest) * 0x1p112f;
}

static inline unsigned short og_float_to_float16(float x) {
    const unsigned sign = __float_as_uint(x) >> 16 & 0x8000u, bits = __float_as_uint(fabsf(x));
    if (x != x) return 0x7fff;
    if (fabsf(x) >= 65520) return sign | 0x7c00u;
    if (fabsf(x) < 0x1p-14f) return sign | (unsigned)rintf(fabsf(x) * 0x1p24f);
    return sign | (bits - (112u << 23) + 0xfffu + (bits >> 13 & 1u)) >> 13;
}

/* Stands in for the indexer and the arrays of an ElementwiseKernel, at any rank. */
struct og_host_indexer {
    long long size, rank, shape[64], index[64];

    const long long *get() const { return index; }
    void set(long long i) {
        for (int d = rank - 1; d >= 0; i /= shape[d--]) index[d] = i % shape[d];
    }
};

struct og_host_array {
    char *data;
    long long strides[64];

    void *at(const og_host_indexer &indexer) const {
        char *entry = data;
        for (int d = 0; d < indexer.rank; d++) entry += indexer.index[d] * strides[d];
        return entry;
    }
};

/* Calls a kernel as the driver does: with a pointer to each argument. */
template <typename Signature> struct og_host_call;
template <typename... P> struct og_host_call<void(P...)> {
    static constexpr unsigned long sizes[] = {sizeof(P)..., 0};

    template <void (*kernel)(P...)> static void run(void **arguments) {
        /* Braces evaluate from left to right. */
        struct in_order { in_order(P &...values) { kernel(values...); } };
        in_order{*(P *)*arguments++...};
    }
};

#define OG_HOST_EXPORT(kernel)                                                    \
    extern "C" __attribute__((visibility("default"))) const og_entry kernel##_entry = { \
        &og_host, og_host_call<decltype(kernel)>::run<kernel>, og_host_call<decltype(kernel)>::sizes};
