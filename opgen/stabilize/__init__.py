"""Proposes equal forms of a formula, measures them, and keeps the cheapest accurate one.

The method follows Herbie (Panchekha et al., PLDI 2015): sample, find the error, rewrite, take
series, and split into regimes.

| step | modules |
| --- | --- |
| Seeded points, across all exponents and at each landmark | `sampling`, `landmarks` |
| Exact values and limits, in mpmath | `truth`, `balls` |
| The error in float32 or float64, with no use of the machine's libm | `model`, `measure` |
| The plainest failing point says what cancels or overflows | `proposals`, `witness` |
| Functions of one input are searched by themselves | `separation`, `pieces` |
| Factors, conjugates and identities | `cancellation`, `moves`, `identities` |
| Taylor terms that cancel exactly, and fitted remainders | `series`, `remainders`, `curves` |
| Products and exponentials are kept in range | `ranges`, `emit`, `products` |
| Forms are joined by conditions | `regimes`, `conditions` |
| It is held to the written form at extreme and structured points | `regressions`, `audit` |
| Divisions become products where no point gets worse | `thrift` |
| Where several exponentials leave the range, a last resort takes over | `underflow` |
| So does a Laurent series beside a seam where several inputs give 0/0 | `seams` |
| Or else, forms are built by rule | `scaled`, `exponents`, `bessels`, `gammas`, `quotients` |

Float64 starts from float32's form, so that the two often share their code.

A form's cost is the sum of `Primitive.cost`, with both sides of every `where` (`machine`). What the
same program has already computed counts for an eighth, and float64 in a float32 kernel fourfold.
"""

from opgen.stabilize.choice import Choice, Context
from opgen.stabilize.lock import merge_locks
from opgen.stabilize.stabilizer import Stabilizer, is_trivial

__all__ = ["Choice", "Context", "Stabilizer", "is_trivial", "merge_locks"]
