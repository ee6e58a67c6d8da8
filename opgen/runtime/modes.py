"""`train=`: an op's methods, run in one mode whatever `config` says."""

from __future__ import annotations

from typing import Any

from opgen.frameworks import adapter_for, is_being_compiled, leaves
from opgen.runtime.config import config

Values = tuple[Any, ...]


def chosen_mode(op: str, train: Any, training: Any) -> bool | None:
    if train is not None and training is not None:
        raise TypeError(f"{op}: give `train` or `training`, not both")
    mode = training if train is None else train
    if mode is not None and not isinstance(mode, bool):
        raise TypeError(f"{op}: train must be True or False, not {mode!r}")
    return mode


class InMode:
    """Stands for `self` in an op's generated methods."""

    def __init__(self, op: Any, train: bool) -> None:
        self._op, self._train = op, train

    def _in_mode(self, train: Any, training: Any) -> InMode:
        mode = chosen_mode(self._op.__name__, train, training)
        return self if mode is None else InMode(self._op, mode)

    def _for(self, _: Any) -> InMode:
        return self

    def _value(self, inputs: Values, params: Values, out: Any, **options: Any) -> Any:
        if is_being_compiled(arrays := leaves(inputs)):  # Dynamo cannot trace `config`.
            adapter = adapter_for(self._op.__name__, arrays)
            return adapter.traced(self._op, self._train, inputs, params, out, **options)
        return self._run("_value", inputs, params, out, **options)

    def _vjp(self, *arguments: Any, **options: Any) -> Any:
        return self._run("_vjp", *arguments, **options)

    def _jvp(self, *arguments: Any, **options: Any) -> Any:
        return self._run("_jvp", *arguments, **options)

    def _hvp(self, *arguments: Any, **options: Any) -> Any:
        return self._run("_hvp", *arguments, **options)

    def _run(self, method: str, inputs: Any, *arguments: Any, **options: Any) -> Any:
        with config(train=self._train):
            return getattr(self._op._for(inputs), method)(inputs, *arguments, **options)
