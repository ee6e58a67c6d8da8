/* What `opgen show --source` may put before its loops. A file gets the paragraphs that it uses. */

#ifdef __CUDACC__
#define OG_INLINE static __device__ inline
#else
#define OG_INLINE static inline
#endif

#define OG_INF INFINITY

#define OG_NAN NAN

/* A product in which a first factor of 0 wins, even against inf and NaN. */
#define og_gate(seed, slope) ((seed) == 0 ? 0 : (seed) * (slope))

/* Unlike fmax, it keeps a NaN. */
#define og_maximum(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))

/* Unlike fmin, it keeps a NaN. */
#define og_minimum(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))

#define og_sign(x) ((x) > 0 ? 1 : (x) < 0 ? -1 : (x) == 0 ? 0 : (x))

/* The remainder with the sign of the divisor, as in Python. */
OG_INLINE double og_mod(double a, double b) {
    const double rest = fmod(a, b);
    return rest == 0 ? copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

/* exp(x * x) * erfc(x). The square keeps its rounding error, which exp would magnify. */
OG_INLINE double og_erfcx(double x) {
    const double square = x * x;
    if (x < -27) return INFINITY;
    if (x < 20) return exp(square) * (erfc(x) * (1 + fma(x, x, -square)));
    double series = 1;
    for (int k = 17; k > 0; k -= 2) series = 1 - series * k / (2 * square);
    return 0.5641895835477563 * series / x;
}

/* Joins the values of the threads that share a row, and gives each of them the result. */
template <typename Join> static __device__ double og_across_row(double value, Join join) {
    __shared__ double of_warps[32];
    if (blockDim.x == 1) return value;
    for (int gap = 16; gap; gap /= 2) value = join(value, __shfl_xor_sync(~0u, value, gap));
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warps[0];
    for (unsigned warp = 1; warp < blockDim.x / 32; warp++) value = join(value, of_warps[warp]);
    return value;
}

#ifndef __CUDACC_RTC__
/* A short row gets one thread. A longer one gets a block of whole warps. */
static dim3 og_row_threads(long long length) {
    return length < 32 ? dim3(1, 256) : dim3(length < 2048 ? (length + 127) / 128 * 32 : 512, 1);
}
#endif

#ifndef __CUDACC_RTC__
/* Any number of blocks is right, as a kernel steps over its items by the size of its grid. */
static unsigned og_blocks(long long items, unsigned per_block) {
    const long long blocks = (items + per_block - 1) / per_block;
    return blocks < 1 ? 1 : blocks < 65536 ? blocks : 65536;
}
#endif
