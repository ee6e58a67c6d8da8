"""Differential testing: random specs and calls, on every back end, against the exact oracle.

Each seed gives a spec and a call, whose value, `vjp`, `jvp` and `hvp` may be as inexact as the
formula as written. `OPGEN_CFLAGS="-O0 -Dalways_inline=unused"` compiles several times sooner.

| `--family` | specs |
| --- | --- |
| `general` | Every elementwise function, branches, draws, reductions, `pick`, calls, `backward`. |
| `contractions`, `lookups`, `chains` | Sums of products, `pick`, and alternating normalisations. |
| `products`, `scans` | `@`, `.T` and `reshape`, and the `scan` key. |
| `subscripts` | Slices, shifts, windows, gathers, diagonals, `concat`, `roll`, `pad`. |
| `attention` | Masked scores of pairs that weigh a second sum of products. |
| `recurrences` | One or two states that read each other, forwards or backwards. |

One in five of the others has a `backward` rule too, or calls an op that has.

Calls have up to 300,000 elements, empty and broadcast arrays, seven layouts, mixed dtypes, `wrt`,
`out=`, `keepdims` and 1 to 3 threads, and many are cut into tiny blocks. Each is repeated among
NaNs and infinities, and with negative and huge indices. Joined axes, sets of axes and complex
numbers are not drawn. `tests/differential/test_bounds.py` runs such indices under sanitizers, which
cannot see an access that strays between the arrays of one block, as those share an allocation.
"""
