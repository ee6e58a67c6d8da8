"""The `inputs`, `params` and `signature` of a declaration."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, Literal, cast

from opgen.graph.node import Node, is_whole
from opgen.spec import limits
from opgen.spec.constants import as_python, read_flag, read_number
from opgen.spec.declaration import ELLIPSIS, Input, InputForm, Param
from opgen.spec.document import Mapping, Scalar, Sequence, Value, fields_of, items_of, scalar_of
from opgen.spec.indices import FOLDED
from opgen.spec.names import Names
from opgen.spec.problems import Problems, did_you_mean, listed
from opgen.spec.tokens import normal_form

INPUT_KEYS = ("type", "optional", "const", "broadcast", "variadic", "outside")
PARAM_KEYS = ("default", "type", "range", "choices")
PARAM_TYPES = ("float", "int", "bool", "axis", "dtype", "shape", "choice")
DTYPES = ("float16", "bfloat16", "float32", "float64")
_KINDS = ("float", "int", "bool")
_FORM = re.compile(r"(\w+)\s*(?:\[([^\[\]]*)\])?")
_RUN = re.compile(r"\(([^()]*)\)")

ParamType = Literal["float", "int", "bool", "axis", "choice", "dtype", "shape"]


def named_items(value: Value) -> list[tuple[Scalar, Value | None]]:
    """A mapping's entries, or those of a list in which a bare name has no value."""
    found: list[tuple[Scalar, Value | None]] = []
    for item in items_of(value):
        if isinstance(item, Mapping):
            found += item.entries
        elif item is value and isinstance(item, Scalar):
            found += [(replace(item, text=name.strip()), None) for name in item.text.split(",")]
        else:
            found.append((scalar_of(item, "a name"), None))
    return found


def read_input(name: str, value: Value | None, axis_params: list[str], problems: Problems) -> Input:
    fields = {} if value is None or value.is_null else {"type": value}
    if isinstance(value, Mapping):
        fields = fields_of(value, f"the input `{name}`", INPUT_KEYS, problems)
    forms: tuple[InputForm, ...] = (InputForm("float"),)
    listing = _listed_forms(fields["type"], axis_params) if "type" in fields else []
    if "type" in fields and not listing:
        scalar = scalar_of(fields["type"], "an input's type")
        forms = tuple(_form(text.strip(), scalar, axis_params) for text in scalar.text.split("|"))
        if len({form.kind for form in forms}) < len(forms):
            raise scalar.problem("alternatives must be of different kinds, such as `int | float`")
    flags: dict[str, Any] = {
        key: read_flag(fields[key], f"`{key}`") for key in INPUT_KEYS[1:4] if key in fields
    }
    if flags.get("broadcast") and any(form.joined or not form.axes for form in forms):
        raise fields["broadcast"].problem("`broadcast` is for named axes that are not joined")
    outside = _outside(fields["outside"]) if "outside" in fields else None
    given = Input(name, forms, outside=outside, **flags)
    items = (replace(given, name=f"{name}[{n}]", forms=(form,)) for n, form in enumerate(listing))
    return replace(given, items=tuple(items))


def _outside(value: Value) -> Node | str:
    scalar = scalar_of(value, "`outside`")
    found = scalar.text if scalar.text in FOLDED else read_number(scalar)
    if found is None:
        advice = did_you_mean(scalar.text, FOLDED)
        raise value.problem(f"`outside` is a number or one of {listed(FOLDED)}", advice)
    return found


def variadic_count(value: Value | None) -> int:
    """How many arrays a variadic input is built for; 0 for any other input."""
    for key, count in value.entries if isinstance(value, Mapping) else ():
        if key.text == "variadic":
            if not 1 <= read_int(count, "`variadic`") <= limits.LIST_LENGTH:
                raise count.problem(f"`variadic` is a count from 1 to {limits.LIST_LENGTH}")
            return read_int(count, "`variadic`")
    return 0


def _listed_forms(value: Value, axis_params: list[str]) -> list[InputForm]:
    """One for each array of a list. Empty for any other type."""
    scalar = scalar_of(value, "an input's type")
    if not re.match(r"list\b", text := scalar.text.strip()):
        return []
    inside = text[4:].strip()[1:-1] if re.fullmatch(r"list\s*\(.*\)", text, re.DOTALL) else ""
    if re.fullmatch(r"\s*[0-9]{1,9}\s*", inside) and 1 <= int(inside) <= limits.LIST_LENGTH:
        return [InputForm("float")] * int(inside)
    types = [part.strip() for part in re.split(r"(?<=\])\s*,", inside)]
    if len(types) > limits.LIST_LENGTH or not all(re.match(r"float\s*\[", t) for t in types):
        advice = (
            f"Write `list(n)`, with n from 1 to {limits.LIST_LENGTH}, "
            "or the axes of each array, as in `list(float[m, n], float[m])`."
        )
        raise value.problem(f"`{text}` is not an input type", advice)
    return [_form(each, scalar, axis_params) for each in types]


