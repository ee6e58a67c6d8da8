/* The parameters of a generated kernel: inputs, outputs and reductions. Follows passes.cuh. */

template <typename V> struct og_is_complex { enum { value = false }; };

template <typename S, typename V> OG_INLINE S og_stored(V value) {
    if constexpr (og_is_complex<V>::value && !og_is_complex<S>::value)
        return og_storage<S>::from(value.real());
    else return og_storage<S>::from(value);
}

template <typename Holdings, typename P> struct og_entry {
    Holdings &holdings;
    og_thread<P> &thread;
    int j;
};

/* The loops call these, and each kind has those that concern it. Its `held` is what a thread keeps
 * of it for the length of a pack. */
struct og_parameter {
    enum { is_sink = false, loads_whole = false, stores_whole = false };
    /* Before and after a row, and after the last. */
    OG_INLINE void open(void *) {}
    OG_INLINE void close(void *) {}
    OG_INLINE void finish(void *) {}
    /* Before and after a sweep, and around each of its packs. */
    OG_INLINE void begin(void *, void *, bool) {}
    OG_INLINE void join(void *, void *, bool) {}
    OG_INLINE void load(void *, void *, int, bool) {}
    OG_INLINE void store(void *, void *, int, bool) {}
    OG_INLINE int misfit(void *) { return 0; }
};

/* As functions, these would be instantiated for each parameter, and slow the compiler down. */
#define OG_OPERAND_TYPES           \
    typedef og_operand_of<P, K> O; \
    typedef typename O::value V;   \
    typedef typename O::stored S
#define OG_OPERAND    \
    OG_OPERAND_TYPES; \
    typedef og_kept<O, P::width, P::turns, P::sums> Kept
#define OG_OFFSET(thread) (thread)->offset(O::place, O::per_row)
#define OG_STEP(thread) (O::mode == og_packed ? (int)sizeof(S) : (thread)->step(O::place))
#define OG_PLACE(thread)                                                    \
    og_place<S, P::width, typename P::at>{                                  \
        O::mode == og_packed && P::reduced == 1 && !P::sideways             \
            ? (thread)->neighbours(data, O::place, sizeof(S))               \
            : data + OG_OFFSET(thread),                                     \
        OG_STEP(thread)}

/* A draw, which draws.cuh makes. */
template <typename S> struct og_stream;

template <typename S> OG_INLINE S og_fetch(const char *data, og_int offset) {
    return *(const S *)(data + offset);
}

