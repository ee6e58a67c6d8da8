/* What a driver hands to a loop's own functions. */

/* A value's first lane, and the bytes from one time step and from one line to the next. */
typedef struct {
    char *data;
    word step, line;
} strided;

/* Some lines and lanes, at the steps from `start` up to `end`. */
typedef struct visit {
    const strided *at;
    const double *scalars;
    const word *widths;
    word start, end, steps, lines;
    int is_first, is_last; /* Of its pass. */
    int adds;              /* Whether earlier lanes of these lines have left their sums. */
    void (*multiply)(const struct visit *, word product, og_tile left, og_tile result, word rows);
    const void *request;
} visit;

#define OG_TILE(at, time) ((og_tile){(at).data + (time) * (at).step, (at).line})
#define OG_ROW(type, at, time, row) OG_LINE(type, OG_TILE(at, time), row)
