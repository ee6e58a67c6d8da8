"""Specs built round one feature, which `random_spec` would seldom or never draw."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from random import Random

from tools.differential.along_axes import attention, recurrences, repairs, subscripts
from tools.differential.formulas import INDEX, random_spec
from tools.differential.parts import Parts, declared
from tools.differential.terms import Spec, Term

_NORMALISING = [
    *("{0} / sum({0}, @)", "{0} / mean({0}, @)", "{0} / max({0}, axis=@)"),
    *("{0} / sqrt(sum({0}**2, @))", "exp({0} - mean({0}, @))", "{0} * {1}**2 / sum({0}, @) + 0.5"),
]
_PRODUCTS = [
    *("-{} * {} / 3", "{} * v * {}", "{} / (2 + sin({}))", "{} * {} / (2 + sin(v))"),
    *("where(v > 0, {} * {}, 0)", "where(x < 0, 0, v * ({} * {}))", "{} * {} - sin(x) * w / 2"),
    *("{} * {} + sum(x, k) * w", "{} * {} + mean(x, b) * mean(w, c) * v"),
]
_SLOPES = ["2", "cos({})", "where({} > 0, 1, 0.25)"]
_IN_LOGS = ["{0} - log(sum(exp({0}), @))", "{1} - log(sum(exp({0} + {1}), @))"]


def contractions(rng: Random) -> Spec:
    """Sums of products over named axes, where each factor lacks an axis."""
    batch, inner = rng.choice(["", "", "d"]), rng.choice(["k", "k", "k", "kl"])
    axes = {"x": f"b{inner}{batch}", "w": f"c{inner}{rng.choice(['', batch])}"}
    axes["w"] = axes["w"].replace("l", rng.choice(["l", ""]))
    axes["v"] = rng.choice(["bc", "c", inner, "ck"])
    parts, summed = Parts(rng, declared(rng, axes)), f"({', '.join(inner)},)"
    left, right = (
        parts.term([name, *(["v"] if set(axes["v"]) <= set(axes[name]) else [])]) for name in "xw"
    )
    product = rng.choice(["{} * {}"] * 4 + _PRODUCTS)
    how = rng.choice(["sum", "sum", "sum", "mean"])
    scores = parts.name(Term(f"{how}({product}, {summed})", (left, right)))
    if rng.random() < 0.4:
        weights = rng.choice(["tanh({0})", "exp({0}) / sum(exp({0}), c)"]).format(scores)
        scores = parts.name(Term(f"sum({weights} * {{}}, c)", (parts.term(["w"]),)))
    parts.writer.reduces, parts.writer.axes, parts.writer.last_axis = True, ["b", "c"], "b"
    return parts.spec([scores, "v"], *[["x"]][: rng.random() < 0.2])


def lookups(rng: Random) -> Spec:
    """`pick` where the index has axes that the table lacks."""
    table, index = rng.choice(["k", "kc", "kc", "kcd"]), rng.choice(["b", "b", "bl", "bd", "bc"])
    axes = {"x": table, INDEX: index, "w": rng.choice([table, "k"]), "v": rng.choice(["b", index])}
    parts = Parts(rng, declared(rng, axes), ["k"][: rng.random() < 0.3])
    parts.writer.picks = False
    rows = [
        parts.name(Term(f"pick({{}}, {INDEX}, k)", (parts.term(names),)))
        for names in [["x", "w"], ["w"]][: rng.choice([1, 1, 2])]
    ]
    parts.writer.reduces, parts.writer.axes, parts.writer.last_axis = True, ["b"], "b"
    return parts.spec([*rows, "v"], *[["x"]][: rng.random() < 0.2])


def chains(rng: Random) -> Spec:
    """Reductions along alternating axes, each of the result of the last."""
    named = rng.random() < 0.5
    axes = {"x": rng.choice(["bk", "bk", "bck"]), "w": rng.choice(["b", "k", "bk"])}
    inputs = declared(rng, axes) if named else dict.fromkeys(axes, "float")
    parts, in_logs = Parts(rng, inputs), rng.random() < 0.3
    last = parts.name(Term("{}" if in_logs else "{}**2 + 0.5", (parts.term(["x", "w"]),)))
    along = rng.sample(["b", "k"] if named else ["-2", "-1"], 2)
    for step in range(rng.randint(2, 7)):
        text = rng.choice(_IN_LOGS if in_logs else _NORMALISING).replace("@", along[step % 2])
        last = parts.name(Term(text, (Term(last), Term(rng.choice("xw")))))
    parts.writer.reduces, parts.writer.axes, parts.writer.last_axis = True, along, along[0]
    return parts.spec([last, "w"], *[[rng.choice(list(parts.let))]][: rng.random() < 0.3])


_BY_POSITION = (
    "where(position(-1) <= position(-2), {}, 0)",
    "{} * (1 + position(0)) / len(-1)",
    "cumsum({} + position(-1), 0)",
    "{0} + argmax({0}, -1)",
    "{0} * one_hot(argmin({0}, 0), 0)",
)


def products(rng: Random) -> Spec:
    """`@`, `.T` and `reshape` of matrices, whose extents are letters here."""
    parts = Parts(rng, dict.fromkeys("xwv", "float"), ["0", "-1"][: 2 * (rng.random() < 0.5)])
    shapes = {"x": "nk", "w": rng.choice(["km", "mk"]), "v": rng.choice(["nm", "mm", "kn"])}
    parts.writer.reads_x = False
    if rng.random() < 0.15:
        parts.writer.add_callee()

    def alike(name: str) -> list[str]:
        return [name, *(other for other in shapes if shapes[other] == shapes[name])]

    for _ in range(rng.randint(1, 3)):
        a, b = rng.choice(list(shapes)[-2:]), rng.choice(list(shapes))
        fitting = [
            (f"{{}}{'.T' * (i < 0)} @ {{}}{'.T' * (j < 0)}", shapes[a][::i][0] + shapes[b][::j][1])
            for i in (1, -1)
            for j in (1, -1)
            if shapes[a][::i][1] == shapes[b][::j][0]
        ]
        text, shape = rng.choice(fitting * 4 + _views(a, shapes[a]))
        operands = (parts.term(alike(a)), parts.term(alike(b)))
        shapes[parts.name(Term(text, operands[: text.count("{}")]))] = shape
    if rng.random() < 0.3:
        last = list(shapes)[-1]
        shapes[parts.name(Term(rng.choice(_BY_POSITION), (Term(last),)))] = shapes[last]
    results = [list(shapes)[-1], rng.choice(list(shapes))][: rng.choice([1, 1, 2])]
    return replace(parts.spec(*map(alike, results)), callee=parts.writer.callee)


def _views(name: str, shape: str) -> list[tuple[str, str]]:
    rows, columns = f"size({name}, 0)", f"size({name}, 1)"
    return [
        ("{}.T", shape[::-1]),
        (f"reshape({{}}, ({columns}, {rows}))", shape[::-1]),
        (f"reshape(tanh(reshape({{}}, (-1,))), ({rows}, {columns}))", shape),
    ]


def scans(rng: Random) -> Spec:
    """A cell with or without products, in a plain scan or in layers."""
    multiplies, layers = rng.random() < 0.5, rng.random() < 0.3
    axes = [] if rng.random() < 0.5 else ["-1"] if multiplies or layers else ["0", "-1", "-1"]
    states = ["h", "c"][: rng.choice([1, 1, 2])]
    parts = Parts(rng, dict.fromkeys([*states, "x", "w"], "float"), axes)
    writer, names = parts.writer, [*states, "x", "w"]
    if rng.random() < 0.15:
        writer.add_callee()
    if multiplies:
        writer.reads_x, writer.inputs["u"] = False, "list(2)"
        ahead = parts.name(Term("{} @ u[0].T", (parts.term(["x"], (0, 0, 0, 1)),)))
        mixed = Term(rng.choice(["{} @ u[1]", "{} @ u[1].T"]), (parts.term(states),))
        names = [*states, ahead, ahead, parts.name(mixed), "w"]
    elif rng.random() < 0.2:
        writer.random["r"] = rng.choice(["normal", "uniform"])
        names.append("r")
    outputs = {}
    # A state that read nothing with the batch's axes would be repeated along them.
    read = f"{names[-2]} + {ahead}" if multiplies else "x"
    for state in states:
        change = parts.term(rng.sample(names, len(names)), (1, 2, 3))
        bounded = rng.choice(["{} / 2 + tanh({})", "sin({} + {})"])
        outputs[f"{state}_next"] = Term(
            bounded, (Term(state), Term("{} + {}", (change, Term(read))))
        )
    outputs["y"] = parts.term(["h_next", *names])
    carry, emit = ", ".join(f"{s}: {s}_next" for s in states), rng.choice(["y", "h_next"])
    how = f"axis: {rng.choice([0, 0, 1, -1])}"
    how = f"layers: true, bidirectional: {rng.choice(['true', 'false'])}" if layers else how
    scan = f"{{cell: f, over: x, carry: {{{carry}}}, emit: {emit}, {how}}}"
    return replace(parts.spec(), outputs=outputs, callee=writer.callee, scan=scan)


FAMILIES: dict[str, Callable[[Random], Spec]] = {
    family.__name__: family
    for family in (
        contractions,
        lookups,
        chains,
        products,
        scans,
        subscripts,
        attention,
        repairs,
        recurrences,
    )
}


def _with_rules(spec: Spec) -> Spec:
    """Some get a declared gradient: their own, or that of an op that a `let` or an output calls."""
    rng = Random(str(spec))
    # NumPy's products give an output other axes than its inputs have.
    if rng.random() < 0.1 and " @ " not in str(spec):
        name, slope = rng.choice("xw"), rng.choice(_SLOPES)
        rule = Term(f"grad({next(iter(spec.outputs))}) * {slope.format(name)}")
        spec = replace(spec, backward={name: rule})
    if rng.random() < 0.15 and not spec.callee:
        rule = Term(f"grad(y) * {rng.choice(_SLOPES).format('x')}")
        callee = Spec("ruled", {"x": "float"}, {"y": Term("x + sin(x) / 2")}, backward={"x": rule})
        section = rng.choice(["let", "let", "outputs"]) if spec.let else "outputs"
        name, term = rng.choice(list(getattr(spec, section).items()))
        wrapped = {**getattr(spec, section), name: Term("ruled({})", (term,))}
        spec = replace(spec, callee=callee, **{section: wrapped})
    return spec


def spec_of(family: str, rng: Random, *, search: bool) -> Spec:
    stabilize = search or family == "repairs" or rng.random() < 0.5
    if family == "general":
        return random_spec(rng, stabilize=stabilize, small=search)
    return _with_rules(replace(FAMILIES[family](rng), stabilize=stabilize))
