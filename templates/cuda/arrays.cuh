/* Kernels on whole, dense arrays. None uses an atomic, so each gives the same bits every time. */
typedef long long og_int;

#define OG_BLOCK 256
#define OG_RUN 8 /* The entries that one thread takes of a running sum, or of products. */

enum og_running_kind { OG_SUMS, OG_WEIGHED_SUMS, OG_MAXIMA };

/* 0, 1, 2, ... As bools, whether each entry is the first. */
template <typename T> __global__ void og_count(T *numbers, og_int count) {
    const og_int item = (og_int)blockIdx.x * OG_BLOCK + threadIdx.x;
    if (item < count) numbers[item] = sizeof(T) == 1 ? (T)!item : (T)item;
}

/* The running value of some entries, and the level of the last of them. */
template <typename T> struct og_partial { T value, level; };

template <typename T, og_running_kind KIND>
__device__ og_partial<T> og_joined(og_partial<T> earlier, og_partial<T> later) {
    if (KIND == OG_MAXIMA) {
        const bool kept = earlier.value > later.value || earlier.value != earlier.value;
        return kept ? earlier : later;
    }
    const T fall = earlier.level - later.level;
    const T weight = KIND == OG_WEIGHED_SUMS && !(fall >= 0) ? exp(fall) : (T)1;
    return {later.value + earlier.value * weight, later.level};
}

/* Runs along the middle axis of (outer, length, inner), which is cut into `tiles`. `lanes` threads,
 * `gap` apart, share a tile of one column. With no `results` it writes each tile's total instead;
 * once those are run along too, they are the `carried` values that later tiles start from. */
template <typename T, og_running_kind KIND>
__global__ void og_running(const T *terms, const T *levels, T *results, T *carried,
                           T *carried_levels, og_int outer, og_int length, og_int inner,
                           og_int tiles, int lanes, int gap, bool reverse) {
    __shared__ og_partial<T> totals[OG_BLOCK];
    const int thread = threadIdx.x, lane = thread / gap % lanes;
    const og_int item = (og_int)blockIdx.x * (OG_BLOCK / lanes) + thread / (gap * lanes) * gap +
                        thread % gap;
    const og_int column = item % inner, tile = item / inner % tiles, row = item / inner / tiles;
    const og_int start = (tile * lanes + lane) * OG_RUN, left = row < outer ? length - start : 0;
    const og_int pace = reverse ? -inner : inner;
    const og_int first = (row * length + (reverse ? length - 1 - start : start)) * inner + column;

    og_partial<T> own[OG_RUN], total = {};
#pragma unroll
    for (int k = 0; k < OG_RUN; k++) {
        if (k >= left) continue;
        const T level = KIND == OG_WEIGHED_SUMS ? levels[first + k * pace] : (T)0;
        const og_partial<T> entry = {terms[first + k * pace], reverse ? -level : level};
        own[k] = total = k ? og_joined<T, KIND>(total, entry) : entry;
    }
    totals[thread] = total;
    for (int distance = 1; distance < lanes; distance *= 2) {
        __syncthreads();
        if (lane >= distance) total = og_joined<T, KIND>(totals[thread - distance * gap], total);
        __syncthreads();
        totals[thread] = total;
    }
    __syncthreads();
    if (left <= 0) return;
    if (!results) {
        const bool is_last = lane == lanes - 1 || left <= OG_RUN;
        if (is_last) carried[item] = total.value, carried_levels[item] = total.level;
        return;
    }
    og_partial<T> before = lane ? totals[thread - gap] : total;
    if (tile) {
        const og_partial<T> carry = {carried[item - inner], carried_levels[item - inner]};
        before = lane ? og_joined<T, KIND>(carry, before) : carry;
    }
#pragma unroll
    for (int k = 0; k < OG_RUN; k++) {
        if (k >= left) continue;
        results[first + k * pace] = (lane || tile ? og_joined<T, KIND>(before, own[k]) : own[k]).value;
    }
}

/* Folds rows of terms into a table. `targets` are sorted, and the thread at the first of each run
 * of them takes the whole run. Sums are Kahan's. Both matrices lie by rows, or both by columns. */
template <typename T, typename I, og_running_kind KIND>
__global__ void og_fold_rows(const T *terms, const og_int *order, const I *targets, T *table,
                             og_int lookups, og_int width, og_int count, bool by_columns) {
    const og_int item = (og_int)blockIdx.x * OG_BLOCK + threadIdx.x;
    if (item >= lookups * width) return;
    const og_int column = by_columns ? item / lookups : item % width, step = by_columns ? 1 : width;
    og_int n = by_columns ? item % lookups : item / width;
    const og_int row = targets[n];
    if (row >= count || (n && targets[n - 1] == row)) return;
    terms += column * (by_columns ? lookups : 1);
    table += column * (by_columns ? count : 1) + row * step;
    T total = *table, excess = 0;
    for (; n < lookups && targets[n] == row; n++) {
        const T term = terms[order[n] * step];
        if (KIND == OG_MAXIMA) {
            total = og_joined<T, KIND>({total, 0}, {term, 0}).value;
            continue;
        }
        const T corrected = term - excess, next = total + corrected;
        excess = (next - total) - corrected;
        if (excess - excess != 0) excess = 0;
        total = next;
    }
    *table = total;
}

/* Takes again each entry of the products `a @ b` that is NaN, letting a zero factor win. */
template <typename T>
__global__ void og_mend_products(const T *a, const T *b, T *products, og_int stack, og_int rows,
                                 og_int depth, og_int columns, og_int a_matrix, og_int a_row,
                                 og_int a_step, og_int b_matrix, og_int b_step, og_int b_column,
                                 bool steep) {
    const og_int first = (og_int)blockIdx.x * OG_BLOCK * OG_RUN + threadIdx.x;
    unsigned lost = 0;
#pragma unroll
    for (int n = 0; n < OG_RUN; n++) {
        const og_int item = first + n * OG_BLOCK;
        const T found = item < stack * rows * columns ? products[item] : (T)0;
        lost |= (found != found) << n;
    }
    for (og_int item = first; lost; item += OG_BLOCK, lost >>= 1) {
        if (!(lost & 1)) continue;
        const og_int matrix = item / columns / rows;
        const T *const left = a + matrix * a_matrix + item / columns % rows * a_row;
        const T *const right = b + matrix * b_matrix + item % columns * b_column;
        T sum = 0;
        for (og_int k = 0; k < depth; k++) {
            const T seed = left[k * a_step], slope = right[k * b_step];
            if (seed != 0 && !(steep && slope == 0 && seed == seed)) sum += seed * slope;
        }
        products[item] = sum;
    }
}
