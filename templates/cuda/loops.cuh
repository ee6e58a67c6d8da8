/* The loops of a generated kernel, which is a template over its compute type `T` and a pass `P`.
 * Follows operands.cuh. */

/* Unless told that one block at a time is enough, the assembler spills to fit more. */
#define OG_BOUNDS __launch_bounds__(P::lanes > OG_MAX_BLOCK ? P::lanes : OG_MAX_BLOCK, 1)
/* A thread's rows, and its entries of a row or of the plan. Each lists the arrays that it moves. */
#define OG_FOR_ROWS(row, ...)                                                            \
    if (og_rows row(__VA_ARGS__); true)                                                  \
        for (typename P::at og_step = P::across ? row.first : 0;                         \
             og_step < (P::across || P::has_rounds ? row.end_of_steps() : 1);            \
             og_step += P::across ? row.lanes * P::at_once : 1)                          \
            OG_UNROLL for (int og_later = 0;                                             \
                           og_later < P::at_once && row.open(og_step, og_later);         \
                           row.close(), og_later++)
/* The counters are variables of their own, or the compiler would not see how often these run. */
#define OG_FOR_ENTRIES(i, ...)                                                           \
    if (og_packs og_own(__VA_ARGS__); true)                                              \
        _Pragma("unroll (P::unrolled ? P::unrolled : 1)")                                \
        for (int og_turn = 0;                                                            \
             (!P::most_packs || og_turn < P::most_packs) && og_own.load(og_turn);         \
             og_own.store(og_turn++))                                                    \
            OG_UNROLL for (auto i = og_own.entry(); i.j < P::width; i.j++)

/* A thread's rows, given all the arrays. It has one, unless the pass has rounds, or goes across
 * rows: then each of its packs is in another. */
template <typename P, typename... A> struct og_rows : og_thread<P>, A... {
    typedef typename P::at At;

    OG_METHOD og_rows(const og_plan<P> &plan, const A &...listed)
        : og_thread<P>(plan), A(listed)... {}

    OG_METHOD ~og_rows() {
        (A::finish(this), ...);
        this->leave();
    }

    OG_METHOD At end_of_steps() const { return P::across ? this->end : (At)this->nest.rounds; }

    OG_METHOD bool open(At step, int later) {
        if constexpr (P::across) {
            const At own = step + later * this->lanes;
            this->is_inside = !later || own < this->end;
            this->span.move_to(this->nest, this->is_inside ? own : step);
        }
        if constexpr (P::has_rounds) this->take_round(step), this->find_row();
        this->visited = 0;
        (A::open(this), ...);
        return true;
    }

    OG_METHOD void close() { (A::close(this), ...); }
};

/* One sweep over a thread's packs of a row, given all that is read, reduced or written for each
 * entry. With one branch for all the arrays, their loads are in flight together. */
template <typename P, bool IN_ROW, typename... A> struct og_packs : A... {
    enum { is_needed = (A::is_sink || ...) };
    struct Holdings : A::held... {} holdings;
    typename og_choice<IN_ROW, og_thread<P> &, og_thread<P>>::type thread;
    typename P::at pack;

    template <typename Within>
    OG_METHOD og_packs(Within &within, const A &...listed)
        : A(listed)..., thread(within), pack(thread.first) {
        if constexpr (is_needed) (A::begin(&thread, &holdings, IN_ROW), ...);
    }

    OG_METHOD ~og_packs() {
        (A::join(&thread, &holdings, is_needed), ...);
        if constexpr (!IN_ROW) (A::finish(&thread), ...), thread.leave();
    }

    OG_METHOD og_entry<Holdings, P> entry() { return {holdings, thread, 0}; }

    OG_METHOD bool load(int turn) {
        if constexpr (!is_needed) {
            return false;
        } else if constexpr (P::turns) {
            thread.take_turn(turn);
            (A::load(&thread, &holdings, turn, true), ...);
        } else if constexpr (P::unrolled) {
            thread.is_inside = thread.end;
            thread.span.move_to(thread.nest, turn);
            (A::load(&thread, &holdings, 0, false), ...);
        } else {
            if (!P::across && pack >= thread.end) return false;
            if constexpr (!P::across) thread.span.move_to(thread.nest, pack);
            const int short_by = thread.count() - P::width;
            if ((A::loads_whole || ...) &&
                (short_by | ... | (A::loads_whole ? A::misfit(&thread) : 0)) == 0)
                (A::load(&thread, &holdings, 0, true), ...);
            else (A::load(&thread, &holdings, 0, false), ...);
        }
        return true;
    }

    OG_METHOD void store(int turn) {
        if constexpr (is_needed && P::unrolled) {
            (A::store(&thread, &holdings, turn, P::turns), ...);
        } else if constexpr (is_needed) {
            const int short_by = thread.count() - P::width;
            if ((A::stores_whole || ...) &&
                (short_by | ... | (A::stores_whole ? A::misfit(&thread) : 0)) == 0)
                (A::store(&thread, &holdings, 0, true), ...);
            else (A::store(&thread, &holdings, 0, false), ...);
            pack += thread.lanes;
        }
    }
};

template <typename P, typename... A>
og_packs(og_plan<P> &, const A &...) -> og_packs<P, false, A...>;
template <typename P, typename... B, typename... A>
og_packs(og_rows<P, B...> &, const A &...) -> og_packs<P, true, A...>;
