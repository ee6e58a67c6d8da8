/* An input that is a random draw, stored as `S`. Follows random.cuh and operands.cuh. */

template <typename S> struct og_stream {
    typedef typename og_choice<sizeof(S) == 8, double, float>::type R;
    const unsigned long long *key_on_device; /* If it is null, `given_key` holds. */
    unsigned long long given_key, kind, stream, threshold;
    alignas(8) R shift;
    alignas(8) R scale;

    OG_METHOD unsigned long long key() const { return key_on_device ? *key_on_device : given_key; }

    OG_METHOD S entry(og_int index) const {
        return og_storage<S>::from(og_draw<R>(kind, key(), stream, index, threshold, shift, scale));
    }

    /* One run of the generator gives two neighbours in each half of a group. So the lanes that have
     * the same place in both halves share the runs, and swap what belongs to the other. */
    template <int N> OG_METHOD void fill_in_order(og_pack<S, N> &pack, og_int number) const {
        enum { half = 64, share = N / 2 };
        const bool in_second = number * N & half;
        const unsigned long long first = (number * N & ~(og_int)half) + in_second * share;
        og_random::Bits<unsigned> bits[share];
        OG_UNROLL for (int j = 0; j < share; j += 2)
            og_random::neighbours_at(key(), stream, first + j, bits + j);
        R own[share], others[share];
        const auto fill = [&](int kind) {
            OG_UNROLL for (int j = 0; j < share; j++) {
                R halves[2];
                OG_UNROLL for (int h = 0; h < 2; h++) {
                    bits[j].in_second = h;
                    halves[h] = og_random::value<R>(kind, bits[j], threshold, shift, scale);
                }
                own[j] = in_second ? halves[1] : halves[0];
                others[j] = in_second ? halves[0] : halves[1];
            }
        };
        if (kind == og_random::bernoulli) fill(og_random::bernoulli);
        else if (kind == og_random::normal) fill(og_random::normal);
        else if (kind == og_random::uniform) fill(og_random::uniform);
        else fill(og_random::gumbel);
        OG_UNROLL for (int j = 0; j < share; j++) {
            const R swapped = og_warp<R>::exchange(others[j], half / N);
            pack.at[j] = og_storage<S>::from(in_second ? swapped : own[j]);
            pack.at[share + j] = og_storage<S>::from(in_second ? own[j] : swapped);
        }
    }
};
