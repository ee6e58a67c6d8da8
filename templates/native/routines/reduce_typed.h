/* Reductions of one tile into float64 totals. Included once per compute type, as `T`, with `BITS`
 * the signed integer of its size.
 *
 * The order of additions is fixed by the tile's shape, whatever the machine's vector width. */

#define LANES (64 / (word)sizeof(T))
#define PARTS (64 / OG_REGISTER) /* Registers to a run of 64 bytes. */
#define EACH_PART _Pragma("GCC unroll 4") for (int p = 0; p < PARTS; p++)
typedef T TYPED(part) __attribute__((vector_size(OG_REGISTER), aligned(sizeof(T))));
typedef T TYPED(half) __attribute__((vector_size(32), aligned(sizeof(T))));
typedef T TYPED(quarter) __attribute__((vector_size(16), aligned(sizeof(T))));

static inline double TYPED(line_sum)(const T *line, word width) {
    const TYPED(part) *run = (const TYPED(part) *)line;
    TYPED(part) a[PARTS], b[PARTS], c[PARTS], d[PARTS];
    EACH_PART a[p] = b[p] = c[p] = d[p] = (TYPED(part)){0};
    word count = width / LANES, v = 0;
    for (; v + 4 <= count; v += 4, run += 4 * PARTS) EACH_PART {
        a[p] += run[p];
        b[p] += run[PARTS + p];
        c[p] += run[2 * PARTS + p];
        d[p] += run[3 * PARTS + p];
    }
    for (; v < count; v++, run += PARTS) EACH_PART a[p] += run[p];
    EACH_PART a[p] = (a[p] + b[p]) + (c[p] + d[p]);
#if PARTS == 4
    TYPED(quarter) q = (a[0] + a[2]) + (a[1] + a[3]);
#else
#if PARTS == 1
    union { TYPED(part) whole; TYPED(half) parts[2]; } halves = {a[0]};
    TYPED(half) half = halves.parts[0] + halves.parts[1];
#else
    TYPED(half) half = a[0] + a[1];
#endif
    union { TYPED(half) whole; TYPED(quarter) parts[2]; } quarters = {half};
    TYPED(quarter) q = quarters.parts[0] + quarters.parts[1];
#endif
    double total = sizeof(T) == 4 ? (q[0] + q[2 % (LANES / 4)]) + (q[1] + q[3 % (LANES / 4)]) : q[0] + q[1];
    for (word i = count * LANES; i < width; i++) total += line[i];
    return total;
}

/* Floats order as integers once the negative ones are mirrored, and an integer maximum vectorises
 * with no licence to ignore NaN. Subtracting the number of negative NaNs wraps those round to the
 * top, beside the positive ones. `flip` is the sign bit for a minimum, and 0 for a maximum. */
