/* The checksum of some arrays is a sum over their words, each stirred with its address. So any
 * threads may take any words. The sum is spread over slots, and whole numbers add up alike in any
 * order. */

#define OG_CHECKSUM_SLOTS 2048

static __device__ __forceinline__ unsigned og_stirred(unsigned word, unsigned address) {
    const unsigned long long product = (word + address * 0x9E3779B9u) * 0xD2511F53ull;
    return (unsigned)product ^ (unsigned)(product >> 32);
}

/* Entries that are narrower than a word, and not taken as words, count as one each. */
template <typename S> static __device__ __forceinline__ unsigned og_checksum(S bits, const void *at) {
    enum { count = (sizeof(S) + 3) / 4 };
    unsigned words[count] = {}, sum = 0;
    memcpy(words, &bits, sizeof(S));
#pragma unroll
    for (int k = 0; k < count; k++) sum += og_stirred(words[k], (unsigned)(size_t)at + 4 * k);
    return sum;
}

static __device__ __forceinline__ unsigned og_over_warp(unsigned sum) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
        sum += __shfl_xor_sync(0xffffffffu, sum, distance);
    return sum;
}

static __device__ __forceinline__ void og_hand_in(unsigned sum, unsigned *slots) {
    sum = og_over_warp(sum);
    const unsigned warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
    if (threadIdx.x % 32 == 0) atomicAdd(slots + warp % OG_CHECKSUM_SLOTS, sum);
}

/* The words of an array that has any strides. */
template <int RANK> struct og_words {
    long long count, extents[RANK], strides[RANK];

    template <typename W, typename Visit> __device__ void for_each(char *data, Visit visit) const {
        const long long threads = gridDim.x * blockDim.x;
#pragma unroll 4
        for (long long n = blockIdx.x * blockDim.x + threadIdx.x; n < count; n += threads) {
            long long rest = n, offset = 0;
            for (int d = RANK - 1; d > 0; rest /= extents[d--])
                offset += rest % extents[d] * strides[d];
            visit(*(W *)(data + offset + rest * strides[0]));
        }
    }
};

/* For an array that no other kernel has taken on its way. */
template <typename W, int RANK>
__global__ void og_add_words(char *data, unsigned *slots, og_words<RANK> words) {
    unsigned sum = 0;
    words.template for_each<W>(data, [&](W &word) { sum += og_checksum(word, &word); });
    og_hand_in(sum, slots);
}

/* If two checksums differ, it sets every bit, which is NaN in every float type. */
template <typename W, int RANK>
__global__ void og_spoil(char *data, const unsigned *before, const unsigned *now,
                         og_words<RANK> words) {
    __shared__ unsigned of_warps[32];
    unsigned difference = 0;
    for (int n = threadIdx.x; n < OG_CHECKSUM_SLOTS; n += blockDim.x) difference += now[n] - before[n];
    difference = og_over_warp(difference);
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = difference;
    __syncthreads();
    difference = og_over_warp(threadIdx.x % 32 < blockDim.x / 32 ? of_warps[threadIdx.x % 32] : 0);
    if (difference) words.template for_each<W>(data, [](W &word) { word = ~(W)0; });
}
