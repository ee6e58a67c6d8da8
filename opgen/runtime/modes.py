"""`train=`: an op's methods, run in one mode whatever `config` says."""

from __future__ import annotations

from typing import Any

from opgen.runtime import hooks
from opgen.runtime.config import config
from opgen.runtime.nests import leaves

Values = tuple[Any, ...]


def chosen_mode(op: str, train: Any, training: Any) -> bool | None:
    if train is not None and training is not None:
        raise TypeError(f"{op}: give `train` or `training`, not both")
    mode = training if train is None else train
    if mode is not None and not isinstance(mode, bool):
        raise TypeError(f"{op}: train must be True or False, not {mode!r}")
    return mode


class InMode:
    """A wrapper for one call. It can also stand for `self` in an op's generated methods."""

    def __init__(self, op: Any, train: bool) -> None:
        self._op, self._train = op, train

    @property
    def _methods(self) -> InMode:
        return self

    def _in_mode(self, train: Any, training: Any) -> InMode:
        mode = chosen_mode(self._op.__name__, train, training)
        return self if mode is None else InMode(self._op, mode)

    def value(self, inputs: Values, params: Values, out: Any, **options: Any) -> Any:
        if hooks.is_being_compiled(arrays := leaves(inputs)):  # Dynamo cannot trace `config`.
            adapter = hooks.adapter_for(self._op.__name__, arrays)
            return adapter.traced(self._op, self._train, inputs, params, out, **options)
        return self._run("value", inputs, params, out, **options)

    def vjp(self, *arguments: Any, **options: Any) -> Any:
        return self._run("vjp", *arguments, **options)

    def jvp(self, *arguments: Any, **options: Any) -> Any:
        return self._run("jvp", *arguments, **options)

    def hvp(self, *arguments: Any, **options: Any) -> Any:
        return self._run("hvp", *arguments, **options)

    def _run(self, method: str, *arguments: Any, **options: Any) -> Any:
        with config(train=self._train):
            return getattr(self._op._methods, method)(*arguments, **options)
