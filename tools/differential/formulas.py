"""Draws a well-typed spec, most of whose formulas are defined at most points."""

from __future__ import annotations

from dataclasses import replace
from random import Random

from tools.differential.terms import Spec, Term

INDEX = "t"
"""The input that picks."""

# Each letter is an operand: any real, a positive one, one in (-1, 1), a modest one, a condition.
_COMMON = [
    *(("{} + {}", "rr"), ("{} - {}", "rr"), ("{} * {}", "rr")) * 4,
    *(("{} / {}", "rp"), ("{} / {}", "rr"), ("-{}", "r"), ("{}**2", "r"), ("{}**3", "r")),
    *(("exp({})", "m"), ("log({})", "p"), ("sqrt({})", "p"), ("tanh({})", "r")),
    *(("where({}, {}, {})", "crr"),) * 3,
    *(("abs({})", "r"), ("maximum({}, {})", "rr"), ("minimum({}, {})", "rr"), ("{} * {}", "cr")),
]
_RARE = [
    *((f"{name}({{}})", "m") for name in ("exp2", "expm1", "sinh", "cosh", "sech", "erfcx")),
    *((f"{name}({{}})", "r") for name in ("sin", "cos", "tan", "cot", "sec", "csc", "atan")),
    *((f"{name}({{}})", "r") for name in ("asinh", "coth", "csch", "sigmoid", "log1pexp")),
    *((f"{name}({{}})", "r") for name in ("erf", "erfc", "ndtr", "cbrt", "square", "reciprocal")),
    *((f"{name}({{}})", "r") for name in ("sign", "floor", "ceil", "trunc", "round", "Heaviside")),
    *((f"{name}({{}})", "p") for name in ("log2", "log10", "log1p", "rsqrt")),
    *((f"{name}({{}})", "u") for name in ("asin", "acos", "atanh", "log1p")),
    *((f"{name}({{}}, {{}})", "rr") for name in ("hypot", "atan2", "logaddexp", "copysign")),
    *(("{} % {}", "rr"), ("fmod({}, {})", "rr"), ("{} // {}", "rp"), ("heaviside({}, {})", "rr")),
    *(("{}**{}", "pm"), ("{}**-2", "r"), ("{}**1.5", "p"), ("{}**(-1/2)", "p"), ("{}**9", "u")),
    *(("2**{}", "m"), ("acosh(1 + {})", "p"), ("log({}, 3)", "p"), ("clip({}, -1, {})", "rp")),
    *(("{1} if {0} else {2}", "crr"), ("Piecewise(({}, {}), ({}, {}), ({}, True))", "rcrcr")),
    *(("stop_gradient({}) * {}", "rr"), ("1 / (1 + exp({}))", "m"), ("exp({}) - 1", "m")),
    # The branch that is not taken is undefined.
    *(("where({0} > 0, log({0}), {1})", "rr"), ("where({0} <= 0, {1}, sqrt({0}))", "rr")),
    *(("where(abs({0}) < 1, atanh({0}), {1})", "rr"), ("where({0} != 0, {1} / {0}, 1)", "rr")),
]
# mpmath takes milliseconds over each of these.
_SPECIAL = [
    *((f"{name}({{}})", "p") for name in ("gamma", "lgamma", "digamma")),
    *((f"{name}({{}})", "m") for name in ("i0", "i1", "i0e", "i1e", "log_ndtr")),
    *(("erfinv({})", "u"), ("erfcinv(1 + {})", "u"), ("ndtri((1 + {}) / 2)", "u")),
    *(("polygamma(1, {})", "p"), ("zeta(3, {})", "p")),
]
# `@` stands for the axes.
_REDUCING = [
    *(("sum({}, @)", "r"), ("mean({}, @)", "r"), ("max({}, axis=@)", "r")) * 2,
    *(("min({}, axis=@)", "r"), ("var({}, @)", "r"), ("prod(1 + {} / size(x, @), @)", "u")),
    *(("prod({}, @)", "r"), ("{0} / size({0}, @)", "r"), ("{0} - mean({0}, @)", "r")),
    *(("exp({0}) / sum(exp({0}), @)", "m"), ("log(sum(exp({}), @))", "m")),
    *(("{0} / sqrt(mean({0}**2, @) + 0.1)", "r"), ("{} / sum({}, @)", "rp")),
    *(("log(mean({} * exp({}), @))", "pm"), ("{} * exp({}) / (1 + sum(exp({}), @))", "rmm")),
    *(("log(exp({0}) / sum(exp({0}), @))", "m"), ("log1p(sum(exp({}), @))", "m")),
]
_ORDERED = [("cumsum({}, @)", "r"), ("logcumsumexp({}, @)", "m"), ("{} * position(@)", "r")]
_PICKING = [(f"pick({{}}, {INDEX}, @)", "r")] * 3 + [(f"{{}} * one_hot({INDEX}, @)", "r")]
_WITHIN = {
    "p": ["{}**2 + 0.5", "abs({}) + 1/4", "exp(tanh({}))", "2 + sin({})"],
    "u": ["0.9 * tanh({})", "sin({}) / 2", "{0} / (1 + abs({0}))"],
    "m": ["{}", "{}", "{} / 4", "3 * sin({})"],
}
_NUMBERS = ["0", "1", "2", "3", "0.5", "0.1", "(1/3)", "(-1)", "(-1.5)", "pi", "E"]
_COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]
_DRAWS = ["normal", "uniform", "uniform(-1, 2)", "gumbel", "bernoulli(0.4)"]
_SHIPPED = [("elu({}, alpha=0.5)", "r"), ("softplus({})", "r"), ("swiglu({}, {})", "rr")]
_FRAMES = [("b", "k"), ("...", "k"), ("b", "...", "k"), ("b", "c", "k")]