static inline double TYPED(line_extreme)(const T *line, word width, unsigned BITS flip) {
    const int sign = 8 * sizeof(T) - 1;
    const unsigned BITS nans = (1ull << (sizeof(T) == 4 ? 23 : 52)) - 1;
    BITS best = (BITS)(1ull << sign);
    for (word i = 0; i < width; i++) {
        unsigned BITS bits = ((const unsigned BITS *)line)[i] ^ flip;
        BITS rank = (bits ^ (unsigned BITS)((BITS)bits >> sign) >> 1) - nans;
        best = rank > best ? rank : best;
    }
    unsigned BITS bits = best + nans;
    bits ^= (unsigned BITS)((BITS)bits >> sign) >> 1 ^ flip;
    T value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* `start` times a line. One lane may overflow and another underflow where the running product does
 * neither, so then the line is multiplied out in order. */
static inline double TYPED(line_product)(double start, const T *line, word width) {
    double lanes[8] = {1, 1, 1, 1, 1, 1, 1, 1}, total = start;
    word i = 0;
    for (; i + 8 <= width; i += 8)
        for (int lane = 0; lane < 8; lane++) lanes[lane] *= line[i + lane];
    int in_range = 1;
    for (int lane = 0; lane < 8; lane++) {
        total *= lanes[lane];
        in_range &= __builtin_isnormal(lanes[lane]) && __builtin_isnormal(total);
    }
    if (!in_range) total = start, i = 0;
    for (; i < width; i++) total *= line[i];
    return total;
}

OG_INLINE void
TYPED(reduce_lines)(word how, double *totals, word step, og_tile tile, word lines, word width) {
    const unsigned BITS flip = how == OG_MIN ? 1ull << (8 * sizeof(T) - 1) : 0;
    for (const char *at = tile.data; lines--; at += tile.stride, totals += step) {
        const T *line = (const T *)at;
        *totals = how == OG_PROD  ? TYPED(line_product)(*totals, line, width)
                  : how == OG_SUM ? *totals + TYPED(line_sum)(line, width)
                                  : combined(how, *totals, TYPED(line_extreme)(line, width, flip));
    }
}

/* Sums a whole tall tile by halves. */
__attribute__((unused, noinline)) static double TYPED(tile_sum)(og_tile tile, word lines, word width) {
    double total = 0;
    if (lines <= 32) {
        TYPED(reduce_lines)(OG_SUM, &total, 0, tile, lines, width);
        return total;
    }
    og_tile rest = {tile.data + lines / 2 * tile.stride, tile.stride};
    return TYPED(tile_sum)(tile, lines / 2, width) + TYPED(tile_sum)(rest, lines - lines / 2, width);
}

/* Sums a tall tile's columns by halves. Float64 terms have no wider type to be added up in. */
__attribute__((unused, noinline)) static void
TYPED(add_columns)(double *restrict totals, const T *x, word next, word lines, word width) {
    double part[OG_BLOCK];
    for (word i = 0; i < width; i++) part[i] = 0;
    if (lines > 32) {
        TYPED(add_columns)(part, x, next, lines / 2, width);
        TYPED(add_columns)(part, x + lines / 2 * next, next, lines - lines / 2, width);
    } else {
        for (; lines--; x += next)
            for (word i = 0; i < width; i++) part[i] += x[i];
    }
    for (word i = 0; i < width; i++) totals[i] += part[i];
}

OG_INLINE void
TYPED(reduce)(word how, double *restrict totals, word line_step, word step, og_tile tile, word lines,
              word width) {
    if (step == 0) {
        const word common = how == OG_SUM ? OG_FOLDED / sizeof(T) : OG_BLOCK;
        if (how != OG_PROD && line_step == 1) {
            word done = 0;
            if (width == OG_BLOCK) done = TYPED(reduce_together)(how, totals, tile, lines, OG_BLOCK);
            else if (width == common) done = TYPED(reduce_together)(how, totals, tile, lines, common);
            else if (how != OG_SUM && width > OG_BLOCK) done = TYPED(reduce_together)(how, totals, tile, lines, width);
            totals += done, lines -= done, tile.data += done * tile.stride;
        }
        if (how == OG_SUM && sizeof(T) == 8 && line_step == 0 && lines > 32)
            *totals += TYPED(tile_sum)(tile, lines, width);
        else if (width == common && how != OG_PROD)
            TYPED(reduce_lines)(how, totals, line_step, tile, lines, common);
        else
            TYPED(reduce_lines)(how, totals, line_step, tile, lines, width);
        return;
    }
    const word next = tile.stride / (word)sizeof(T);
    const T *restrict x = (const T *)tile.data;
    const int columns = how == OG_SUM && step == 1 && line_step == 0;
    if (columns && sizeof(T) == 8 && lines > 64 && width <= OG_BLOCK) {
        TYPED(add_columns)(totals, x, next, lines, width);
        return;
    }
    for (; columns && lines >= 4; lines -= 4, x += 4 * next)
        for (word i = 0; i < width; i++)
            totals[i] += (x[i] + x[next + i]) + (x[2 * next + i] + x[3 * next + i]);
    for (; lines > 0; lines--, x += next, totals += line_step)
        for (word i = 0; i < width; i++) totals[i * step] = combined(how, totals[i * step], x[i]);
}

#undef LANES
#undef PARTS
#undef EACH_PART
#undef BITS
#undef TYPED
#undef T
