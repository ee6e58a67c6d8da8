"""A backward pass for outputs that were rounded to half, and so cannot be reused.

Computing such an output again as an array of its own would more than double the memory traffic.
"""

from __future__ import annotations

from opgen.graph.walk import substitute
from opgen.lower.programs import Lowered


def without_caches(value: Lowered, vjp: Lowered) -> Lowered | None:
    """`vjp`, computing all that it reads of `value`. None if that is only row statistics."""
    if not any(cache.like.name for cache in vjp.caches):
        return None
    terms = {output.name: output.term for output in value.outputs}
    cached = {cache.leaf: terms[cache.leaf.attr.name] for cache in vjp.caches}
    whole = substitute([output.term for output in vjp.outputs], cached)
    outputs = tuple(o._replace(term=term) for o, term in zip(vjp.outputs, whole, strict=True))
    return vjp._replace(outputs=outputs, caches=())
