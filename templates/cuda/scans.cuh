/* The time loop of a kernel with recurrences. Follows operands.cuh.
 *
 * A thread takes one entry of the states through all steps, and keeps them in registers. There is
 * a round over time for each pass, a stretch of steps at a time. A round leaves its pass's states
 * in a checkpoint before each stretch, and later rounds replay the stretch from there.
 * opgen/runtime/loops/device.py writes `P`, and packs these structs as 64-bit words. */

#define OG_LOOP_BOUNDS __launch_bounds__(P::threads, 1)
enum { OG_FORWARDS, OG_BACKWARDS };

template <int RANK, int THREADS, int STRETCH, typename... Operands> struct og_scan : Operands... {
    enum { rank = RANK, threads = THREADS, stretch = STRETCH };
};

/* A block takes a tile of the states, with 2^bits entries along each dimension. */
template <typename P> struct og_loop {
    char *checkpoints;
    og_int length, extents[P::rank], bits[P::rank];
};

/* The bits of `threadIdx.x` in which the threads of one row differ. */
typedef og_int og_lanes;

template <typename P> struct og_time {
    const og_loop<P> &loop;
    og_int index[P::rank], tile[P::rank], stretches, taken = -1, stretch = 0, now = 0;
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
    OG_METHOD bool is_last() const { return now == loop.length - 1; }
    OG_METHOD bool ends_round() const { return left == 1 && taken == stretches - 1; }

    OG_METHOD bool next_stretch() {
        if (++taken == stretches) taken = 0, round++;
        stretch = is_reversed(round) ? stretches - 1 - taken : taken;
        saved = 0;
        return round < passes;
    }

    /* A pass takes no step before its own round, and writes nothing after it. */
    template <typename... States> OG_METHOD void start(int pass, States &...states) {
        const og_int first = stretch * P::stretch;
        left = pass > round ? 0 : (int)og_minimum(loop.length - first, (og_int)P::stretch);
        pace = is_reversed(pass) ? -1 : 1;
        slot = is_reversed(pass) ? left - 1 : 0;
        now = first + slot;
        writes = pass == round;
        if (pass < passes - 1 && left) (checkpoint(states), ...);
    }

    template <typename V> OG_METHOD void checkpoint(V &state) {
        const og_int block = (saved++ * stretches + stretch) * gridDim.x + blockIdx.x;
        V &kept = ((V *)loop.checkpoints)[block * P::threads + threadIdx.x];
        if (writes) kept = state;
        else state = kept;
    }

    OG_METHOD bool has_step() const { return left > 0; }
    OG_METHOD void step() { left--, slot += pace, now += pace; }
};

/* In a fixed order, and every thread of the row gets the same bits. */
template <template <typename> class How, typename P, typename V>
OG_INLINE V og_join(const og_time<P> &t, og_lanes row, V term) {
    using Part = decltype(How<V>::value);
    __shared__ Part found[P::threads];
    const int thread = threadIdx.x, warps = (int)row & -OG_WARP;
    Part value = t.is_spare ? How<V>().value : Part(term);
    OG_UNROLL for (int distance = 1; distance < OG_WARP; distance *= 2) {
        if (row & distance) value = How<V>::join(value, og_warp<Part>::exchange(value, distance));
    }
    if (warps) {
        found[thread] = value;
        __syncthreads();
        value = found[thread & ~warps];
        for (int subset = warps; subset; subset = (subset - 1) & warps)
            value = How<V>::join(value, found[(thread & ~warps) | subset]);
        __syncthreads(); /* The next such reduction uses `found` again. */
    }
    return (V)value;
}

template <typename P, int K> struct og_read {
    OG_OPERAND_TYPES;
    const char *data;
    og_int step, strides[P::rank];

    OG_METHOD V operator[](const og_time<P> &t) const {
        if constexpr (O::mode == og_unused) return V();
        else return og_stored<V>(og_get(og_fetch<S>(data, t.now * step + og_dot(t.index, strides))));
    }
};

/* Along a dimension that it is summed over, each tile has an entry of its own, `by_tile` apart. */
template <typename P, int K> struct og_write {
    OG_OPERAND_TYPES;
    char *data;
    og_int step, strides[P::rank], by_tile[P::rank];
    og_int repeated; /* A bit for each dimension along which its values are copies. */
    og_int over_time;
    og_lanes row;
    og_running_sum<V> total;

    OG_METHOD void put(const og_time<P> &t, V value) {
        if (O::mode == og_unused || !t.writes) return;
        if constexpr (O::mode == og_summed) {
            if (over_time) {
                total.add(value);
                if (!t.ends_round()) return;
                value = total.value;
            }
            value = og_join<og_running_sum>(t, row, value);
        }
        if (t.is_spare || (t.past_first & repeated) || (threadIdx.x & row)) return;
        const og_int offset = t.now * step + og_dot(t.index, strides) + og_dot(t.tile, by_tile);
        *(S *)(data + offset) = og_stored<S>(value);
    }
};
