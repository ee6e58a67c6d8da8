"""Families of specs with subscripts. They act along `i`; the axes `b` and `c` may be long."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from random import Random

from tools.differential.parts import Parts
from tools.differential.terms import Spec, Term

_OUTSIDE = ["0", "1.5", "clamp", "wrap", "reflect"]
_SHIFTS = ["i - 1", "i + 1", "i - 3", "i + 2", "i + j", "2 * i", "i // 2", "len(i) - i", "j - i"]
# The two of a pair are equally long.
_SLICES = [
    *(("1:", ":-1"), ("2:", ":-2"), ("::-1", ":"), ("::2", "::-2"), ("1::2", ":-1:2")),
    *(("-2:", ":2"), ("j:", "j:"), ("::3", "::-3"), ("-2::-1", "1:")),
]
_REARRANGING = [
    *("concat(({0}, {1}), i)", "concat(({1}, {0}, {1}), i)", "roll({0}, 2, i) * {1}"),
    *("roll({0}, j, i)", "flip({0}, i) + {1}", "chunk({0}, 2, i)[1]", "split({0}, (1, 3), i)[1]"),
    *("cumprod({0}, i)", "cummax({0}, i)", "cumsum(flip({0}, i), i)"),
]
_MODES = ["constant", "reflect", "replicate", "circular"]
_MASKS = ["l <= i", "l <= i", "i - 2 < l <= i", "abs(i - l) <= 1", "l >= i", "l <= i + j", "l < i"]
_WEIGHTED = [
    *(
        ("sum(exp({0}) * {1}, l) / sum(exp({0}), l)", "-inf"),
        ("sum(softmax({0}, l) * {1}, l)", "-inf"),
    ),
    *(("log(sum(exp({0}), l))", "-inf"), ("sum(exp({0}) * {1}, l)", "-inf")),
    *(("sum({0} * {1}, l)", "0"), ("sum(tanh({0}) * {1}, l)", "0"), ("sum({0} * {1}, l)", "0.5")),
]
_MOVES = ["max({} + {}, axis=l)", "logsumexp({} - {}, l)", "mean(sin({} * {}), l)"]
# What is rewritten before differentiation, for operands `{0}` and `{1}` along the axis `@`.
_REPAIRED = [
    *("softmax({0}, @)", "log_softmax({0}, @)", "log(softmax({0}, @))", "1 - softmax({0}, @)"),
    *("log(sum(exp({0}), @))", "log(cumsum(exp({0}), @))", "log(1 + sum(exp({0}), @))"),
    *("log(softmax({0}, @) / softmax({1}, @))", "sum(softmax({0}, @) * {1}, @)"),
    *("exp({0}) * {1} / mean(exp({0}), @)", "log((softmax({0}, @) + softmax({1}, @)) / 2)"),
    *("{1} * sin(sqrt(sum({0}**2, @))) / sqrt(sum({0}**2, @))", "sqrt(sum({0}**2, @))**3"),
    *("{0} / sqrt(mean({0}**2, @) + 0.1)", "mean({0}**2, @) - mean({0}, @)**2"),
    *("mean({0} * {1}, @) - mean({0}, @) * mean({1}, @)", "prod({0}, @) / sum({1}**2, @)"),
    *("maximum({0}, 0) + log(1 + exp(-abs({0})))", "tanh(sum({0}, @)) / sum({0}, @)"),
]


class _Along(Parts):
    """The inputs `x` and `w` have the same axes, in a random order."""

    def __init__(self, rng: Random) -> None:
        super().__init__(rng, {})
        self.others = rng.choice(["", "b", "b", "bc", "bc"])
        self.axes = rng.sample([*self.others, "i"], len(self.others) + 1)
        self.lengths: dict[str, str] = {}
        self.writer.reads_x, self.writer.params["j"] = False, "{type: int, default: 2}"
        for name in "xw":
            self.declare(name, self.axes)

    def declare(self, name: str, axes: list[str], kind: str = "float", outside: str = "") -> None:
        form = f"{kind}[{', '.join(axes)}]"
        self.writer.inputs[name] = f'{{type: "{form}", outside: {outside}}}' if outside else form

    def extended(self, name: str) -> str:
        self.declare(name, self.axes, outside=self.rng.choice(_OUTSIDE))
        return name

    def computed(self, name: str) -> str:
        """An input, or a `let` that has its axes."""
        return self.name(self.term([name])) if self.rng.random() < 0.5 else name

    def at(self, name: str, **subscripts: str) -> str:
        return f"{name}[{', '.join(subscripts.get(axis, axis) for axis in self.axes)}]"

    def finished(self, names: list[str], own: str) -> Spec:
        """`own` is an axis that the first of `names` has, and that an output may reduce."""
        self.writer.reduces, self.writer.axes = self.rng.random() < 0.5, [own, *self.others]
        self.writer.last_axis = own
        spec = self.spec(names, *[["w"]][: self.rng.random() < 0.15 and own == "i"])
        return replace(spec, lengths=self.lengths)


def _slices(parts: _Along) -> Spec:
    names = map(parts.computed, ["x", parts.rng.choice("xw")])
    cuts = zip(names, parts.rng.choice(_SLICES), strict=True)
    return parts.finished([parts.at(name, i=cut) for name, cut in cuts], "i")


def _shifts(parts: _Along) -> Spec:
    rng, x = parts.rng, parts.extended("x")
    reads = [parts.at(x, i=shift) for shift in rng.sample(_SHIFTS, 2)]
    if rng.random() < 0.3:
        reads[0] = parts.at(x, i=rng.choice(_SHIFTS), b="b + 1")
    if rng.random() < 0.3:
        reads[1] = f"where(i > 0, {parts.at(parts.computed('w'), i='i - 1')}, 1)"
    return parts.finished([parts.name(Term(" * ".join(reads))), *reads, "w"], "i")


def _windows(parts: _Along) -> Spec:
    rng = parts.rng
    if rng.random() < 0.5:
        parts.declare("v", [*parts.others[-1:], "k"])
        read = parts.at(parts.extended("x"), i=rng.choice(["i + k - 1", "i - k", "i + 2 * k"]))
        return parts.finished([parts.name(Term("sum(v * {}, k)", (parts.term([read]),))), "w"], "i")
    stride, width = rng.choice([(1, 2), (2, 2), (2, 3), (3, 2)])
    parts.lengths = {"n": f"maximum((len(i) - {width}) // {stride} + 1, 0)", "k": str(width)}
    reads = [parts.at(parts.computed(name), i=f"{stride} * n + k") for name in "xw"]
    pooled = Term(f"{rng.choice(['sum', 'max', 'mean'])}({{}}, axis=k)", (parts.term(reads),))
    return parts.finished([parts.name(pooled)], "n")


def _gathers(parts: _Along) -> Spec:
    rng, shared = (
        parts.rng,
        [axis for axis in parts.axes if axis == "b" and parts.rng.random() < 0.5],
    )
    parts.declare("ids", [*shared, "n"], "int")
    parts.declare("v", ["n"])
    read = rng.choice(
        [
            lambda: parts.at(parts.computed("x"), i="ids"),
            lambda: parts.at(parts.extended("x"), i=rng.choice(["ids", "ids + n", "2 * ids - 1"])),
            lambda: parts.at(parts.extended("x"), i="ids", c="ids - c"),
            lambda: f"where(0 <= ids < len(i), {parts.at(parts.computed('x'), i='ids')}, 2)",
        ]
    )()
    return parts.finished([read, "v"], "n")


def _segments(parts: _Along) -> Spec:
    rng = parts.rng
    parts.declare("ids", ["i"], "int")
    parts.declare("v", ["n"])
    sums = ["where(ids == n, {}, 0)", "(n == ids) * {} / (2 + sin(v))", "-v * (ids == n) * {}"]
    text = f"{rng.choice(['sum', 'mean'])}({rng.choice([*sums, '0 * {} + (ids == n)'])}, i)"
    return parts.finished([parts.name(Term(text, (parts.term(["x", "w"]),))), "v"], "n")


def _itself(parts: _Along) -> Spec:
    rng, x = parts.rng, parts.computed("x")
    if rng.random() < 0.4:
        parts.declare("v", [*parts.others[:1], "i", "l"])
        diagonal = f"v[{'b, ' * bool(parts.others)}i, i]"
        return parts.finished([diagonal, x, *["v"][: rng.random() < 0.5]], "i")
    pair = Term(rng.choice(["{} - {}", "{} * {}"]), (Term(x), Term(parts.at(x, i="l"))))
    if "c" in parts.others and rng.random() < 0.6:
        pair = Term(rng.choice(["sum({}, c)", "sum({}**2, c)"]), (pair,))
    return parts.finished([parts.name(pair)], "l")


def _rearranged(parts: _Along) -> Spec:
    rng = parts.rng
    widths = (0, 0) * parts.axes[::-1].index("i") + (rng.randint(0, 3), rng.randint(1, 3))
    text = rng.choice([*_REARRANGING, *(f"pad({{0}}, {widths}, '{mode}')" for mode in _MODES)])
    operands = (parts.term(["x", "w"]), parts.term(["w"]))
    return parts.finished([parts.name(Term(text, operands))], "i")


_KINDS: list[Callable[[_Along], Spec]] = [
    _slices,
    _shifts,
    _windows,
    _gathers,
    _gathers,
    _segments,
    _itself,
    _rearranged,
]


def subscripts(rng: Random) -> Spec:
    """Slices, shifts, windows, gathers, diagonals, an array against itself, and the shorthand."""
    return rng.choice(_KINDS)(_Along(rng))


def attention(rng: Random) -> Spec:
    """Scores of pairs of positions, under a mask, that weigh a second sum of products."""
    parts, batch = _Along(rng), ["b"][: rng.random() < 0.6]
    parts.others, is_grouped = "".join(batch), bool(batch) and rng.random() < 0.25
    shared = ["g"] if is_grouped else batch[: rng.random() < 0.8]
    parts.declare("x", [*batch, "i", "d"])
    parts.declare("w", [*shared, "l", "d"])
    parts.declare("v", [*shared, "l", "c"])
    keys, values = ("w[b % len(g), l, d]", "v[b % len(g), l, c]") if is_grouped else "wv"
    scale = rng.choice(
        ["{} / sqrt(len(d))", "2 * tanh({} / len(d))", "{} / len(d) - abs(i - l) / 4"]
    )
    score = Term(scale, (Term("sum({} * {}, d)", (parts.term(["x"], (0, 0, 1)), Term(keys))),))
    weighted, masked = rng.choice(_WEIGHTED)
    if rng.random() < 0.85:
        score = Term(f"where({rng.choice(_MASKS)}, {{}}, {masked})", (score,))
    operands = (Term(parts.name(score)), parts.term([values], (0, 0, 1)))
    parts.let[f"q[{', '.join([*batch, 'i', 'c'])}]"] = Term(weighted, operands)
    parts.writer.reduces, parts.writer.axes, parts.writer.last_axis = True, ["i", "c"], "i"
    return parts.spec(["q"])


def repairs(rng: Random) -> Spec:
    """Formulas that are rewritten for accuracy, of values that lack some axes of their frame."""
    parts, batch = _Along(rng), ["b"][: rng.random() < 0.4]
    parts.declare("x", [*batch, "i", "d"], outside=rng.choice(["", "0", "wrap"]))
    parts.declare("w", [*batch[: rng.random() < 0.5], "l", "d"])
    parts.declare("v", ["l", "c"])
    row = f"{'b, ' * bool(batch)}i"
    pairs = ["sum(x * w, d)", "sum(x * w, d) / len(d)", "mean((x - w)**2, d)", "max(x * w, axis=d)"]
    pairs += [f"x[{row}, 0] * v[l, 0]", f"sum(x[{row} // 2, d] * w, d) + sum(v, c)"]
    operands = (Term(parts.name(Term(text))) for text in rng.sample(pairs, 2))
    along = rng.choice("lli")
    text = rng.choice(_REPAIRED).replace("@", along)
    result = parts.name(Term(text, tuple(operands)))
    if rng.random() < 0.4:
        later = rng.choice(["sum({} * v, l)", "mean({} * w, d)", "{} * v", "sum({} * x, (i, d))"])
        result = parts.name(Term(later, (Term(result),)))
    others = [[rng.choice(["x", "v", "p0"])]][: rng.random() < 0.3]
    return parts.spec([result], *others)


def recurrences(rng: Random) -> Spec:
    """One or two states that read each other, up to two steps back or ahead."""
    parts, sign = _Along(rng), rng.choice("--+")
    states, initial = ["h", "g"][: rng.choice([1, 1, 2])], {}
    across = [axis for axis in parts.axes if axis != "i"]
    parts.declare("v", across)

    def earlier(state: str, **others: str) -> str:
        return parts.at(state, i=f"i {sign} {rng.choice([1, 1, 1, 2])}", **others)

    for number, state in enumerate(states):
        reads = ["x", "w", "v", *map(earlier, states), *states[:number]]
        change = parts.term(rng.sample(reads, len(reads)), (0, 1, 2))
        if "c" in across and rng.random() < 0.4:
            parts.declare("m", ["c", "k"])
            mixed = rng.choice(
                [f"sum(m * {earlier(state, c='k')}, k) / len(k)", f"mean({earlier(state)}, c)"]
            )
            change = Term("{} + {}", (change, Term(mixed)))
        elif "c" in across and rng.random() < 0.7:
            other = rng.choice(
                [parts.at("x", c="l"), f"x * cos(c - 2 * l + {number})", "sin(c * l)"]
            )
            change = Term(
                "{} + {}", (change, Term(rng.choice(_MOVES).format(earlier(state, c="l"), other)))
            )
        step = rng.choice(
            ["{} / 2 + tanh({} + x)", "sin({} + {} + x)", "{} * tanh(w) + sin({}) * x"]
        )
        parts.let[parts.at(state)] = Term(step, (Term(earlier(states[-1 - number])), change))
        initial |= rng.choice([{}, {state: "0.5"}, {state: "v"}, {state: "sin(v)"}])
    last = parts.at("h", i="-1" if sign == "-" else "0")
    results = rng.choice([[*states, "w"], [states[-1], "x"], [last], [earlier("h"), "h"]])
    return replace(parts.finished(results, "i"), initial=initial)
