/* Rows: which thread takes which entries, and how threads combine what they found.
 * opgen/runtime/cuda/tiling.py chooses the numbers, and packs these structs as 64-bit words. */

#define OG_MAX_BLOCK 256
#define OG_WARP 32
#define OG_MOST_TURNS 32
#define OG_MOST_EXPONENT (1 << 29)
#define OG_METHOD __device__ __forceinline__

/* `reciprocal` is the largest 64-bit number over `extent`. */
struct og_base { og_int extent, reciprocal; };

/* `lanes` threads share a row. They lie `gap` apart, and those between them take the next rows.
 * A row that is cut into `splits` counts as so many, of `chunk` packs each. A group of lanes takes
 * as many neighbouring rows as there are `rounds`. */
template <int KEPT, int REDUCED> struct og_nest {
    og_int rows, packs, chunk, splits, parts, rounds, lanes_log2, gap_log2;
    og_int length; /* Of the last reduced dimension, whose base counts packs. */
    og_base kept[KEPT], reduced[REDUCED];
};

/* `step` leads from one entry of a pack to the next. */
template <int KEPT, int REDUCED> struct og_strides {
    og_int kept[KEPT], reduced[REDUCED], step;
};

template <typename P> struct og_plan {
    unsigned *checksums;
    og_nest<P::kept, P::reduced> nest;
    og_strides<P::kept, P::reduced> strides[P::used];
};

template <bool, typename A, typename B> struct og_choice { typedef A type; };
template <typename A, typename B> struct og_choice<false, A, B> { typedef B type; };

/* The words of a plan that a kernel is compiled for, if any. Finding entries then takes a fraction
 * of the instructions. */
template <og_int... WORDS> struct og_fixed {
    template <typename Part>
    using kept = typename og_choice<sizeof...(WORDS) != 0, const Part, const Part &>::type;

    template <typename P> OG_INLINE kept<og_plan<P>> plan(const og_plan<P> &given) {
        if constexpr (sizeof...(WORDS) != 0) return {given.checksums, WORDS...};
        else return given;
    }
};

/* Removes the last digit of `index` in base `extent`, and returns it. Division is slow. */
OG_INLINE og_int og_take_digit(og_int &index, og_int extent) {
    const og_int whole = index;
    index = whole < extent ? 0 : (og_int)((unsigned long long)whole / (unsigned long long)extent);
    return whole - index * extent;
}

OG_INLINE int og_take_digit(int &index, og_base base) {
    const unsigned whole = index;
    index = __umul64hi(whole + 1, base.reciprocal);
    return whole - index * (unsigned)base.extent;
}

OG_INLINE og_int og_take_digit(og_int &index, og_base base) {
    if (index >> 31) return og_take_digit(index, base.extent);
    int narrow = index;
    const int digit = og_take_digit(narrow, base);
    index = narrow;
    return digit;
}

/* `ALONG` has a bit for each dimension whose stride may not be 0. */
template <unsigned ALONG = ~0u, typename At, typename Stride, int N>
OG_INLINE At og_dot(const At (&index)[N], const Stride (&strides)[N]) {
    At offset = 0;
#pragma unroll
    for (int d = 0; d < N; d++)
        if (ALONG >> d % 32 & 1) offset += index[d] * (At)strides[d];
    return offset;
}

template <int N> OG_INLINE constexpr int og_log2_of() {
    if constexpr (N > 1) return 1 + og_log2_of<N / 2>();
    else return 0;
}

/* This thread's row, and its packs: `first`, then every `lanes`-th one before `end`. */
template <typename P> struct og_share {
    typedef typename P::at At;
    typename P::fixed::template kept<og_nest<P::kept, P::reduced>> nest;
    At index[P::kept] = {}, group = 0, part = 0, first, end;
    int lane = 0, lanes = 1, gap = 1;
    /* A whole word. NVRTC 13 misplaces a later base that could start with a bool in the padding. */
    og_int leads = false;

    OG_METHOD og_share(const og_nest<P::kept, P::reduced> &nest) : nest(nest) {
        const int thread = threadIdx.x;
        if (P::flat) {
            first = (At)blockIdx.x * (P::turns ? P::turns * P::lanes : blockDim.x) + thread;
            end = nest.packs;
            return;
        }
        const int lanes_log2 = P::lanes ? og_log2_of<P::lanes>() : nest.lanes_log2;
        const int gap_log2 = P::lanes ? 0 : nest.gap_log2;
        lanes = 1 << lanes_log2;
        gap = 1 << gap_log2;
        lane = thread >> gap_log2 & (lanes - 1);
        group = (At)blockIdx.x * (blockDim.x >> lanes_log2) +
                (thread >> (gap_log2 + lanes_log2) << gap_log2) + (thread & (gap - 1));
        if (P::has_rounds) return;
        At row = has_row() ? group : 0;
#pragma unroll
        for (int d = P::kept - 1; d >= P::is_whole; d--) index[d] = og_take_digit(row, nest.kept[d]);
        (P::is_whole ? index[0] : part) = row;
        take(has_row());
    }

    OG_METHOD bool has_row() const {
        return group * (P::has_rounds ? (At)nest.rounds : 1) < (At)nest.rows;
    }
    OG_METHOD bool has_next_row() const { return index[P::kept - 1] + 1 < (At)nest.rows; }

    /* With rounds, the rows lie along one dimension. */
    OG_METHOD void take_round(At round) {
        const At row = group * (At)nest.rounds + round;
        index[P::kept - 1] = row < (At)nest.rows ? row : 0;
        take(row < (At)nest.rows);
    }

    /* A spare thread must still reach every barrier, so it follows row 0 with no packs. */
    OG_METHOD void take(bool is_wanted) {
        first = part * (At)nest.chunk + lane;
        end = is_wanted ? min((part + 1) * (At)nest.chunk, (At)nest.packs) : 0;
        leads = lane == 0 && is_wanted;
    }
};

