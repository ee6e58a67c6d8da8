/* The time loop of a kernel with recurrences. Follows operands.cuh.
 *
 * A thread takes one entry of the states through all steps, and keeps them in registers. There is
 * a round over time for each pass, a stretch of steps at a time. A round leaves its pass's states
 * in a checkpoint before each stretch, and later rounds replay the stretch from there.
 * opgen/runtime/loops/device.py writes `P`, and packs these structs as 64-bit words. */

#define OG_LOOP_BOUNDS __launch_bounds__(P::threads, 1)
enum { OG_FORWARDS, OG_BACKWARDS };

/* The bits of `threadIdx.x` in which the threads of one row differ. A kernel is compiled for those
 * that it may be given. */
typedef og_int og_lanes;
template <int... LANES> struct og_any_of {};

/* `At` holds its counts and offsets. */
template <int RANK, int THREADS, int STRETCH, typename At, typename Rows, typename... Operands>
struct og_scan : Operands... {
    typedef At at;
    typedef Rows rows;
    enum { rank = RANK, threads = THREADS, stretch = STRETCH };
};

/* A block takes a tile of the states, with 2^bits entries along each dimension. */
template <typename P> struct og_loop {
    char *checkpoints;
    og_int length, extents[P::rank], bits[P::rank];
};

template <typename P> struct og_time {
    typedef typename P::at At;
    const og_loop<P> &loop;
    At index[P::rank], tile[P::rank], stretches, taken = -1, stretch = 0, now = 0;
    int passes, direction, round = 0, saved = 0, slot = 0, left = 0, pace = 1;
    int past_first = 0; /* A bit for each dimension along which this is not the first entry. */
    bool is_spare = false, writes = false;

    OG_METHOD og_time(const og_loop<P> &loop, int passes, int direction)
        : loop(loop), passes(passes), direction(direction) {
        og_int block = blockIdx.x;
        int thread = threadIdx.x;
        OG_UNROLL for (int d = P::rank - 1; d >= 0; d--) {
            const int bits = loop.bits[d];
            tile[d] = og_take_digit(block, ((loop.extents[d] - 1) >> bits) + 1);
            index[d] = (tile[d] << bits) + (thread & ((1 << bits) - 1));
            thread >>= bits;
            past_first |= (index[d] > 0) << d;
            /* A spare thread must still reach every barrier, so it follows entry 0. */
            if (index[d] >= loop.extents[d]) is_spare = true, index[d] = 0;
        }
        stretches = (loop.length - 1) / P::stretch + 1;
    }

    OG_METHOD bool is_reversed(int pass) const { return (pass + direction) & 1; }
    OG_METHOD bool is_earliest() const { return now == 0; }
    OG_METHOD bool is_last() const { return now == (At)loop.length - 1; }
    OG_METHOD bool ends_round() const { return left == 1 && taken == stretches - 1; }

    OG_METHOD bool next_stretch() {
        if (++taken == stretches) taken = 0, round++;
        stretch = is_reversed(round) ? stretches - 1 - taken : taken;
        saved = 0;
        return round < passes;
    }

    /* A pass takes no step before its own round, and writes nothing after it. */
    template <typename... States> OG_METHOD void start(int pass, States &...states) {
        const At first = stretch * P::stretch;
        left = pass > round ? 0 : min((At)loop.length - first, (At)P::stretch);
        pace = is_reversed(pass) ? -1 : 1;
        slot = is_reversed(pass) ? left - 1 : 0;
        now = first + slot;
        writes = pass == round;
        if (pass < passes - 1 && left) (checkpoint(states), ...);
    }

    template <typename V> OG_METHOD void checkpoint(V &state) {
        const og_int block = ((og_int)saved++ * stretches + stretch) * gridDim.x + blockIdx.x;
        V &kept = ((V *)loop.checkpoints)[block * P::threads + threadIdx.x];
        if (writes) kept = state;
        else state = kept;
    }

    OG_METHOD At offset(At step, const og_int (&strides)[P::rank]) const {
        return now * step + og_dot(index, strides);
    }

    OG_METHOD bool has_step() const { return left > 0; }
    OG_METHOD void step() { left--, slot += pace, now += pace; }
};

/* In a fixed order, and every thread of the row gets the same bits. */
template <template <typename> class How, int ROW, typename P, typename V>
OG_INLINE V og_join(const og_time<P> &t, V term) {
    using Part = decltype(How<V>::value);
    enum { warps = ROW & -OG_WARP };
    Part value = t.is_spare ? How<V>().value : Part(term);
    OG_UNROLL for (int distance = 1; distance < OG_WARP; distance *= 2) {
        if (ROW & distance) value = How<V>::join(value, og_warp<Part>::exchange(value, distance));
    }
    if constexpr (warps != 0) {
        __shared__ Part found[P::threads];
        const int thread = threadIdx.x;
        found[thread] = value;
        __syncthreads();
        const Part *const parts = found + (thread & ~warps);
        value = parts[0];
        OG_UNROLL for (int other = warps; other; other -= OG_WARP)
            if (!(other & ~warps)) value = How<V>::join(value, parts[other]);
        __syncthreads(); /* The next such reduction uses `found` again. */
    }
    return (V)value;
}

template <template <typename> class How, typename P, typename V, int FIRST, int... OTHERS>
OG_INLINE V og_join(const og_time<P> &t, og_lanes row, V term, og_any_of<FIRST, OTHERS...>) {
    if constexpr (sizeof...(OTHERS) > 0)
        if (row != FIRST) return og_join<How>(t, row, term, og_any_of<OTHERS...>());
    return og_join<How, FIRST>(t, term);
}

template <template <typename> class How, typename P, typename V>
OG_INLINE V og_join(const og_time<P> &t, og_lanes row, V term) {
    return og_join<How>(t, row, term, typename P::rows());
}

template <typename P, int K> struct og_read {
    OG_OPERAND_TYPES;
    const char *data;
    og_int step, strides[P::rank];

    OG_METHOD V operator[](const og_time<P> &t) const {
        if constexpr (O::mode == og_unused) return V();
        else return og_stored<V>(og_get(og_fetch<S>(data, t.offset(step, strides))));
    }
};

/* Along a dimension that it is summed over, each tile has an entry of its own, `by_tile` apart. Its
 * operand is `per_row` if it is summed over time, and has the lanes of its rows for a `place`. */
template <typename P, int K> struct og_write {
    OG_OPERAND_TYPES;
    char *data;
    og_int step, strides[P::rank], by_tile[P::rank];
    og_int repeated; /* A bit for each dimension along which its values are copies. */
    og_running_sum<V> total;

    OG_METHOD void put(const og_time<P> &t, V value) {
        if (O::mode == og_unused || !t.writes) return;
        if constexpr (O::per_row) {
            total.add(value);
            if (!t.ends_round()) return;
            value = total.value;
        }
        if constexpr (O::place != 0) value = og_join<og_running_sum, O::place>(t, value);
        if (t.is_spare || (t.past_first & (int)repeated) || (threadIdx.x & O::place)) return;
        *(S *)(data + (t.offset(step, strides) + og_dot(t.tile, by_tile))) = og_stored<S>(value);
    }
};