def _form(text: str, scalar: Scalar, axis_params: list[str]) -> InputForm:
    match = _FORM.fullmatch(text)
    if match is None or match[1] not in _KINDS:
        advice = "An input is `float`, `int` or `bool`, with axes if you like: `float[b, ..., k]`."
        raise scalar.problem(f"`{text}` is not an input type", advice)
    kind = cast(Literal["float", "int", "bool"], match[1])
    if match[2] is None:
        return InputForm(kind)
    listing = normal_form(match[2]).strip().removesuffix(",")
    listing, marks = re.subn(r"^(\w+)\s*\?", r"\1", listing)
    if marks and (ELLIPSIS in _RUN.sub("", listing) or "|" in scalar.text):
        raise scalar.problem("`?` needs one kind of array, with a fixed number of axes")
    axes = _split(_RUN.sub(r"\1", listing)) if listing else ()
    # A number names an axis of that length. In `[n, n]` the first is another as long, `n'`.
    joined = tuple(map(_split, _RUN.findall(listing)))
    for run in joined:
        if len(run) < 2 or not all(axis.isidentifier() or axis == ELLIPSIS for axis in run):
            raise scalar.problem("parentheses join two or more named axes")
    if len(axes) > limits.AXES:
        raise scalar.problem(f"too many axes: the limit is {limits.AXES}")
    for axis in axes:
        if axis.startswith(":"):
            if axis[1:] not in axis_params or axes.index(axis) or axes[-1] != ELLIPSIS:
                advice = "Write `float[:axis, k, ...]`, where `axis` is an axis param."
                raise scalar.problem(f"`{axis}` cannot stand here", advice)
        elif not (axis == ELLIPSIS or _is_length(axis) or (axis.isidentifier() and axis[0] != "_")):
            advice = "An axis is a name, or a number that is its length."
            raise scalar.problem(f"`{axis}` is not a valid axis name", advice)
        if axes.count(axis) > 1 and (joined or axis == ELLIPSIS):
            raise scalar.problem(f"the axis `{axis}` is given twice")
        for name in axis_params:
            if name in (axis, f"{axis}_"):
                if len(axes) > 1:
                    raise scalar.problem(f"the axis param `{axis}` must stand alone in brackets")
                return InputForm(kind, (name,))
    axes = tuple(axis + "'" * axes[n + 1 :].count(axis) for n, axis in enumerate(axes))
    return InputForm(kind, axes, joined, bool(marks))


def _is_length(axis: str) -> bool:
    return bool(re.fullmatch(r"(0|[1-9][0-9]{0,8})", axis))


def _split(listing: str) -> tuple[str, ...]:
    return tuple(axis.strip() for axis in listing.split(","))


def param_fields(name: str, value: Value | None, problems: Problems) -> dict[str, Value]:
    if isinstance(value, Mapping):
        return fields_of(value, f"the param `{name}`", PARAM_KEYS, problems)
    if value is None or (isinstance(value, Scalar) and not value.text and not value.style):
        return {}
    is_type = isinstance(value, Scalar) and not value.style and value.text in PARAM_TYPES[:-1]
    return {"type" if is_type else "default": value}


def read_param(name: str, fields: dict[str, Value]) -> Param:
    """All of a param but its range, which is a formula."""
    kind, default = _param_type(fields), fields.get("default")
    param = Param(name, kind, required=default is None)
    if "choices" in fields:
        if len(items_of(fields["choices"])) > limits.VARIANTS:
            raise fields["choices"].problem(f"too many choices: the limit is {limits.VARIANTS}")
        choices = tuple(_choice(item) for item in items_of(fields["choices"]))
        if not choices or len(set(choices)) < len(choices):
            raise fields["choices"].problem("`choices` must list different values, at least one")
        param = replace(param, type="choice", choices=choices)
    elif kind == "choice":
        if default is None:
            raise fields["type"].problem(f"the choice `{name}` needs `choices`")
        param = replace(param, choices=(_choice(default),))
    if "range" in fields and param.type not in ("float", "int"):
        raise fields["range"].problem("only a float or int param can have a `range`")
    if default is None:
        return param
    param = replace(param, optional=default.is_null and param.type in ("float", "int"))
    return replace(param, default=read_param_value(param, default))