template <typename P, int K> struct og_in : og_parameter {
    OG_OPERAND;
    enum { is_drawn = O::mode == og_drawn || O::mode == og_drawn_in_order };
    enum { is_looked_up = O::mode == og_looked_up, loads_whole = O::mode == og_packed };
    typedef typename og_choice<is_looked_up, typename O::lookup, char *>::type Memory;
    struct held {
        og_pack<typename og_choice<is_looked_up, V, S>::type, O::mode == og_single ? 1 : P::width>
            pack;
    };
    typename og_choice<is_drawn, og_stream<S>, Memory>::type data;

    OG_METHOD void open(og_thread<P> *thread) const {
        Kept &kept = *thread;
        if constexpr (O::is_held) hold(thread);
        else if constexpr (P::lanes > OG_MAX_BLOCK && loads_whole) prefetch(thread);
        else if constexpr (O::mode == og_unused || !O::per_row) kept.value = (V)0;
        else if constexpr (is_looked_up) kept.value = data.template entry<O>(thread, 0);
        else if constexpr (is_drawn) kept.value = (V)og_get(data.entry(OG_OFFSET(thread)));
        else kept.value = og_stored<V>(og_get(og_fetch<S>(data, OG_OFFSET(thread))));
    }

    OG_METHOD int misfit(og_thread<P> *thread) const {
        if constexpr (loads_whole) return OG_PLACE(thread).misfit();
        else return 0;
    }

    OG_METHOD void hold(og_thread<P> *thread) const {
        OG_UNROLL for (int turn = 0; turn < P::turns; turn++) {
            thread->take_turn(turn);
            const auto place = OG_PLACE(thread);
            auto &pack = ((Kept *)thread)->packs[turn] = {};
            if (!thread->may_read()) continue;
            pack = loads_whole ? place.whole() : place.gather(P::width);
            if constexpr (P::has_rounds && loads_whole)
                if (thread->has_next_row())
                    og_prefetch(place.first + thread->plan.strides[O::place].kept[0]);
        }
    }

    OG_METHOD void prefetch(og_thread<P> *thread) const {
        enum { line = 128 / sizeof(S) };
        const S *const row = (const S *)(data + thread->row_offset(O::place));
#pragma unroll 1
        for (int n = thread->lane * line; n < thread->nest.length; n += P::lanes * line)
            og_prefetch(row + n);
    }

    OG_METHOD void begin(og_thread<P> *thread, held *own, bool is_in_row) const {
        if constexpr (O::is_held) {
            if (!is_in_row) hold(thread);
        } else if constexpr (P::turns && O::mode == og_single) {
            own->pack.at[0] = og_fetch<S>(data, thread->row_offset(O::place));
        } else if constexpr (O::mode == og_drawn_in_order) {
            data.fill_in_order(own->pack, thread->first);
        }
    }

    OG_METHOD void load(og_thread<P> *thread, held *own, int turn, bool whole) const {
        if constexpr (O::is_held) {
            own->pack = ((Kept *)thread)->packs[turn];
        } else if constexpr (O::mode == og_packed || O::mode == og_strided) {
            const auto place = OG_PLACE(thread);
            if (!thread->may_read()) own->pack = {};
            else if (loads_whole && whole) own->pack = place.whole();
            else own->pack = place.gather(thread->count());
        } else if constexpr (!P::turns && O::mode == og_single) {
            own->pack.at[0] = og_fetch<S>(data, OG_OFFSET(thread));
        } else if constexpr (is_looked_up) {
            own->pack = {};
            if (!thread->may_read()) return;
            OG_UNROLL for (int j = 0; j < P::width; j++)
                own->pack.at[j] = data.template entry<O>(thread, j < thread->count() ? j : 0);
        } else if constexpr (O::mode == og_drawn) {
            OG_UNROLL for (int j = 0; j < P::width; j++)
                own->pack.at[j] = data.entry(OG_OFFSET(thread) + j * OG_STEP(thread));
        }
        if constexpr (O::is_watched)
            if (!(thread->visited >> O::place & 1) && thread->is_inside)
                thread->checksum += og_checksum(own->pack, OG_PLACE(thread).first);
    }

    OG_METHOD void join(og_thread<P> *thread, held *, bool has_run) const {
        if constexpr (O::is_watched)
            if (has_run) thread->visited |= 1ull << O::place;
    }

    OG_METHOD V operator[](const Kept &row) const { return row.value; }

    template <typename Holdings> OG_METHOD V operator[](og_entry<Holdings, P> i) const {
        const auto &pack = ((held &)i.holdings).pack;
        if constexpr (O::mode == og_unused) return (V)0;
        else return og_stored<V>(og_get(pack.at[O::mode == og_single ? 0 : i.j]));
    }
};

