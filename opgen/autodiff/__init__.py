"""The tape behind `opgen.grad`, `opgen.value_and_grad` and `opgen.vjp`.

`tape` is the engine, and knows no op. `programs` makes each generated op a node, and `ufuncs` maps
NumPy's ufuncs to generated ops. `structure`, `indexing` and `products` hold the only hand-written
derivatives; `rules` and `shapes` build NumPy's other functions from those. `roots` mends powers
of a norm at zero. `traced` is the array that users' code sees, and `transforms` is what they call.

A new primitive is a function of plain arrays, and a rule::

    from opgen.autodiff.tape import Primitive, Step

    @Primitive
    def both(a, b, *, scale):           # Inputs are positional. Keywords get no gradient.
        return a * b, scale * a         # An array, or a tuple of arrays.

    @both.define_vjp
    def _(step: Step, a, b, *, scale):
        outputs = both(a, b, scale=scale)
        a, b = step.keep(0), step.keep(1)

        def pullback(g, h):             # A cotangent per output; None for one that is unused.
            g, h = (np.zeros_like(a) if c is None else c for c in (g, h))
            return g * b + scale * h, g * a

        return outputs, pullback

- The rule's inputs and the cotangents may still be traced by an enclosing `grad`, either without
  the other. Code made of primitives, ops and NumPy functions therefore nests to any order. Where
  `is_traced(*arrays)` is false, it may use anything that is faster. `step.plain_cotangents`
  promises in advance that no cotangent will be traced.
- The pullback gives one entry per input: an array of that input's shape and dtype, or None for
  zero. Entries where `step.needed` is false are ignored. It must not write to a cotangent, and may
  be called many times.
- `step.keep(i)` is input `i`, guarded against later writes by the caller.
- Outputs that are not floating-point come back plain. `concrete(x)` is the plain array under `x`.
"""
