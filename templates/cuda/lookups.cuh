/* An input that is a table at some indices. It is read where it lies. Follows operands.cuh. */

/* How an index is stored, and whether it changes within a pack. */
template <typename I, bool VARIES> struct og_index {
    template <typename P> OG_INLINE og_int at(const char *data, og_thread<P> *thread, int place,
                                              bool per_row, int j) {
        const og_int within = VARIES ? j * thread->plan.strides[place].step : 0;
        const I index = *(const I *)(data + thread->offset(place, per_row) + within);
        return og_stored<og_int>(og_get(index));
    }
};

/* The plan has the table's strides along its other axes, and next those of each index. */
template <typename... Indices> struct og_lookup {
    enum { count = sizeof...(Indices) };
    const char *table, *indices[count];
    og_int lengths[count], strides[count];
    double outside;

    template <typename O, typename P> OG_METHOD auto entry(og_thread<P> *thread, int j) const {
        og_int offset = thread->offset(O::place, O::per_row);
        offset += j * thread->plan.strides[O::place].step;
        int n = 0;
        bool is_inside = true;
        const auto follow = [&](og_int index) {
            is_inside &= (unsigned long long)index < (unsigned long long)lengths[n];
            offset += index * strides[n++];
        };
        (follow(Indices::at(indices[n], thread, O::place + 1 + n, O::per_row, j)), ...);
        typedef typename O::value V;
        if (!is_inside) return (V)outside;
        return og_stored<V>(og_get(*(const typename O::stored *)(table + offset)));
    }
};