def random_spec(rng: Random, *, stabilize: bool = False, small: bool = False) -> Spec:
    """The op `f`, and perhaps an op `g` that it calls."""
    writer = Writer(rng, reduces=rng.random() < 0.45)
    writer.declare(small)
    if rng.random() < 0.15 and not small:
        writer.add_callee()
    budget = rng.randint(1, 3) if small else rng.randint(2, 7)
    let = {}
    for name in ("p", "q")[: rng.choice([0, 0, 1, 2]) * (not small)]:
        let[name] = writer.real(rng.randint(1, 2))
        writer.floats += [name] * 2
    names = ("y", "z", "u")[: 1 if small else rng.choice([1, 1, 1, 2, 2, 3])]
    outputs = {name: writer.real(max(budget // len(names), 1)) for name in names}
    dtypes = {"y": rng.choice(["x", "float32", "float64", "float16"])} if rng.random() < 0.1 else {}
    spec = Spec("f", writer.inputs, outputs, writer.params, writer.random, let, dtypes=dtypes)
    return replace(spec, stabilize=stabilize, callee=writer.callee, backward=writer.backward(0.05))


class Writer:
    def __init__(self, rng: Random, *, reduces: bool) -> None:
        self.rng, self.reduces = rng, reduces
        self.inputs: dict[str, str] = {}
        self.params: dict[str, str] = {}
        self.random: dict[str, str] = {}
        self.floats, self.scalars = ["x"] * 2, list(_NUMBERS)
        self.ints: list[str] = []
        self.bools: list[str] = []
        self.axes, self.last_axis = ["-1"], "-1"
        self.calls: list[tuple[str, str]] = []
        self.callee: Spec | None = None
        self.picks = True
        self.reads_x = True
        """Whether `x` has a shape that goes with that of any term."""

    def declare(self, small: bool) -> None:
        rng = self.rng
        frame = rng.choice(_FRAMES) if rng.random() < (0.45 if self.reduces else 0.15) else ()
        self.inputs["x"] = f"float[{', '.join(frame)}]" if frame else "float"
        for name, kind, chance, names in [
            ("w", "float", 0.65, self.floats),
            ("v", "float", 0.25 * (not small), self.floats),
            ("n", "int", 0.15, self.ints),
            ("m", "bool", 0.15, self.bools),
        ]:
            if rng.random() < chance:
                self.inputs[name] = kind + self._some_axes(frame)
                names += [name] * 2
        for name, text, chance, names in [
            ("a", "0.75", 0.35, self.scalars),
            ("j", "{type: int, default: 2}", 0.1, self.ints),
            ("flag", "true", 0.04, self.bools),
        ]:
            if rng.random() < chance:
                self.params[name] = text
                names += [name] * (8 if names is self.scalars else 1)
        if rng.random() < 0.1:
            self.random["r"] = rng.choice(_DRAWS)
            (self.bools if "bernoulli" in self.random["r"] else self.floats).extend("rr")
        if rng.random() < 0.01:
            self.calls += _SHIPPED
        if self.reduces:
            self._declare_axes(frame)

    def _declare_axes(self, frame: tuple[str, ...]) -> None:
        rng, named = self.rng, [name for name in frame if name != "..."]
        options = [*named, *named, f"({', '.join(named)},)"] if frame else ["-1", "0", "(0, -1)"]
        self.axes = rng.sample([*options, "None", "axis", "axis"], rng.choice([1, 1, 2]))
        if "axis" in self.axes:
            self.params["axis"] = "{type: axis, default: -1}"
        self.last_axis = "k" if frame else "-1"
        if rng.random() < 0.2:
            self.inputs[INDEX] = f"int[{', '.join(frame[:-1])}]" if frame else "int"

    def _some_axes(self, frame: tuple[str, ...]) -> str:
        if not frame or self.rng.random() < 0.2:
            return ""
        axes = [name for name in frame if self.rng.random() < 0.6]
        if "..." not in frame and len(axes) < len(frame):
            self.rng.shuffle(axes)
        return f"[{', '.join(axes)}]"

    def add_callee(self) -> None:
        inner = Writer(self.rng, reduces=self.reduces and self.rng.random() < 0.6)
        inner.inputs, inner.floats = {"x": "float", "w": "float"}, ["x", "x", "w"]
        inner.params, inner.scalars = {"a": "0.75"}, [*_NUMBERS, *"aaaa"]
        arguments = f"{{}}, {{}}, a={self.rng.choice(self.scalars)}"
        if inner.reduces:
            inner.params["axis"], inner.axes = "{type: axis, default: -1}", ["axis"]
            arguments += ", axis=@"
        outputs = {name: inner.real(2) for name in "yz"[: self.rng.choice([1, 1, 2])]}
        for index in range(len(outputs)):
            self.calls.append((f"g({arguments})" + (f"[{index}]" * (len(outputs) > 1)), "rr"))
        self.callee = Spec("g", inner.inputs, outputs, inner.params, backward=inner.backward(0.25))

    def backward(self, chance: float) -> dict[str, Term]:
        if self.rng.random() >= chance:
            return {}
        return {"x": Term("grad(y) * {}", (self.real(1),))}

    def real(self, budget: int) -> Term:
        """A float formula of about `budget` operations."""
        rng = self.rng
        if budget <= 0:
            if self.ints and rng.random() < 0.15:
                return Term("{}", (self._whole(),))
            return Term(rng.choice(self.floats if rng.random() < 0.8 else self.scalars))
        tables = {
            "common": (_COMMON, 10),
            "rare": (_RARE, 6),
            "special": (_SPECIAL, 0.2 * (not self.reduces)),
            "reducing": (_REDUCING, 9 * self.reduces),
            "ordered": (_ORDERED, 0.7 * self.reduces),
            "picking": (_PICKING, 6 * (self.picks and INDEX in self.inputs)),
            "calls": (self.calls, 6 * bool(self.calls)),
            "diff": (
                [("diff({} * x, x)", "r")],
                0.2 * (self.reads_x and not self.reduces and not self.calls),
            ),
        }
        (table,) = rng.choices(list(tables), [weight for _, weight in tables.values()])
        text, operands = rng.choice(tables[table][0])
        text = text if self.reads_x else text.replace("size(x", f"size({self.floats[0]}")
        axes = self.last_axis if table in ("ordered", "picking") else rng.choice(self.axes)
        shares = [0] * len(operands)
        for _ in range(budget - 1):
            shares[rng.randrange(len(shares))] += 1
        return Term(text.replace("@", axes), tuple(map(self._operand, operands, shares)))

    def _operand(self, sort: str, budget: int) -> Term:
        if sort == "c":
            return self._condition(budget)
        term = self.real(budget)
        text = "{}" if sort == "r" else self.rng.choice(_WITHIN[sort])
        return term if text == "{}" else Term(text, (term,))

    def _condition(self, budget: int) -> Term:
        rng, chance = self.rng, self.rng.random()
        comparison = f"{{}} {rng.choice(_COMPARISONS)} {{}}"
        if self.bools and chance < 0.5:
            return Term(rng.choice(self.bools), kind="bool")
        if self.ints and chance < 0.65:
            return Term(comparison, (self._whole(), self._whole()), "bool")
        if chance < 0.8:
            return Term(comparison, (self.real(budget), self.real(0)), "bool")
        if chance < 0.85:
            text = rng.choice(["-1 < {} <= 1", "isfinite({})", "not isnan({})"])
            return Term(text, (self.real(budget),), "bool")
        text = rng.choice(["{} and {}", "{} or {}", "{} & ~{}"])
        return Term(text, (self._condition(budget), self._condition(0)), "bool")

    def _whole(self) -> Term:
        leaves = (self.rng.choice(self.ints), self.rng.choice([*self.ints, "1", "2"]))
        text = self.rng.choice(["{0}", "{1}", "{} + {}", "{} * {}", "{} - {}"])
        return Term(text, tuple(Term(leaf, kind="int") for leaf in leaves), "int")
