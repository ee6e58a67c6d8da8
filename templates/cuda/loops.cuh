/* The loops and operands of a generated kernel. Follows storage.cuh and rows.cuh.
 *
 * A kernel is a template over its compute type `T`, and a pass `P` that says how each operand is
 * stored and used. What only an unused operand needs is left out of the compiled kernel.
 * opgen/runtime/cuda/instances.py writes `P`, and loops.py there explains its fields.
 *
 * Constants are enumerators, since NVRTC would make a global variable of each static member. */

/* Unless told that one block at a time is enough, the assembler spills to fit more. */
#define OG_BOUNDS __launch_bounds__(OG_MAX_BLOCK, 1)
#define OG_UNROLL _Pragma("unroll")
/* A thread's rows, and its entries of a row or of the plan. Each lists the arrays that it moves. */
#define OG_FOR_ROWS(row, ...) for (og_rows row(__VA_ARGS__); row.open(); row.close())
#define OG_FOR_ENTRIES(i, ...)                                        \
    for (og_packs og_own(__VA_ARGS__); og_own.load(); og_own.store()) \
        OG_UNROLL for (auto i = og_own.entry(); i.j < P::width; i.j++)

enum {
    og_unused,
    og_packed,  /* the entries of a pack are neighbours */
    og_strided, /* they lie apart */
    og_single,  /* there is one for a whole pack or row */
    og_drawn,
    og_summed,  /* an output that a row of the pass adds up to */
    og_reduced, /* a reduction that this pass computes, for a row or for its part of one */
    og_joined,  /* one that an earlier pass computed in parts */
    og_given,   /* one that an earlier pass finished */
};

template <int POSITION, typename V, typename S = V, int MODE = og_unused, bool PER_ROW = false,
          int PLACE = 0>
struct og_operand {
    typedef V value;
    typedef S stored;
    enum { mode = MODE, per_row = PER_ROW, place = PLACE };
};

/* What a thread keeps of an operand for the length of a row. */
template <typename O, int SUMS, bool = O::mode == og_summed> struct og_kept {
    typename O::value value;
};
template <typename O, int SUMS> struct og_kept<O, SUMS, true> {
    typename O::value value;
    og_running_sum<typename O::value> sums[SUMS];
};

template <int KEPT, int REDUCED, int WIDTH, bool FLAT, bool ACROSS, bool SIDEWAYS, int USED,
          typename... Operands>
struct og_pass : Operands... {
    enum { kept = KEPT, reduced = REDUCED, width = WIDTH, used = USED };
    enum { flat = FLAT, across = ACROSS, sideways = SIDEWAYS, sums = SIDEWAYS ? WIDTH : 1 };
    struct state : og_kept<Operands, sums>... {};
};

template <int K, typename V, typename S, int MODE, bool PER_ROW, int PLACE>
og_operand<K, V, S, MODE, PER_ROW, PLACE> og_find(og_operand<K, V, S, MODE, PER_ROW, PLACE> *);
template <typename P, int K> using og_operand_of = decltype(og_find<K>((P *)0));

template <bool, typename A, typename B> struct og_choice { typedef A type; };
template <typename A, typename B> struct og_choice<false, A, B> { typedef B type; };
template <typename V> struct og_is_complex { enum { value = false }; };

template <typename S, typename V> OG_INLINE S og_stored(V value) {
    if constexpr (og_is_complex<V>::value && !og_is_complex<S>::value)
        return og_storage<S>::from(value.real());
    else return og_storage<S>::from(value);
}

template <typename P> struct og_thread : og_share<P::kept, P::reduced, P::flat>, P::state {
    const og_plan<P> &plan;
    og_span<P::reduced, P::sideways ? 1 : P::width> span;

    OG_METHOD og_thread(const og_plan<P> &plan)
        : og_share<P::kept, P::reduced, P::flat>(plan.nest), plan(plan) {}

    OG_METHOD int count() const { return P::sideways || P::width == 1 ? P::width : span.count; }

    OG_METHOD og_int row_offset(int place) const {
        return P::flat ? 0 : og_dot(this->index, plan.strides[place].kept);
    }

    /* Of the current pack, or of a value that belongs to its row. */
    OG_METHOD og_int offset(int place, bool per_row) const {
        if (per_row && !P::across) return row_offset(place);
        return row_offset(place) + og_dot(span.index, plan.strides[place].reduced);
    }
};

template <typename Holdings, typename P> struct og_entry {
    Holdings &holdings;
    og_thread<P> &thread;
    int j;
};

/* A kernel's parameter. The loops call these, and each kind has those that concern it. Its `held`
 * is what a thread keeps of it for the length of a pack. */
struct og_parameter {
    enum { is_sink = false, loads_whole = false, stores_whole = false };
    OG_INLINE void open(void *) {}
    OG_INLINE void close(void *) {}
    OG_INLINE void finish(void *) {}
    OG_INLINE void load(void *, void *, bool) {}
    OG_INLINE void store(void *, void *, bool) {}
    OG_INLINE void join(void *, void *) {}
    OG_INLINE int misfit(void *) { return 0; }
};

