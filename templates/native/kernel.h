/* What a scalar body and the loop around it need. A kernel is plain C over one tile. */
#ifndef OG_KERNEL_H
#define OG_KERNEL_H

#include <stdbool.h>

#include "math.h"
#include "tile.h"

/* Exact up to 2^53, and unlike int64 it converts to float in vectors on every machine. */
typedef double og_int;

/* Both values come first. Computed inside a branch, one could keep a loop from being vectorised. */
#define og_where(condition, taken, otherwise)                 \
    __extension__({ __auto_type og_taken = (taken);           \
                    __auto_type og_otherwise = (otherwise);   \
                    (condition) ? og_taken : og_otherwise; })

/* A product in which a cotangent of 0 wins, even against inf and NaN. */
#define og_gate(seed, slope)                                    \
    __extension__({ __auto_type og_seed = (seed);               \
                    __auto_type og_product = og_seed * (slope); \
                    og_seed == 0 ? 0 : og_product; })

/* A write that nobody wants goes to a local variable, so the work behind it is never emitted. */
#define OG_BODY(...) OG_INLINE void OG_SCALAR_BODY(__VA_ARGS__)

#define OG_LOOP_HEAD                                                                             \
    void OG_LOOP(const og_tile *restrict tiles, const double *restrict scalars, ptrdiff_t lines, \
                 ptrdiff_t width, const char *const *restrict ahead)
#define OG_SINGLE(From, type, name, tile)                                          \
    og_##From##_item name##_item;                                                  \
    __builtin_memcpy(&name##_item, OG_LINE(char, tile, line), sizeof name##_item); \
    const type name = og_read_##From(name##_item);
#define OG_EACH_LINE for (ptrdiff_t line = 0; line < lines; line++)

/* The launcher never passes an output that overlaps another tile. */
#ifdef __clang__
#define OG_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define OG_INDEPENDENT _Pragma("GCC ivdep")
#endif
#define OG_EACH_ENTRY(...) OG_INDEPENDENT for (ptrdiff_t i = 0; i < width; i++) { __VA_ARGS__ }

/* A bool that is fixed along a line. From a scalar, GCC would build the vector's mask bit by bit,
 * so inside a block it is compared with zeros that the compiler cannot see through. */
#define OG_FLAG(value) ((value) != og_zero)
static const float og_zero = 0;

/* A line of at least one block. The last block steps back to end with the line, so it may repeat
 * some elements: sums take their terms through OG_ONCE.
 *
 * A chain of math functions is bound by latency. With a byte operation in the loop, the vectoriser
 * works on four vectors of floats at once, and interleaves their chains. Each block also asks for
 * its share of the memory that will be needed next. */
#define OG_EACH_BLOCK(prefetches, size, before, after, ...)                                     \
    for (ptrdiff_t done = 0; done < width; done += OG_BLOCK) {                                  \
        const ptrdiff_t start = done < width - OG_BLOCK ? done : width - OG_BLOCK;              \
        const int repeated = (int)(done - start);                                               \
        for (int k = 0; k < prefetches; k++)                                                    \
            for (int byte = 0; byte < OG_BLOCK * size; byte += 64)                              \
                __builtin_prefetch(ahead[k] + (line * width + start) * size + byte, 0, 2);      \
        before                                                                                  \
        OG_INDEPENDENT for (int j = 0; j < OG_BLOCK; j++) {                                     \
            const ptrdiff_t i = start + j;                                                      \
            const T og_zero = zeros[j];                                                         \
            __VA_ARGS__                                                                         \
            pace[j]++;                                                                          \
        }                                                                                       \
        after                                                                                   \
    }
#define OG_ONCE(term) og_where(j >= repeated, term, 0)
#define OG_BEFORE_BLOCKS                \
    unsigned char pace[OG_BLOCK] = {0}; \
    static const T known[OG_BLOCK];     \
    const T *zeros = known;             \
    __asm__("" : "+r"(zeros));
#define OG_AFTER_BLOCKS __asm__ volatile("" : : "m"(pace));

/* Writes a block past the caches, which saves reading it first. Other processors than x86 do that
 * by themselves. The launcher has the fence. */
OG_INLINE void og_stream(void *to, const void *block, int bytes) {
#ifdef __x86_64__
    typedef float part __attribute__((vector_size(16)));
    if (__builtin_expect((uintptr_t)to % sizeof(part) == 0, 1)) {
        _Pragma("GCC unroll 32") for (int k = 0; k < bytes / (int)sizeof(part); k++)
#ifdef __clang__
            __builtin_nontemporal_store(((const part *)block)[k], (part *)to + k);
#else
            __builtin_ia32_movntps((float *)((part *)to + k), ((const part *)block)[k]);
#endif
        return;
    }
#endif
    __builtin_memcpy(to, block, bytes);
}
#define OG_STREAM(line, block) og_stream(line + start, block, sizeof block);

/* A tile's first line, for every line to add to. With a stride of 0 it holds earlier tiles' sums. */
#define OG_STACK(name, tile)             \
    T *const name = OG_LINE(T, tile, 0); \
    if ((tile).stride) __builtin_memset(name, 0, width * sizeof(T));

/* For `= {0}`, GCC may call memset on every line, and save the vector registers around the call. */
#define OG_PARTIAL_SUMS(lanes) \
    T lanes[OG_BLOCK];         \
    for (int j = 0; j < OG_BLOCK; j++) lanes[j] = 0;

/* Adds one line's partial sums down to OG_FOLDED bytes of them, at their place in a tile. */
#define OG_SPILL(name, lanes, tile)                                                      \
    T *const name = (T *)((tile).data + line * OG_FOLDED);                               \
    if (sizeof(T) == 8)                                                                  \
        for (int j = 0; j < OG_BLOCK / 2; j++) lanes[j] += lanes[j + OG_BLOCK / 2];      \
    _Pragma("GCC unroll 1") for (int j = 0, n = OG_FOLDED / sizeof(T); j < n; j++)       \
        name[j] = (lanes[j] + lanes[j + n]) + (lanes[j + 2 * n] + lanes[j + 3 * n]);

#endif
