"""Calls pasted from other libraries: their prefixes, and the namesakes that would mislead."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from fractions import Fraction
from typing import NamedTuple

METHOD = "method"
"""Stands for the library of a call such as `x.mean(-1)`."""

# In a path such as `jax.scipy.special`, the first of these rows that has a part decides.
_LIBRARIES = {
    "F": ("F", "functional"),
    "torch": ("torch",),
    "scipy": ("scipy", "special"),
    "lax": ("lax",),
    "jax": ("jax", "jnp", "nn"),
    "numpy": ("np", "numpy", "cp", "cupy"),
    "math": ("math",),
    "sympy": ("sympy", "sp"),
    "opgen": ("opgen",),
}
_MODULES = frozenset(module for modules in _LIBRARIES.values() for module in modules)


class _Namesake(NamedTuple):
    names: str
    libraries: str
    advice: str
    agrees_with: int = 0
    """The one number of arguments, if any, with which it computes the same."""


class Default(NamedTuple):
    """An argument whose default in another library is not the one here."""

    names: str
    libraries: str
    keywords: tuple[str, ...]
    """Its name here, and then the libraries' names."""
    place: int
    value: Fraction | None


CORRECTIONS = ("correction", "ddof", "unbiased")
_DEFAULTS = (
    Default("leaky_relu", "F jax", ("slope", "negative_slope"), 1, Fraction(1, 100)),
    Default("softmax log_softmax", "scipy", ("axis",), 1, None),
    Default("var std", "torch", CORRECTIONS, 2, Fraction(1)),
)

_WRITE_OUT = "Write its formula out."
_NAMESAKES = (
    _Namesake("var std", METHOD, "PyTorch divides by n - 1, and NumPy by n. Give `correction`."),
    _Namesake("size", METHOD, "Give the axis, or write `size(x)` for all of them.", 2),
    _Namesake(
        "where polygamma", METHOD, "Its arguments are in another order: write `{name}(...)`."
    ),
    _Namesake("diff", f"numpy jax torch {METHOD}", "Here `diff` is SymPy's derivative."),
    _Namesake("log", "numpy", "Its second argument is no base. Write `log(x, base)`.", 1),
    _Namesake("sinc", "sympy", "It has no factor of pi. Write `sinc(x / pi)`."),
    _Namesake("gather cummax cumprod", "lax", _WRITE_OUT),
    _Namesake("transpose", "numpy jax", "It takes a whole order of axes. Write `.T` or `.mT`."),
    _Namesake("cummax", f"torch {METHOD}", "It gives indices too. Write `cummax(x, axis)`."),
    _Namesake("remainder", "math", "It rounds the quotient. Write `x - y*round(x/y)`."),
    _Namesake("round", "lax", "It rounds halves away from 0, and `round(x)` to even."),
    _Namesake("gelu", "jax", "It is the tanh form by default. Write `gelu(x)` or `gelu_tanh(x)`."),
    _Namesake("hard_sigmoid", "jax", "It has another slope. Write `relu6(x + 3) / 6`."),
    _Namesake("selu", "F", "Leave out `inplace`.", 1),
    _Namesake("softmax log_softmax", "F", "Its default axis depends on the rank: give one.", 2),
    _Namesake("gumbel_softmax", "F", "The defaults differ. Give `tau`, and nothing after it.", 2),
    _Namesake("normalize huber_loss rms_norm rrelu", "F jax torch", _WRITE_OUT),
    _Namesake("kl_div binary_cross_entropy_with_logits", "scipy torch", _WRITE_OUT),
)


def is_prefix(path: Sequence[str]) -> bool:
    return _MODULES.issuperset(path) or list(path) == ["opgen", "ops"]


def library_of(path: Sequence[str]) -> str:
    return next(name for name, modules in _LIBRARIES.items() if set(modules) & set(path))


def _lists(row: _Namesake | Default, library: str, name: str) -> bool:
    return name in row.names.split() and library in row.libraries.split()


def default_of(library: str, name: str) -> Default | None:
    return next((row for row in _DEFAULTS if _lists(row, library, name)), None)


def difference(library: str, name: str, positional: int, keywords: Collection[str]) -> str:
    """Advice, if that library's function is not the one that has its name here."""
    if set(keywords) & set(CORRECTIONS):
        return ""
    for row in _NAMESAKES:
        if _lists(row, library, name) and positional + len(keywords) != row.agrees_with:
            return row.advice.format(name=name)
    return ""
