/* A pass `P`, which says how each operand of a kernel is stored and used, and a thread's part in
 * it. Follows storage.cuh and rows.cuh.
 *
 * What only an unused operand needs is left out of the compiled kernel.
 * opgen/runtime/cuda/instances.py writes `P`, and loops.py there explains its fields.
 *
 * Constants are enumerators, since NVRTC would make a global variable of each static member. */

#define OG_UNROLL _Pragma("unroll")

enum {
    og_unused,
    og_packed,  /* the entries of a pack are neighbours */
    og_strided, /* they lie apart */
    og_single,  /* there is one for a whole pack or row */
    og_looked_up,
    og_drawn,
    og_drawn_in_order, /* the lanes of a warp take neighbouring packs of a draw */
    og_summed,         /* an output that a row of the pass adds up to */
    og_columns,        /* one that adds up the rows of a thread, entry by entry */
    og_reduced,        /* a reduction that this pass computes, for a row or for its part of one */
    og_joined,         /* one that an earlier pass computed in parts */
    og_given,          /* one that an earlier pass finished */
};

enum { og_per_row = 1, og_held = 2, og_watched = 4 };

template <int POSITION, typename V, typename S = V, int MODE = og_unused, int FLAGS = 0,
          int PLACE = 0, typename Lookup = void>
struct og_operand {
    typedef V value;
    typedef S stored;
    typedef Lookup lookup;
    enum { mode = MODE, place = PLACE, per_row = FLAGS & og_per_row };
    enum { is_held = (FLAGS & og_held) != 0, is_watched = (FLAGS & og_watched) != 0 };
};

/* What a thread keeps of an operand for the length of a row, or of all its rows. */
template <typename O, int WIDTH, int TURNS, int SUMS, int = O::is_held ? og_packed : O::mode>
struct og_kept {
    typename O::value value;
};
template <typename O, int WIDTH, int TURNS, int SUMS>
struct og_kept<O, WIDTH, TURNS, SUMS, og_packed> {
    typename O::value value;
    og_pack<typename O::stored, WIDTH> packs[O::is_held ? TURNS : 1];
};
template <typename O, int WIDTH, int TURNS, int SUMS>
struct og_kept<O, WIDTH, TURNS, SUMS, og_summed> {
    typename O::value value;
    og_running_sum<typename O::value> sums[SUMS];
};
template <typename O, int WIDTH, int TURNS, int SUMS>
struct og_kept<O, WIDTH, TURNS, SUMS, og_columns> {
    typename O::value value, columns[TURNS][WIDTH] = {};
};

/* `At` holds its counts and offsets. Unless it is 0, a thread takes `ACROSS` rows at a time. */
template <int KEPT, int REDUCED, int WIDTH, bool FLAT, int ACROSS, bool SIDEWAYS, int TURNS,
          int LANES, bool EXACT, typename At, typename Window, typename Fixed, int USED,
          typename... Operands>
struct og_pass : Operands... {
    typedef At at;
    typedef Window window;
    typedef Fixed fixed;
    enum { kept = KEPT, reduced = REDUCED, width = WIDTH, turns = TURNS, lanes = LANES };
    enum { flat = FLAT, across = ACROSS > 0, sideways = SIDEWAYS, sums = SIDEWAYS ? WIDTH : 1 };
    enum { is_exact = EXACT, is_whole = Window::rank > 0, at_once = ACROSS ? ACROSS : 1 };
    enum { unrolled = TURNS ? TURNS : Window::packs(WIDTH) };
    enum { most_packs = unrolled ? unrolled : FLAT || ACROSS };
    enum { used = USED, watches = (Operands::is_watched || ...) };
    enum { has_rounds = ((Operands::mode == og_columns) || ...) };
    struct state : og_kept<Operands, WIDTH, TURNS, sums>... {};
};

template <int K, typename V, typename S, int MODE, int FLAGS, int PLACE, typename L>
og_operand<K, V, S, MODE, FLAGS, PLACE, L> og_find(og_operand<K, V, S, MODE, FLAGS, PLACE, L> *);
template <typename P, int K> using og_operand_of = decltype(og_find<K>((P *)0));

template <typename P> struct og_thread : og_share<P>, P::state {
    typedef typename P::at At;
    typename P::fixed::template kept<og_plan<P>> plan;
    og_span<P, P::sideways ? 1 : P::width> span;
    /* Every thread takes all its turns, or all its rows `at_once`, so that their loads overlap. Past
     * the end, the results count for nothing. */
    bool is_inside = true;
    /* There it reads the first pack again. With a pack of one entry, it is quicker to read none. */
    enum { repeats = P::turns && !P::is_exact && P::width > 1 };
    int turn = 0;
    unsigned long long visited = 0; /* A bit for each watched place that a sweep has read. */
    unsigned checksum = 0;

    /* The compiler would read the plan again, and find the row again, for every entry. */
    struct { At row, reduced[P::reduced], step; } strides[P::used];

    OG_METHOD og_thread(const og_plan<P> &given)
        : og_share<P>(P::fixed::plan(given).nest), plan(P::fixed::plan(given)) {
        OG_UNROLL for (int place = 0; place < P::used; place++) {
            OG_UNROLL for (int d = 0; d < P::reduced; d++)
                strides[place].reduced[d] = plan.strides[place].reduced[d];
            strides[place].step = plan.strides[place].step;
        }
        find_row();
    }

    OG_METHOD void find_row() {
        OG_UNROLL for (int place = 0; place < P::used; place++)
            strides[place].row = P::flat ? 0 : og_dot(this->index, plan.strides[place].kept);
    }

    OG_METHOD int count() const {
        return P::sideways || P::turns || P::width == 1 ? P::width : span.count;
    }

    OG_METHOD void take_turn(int number) {
        turn = number;
        const int left = min(this->end - this->first, (At)P::turns * P::lanes);
        is_inside = P::is_exact ? P::flat || this->end : turn * P::lanes < left;
        span.index[0] = repeats && !is_inside ? 0 : (this->first + turn * P::lanes) * P::width;
    }

    OG_METHOD bool may_read() const {
        return P::is_exact || P::is_whole || P::across || repeats || is_inside;
    }

    OG_METHOD At row_offset(int place) const { return strides[place].row; }

    /* Of the current pack, or of a value that belongs to its row. */
    template <unsigned ALONG = ~0u> OG_METHOD At offset(int place, bool per_row) const {
        if (per_row && !P::across) return row_offset(place);
        return row_offset(place) + og_dot<ALONG>(span.index, strides[place].reduced);
    }

    OG_METHOD At step(int place) const { return strides[place].step; }

    /* The current pack of an array that lies along its row. With turns, the packs of a thread are
     * at fixed distances from one address. */
    OG_METHOD char *neighbours(char *data, int place, int size) const {
        char *const row = data + row_offset(place);
        if (!P::turns || repeats) return row + span.index[0] * size;
        return row + this->first * (P::width * size) + turn * (P::lanes * P::width * size);
    }

    /* Every thread of the block must call it. */
    OG_METHOD void leave() {
        if constexpr (P::watches) og_hand_in(checksum, plan.checksums);
    }
};
