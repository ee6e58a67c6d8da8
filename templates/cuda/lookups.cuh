/* An input that is a table at some indices. It is read where it lies. Follows operands.cuh. */

/* The reduced dimensions that an array varies `ALONG`, and whether it does within a pack. The
 * compiler then shares what the entries of a window have in common. */
template <unsigned ALONG, bool VARIES> struct og_reach {
    template <typename P> OG_INLINE auto offset(og_thread<P> *thread, int place, bool per_row, int j) {
        return thread->template offset<ALONG>(place, per_row) + (VARIES ? j * thread->step(place) : 0);
    }
};

/* An index that is stored as `I`, which `IS_WHOLE` unless it is a float type. If the plan is
 * fixed, so are its axis's `LENGTH` and `STRIDE`. */
template <typename I, bool IS_WHOLE, typename Reach, og_int LENGTH = -1, og_int STRIDE = 0>
struct og_index {
    template <typename At, typename... Where>
    OG_INLINE bool move(const char *&place, const char *data, At length, At stride, Where... where) {
        if constexpr (LENGTH >= 0) length = LENGTH, stride = STRIDE;
        const auto index = og_get(*(const I *)(data + Reach::offset(where...)));
        typedef typename og_choice<sizeof(At) == 4 && sizeof(I) <= 4 && IS_WHOLE, unsigned,
                                   unsigned long long>::type Unsigned;
        const Unsigned own = og_stored<og_int>(index);
        place += (og_int)(At)own * stride;
        return own < (Unsigned)length;
    }
};

/* The plan has the table's strides along its other axes, and next those of each index. */
template <typename Reach, typename... Indices> struct og_lookup {
    enum { count = sizeof...(Indices) };
    const char *table, *indices[count];
    og_int lengths[count], strides[count];
    double outside;

    template <typename O, typename P> OG_METHOD auto entry(og_thread<P> *thread, int j) const {
        const char *place = table + Reach::offset(thread, O::place, O::per_row, j);
        int n = 0;
        bool is_inside = true;
        ((is_inside &= Indices::template move<typename P::at>(
              place, indices[n], lengths[n], strides[n], thread, O::place + 1 + n, O::per_row, j),
          n++),
         ...);
        auto found = (typename O::value)outside;
        if (is_inside)
            found = og_stored<decltype(found)>(og_get(*(const typename O::stored *)place));
        return found;
    }
};