/* As functions, these would be instantiated for each parameter, and slow the compiler down. */
#define OG_OPERAND_TYPES           \
    typedef og_operand_of<P, K> O; \
    typedef typename O::value V;   \
    typedef typename O::stored S
#define OG_OPERAND    \
    OG_OPERAND_TYPES; \
    typedef og_kept<O, P::sums> Kept
#define OG_OFFSET(thread) (thread)->offset(O::place, O::per_row)
#define OG_STEP(thread) \
    (O::mode == og_packed ? (og_int)sizeof(S) : (thread)->plan.strides[O::place].step)
#define OG_PLACE(thread) og_place<S, P::width>{data + OG_OFFSET(thread), OG_STEP(thread)}

template <typename R> struct og_stream {
    unsigned long long kind, key, stream, threshold;
    R shift, scale;
};

template <typename R>
OG_METHOD R og_draw(int, unsigned long long, unsigned long long, unsigned long long,
                    unsigned long long, R, R);

template <typename S> OG_INLINE S og_fetch(const char *data, og_int offset) {
    return *(const S *)(data + offset);
}

template <typename S, typename R> OG_INLINE S og_fetch(const og_stream<R> &s, og_int index) {
    return og_storage<S>::from(
        og_draw<R>(s.kind, s.key, s.stream, index, s.threshold, s.shift, s.scale));
}

template <typename P, int K> struct og_in : og_parameter {
    OG_OPERAND;
    typedef og_stream<typename og_choice<sizeof(S) == 8, double, float>::type> stream;
    enum { loads_whole = O::mode == og_packed };
    struct held { og_pack<S, loads_whole || O::mode == og_strided ? P::width : 1> pack; };
    typename og_choice<O::mode == og_drawn, stream, char *>::type data;

    OG_METHOD void open(og_thread<P> *thread) const {
        Kept &kept = *thread;
        if constexpr (O::mode == og_unused) kept.value = (V)0;
        else kept.value = (V)og_get(og_fetch<S>(data, OG_OFFSET(thread)));
    }

    OG_METHOD int misfit(og_thread<P> *thread) const {
        if constexpr (loads_whole) return OG_PLACE(thread).misfit();
        else return 0;
    }

    OG_METHOD void load(og_thread<P> *thread, held *own, bool whole) const {
        if constexpr (O::mode == og_packed || O::mode == og_strided) {
            const auto place = OG_PLACE(thread);
            if (loads_whole && whole) own->pack = place.whole();
            else own->pack = place.gather(thread->count());
        } else if constexpr (O::mode == og_single) {
            own->pack.at[0] = og_fetch<S>(data, OG_OFFSET(thread));
        }
    }

    OG_METHOD V operator[](const Kept &row) const { return row.value; }

    template <typename Holdings> OG_METHOD V operator[](og_entry<Holdings, P> i) const {
        if constexpr (O::mode == og_unused) return (V)0;
        else if constexpr (O::mode == og_drawn)
            return (V)og_get(og_fetch<S>(data, OG_OFFSET(&i.thread) + i.j * OG_STEP(&i.thread)));
        else return (V)og_get(((held &)i.holdings).pack.at[O::mode == og_single ? 0 : i.j]);
    }
};

template <typename P, int K> struct og_out : og_parameter {
    OG_OPERAND;
    enum { is_sink = O::mode != og_unused, stores_whole = O::mode == og_packed };
    struct held { V at[P::width]; };
    char *data;

    OG_METHOD int misfit(og_thread<P> *thread) const { return OG_PLACE(thread).misfit(); }

    OG_METHOD void store(og_thread<P> *thread, held *own, bool whole) const {
        if constexpr (O::mode == og_summed) {
            OG_UNROLL for (int j = 0; j < P::width; j++)
                if (j < thread->count()) ((Kept *)thread)->sums[j % P::sums].add(own->at[j]);
        } else if constexpr (O::mode != og_unused) {
            og_pack<S, P::width> pack;
            OG_UNROLL for (int j = 0; j < P::width; j++) pack.at[j] = og_stored<S>(own->at[j]);
            const auto place = OG_PLACE(thread);
            if (stores_whole && whole) place.whole() = pack;
            else place.scatter(pack, thread->count());
        }
    }

    OG_METHOD void close(og_thread<P> *thread) const {
        Kept &kept = *thread;
        if constexpr (O::per_row && O::mode == og_summed) kept.sums[0].add(kept.value);
        else if constexpr (O::per_row)
            if (thread->leads && thread->part == 0)
                *(S *)(data + OG_OFFSET(thread)) = og_stored<S>(kept.value);
    }

    /* The parts of a split row's sum lie side by side. */
    OG_METHOD void finish(og_thread<P> *thread) const {
        if constexpr (O::mode == og_summed) {
            OG_UNROLL for (int j = 0; j < P::sums; j++) {
                const V sum = og_join_lanes(((Kept *)thread)->sums[j], thread->lanes, thread->gap);
                S *const parts = (S *)(data + thread->row_offset(O::place) + j * OG_STEP(thread));
                if (thread->leads) parts[thread->part] = og_stored<S>(sum);
            }
        }
    }

    OG_METHOD V &operator[](Kept &row) const { return row.value; }

    template <typename Holdings> OG_METHOD V &operator[](og_entry<Holdings, P> i) const {
        return ((held &)i.holdings).at[i.j];
    }
};