def _param_type(fields: dict[str, Value]) -> ParamType:
    if "type" in fields:
        text = scalar_of(fields["type"], "a param's type").text
        if text not in PARAM_TYPES:
            advice = did_you_mean(text, PARAM_TYPES, f"The types are {listed(PARAM_TYPES)}.")
            raise fields["type"].problem(f"`{text}` is not a param type", advice)
        return cast(ParamType, text)
    default = fields.get("default")
    if "choices" in fields:
        return "choice"
    if isinstance(default, Sequence):
        raise default.problem("only an axis param can be a list", "Add `type: axis`.")
    if not isinstance(default, Scalar) or default.is_null or read_number(default) is not None:
        return "float"
    if default.text.lower() in ("true", "false"):
        return "bool"
    return "choice" if default.text[:1].isalpha() else "float"


def _choice(value: Value) -> Any:
    scalar = scalar_of(value, "a choice")
    if scalar.style or scalar.is_null:
        return scalar.text if scalar.style else None
    if scalar.text.lower() in ("true", "false"):
        return read_flag(scalar, "a choice")
    node = read_number(scalar)
    if node is None or node.op != "number":
        return scalar.text
    return int(node.attr) if is_whole(node) else as_python(node)


def read_param_value(param: Param, value: Value) -> Any:
    what = f"`{param.name}`"
    if param.type == "choice":
        choice = _choice(value)
        if choice not in param.choices:
            raise value.problem(f"{what} must be one of {listed(param.choices)}")
        return choice
    if value.is_null and (param.optional or param.type == "axis"):
        return None
    if param.type == "bool":
        return read_flag(value, what)
    if param.type == "axis":
        return _axis_value(value, what)
    if param.type == "shape":
        return tuple(read_int(item, what) for item in items_of(value))
    if param.type == "dtype":
        if (text := scalar_of(value, what).text) not in DTYPES:
            raise value.problem(f"{what} must be one of {listed(DTYPES)}")
        return text
    return read_int(value, what) if param.type == "int" else read_float(value, what)


def _axis_value(value: Value, what: str) -> int | tuple[int, ...]:
    if isinstance(value, Scalar) and not value.text.startswith("("):
        return read_int(value, what)
    items = items_of(value)
    if isinstance(value, Scalar):
        items = [replace(value, text=text) for text in value.text.strip("(), ").split(",")]
    axes = tuple(read_int(item, what) for item in items)
    if len(set(axes)) < len(axes):
        raise value.problem(f"{what} repeats an axis")
    return axes


def read_float(value: Value, what: str) -> float:
    scalar = scalar_of(value, what)
    node = read_number(scalar)
    if node is None:
        advice = "Write a number such as `0.5`, `1e-5` or `1/3`."
        raise value.problem(f"{what} must be a number, not `{scalar.text}`", advice)
    return -0.0 if re.fullmatch(r"-0\.0*", scalar.text) else as_python(node)


def read_int(value: Value, what: str) -> int:
    scalar = scalar_of(value, what)
    node = read_number(scalar)
    if node is None or not is_whole(node) or not -(2**63) <= node.attr < 2**63:
        raise value.problem(f"{what} must be a whole number of 64 bits, not `{scalar.text}`")
    return int(node.attr)


def read_order(
    value: Value | None,
    arguments: dict[str, Scalar],
    optional: set[str],
    states: set[str],
    names: Names,
) -> tuple[tuple[str, ...], int]:
    """The order of the call's arguments, and how many of them follow a `*`.

    `arguments` gives each one's key, in the default order. Only the required inputs in `states` may
    follow an optional argument: they get a default of None, which a call refuses.
    """
    order, positional = arguments, len(arguments)
    if value is not None:
        order = {}
        for key, _ in named_items(value):
            if key.text == "*":
                positional = min(positional, len(order))
                continue
            name = names.resolve(key.text)
            if name is None or name not in arguments:
                message = f"`{key.text}` is not an input or a param"
                raise key.problem(message, did_you_mean(key.text, arguments))
            if name in order:
                raise key.problem(f"`{key.text}` is given twice")
            order[name] = key
        if missing := [name for name in arguments if name not in order]:
            raise value.problem(f"`signature` leaves out {listed(missing)}")
    previous = None
    for name, key in list(order.items())[:positional]:
        if name in states:
            previous = name if name in optional else previous
            continue
        if previous in optional and name not in optional:
            message = f"`{name}` is required, so it cannot follow the optional `{previous}`"
            raise key.problem(message, "Give it a default, or set the order with `signature`.")
        previous = name
    return tuple(order), len(order) - positional
