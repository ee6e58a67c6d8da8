"""Every function that a formula may call, other than ops."""

from opgen.spec import einsum, functions, positions, rearranging, variadic

BUILT_IN = functions.BUILT_IN | positions.FUNCTIONS | rearranging.FUNCTIONS | variadic.FUNCTIONS
BUILT_IN |= einsum.FUNCTIONS
