/* Tables of a function of one 16-bit value. See opgen/runtime/native/tables.py.
 *
 * An index is the leading bits of that value as a float. So float16's table has gaps, whose pages
 * are never touched. */
#ifndef OG_TABLE_H
#define OG_TABLE_H

#include "storage.h"

enum { OG_ZEROS_bfloat16 = 16, OG_ZEROS_float16 = 13 };

#define OG_LOOK_UP(n, type, x) OG_JOIN(OG_LOOP, _table##n)[(int)(bits_of_float(x) >> OG_ZEROS_##type)]

#define OG_TABLE(n, type, x, result, ...)                                       \
    static float OG_JOIN(OG_LOOP, _table##n)[1 << (32 - OG_ZEROS_##type)];      \
    __attribute__((constructor)) static void OG_JOIN(OG_LOOP, _fill##n)(void) { \
        for (int og_bits = 0; og_bits < 1 << 16; og_bits++) {                   \
            const float x = og_read_##type((uint16_t)og_bits);                  \
            __VA_ARGS__                                                         \
            OG_LOOK_UP(n, type, x) = result;                                    \
        }                                                                       \
    }

#endif
