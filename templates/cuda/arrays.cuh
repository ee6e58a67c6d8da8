/* Kernels on whole, dense arrays. None uses an atomic, so each gives the same bits every time. */

#define OG_BLOCK 256
#define OG_RUN 8 /* The entries that one thread takes at once. */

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

template <typename T, og_running_kind KIND>
__device__ og_partial<T> og_of_lane(og_partial<T> own, int lane) {
    own.value = __shfl_sync(0xffffffffu, own.value, lane);
    if (KIND == OG_WEIGHED_SUMS) own.level = __shfl_sync(0xffffffffu, own.level, lane);
    return own;
}

/* Runs along the middle axis of (outer, length, inner), which is cut into `tiles`. LANES threads of
 * a warp, `gap` apart, take neighbouring entries of one column, OG_RUN times OG_RUN times a tile.
 * With no `results` it writes each tile's total instead; once those are run along too, they are the
 * `carried` values that later tiles start from. */
template <typename T, og_running_kind KIND, int LANES>
__global__ void og_running(const T *terms, const T *levels, T *results, T *carried,
                           T *carried_levels, og_int outer, og_int length, og_int inner,
                           og_int tiles, int gap, bool reverse) {
    enum { run = LANES * OG_RUN, most = run * OG_RUN };
    const int thread = threadIdx.x, lane = thread / gap % LANES;
    const og_int item = (og_int)blockIdx.x * (OG_BLOCK / LANES) + thread / (gap * LANES) * gap +
                        thread % gap;
    const og_int column = item % inner, tile = item / inner % tiles, row = item / inner / tiles;
    const og_int start = tile * most + lane, pace = (reverse ? -inner : inner) * LANES;
    const int count = row < outer ? min(length - tile * most, (og_int)most) : 0;
    og_int at = (row * length + (reverse ? length - 1 - start : start)) * inner + column;

    bool goes_on = results && tile && count;
    og_partial<T> before = {};
    if (goes_on) before = {carried[item - inner], carried_levels[item - inner]};
#pragma unroll 1
    for (int done = 0; done < most && done < length; done += run) {
        og_partial<T> own[OG_RUN] = {}, so_far;
        const int left = count - done - lane;
#pragma unroll
        for (int k = 0; k < OG_RUN; k++) {
            if (k * LANES >= left) continue;
            const T level = KIND == OG_WEIGHED_SUMS ? levels[at + k * pace] : (T)0;
            own[k] = {terms[at + k * pace], reverse ? -level : level};
        }
#pragma unroll
        for (int k = 0; k < OG_RUN; k++, at += pace) {
#pragma unroll
            for (int distance = 1; distance < LANES; distance *= 2) {
                const auto earlier = og_of_lane<T, KIND>(own[k], thread - distance * gap);
                if (lane >= distance) own[k] = og_joined<T, KIND>(earlier, own[k]);
            }
            if (k) own[k] = og_joined<T, KIND>(so_far, own[k]);
            so_far = LANES > 1 ? og_of_lane<T, KIND>(own[k], thread | (LANES - 1) * gap) : own[k];
            const auto found = goes_on ? og_joined<T, KIND>(before, own[k]) : own[k];
            if (results && k * LANES < left) results[at] = found.value;
            if (!results && k * LANES == left - 1)
                carried[item] = found.value, carried_levels[item] = found.level;
        }
        before = goes_on ? og_joined<T, KIND>(before, so_far) : so_far;
        goes_on = true;
    }
}

/* Folds rows of terms into a table, in the `order` if there is one. Equal `targets` are neighbours,
 * and a thread takes RUN of them in one column. What goes on from the run before it leaves in `rest`,
 * for another launch to fold. Sums are Kahan's. All matrices lie by rows, or all by columns. */
template <typename T, typename I, og_running_kind KIND, int RUN>
__global__ void og_fold_rows(const T *terms, const og_int *order, const I *targets, T *table,
                             T *rest, I *rest_targets, og_int lookups, og_int width, og_int count,
                             bool by_columns) {
    const og_int runs = (lookups + RUN - 1) / RUN, item = (og_int)blockIdx.x * OG_BLOCK + threadIdx.x;
    if (item >= runs * width) return;
    const og_int inner = by_columns ? runs : width, line = item / inner, along = item - line * inner;
    const og_int column = by_columns ? line : along, run = by_columns ? along : line;
    const og_int first = run * RUN, step = by_columns ? 1 : width;
    terms += column * (by_columns ? lookups : 1);
    table += column * (by_columns ? count : 1);

    I row = targets[first];
    bool goes_on = run && targets[first - 1] == row;
    if (rest_targets && !column) rest_targets[run] = goes_on ? row : (I)count;
    const T none = KIND == OG_MAXIMA ? -OG_INF : 0;
    T total = none, excess = 0;
    const auto hand_in = [&] {
        if (goes_on) rest[item] = total;
        else if (row < count)
            table[row * step] = og_joined<T, KIND>({table[row * step], 0}, {total, 0}).value;
        goes_on = false, total = none, excess = 0;
    };
#pragma unroll 1
    for (og_int start = first; start < first + RUN && start < lookups; start += OG_RUN) {
        I rows[OG_RUN];
        T own[OG_RUN];
#pragma unroll
        for (int k = 0; k < OG_RUN; k++) {
            const og_int n = start + k;
            rows[k] = n < lookups ? targets[n] : (I)count;
            own[k] = rows[k] < count ? terms[(order ? order[n] : n) * step] : none;
        }
#pragma unroll
        for (int k = 0; k < OG_RUN; k++) {
            if (rows[k] != row) hand_in(), row = rows[k];
            const T corrected = own[k] - excess;
            const T next = og_joined<T, KIND>({total, 0}, {corrected, 0}).value;
            excess = KIND == OG_SUMS ? (next - total) - corrected : 0;
            if (excess - excess != 0) excess = 0;
            total = next;
        }
    }
    hand_in();
}