/* `data` is null unless other passes share it. For each row it holds the result, then the parts. */
template <typename P, int K, template <typename> class How> struct og_reduction : og_parameter {
    OG_OPERAND;
    enum { is_sink = O::mode == og_reduced };
    struct held { How<V> running; };
    char *data;

    template <typename Holdings> OG_METHOD void add(og_entry<Holdings, P> i, V term) const {
        if constexpr (is_sink)
            if (i.j < i.thread.count()) ((held &)i.holdings).running.add(term);
    }

    OG_METHOD void join(og_thread<P> *thread, held *own) const {
        V &result = ((Kept *)thread)->value;
        V *const shared = (V *)(data + OG_OFFSET(thread));
        auto *const parts = (decltype(own->running.value) *)(shared + 1);
        if constexpr (O::mode == og_unused) {
            result = (V)0;
        } else if constexpr (O::mode == og_given) {
            result = shared[0];
        } else if constexpr (O::mode == og_joined) {
#pragma unroll 1
            for (int k = thread->lane; k < thread->plan.nest.parts; k += thread->lanes)
                own->running.add(parts[k]);
            result = (V)og_join_lanes(own->running, thread->lanes, thread->gap);
            if (thread->leads && thread->part == 0) shared[0] = result;
        } else {
            const auto part = og_join_lanes(own->running, thread->lanes, thread->gap);
            result = (V)part;
            if (!data || !thread->leads) return;
            if (thread->plan.nest.splits > 1) parts[thread->part] = part;
            else shared[0] = result;
        }
    }

    OG_METHOD V operator[](const Kept &row) const { return row.value; }
};

template <typename P, int K> using og_sum = og_reduction<P, K, og_running_sum>;
template <typename P, int K> using og_prod = og_reduction<P, K, og_running_prod>;
template <typename P, int K> using og_max = og_reduction<P, K, og_running_max>;
template <typename P, int K> using og_min = og_reduction<P, K, og_running_min>;

/* A thread's rows, given the inputs that belong to a row and all the outputs. It has one, unless
 * the pass goes across them: then each of its packs is in another. */
template <typename P, typename... A> struct og_rows : og_thread<P>, A... {
    og_int pack;

    OG_METHOD og_rows(const og_plan<P> &plan, const A &...listed)
        : og_thread<P>(plan), A(listed)..., pack(P::across ? this->first : 0) {}

    OG_METHOD bool open() {
        if (pack >= (P::across ? this->end : 1)) {
            (A::finish(this), ...);
            return false;
        }
        if constexpr (P::across) this->span.move_to(this->plan.nest.reduced, pack);
        (A::open(this), ...);
        return true;
    }

    OG_METHOD void close() {
        (A::close(this), ...);
        pack += P::across ? this->lanes : 1;
    }
};

/* One sweep over a thread's packs of a row, given all that is read, reduced or written for each
 * entry. With one branch for all the arrays, their loads are in flight together. */
template <typename P, bool IN_ROW, typename... A> struct og_packs : A... {
    enum { is_needed = (A::is_sink || ...) };
    struct Holdings : A::held... {} holdings;
    typename og_choice<IN_ROW, og_thread<P> &, og_thread<P>>::type thread;
    og_int pack;
    bool is_done = !is_needed;

    template <typename Within>
    OG_METHOD og_packs(Within &within, const A &...listed)
        : A(listed)..., thread(within), pack(thread.first) {}

    OG_METHOD og_entry<Holdings, P> entry() { return {holdings, thread, 0}; }

    OG_METHOD bool load() {
        if (is_done || (!P::across && pack >= thread.end)) {
            (A::join(&thread, &holdings), ...);
            if constexpr (!IN_ROW) (A::finish(&thread), ...);
            return false;
        }
        if constexpr (is_needed) {
            if constexpr (!P::across) thread.span.move_to(thread.plan.nest.reduced, pack);
            const int short_by = thread.count() - P::width;
            if ((A::loads_whole || ...) &&
                (short_by | ... | (A::loads_whole ? A::misfit(&thread) : 0)) == 0)
                (A::load(&thread, &holdings, true), ...);
            else (A::load(&thread, &holdings, false), ...);
        }
        return true;
    }

    OG_METHOD void store() {
        if constexpr (is_needed) {
            const int short_by = thread.count() - P::width;
            if ((A::stores_whole || ...) &&
                (short_by | ... | (A::stores_whole ? A::misfit(&thread) : 0)) == 0)
                (A::store(&thread, &holdings, true), ...);
            else (A::store(&thread, &holdings, false), ...);
        }
        is_done = P::flat || P::across;
        pack += thread.lanes;
    }
};

template <typename P, typename... A>
og_packs(og_plan<P> &, const A &...) -> og_packs<P, false, A...>;
template <typename P, typename... B, typename... A>
og_packs(og_rows<P, B...> &, const A &...) -> og_packs<P, true, A...>;