/* The extents of a row that a kernel is compiled for, if any. One thread takes all of it. */
template <int... EXTENTS> struct og_window {
    enum { rank = sizeof...(EXTENTS) };
    static constexpr __device__ int extent(int d) {
        int found = 0, n = 0;
        ((found = n++ == d ? EXTENTS : found), ...);
        return found;
    }
    static constexpr __device__ int packs(int width) {
        const int last = extent(rank - 1);
        return rank ? (EXTENTS * ... * 1) / last * ((last + width - 1) / width) : 0;
    }
};

/* One pack of a row: `count` neighbours along the last reduced dimension. */
template <typename P, int N> struct og_span {
    typedef typename P::at At;
    typedef typename P::window Window;
    At index[P::reduced];
    int count;

    template <typename Nest> OG_METHOD void move_to(const Nest &nest, At pack) {
        enum { last = P::reduced - 1 };
#pragma unroll
        for (int d = last; d > 0; d--) {
            if constexpr (Window::rank) {
                const int base = (Window::extent(d) - 1) / (d == last ? N : 1) + 1;
                index[d] = pack % base, pack /= base;
            } else index[d] = og_take_digit(pack, nest.reduced[d]);
        }
        index[0] = pack;
        index[last] *= N;
        count = min((Window::rank ? Window::extent(last) : (At)nest.length) - index[last], (At)N);
    }
};

/* Kahan's summation: the error does not grow with the number of terms, and needs no float64. */
template <typename V> struct og_running_sum {
    V value = (V)0, excess = (V)0;

    OG_INLINE V join(V a, V b) { return a + b; }
    OG_METHOD void add(V term) {
        const V corrected = term - excess, next = value + corrected;
        excess = (next - value) - corrected;
        /* Once the sum is infinite, a correction would turn it into NaN. */
        if (excess - excess != (V)0) excess = (V)0;
        value = next;
    }
};

#define OG_REDUCTION(name, identity, joined)                       \
    template <typename V> struct name {                            \
        V value = (V)(identity);                                   \
        OG_INLINE V join(V a, V b) { return joined; }              \
        OG_METHOD void add(V term) { value = join(value, term); } \
    };

/* A NaN wins, and 0 is above -0, so the order of the operands makes no difference. */
template <bool IS_MAX, typename V> OG_INLINE V og_extreme(V a, V b) {
    if constexpr (sizeof(V) == 4 && __CUDA_ARCH__ >= 800) {
        if constexpr (IS_MAX) asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
        else asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
        return a;
    } else return a != a || b != b ? a + b : IS_MAX ? max(a, b) : min(a, b);
}

OG_REDUCTION(og_running_max, -OG_INF, og_extreme<true>(a, b))
OG_REDUCTION(og_running_min, OG_INF, og_extreme<false>(a, b))

template <typename V> struct og_powers_of_two {
    OG_INLINE V split(V x, int *exponent) { return frexp(x, exponent); }
    OG_INLINE V times(V x, int exponent) { return ldexp(x, exponent); }
};

/* A number whose exponent is kept apart. It takes the room of two V. */
template <typename V> struct og_scaled {
    V digits;
    int exponent;

    og_scaled() = default;
    OG_METHOD og_scaled(V x, int scale = 0) {
        digits = og_powers_of_two<V>::split(x, &exponent);
        exponent = max(min(exponent + scale, OG_MOST_EXPONENT), -OG_MOST_EXPONENT);
    }
    OG_METHOD explicit operator V() const { return og_powers_of_two<V>::times(digits, exponent); }
};

/* Threads multiply in another order than a loop would, so no part may leave the range. */
template <typename V> struct og_running_prod {
    og_scaled<V> value = (V)1;

    OG_INLINE og_scaled<V> join(og_scaled<V> a, og_scaled<V> b) {
        return og_scaled<V>(a.digits * b.digits, a.exponent + b.exponent);
    }
    OG_METHOD void add(og_scaled<V> term) { value = join(value, term); }
};

template <typename V> struct og_warp {
    OG_INLINE V exchange(V x, int distance) { return __shfl_xor_sync(0xffffffffu, x, distance); }
};

template <typename V> struct og_warp<og_scaled<V>> {
    OG_INLINE og_scaled<V> exchange(og_scaled<V> x, int distance) {
        x.digits = og_warp<V>::exchange(x.digits, distance);
        x.exponent = og_warp<int>::exchange(x.exponent, distance);
        return x;
    }
};

/* Joins the lanes of a row in a fixed order, and gives each of them the same bits. If their number
 * is `KNOWN`, there is no gap. */
template <int KNOWN = 0, template <typename> class How, typename V>
OG_INLINE auto og_join_lanes(const How<V> &partial, int lanes, int gap) {
    using Part = decltype(partial.value);
    __shared__ Part found[KNOWN > OG_MAX_BLOCK ? KNOWN : OG_MAX_BLOCK];
    const int thread = threadIdx.x, group = KNOWN ? KNOWN : lanes * gap;
    Part value = partial.value;
    int distance = KNOWN ? 1 : gap;
    for (; distance < group && distance < OG_WARP; distance *= 2)
        value = How<V>::join(value, og_warp<Part>::exchange(value, distance));
    if (KNOWN != 1 && distance < group) {
        found[thread] = value;
        __syncthreads();
        const int first = thread & ~(group - distance);
        value = found[first];
#pragma unroll(KNOWN ? KNOWN : 1)
        for (int k = distance; k < group; k += distance)
            value = How<V>::join(value, found[first + k]);
        __syncthreads(); /* The next such reduction uses `found` again. */
    }
    return value;
}
