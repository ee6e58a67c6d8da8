"""From a function and the types of its arguments to a spec, or to an error at the user's line."""

from __future__ import annotations

import importlib
import inspect
import linecache
import re
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from opgen.errors import SpecError
from opgen.python.calls import Calls
from opgen.python.formulas import with_exact_ints
from opgen.python.trace import Abstract, Refused, Trace, active, is_library
from opgen.python.writing import Namer, Written, write
from opgen.runtime import hooks


class Traced(NamedTuple):
    spec: Written
    trace: Trace
    pack: Callable[[Any], Any]
    """From an iterator over the op's outputs to what the function returns."""


def traced(
    function: Any,
    call: Callable[[dict[str, Any]], Any],
    libraries: Sequence[str],
    inputs: Mapping[str, Abstract],
    params: Mapping[str, float],
) -> Traced:
    """With the arrays of the first library that the function takes. `call` gets them by name."""
    errors = []
    for library in libraries:
        reader = importlib.import_module(f"opgen.python.with_{library}")
        token = active.set(trace := Trace(Namer().like(function.__name__)))
        hooks.tracers[threading.get_ident()] = Calls(reader)
        try:
            return _traced(trace, function, call, reader, inputs, params)
        except Exception as error:
            errors.append((error, line_of(error, trace.where) or start_of(function)))
        finally:
            active.reset(token)
            hooks.tracers.pop(threading.get_ident(), None)
    cause, where = next((e for e in errors if isinstance(e[0], Refused)), errors[-1])
    if isinstance(cause, Refused):
        raise error_at(where, str(cause)) from None
    raise error_at(where, f"{type(cause).__name__}: {cause}") from cause


def _traced(
    trace: Trace,
    function: Any,
    call: Callable[[dict[str, Any]], Any],
    reader: Any,
    inputs: Mapping[str, Abstract],
    params: Mapping[str, float],
) -> Traced:
    outputs: list[Any] = []

    def packer(result: Any) -> Callable[[Any], Any]:
        if found := reader.output(result):
            outputs.append(found)
            return next
        if type(result) is dict:
            named = {key: packer(item) for key, item in result.items()}
            return lambda arrays: {key: part(arrays) for key, part in named.items()}
        if not isinstance(result, tuple | list) or not result:
            raise Refused(f"the function must return arrays, not {type(result).__name__}")
        parts, make = list(map(packer, result)), getattr(result, "_make", type(result))
        return lambda arrays: make([part(arrays) for part in parts])

    pack = packer(reader.run(call, inputs, params))
    if trace.refusals:
        raise trace.refusals[0]
    dtypes = [given.dtype for _, given, _ in trace.inputs.values() if given.kind == "float"]
    is_wide = "float64" in dtypes or any(given.kind == "int" for _, given in outputs)
    outputs[0] = with_exact_ints(outputs[0][0], 53 if is_wide else 24), outputs[0][1]
    declared = inspect.signature(function).parameters
    defaults = {name: getattr(declared.get(name), "default", None) for name in params}
    defaults = {name: v if type(v) is float else None for name, v in defaults.items()}
    doc = " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())
    spec = write(trace, doc, defaults, outputs)
    return Traced(spec, trace, pack)


def line_of(error: Exception, known: tuple[str, int] | None = None) -> tuple[str, int] | None:
    if where := getattr(error, "where", None) or known:
        return where
    frames = list(traceback.walk_tb(error.__traceback__))
    own = (pair for pair in frames[::-1] if not _is_foreign(pair[0].f_globals.get("__name__")))
    return next(((frame.f_code.co_filename, line) for frame, line in own), None)


def _is_foreign(module: Any) -> bool:
    return is_library(module) or module in ("contextlib", "functools", "inspect", "runpy")


def start_of(function: Any) -> tuple[str, int]:
    code = inspect.unwrap(function).__code__
    return code.co_filename, code.co_firstlineno


def error_at(where: tuple[str, int], message: str) -> SpecError:
    text = linecache.getline(*where).rstrip()
    column = len(text) - len(text.lstrip()) + 1
    return SpecError(f"{where[0]}:{where[1]}:{column}: {message}\n    {text.strip()}".rstrip())


def blamed(error: SpecError, spec: Written, function: Any) -> SpecError:
    """The compiler's error about a traced spec, at the line of Python that is its cause."""
    found = re.match(r"<spec>:(\d+):", str(error))
    where = spec.lines.get(int(found[1])) if found else None
    return error_at(where if where and where[1] else start_of(function), str(error))
