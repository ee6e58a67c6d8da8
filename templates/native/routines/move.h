/* OG_MOVER(from, to) moves values between a tile and an array of any strides and alignment. */
#ifndef OG_MOVE_H
#define OG_MOVE_H

#include <stdbool.h>

#include "../tile.h"
#include "convert.h"

#define OG_COPY_LINE(to_stride, from_stride) \
    for (word i = 0; i < width; i++) memcpy(target + i * (to_stride), source + i * (from_stride), size)

/* From lines whose items are adjacent to ones whose items are a line apart, 4 by 4. The last square
 * each way steps back to fit. The inner loop runs along whichever side is the array. */
#define OG_DEFINE_TRANSPOSE(bytes, Item)                                                         \
    OG_INLINE void og_square_##bytes(og_window to, og_window from, word line, word i) {          \
        typedef Item four __attribute__((vector_size(4 * bytes), aligned(1)));                   \
        const char *source = from.data + line * from.line_stride + i * bytes;                    \
        char *target = to.data + line * bytes + i * to.stride;                                   \
        const word next = from.line_stride;                                                      \
        four a = *(const four *)source, b = *(const four *)(source + next);                      \
        four c = *(const four *)(source + 2 * next), d = *(const four *)(source + 3 * next);     \
        four e = OG_SHUFFLE(four, a, b, 0, 4, 1, 5), f = OG_SHUFFLE(four, a, b, 2, 6, 3, 7);     \
        four g = OG_SHUFFLE(four, c, d, 0, 4, 1, 5), h = OG_SHUFFLE(four, c, d, 2, 6, 3, 7);     \
        *(four *)target = OG_SHUFFLE(four, e, g, 0, 1, 4, 5);                                    \
        *(four *)(target + to.stride) = OG_SHUFFLE(four, e, g, 2, 3, 6, 7);                      \
        *(four *)(target + 2 * to.stride) = OG_SHUFFLE(four, f, h, 0, 1, 4, 5);                  \
        *(four *)(target + 3 * to.stride) = OG_SHUFFLE(four, f, h, 2, 3, 6, 7);                  \
    }                                                                                            \
    OG_INLINE void og_transpose_##bytes(og_window to, og_window from, word lines, word width) {  \
        if (from.line_stride > to.stride)                                                        \
            OG_BY_FOURS(line, lines) OG_BY_FOURS(i, width) og_square_##bytes(to, from, line, i); \
        else                                                                                     \
            OG_BY_FOURS(i, width) OG_BY_FOURS(line, lines) og_square_##bytes(to, from, line, i); \
    }
#define OG_BY_FOURS(at, count) \
    for (word at = 0, done = 0; done < count; done += 4, at = done < count - 4 ? done : count - 4)

static inline og_window og_crossed(og_window w) { return (og_window){w.data, w.stride, w.line_stride}; }

/* The constant strides are those of a broadcast and of one half of interleaved pairs. */
#define OG_DEFINE_COPY(bytes, Item)                                                             \
    OG_DEFINE_TRANSPOSE(bytes, Item)                                                            \
    __attribute__((unused, noinline)) static void og_copy_##bytes(og_window to, og_window from, \
                                                                  word lines, word width) {     \
        enum { size = bytes };                                                                  \
        bool squares = lines >= 4 && width >= 4 && to.stride != from.stride;                    \
        bool along = squares && to.line_stride == size && from.stride == size;                  \
        bool across = squares && from.line_stride == size && to.stride == size;                 \
        if (across || (!along && width < 8 && lines > width)) {                                 \
            word count = lines;                                                                 \
            to = og_crossed(to), from = og_crossed(from), lines = width, width = count;         \
        }                                                                                       \
        if (along || across) {                                                                  \
            og_transpose_##bytes(to, from, lines, width);                                       \
            return;                                                                             \
        }                                                                                       \
        for (word line = 0; line < lines; line++) {                                             \
            const char *restrict source = from.data + line * from.line_stride;                  \
            char *restrict target = to.data + line * to.line_stride;                            \
            if (to.stride == size && from.stride == size)                                       \
                memcpy(target, source, width * size);                                           \
            else if (to.stride == size && from.stride == 0)                                     \
                OG_COPY_LINE(size, 0);                                                          \
            else if (to.stride == size && from.stride == 2 * size)                              \
                OG_COPY_LINE(size, 2 * size);                                                   \
            else                                                                                \
                _Pragma("GCC unroll 4") OG_COPY_LINE(to.stride, from.stride);                   \
        }                                                                                       \
    }
OG_DEFINE_COPY(1, int8_t)
OG_DEFINE_COPY(2, int16_t)
OG_DEFINE_COPY(4, int32_t)
OG_DEFINE_COPY(8, int64_t)

OG_INLINE void og_copy(og_window to, og_window from, word size, word lines, word width) {
    (size == 1 ? og_copy_1 : size == 2 ? og_copy_2 : size == 4 ? og_copy_4 : og_copy_8)(
        to, from, lines, width);
}

OG_INLINE bool og_is_dense(og_window window, word size, word lines, word width) {
    return window.stride == size && (lines == 1 || window.line_stride == width * size);
}

typedef void og_converter(char *restrict to, const char *restrict from, word count);

OG_INLINE void og_move(og_window to, word to_size, og_window from, word from_size, word lines,
                        word width, char *staging, og_converter *convert) {
    bool to_dense = og_is_dense(to, to_size, lines, width);
    if (to_dense && og_is_dense(from, from_size, lines, width)) {
        convert(to.data, from.data, lines * width);
    } else if (to.stride == to_size && from.stride == from_size && width >= 16) {
        for (word line = 0; line < lines; line++)
            convert(to.data + line * to.line_stride, from.data + line * from.line_stride, width);
    } else if (to_dense && from.stride == 0 && width > 1) {
        /* One value for each line, as a mask has, is converted before it is repeated. */
        char *const values = staging + lines * sizeof(double);
        og_copy((og_window){staging, 0, from_size}, og_crossed(from), from_size, 1, lines);
        convert(values, staging, lines);
        og_copy(to, (og_window){values, to_size, 0}, to_size, lines, width);
    } else if (to_dense) {
        og_copy((og_window){staging, width * from_size, from_size}, from, from_size, lines, width);
        convert(to.data, staging, lines * width);
    } else {
        convert(staging, from.data, lines * width);
        og_copy(to, (og_window){staging, width * to_size, to_size}, to_size, lines, width);
    }
}

#define OG_MOVER(From, To)                                                                        \
    __attribute__((noinline)) static void OG_SCALAR_BODY(char *restrict to,                       \
                                                         const char *restrict from, word count) { \
        OG_CONVERT(From, To, to, from, count)                                                     \
    }                                                                                             \
    void OG_LOOP(og_window to, og_window from, word lines, word width, char *staging) {           \
        if (OG_##From == OG_##To)                                                                 \
            og_copy(to, from, sizeof(og_##To##_item), lines, width);                              \
        else                                                                                      \
            og_move(to, sizeof(og_##To##_item), from, sizeof(og_##From##_item), lines, width,     \
                    staging, OG_SCALAR_BODY);                                                     \
    }

#endif
