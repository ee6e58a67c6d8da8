"""Reads one op: checks its keys, declares its names and parses its formulas."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace
from typing import cast

from opgen.runtime.record import Output, Variadic
from opgen.spec import arguments, frame, limits, subscripts
from opgen.spec.arguments import DTYPES
from opgen.spec.axis_sets import RuleReader
from opgen.spec.calling import checked_variadic, read_extra_rows
from opgen.spec.constants import NAMED, read_flag, read_number
from opgen.spec.declaration import ELLIPSIS, TRAIN, Input, Param
from opgen.spec.document import (
    Mapping,
    Scalar,
    Sequence,
    Unreadable,
    Value,
    entries_of,
    fields_of,
    items_of,
    scalar_of,
)
from opgen.spec.problems import AlreadyReported, PastALimit, Problem, Problems, did_you_mean, listed
from opgen.spec.syntax import Expr, parse_formula
from opgen.spec.tokens import normal_form, without_comments
from opgen.spec.written import Formula, WrittenOp

KEYS = (
    *("inputs", "params", "signature", "let", "outputs", "backward", "domain", "random"),
    *("inference", "broadcast", "stabilize", "doc", "see", "examples", "scan"),
    *("axes", "lengths", "updates", "initial", "prebuilt"),
)
_BESIDE_SCAN = ("scan", "doc", "see", "examples")
_WITH_AXES = re.compile(r"([^\[\],]*?)\s*\[([^\[\]]*)\]")
_OUTER_COMMA = re.compile(r",(?![^\[\]]*\])")
OUTPUT_KEYS = ("formula", "dtype", "extra_rows")


def read_op(name: str, key: Scalar, body: Value, problems: Problems) -> WrittenOp:
    op = WrittenOp(name, key, body)
    before = problems.count
    reader = _Reader(op, problems)
    with problems.collect():
        reader.read()
    op.sound = problems.count - before == reader.bad_formulas
    return op


def _is_train_flag(key: Scalar, value: Value | None) -> bool:
    is_flag = isinstance(value, Scalar) and not value.style
    return key.text == TRAIN and is_flag and cast(Scalar, value).text.lower() in ("true", "false")


def _leaves_frame(op: WrittenOp) -> bool:
    """Among named axes, a product is a sum like any other."""
    forms = (form for declared in op.arrays for form in declared.forms)
    is_named = all(frame.has_named_axes(form, op.axis_params) for form in forms)
    used = {(part.form, part.value) for part in op.parts() if part.form in ("unary", "call")}
    has_product = any(part.form == "chain" and "matmul" in part.value for part in op.parts())
    has_product |= not used.isdisjoint([("unary", "transpose"), ("call", "matmul")])
    has_list = any(declared.count for declared in op.inputs)
    return ("call", "reshape") in used or ((has_product or has_list) and not is_named)


def _needs_frame(op: WrittenOp) -> bool:
    """Whether its keys or its names tell already. A subscript does once it is lowered."""
    names = {part.value for part in op.parts() if part.form == "name"}
    names = {name for name in names if op.names.resolve(name) is None and name not in NAMED}
    is_own = op.declared_axes or op.axes.named != op.axes.counted or names & {*op.axes.named}
    given = {axis for declared in op.arrays for form in declared.forms for axis in form.axes or ()}
    has_keys = op.axis_sets or op.lengths or given.intersection(op.axis_params)
    return bool(is_own or has_keys or any(y.extra_rows for y in op.outputs) or not op.numbers_axes)


class _Reader:
    def __init__(self, op: WrittenOp, problems: Problems) -> None:
        self.op, self.problems = op, problems
        self.bad_formulas = self.arguments = 0
        self.lost_a_name = False
        self.keys: dict[str, Scalar] = {}
        self.open_choices: set[str] = set()
        self.set_formulas: dict[str, Formula] = {}

    def read(self) -> None:
        op, problems = self.op, self.problems
        if isinstance(op.body, Unreadable):
            raise AlreadyReported
        if not isinstance(op.body, Mapping):
            raise op.key.problem(f"the op `{op.name}` needs `inputs` and `outputs`, indented below")
        before = problems.count
        fields = fields_of(op.body, f"the op `{op.name}`", KEYS, problems)
        misspelt = problems.count > before
        if "scan" in fields:
            self._scan(op.body, fields)
            return
        sections = {
            **{"params": self._params, "axes": self._axis_sets, "inputs": self._inputs},
            **{"random": self._random, "let": self._lets, "outputs": self._outputs},
            **{"inference": self._inference, "initial": self._initial, "lengths": self._lengths},
            **{"backward": self._backward, "updates": self._updates, "domain": self._domain},
        }
        unread = set(sections) & set(fields)
        for section, read in sections.items():
            with problems.collect():
                if section in fields:
                    read(fields[section])
                    unread.remove(section)
        self._name_axes_as_subscripted()
        self._name_new_axes()
        op.has_all_names = bool(op.inputs) and not (misspelt or unread or self.lost_a_name)
        with problems.collect():
            self._options(fields)
        if misspelt or problems.count - before > self.bad_formulas:
            return
        if op.updates and not op.outputs:
            self._no_output()
        for section, found in (("inputs", op.inputs), ("outputs", op.outputs)):
            if not found:
                problems.add(op.key.problem(f"the op `{op.name}` has no `{section}`"))
        self._signature(fields.get("signature"))
        self._axis_rules()
        if op.variadic:
            op.variadic = checked_variadic(op, op.variadic, self.keys[op.variadic.name])
        self._add_tested_choices()
        op.leaves_frame = _leaves_frame(op) and not _needs_frame(op)

    def _scan(self, body: Mapping, fields: dict[str, Value]) -> None:
        """The rest of `scan` is read once the cell is declared."""
        self.op.scan = fields["scan"]
        for key, _ in body.entries:
            if key.text in KEYS and key.text not in _BESIDE_SCAN:
                raise key.problem(f"a scan has no `{key.text}`", "Declare it in the cell.")
        self._options(fields)
        own = {key.text: value for key, value in entries_of(fields["scan"], "`scan`")}
        if "cell" not in own:
            raise fields["scan"].problem("`scan` needs `cell`")
        self.op.has_layers = "layers" in own and read_flag(own["layers"], "`layers`")
        self.op.count = arguments.variadic_count(fields["scan"])
        name = scalar_of(own["cell"], "the cell's name")
        self.op.cell = Expr("call", name, 0, normal_form(name.text))

    def _formula(self, value: Value) -> Formula:
        with self.problems.collect():
            scalar = scalar_of(value, "a formula")
            tree = parse_formula(scalar, self.op.names)
            return Formula(" ".join(without_comments(scalar.text).split()), tree)
        self.bad_formulas += 1
        return Formula("", None)

    def _declare(self, key: Scalar, role: str, as_written: bool = False) -> str:
        try:
            name = self.op.names.declare(key, role, as_written)
        except Problem:
            self.lost_a_name = True
            raise
        self.keys[name] = key
        self.arguments += role != "let"
        if self.arguments > limits.ARGUMENTS:
            message = f"`{self.op.name}` has too many arguments and outputs"
            raise PastALimit(key.position, f"{message}: the limit is {limits.ARGUMENTS:,}")
        return name

    def _params(self, section: Value) -> None:
        for key, value in arguments.named_items(section):
            with self.problems.collect():
                name = self._declare(key, "param", as_written=_is_train_flag(key, value))
                fields = arguments.param_fields(name, value, self.problems)
                param = arguments.read_param(name, fields)
                self.op.params.append(param)
                if param.type == "choice" and "choices" not in fields:
                    self.open_choices.add(name)
                if param.type in ("float", "int") and param.default is not None:
                    exact = read_number(scalar_of(fields["default"], "a default"))
                    assert exact is not None
                    self.op.exact_defaults[name] = exact
                if "range" in fields:
                    condition = scalar_of(fields["range"], f"a range, such as `0 <= {name} <= 1`,")
                    self.op.ranges[name] = self._formula(condition)

    def _inputs(self, section: Value) -> None:
        op, axis_params = self.op, self.op.axis_params
        before = self.problems.count
        for key, value in arguments.named_items(section):
            with self.problems.collect():
                name = self._declare(key, "input")
                declared = arguments.read_input(name, value, axis_params, self.problems)
                if count := arguments.variadic_count(value):
                    self._variadic(key, declared, count)
                else:
                    op.inputs.append(declared)
        self.lost_a_name |= self.problems.count > before  # That of an axis, perhaps.
        forms = [form for declared in op.arrays for form in declared.forms]
        named = [f.axes or () for f in forms if frame.has_named_axes(f, axis_params)]
        if len(set().union(*named)) > limits.AXES:
            raise section.problem(f"the inputs name too many axes: the limit is {limits.AXES}")
        op.axes.counted = op.axes.named = frame.merge(named)
        for axis in (axis for axis in op.frame if axis[0].isdigit() or axis[-1] == "'"):
            name = axis.rstrip("'")
            text = name if name.isdigit() else f"len({name})"
            op.lengths[axis] = self._formula(
                Scalar(section.source, section.row, section.column, text, "")
            )

    def _variadic(self, key: Scalar, declared: Input, count: int) -> None:
        if self.op.variadic or declared.count or len(declared.forms) > 1:
            raise key.problem("an op can have one variadic input, with one kind of array")
        keys = (replace(key, text=f"{declared.name}_{index}") for index in range(count))
        members = tuple(self._declare(member, "input") for member in keys)
        self.op.inputs += [replace(declared, name=member) for member in members]
        self.op.variadic = Variadic(declared.name, members)

    def _axis_sets(self, section: Value) -> None:
        """Inputs need their names, and their rules need the inputs."""
        for key, value in entries_of(section, "`axes`"):
            with self.problems.collect():
                name = self._declare(key, "axis set")
                self.op.axis_sets[name], self.set_formulas[name] = (), self._formula(value)

    def _axis_rules(self) -> None:
        op = self.op
        reader = RuleReader(op.inputs, op.params, op.names)
        for index, (name, formula) in enumerate(self.set_formulas.items()):
            if not op.numbers_axes:
                raise self.keys[name].problem("`axes` cannot be used beside joined axes or `:axis`")
            op.axis_sets[name] = reader.rule(formula.expr, list(op.axis_sets)[:index])

    def _lengths(self, section: Value) -> None:
        op = self.op
        used = {*op.frame, *(axis for axes in op.declared_axes.values() for axis in axes)}
        used |= {part.value for part in op.parts() if part.form == "name"}
        named = [axis for axis in sorted(used) if axis.isidentifier()]
        for key, value in entries_of(section, "`lengths`"):
            if normal_form(key.text) not in named:
                known = [axis for axis in op.frame if axis.isidentifier()]
                advice = did_you_mean(key.text, known, "Name it in an input, as in `float[b, k]`.")
                raise key.problem(f"`{key.text}` is not a named axis", advice)
            op.lengths[normal_form(key.text)] = self._formula(value)

    def _initial(self, section: Value) -> None:
        what = "a `let` or an output that declares its axes"
        self.op.initial = self._overrides(section, list(self.op.declared_axes), what)

    def _name_axes_as_subscripted(self) -> None:
        """In `y[i, j]: sum(a[i, k] * b[k, j], k)`, the subscripts declare the inputs' axes."""
        op, found = self.op, dict[str | None, tuple[str, ...]]()
        keys = op.declared_axes.values()
        if op.axes.counted or not keys or any(ELLIPSIS in axes for axes in keys):
            return
        for subject, subscript in (part.args for part in op.parts() if part.form == "index"):
            items = subscripts.items_of(subscript)
            names = [i.value for i in items if i.form == "name" and not op.names.resolve(i.value)]
            if subject.form == "name" and len(set(names)) == len(items):
                found.setdefault(op.names.resolve(subject.value), tuple(names))
        if all(i.name in found and not i.count and i.forms[0].axes is None for i in op.inputs):
            op.inputs = [
                replace(i, forms=tuple(replace(form, axes=found[i.name]) for form in i.forms))
                for i in op.inputs
            ]
            op.axes.counted = op.axes.named = frame.merge([found[i.name] for i in op.inputs])

    def _name_new_axes(self) -> None:
        """Keys declare some, `lengths` others, and so does a new name as a whole subscript."""
        op, axes = self.op, self.op.axes
        lists = [*op.declared_axes.values(), tuple(op.lengths)]
        for part in (part for part in op.parts() if part.form == "index"):
            names = (
                item.value for item in subscripts.items_of(part.args[1]) if item.form == "name"
            )
            lists.append(tuple(name for name in names if op.names.resolve(name) is None))
        if not axes.counted and any(lists):
            axes.counted, axes.is_implicit = (ELLIPSIS,), True
        axes.named = frame.merge(
            [tuple(a for a in own if a != ELLIPSIS) for own in lists], axes.counted
        )
        is_square = any(axis.endswith("'") for axis in axes.counted)
        axes.is_used = bool(op.declared_axes) or axes.named != axes.counted or is_square
        if len(axes.named) > limits.AXES:
            raise op.key.problem(f"`{op.name}` names too many axes: the limit is {limits.AXES}")

    def _with_axes(self, key: Scalar, role: str) -> str:
        """Declares `y`, or `y[b, t]`."""
        if (match := _WITH_AXES.fullmatch(key.text.strip())) is None:
            return self._declare(key, role)
        name = self._declare(replace(key, text=match[1]), role)
        names = tuple(filter(None, map(str.strip, normal_form(match[2]).split(","))))
        for axis in names:
            is_known = axis in self.op.frame or (axis.isidentifier() and axis[0] != "_")
            if not (is_known or axis == ELLIPSIS) or names.count(axis) > 1:
                advice = "A key lists the names of its axes, each once, as in `y[b, t]`."
                raise key.problem(f"`{axis}` cannot be an axis of `{name}`", advice)
        self.op.declared_axes[name] = names
        return name

    def _updates(self, section: Value) -> None:
        known = [
            declared.name
            for declared in self.op.inputs
            if declared.const and all(form.kind == "float" for form in declared.forms)
        ]
        self.op.updates = self._overrides(section, known, "a float input with `const: true`")

    def _with_variadic(self, names: list[str]) -> list[str]:
        """Its name stands for all its arrays."""
        variadic = self.op.variadic
        return [*names, variadic.name] if variadic and variadic.members[0] in names else names

    def _random(self, section: Value) -> None:
        for key, value in entries_of(section, "`random`"):
            with self.problems.collect():
                self.op.random[self._declare(key, "draw")] = self._formula(value)

    def _lets(self, section: Value) -> None:
        for key, value in entries_of(section, "`let`"):
            with self.problems.collect():
                formula = self._formula(value)
                texts = _OUTER_COMMA.split(key.text)
                names = [self._with_axes(replace(key, text=text.strip()), "let") for text in texts]
                self.op.lets[", ".join(names)] = formula

    def _outputs(self, section: Value) -> None:
        for key, value in entries_of(section, "`outputs`"):
            with self.problems.collect():
                name, fields = self._with_axes(key, "output"), {"formula": value}
                if isinstance(value, Mapping):
                    fields = fields_of(value, f"the output `{name}`", OUTPUT_KEYS, self.problems)
                if "formula" not in fields:
                    raise key.problem(f"the output `{name}` has no `formula`")
                self.op.results[name] = self._formula(fields["formula"])
                output = self._typed(name, fields.get("dtype"))
                if "extra_rows" in fields:
                    rows = read_extra_rows(self.op, fields["extra_rows"])
                    output = output._replace(extra_rows=rows)
                self.op.outputs.append(output)

    def _no_output(self) -> None:
        """A call computes the one number that costs least, and returns None in its place."""
        key = self.op.key
        names = ("result" + "_" * count for count in itertools.count())
        name = self._declare(
            replace(key, text=next(filter(self.op.names.is_free, names))), "output"
        )
        self.op.results[name] = self._formula(replace(key, text="sum(0)"))
        self.op.outputs.append(Output(name, kind="none"))

    def _typed(self, name: str, value: Value | None) -> Output:
        """With its kind, and the dtype that kernels give it. float64 holds ints up to 2**53."""
        text = "" if value is None else scalar_of(value, "`dtype`").text
        tree = self.op.results[name].tree
        is_index = tree is not None and tree.form == "call" and tree.value in ("argmax", "argmin")
        if text == "int" or (is_index and value is None):
            return Output(name, "float64", kind="int")
        if text == "bool":
            return Output(name, kind="bool")
        return Output(name, None if value is None else self._dtype(value))

    def _dtype(self, value: Value) -> str:
        text = scalar_of(value, "`dtype`").text
        always_float = [
            declared.name
            for declared in self.op.inputs
            if not declared.optional and all(form.kind == "float" for form in declared.forms)
        ]
        always_float += [param.name for param in self.op.params if param.type == "dtype"]
        name = self.op.names.resolve(text)
        if name is not None and name in always_float:
            return name
        if text not in DTYPES:
            known = listed([*DTYPES, "int", "bool"])
            message = f"`dtype` must be a required float input or one of {known}"
            raise value.problem(message, did_you_mean(text, [*DTYPES, *always_float]))
        return text

    def _overrides(self, section: Value, known: list[str], what: str) -> dict[str, Formula]:
        formulas, known = {}, self._with_variadic(known)
        for key, value in entries_of(section, "this section"):
            name = self.op.names.resolve(key.text)
            if name is None or name not in known or name in formulas:
                message = f"`{key.text}` is not {what}, or is given twice"
                advice = f"The keys here may be {listed(known)}." if known else "This op has none."
                self.problems.add(key.problem(message, advice))
            else:
                formulas[name] = self._formula(value)
        return formulas

    def _inference(self, section: Value) -> None:
        self.op.inference = self._overrides(section, list(self.op.results), "an output")

    def _backward(self, section: Value) -> None:
        known = [
            declared.name
            for declared in self.op.inputs
            if not declared.const and any(form.kind == "float" for form in declared.forms)
        ]
        self.op.backward = self._overrides(section, known, "an input that gets a gradient")

    def _domain(self, section: Value) -> None:
        self.op.domain = [self._formula(item) for item in items_of(section)]

    def _other_inputs(self, section: Value) -> tuple[str, ...]:
        others = [declared.name for declared in self.op.inputs]
        known = self._with_variadic(others)
        for item in items_of(section):
            written = scalar_of(item, "an input's name")
            if (name := self.op.names.resolve(written.text)) is None or name not in known:
                advice = did_you_mean(written.text, known)
                raise written.problem(f"`{written.text}` is not an input", advice)
            others = [each for each in others if each not in (name, *self.op.members_of(name))]
        return tuple(others)

    def _options(self, fields: dict[str, Value]) -> None:
        options = self.op.options
        for key in ("broadcast", "stabilize"):
            with self.problems.collect():
                if key == "broadcast" and isinstance(fields.get(key), Sequence):
                    options["unbroadcast"] = self._other_inputs(fields[key])
                elif key in fields:
                    options[key] = read_flag(fields[key], f"`{key}`")
        if "prebuilt" in fields:
            options["prebuilt"] = scalar_of(fields["prebuilt"], "`prebuilt`").text
            if options["prebuilt"] not in ("all", "examples"):
                raise fields["prebuilt"].problem("`prebuilt` is `all` or `examples`")
        if "doc" in fields and not fields["doc"].is_null:
            options["doc"] = scalar_of(fields["doc"], "`doc` (quote it if it has a colon)").text
            options["doc"] = options["doc"].strip()
        if "see" in fields:
            references = [scalar_of(item, "a reference") for item in items_of(fields["see"])]
            options["see"] = tuple(reference.text.strip() for reference in references)
        if "examples" in fields:
            self.op.examples = items_of(fields["examples"])

    def _signature(self, value: Value | None) -> None:
        op = self.op
        if op.variadic:
            op.inputs.sort(key=lambda declared: declared.optional)
        declared: list[Input | Param] = [*op.inputs, *op.params]
        optional = {declared.name for declared in op.inputs if declared.optional}
        optional |= {param.name for param in op.params if not param.required}
        keys = {argument.name: self.keys[argument.name] for argument in declared}
        states = set(keys if op.variadic else op.updates if value else ())
        op.order, count = arguments.read_order(value, keys, optional, states, op.names)
        op.options["keyword_only"] = count

    def _add_tested_choices(self) -> None:
        """With no `choices`, a param may also be any text that a formula compares it with."""
        op = self.op
        found = {p.name: dict.fromkeys(p.choices) for p in op.params if p.name in self.open_choices}
        for test in (part for part in op.parts() if part.form == "compare") if found else ():
            names = (op.names.resolve(arg.value) for arg in test.args if arg.form == "name")
            for name in found.keys() & set(names):
                literals = (part.value for part in test.parts() if part.form == "literal")
                found[name] |= dict.fromkeys(text for text in literals if isinstance(text, str))
        op.params = [replace(p, choices=tuple(found.get(p.name, p.choices))) for p in op.params]
