"""The programs of one op: those in its module, and those derived from its spec on first use."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from opgen.runtime import hooks
from opgen.runtime.arguments import kind_of
from opgen.runtime.record import Lineup, Program, Record, Variant

_CACHE_ENTRIES = 256
_Value = TypeVar("_Value")


def remember(cache: dict[Any, _Value], key: Any, value: _Value) -> _Value:
    """Store in a cache that stays bounded, however many shapes and params it meets."""
    if len(cache) >= _CACHE_ENTRIES:
        cache.clear()
    cache[key] = value
    return value


def picker(indices: Sequence[int]) -> Callable[[Any], tuple[Any, ...]]:
    """From a tuple to the tuple of these entries, with no Python frame."""
    if len(indices) > 1:
        return operator.itemgetter(*indices)
    return operator.itemgetter(slice(indices[0], indices[0] + 1 or None) if indices else slice(0))


class Library:
    def __init__(self, record: Record) -> None:
        self.record = record
        self.plans: dict[Any, Any] = {}
        self.passes: dict[Any, Any] = {}
        """Those that `updates.repeated` can make."""
        self._derived: dict[Any, Any] = {}
        self._doubting: dict[int, Program] = {}

    def setting(
        self, inputs: Mapping[str, Any], params: Mapping[str, Any], train: bool
    ) -> dict[str, Any]:
        """What chooses among variants, but for `_bits`, which is 0 for complex numbers."""
        signature = self.record.signature
        when: dict[str, Any] = {"train": train}
        when |= {i.name: None for i in signature.inputs}
        when |= {name: kind_of(array.dtype) for name, array in inputs.items()}
        for param in signature.params:
            if param.type in ("choice", "bool"):
                when[param.name] = params[param.name]
            elif param.optional:
                when[param.name] = params[param.name] is not None
        return when

    def variant(self, when: Mapping[str, Any]) -> Variant:
        is_usual = when["_bits"] != 0 and "_fixed" not in when and "_pattern" not in when
        for variant in self.record.variants if is_usual else ():
            if any(served.items() <= when.items() for served in variant.when):
                return variant
        return self._derive("variant_source", when)

    def with_doubt_saved(self, variant: Variant) -> Variant:
        """Its `vjp` reads the doubt as a cache, and all that it would need in a wider type."""
        doubt, vjp = variant.doubt, variant.vjp
        if doubt is None or not doubt.reads:
            return variant
        if id(vjp) not in self._doubting:
            outputs = {
                name: tuple(dict.fromkeys((*reads, *doubt.reads[name], doubt.name)))
                if name in doubt.reads
                else reads
                for name, reads in vjp.outputs.items()
            }
            like = {**vjp.like, doubt.name: variant.value.like[doubt.name]}
            caches = (*vjp.caches, doubt.name)
            self._doubting.setdefault(
                id(vjp), vjp._replace(outputs=outputs, like=like, caches=caches)
            )
        return variant._replace(vjp=self._doubting[id(vjp)])

    def program(self, when: Mapping[str, Any], variant: Variant, path: tuple[str, ...]) -> Program:
        if len(path) > 1 or (path == ("hvp",) and variant.hvp is None):
            return self._derive("program_source", when, path)
        program = getattr(variant, path[0]) if path else variant.value
        if program is None:
            raise TypeError(
                f"{self.record.name}: its `backward` is not linear in `grad`, "
                "so it has no forward-mode derivative"
            )
        return program

    def lineup(self, when: Mapping[str, Any]) -> Lineup:
        """The axes of an op with products, for `when["_pattern"]`."""
        return self._derive("lineup_source", when)

    def resized(self, count: int) -> Any:
        """The op for `count` arrays in its variadic input."""
        return self._derive("resized_source", count)

    def _derive(self, function: str, *arguments: Any) -> Any:
        """Run the source that a function of the compiler's gives for this op."""
        key = (function, *(tuple(a.items()) if isinstance(a, dict) else a for a in arguments))
        if key not in self._derived:
            from opgen.runtime.derived import run_cached

            def generate() -> str:
                return getattr(hooks.compiler(), function)(self.record, *arguments)

            derived = run_cached(self.record.name, (self.record.spec, key), generate)
            self._derived.setdefault(key, derived)
        return self._derived[key]
