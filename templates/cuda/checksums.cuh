/* The checksum of some arrays is a sum over their words, each stirred with its address. So any
 * threads may take any words. The sum is spread over slots, and whole numbers add up alike in any
 * order. opgen/runtime/cuda/checksums.py has the kernel for words that no other kernel takes. */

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

static __device__ __forceinline__ void og_hand_in(unsigned sum, unsigned *slots) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
        sum += __shfl_xor_sync(0xffffffffu, sum, distance);
    const unsigned warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
    if (threadIdx.x % 32 == 0) atomicAdd(slots + warp % OG_CHECKSUM_SLOTS, sum);
}