template <typename P, int K> struct og_out : og_parameter {
    OG_OPERAND;
    enum { is_sink = O::mode != og_unused, stores_whole = O::mode == og_packed };
    struct held { V at[P::width]; };
    char *data;

    OG_METHOD int misfit(og_thread<P> *thread) const { return OG_PLACE(thread).misfit(); }

    /* With a branch, each row's loads would wait for the row before. */
    OG_METHOD void add(og_thread<P> *thread, int sum, V term) const {
        ((Kept *)thread)->sums[sum].add(P::at_once == 1 || thread->is_inside ? term : (V)0);
    }

    OG_METHOD void store(og_thread<P> *thread, held *own, int turn, bool whole) const {
        /* Before the branch, so that the turns share its arithmetic. */
        const auto place = OG_PLACE(thread);
        if (!thread->is_inside && P::at_once == 1) return;
        if constexpr (O::mode == og_summed) {
            OG_UNROLL for (int j = 0; j < P::width; j++)
                if (j < thread->count()) add(thread, j % P::sums, own->at[j]);
        } else if constexpr (O::mode == og_columns) {
            OG_UNROLL for (int j = 0; j < P::width; j++)
                ((Kept *)thread)->columns[turn][j] += own->at[j];
        } else if constexpr (O::mode != og_unused) {
            og_pack<S, P::width> pack;
            OG_UNROLL for (int j = 0; j < P::width; j++) pack.at[j] = og_stored<S>(own->at[j]);
            if (stores_whole && whole) place.whole() = pack;
            else place.scatter(pack, thread->count());
            if constexpr (O::is_watched) thread->checksum += og_checksum(pack, place.first);
        }
    }

    OG_METHOD void close(og_thread<P> *thread) const {
        Kept &kept = *thread;
        if constexpr (O::per_row && O::mode == og_summed) add(thread, 0, kept.value);
        else if constexpr (O::per_row)
            if (thread->leads && thread->part == 0)
                *(S *)(data + OG_OFFSET(thread)) = og_stored<S>(kept.value);
    }

    /* The parts of a split row's sum lie side by side. Each group leaves a dense row of columns. */
    OG_METHOD void finish(og_thread<P> *thread) const {
        if constexpr (O::mode == og_summed) {
            OG_UNROLL for (int j = 0; j < P::sums; j++) {
                const V sum = og_join_lanes<P::lanes>(((Kept *)thread)->sums[j], thread->lanes,
                                                      thread->gap);
                S *const parts = (S *)(data + thread->row_offset(O::place) + j * OG_STEP(thread));
                if (thread->leads) parts[thread->part] = og_stored<S>(sum);
            }
        } else if constexpr (O::mode == og_columns) {
            const og_int packs = thread->has_row() ? thread->plan.nest.packs : 0;
            auto *const row = (og_pack<V, P::width> *)data + thread->group * packs;
            OG_UNROLL for (int turn = 0; turn < P::turns; turn++) {
                og_pack<V, P::width> pack;
                OG_UNROLL for (int j = 0; j < P::width; j++)
                    pack.at[j] = ((Kept *)thread)->columns[turn][j];
                if (const int n = thread->lane + turn * P::lanes; n < packs) row[n] = pack;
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
    typedef decltype(How<V>::value) Part;
    struct held {
        How<V> running;
        Part of_pack;
    };
    char *data;

    /* Only a long run of terms needs `running` to keep its rounding errors. */
    template <typename Holdings> OG_METHOD void add(og_entry<Holdings, P> i, V term) const {
        Part &of_pack = ((held &)i.holdings).of_pack;
        if constexpr (is_sink)
            if (!i.j || i.j < i.thread.count())
                of_pack = i.j ? How<V>::join(of_pack, term) : Part(term);
    }

    OG_METHOD void store(og_thread<P> *thread, held *own, int, bool) const {
        Part &value = own->running.value;
        enum { is_long = !P::unrolled || P::unrolled > OG_MOST_TURNS };
        if constexpr (is_sink && is_long) own->running.add(own->of_pack);
        else if constexpr (is_sink)
            if (thread->is_inside) value = How<V>::join(value, own->of_pack);
    }

    OG_METHOD void join(og_thread<P> *thread, held *own, bool) const {
        V &result = ((Kept *)thread)->value;
        V *const shared = (V *)(data + thread->row_offset(O::place));
        Part *const parts = (Part *)(shared + 1);
        if constexpr (O::mode == og_unused) {
            result = (V)0;
        } else if constexpr (O::mode == og_given) {
            result = *(V *)(data + OG_OFFSET(thread));
        } else if constexpr (O::mode == og_joined) {
#pragma unroll 1
            for (int k = thread->lane; k < thread->plan.nest.parts; k += thread->lanes)
                own->running.add(parts[k]);
            result = (V)og_join_lanes(own->running, thread->lanes, thread->gap);
            if (thread->leads && thread->part == 0) shared[0] = result;
        } else {
            const auto part = og_join_lanes<P::lanes>(own->running, thread->lanes, thread->gap);
            result = (V)part;
            if (!data || !thread->leads) return;
            if (!P::turns && thread->plan.nest.splits > 1) parts[thread->part] = part;
            else shared[0] = result;
        }
    }

    OG_METHOD V operator[](const Kept &row) const { return row.value; }
};

template <typename P, int K> using og_sum = og_reduction<P, K, og_running_sum>;
template <typename P, int K> using og_prod = og_reduction<P, K, og_running_prod>;
template <typename P, int K> using og_max = og_reduction<P, K, og_running_max>;
template <typename P, int K> using og_min = og_reduction<P, K, og_running_min>;
