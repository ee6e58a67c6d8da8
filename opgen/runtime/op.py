"""The base class of generated ops. They add typed signatures, and this chooses what does the work.

    Op -> Variadic -> Lists -> ExtraRows -> Casts or Each -> Core, or Op -> Layers -> Core

An op has only the wrappers that its signature needs, so a plain call goes straight to its core.
"""

from __future__ import annotations

import importlib
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from opgen.runtime import hooks
from opgen.runtime.core import Core, Methods
from opgen.runtime.modes import InMode, chosen_mode
from opgen.runtime.pullback import Pullback
from opgen.runtime.record import Record

__all__ = ["Op", "Pullback"]


class Op:
    """A generated op: call it, or use `vjp`, `jvp` and `hvp`.

    An input whose type has a method `__opgen_op__(self, op, inputs, params, options)` takes over
    the plain call, as `__array_ufunc__` does in NumPy. A framework's arrays go to its adapter.
    """

    by_id: ClassVar[WeakValueDictionary[int, Op]] = WeakValueDictionary()

    def __init__(self, record: Record) -> None:
        Op.by_id[id(self)] = self
        self.record, self.__name__ = record, record.name
        self.core = Core(record, self)
        self._methods = _wrapped(self)
        # So that Python's own errors about arguments name the op.
        for name in ("__call__", "vjp", "jvp", "hvp"):
            if (method := vars(type(self)).get(name)) is not None:
                method.__qualname__ = f"{record.name}.{name}".removesuffix(".__call__")

    @property
    def spec(self) -> str:
        """YAML that builds to this op."""
        return self.record.spec

    def _repr_latex_(self) -> str:
        return hooks.compiler().typeset(self.spec)

    def module(self, **arguments: Any) -> Any:
        """A `torch.nn.Module` that calls the op with these keywords, and follows `.eval()`.

        It registers the parameters among them, and the other tensors as buffers.
        """
        return hooks.torch_module(self, arguments)

    def _in_mode(self, train: Any, training: Any) -> Any:
        if train is None and training is None:
            return self._methods
        return InMode(self, bool(chosen_mode(self.__name__, train, training)))

    def __repr__(self) -> str:
        return f"<op {self.record.name}>"

    def __reduce__(self) -> Any:
        module = type(self).__module__
        if module == "opgen.compiler":
            return _recompiled, (self.record.spec, self.record.name)
        return _imported, (module,)


def _wrapped(op: Op) -> Methods:
    core = op.core
    methods: Methods = core
    signature = core.record.signature
    if layers := core.record.layers:
        from opgen.runtime.layers import Layers

        return Layers(op, Op(layers.dropout).core)
    if signature.only_updates and not signature.draws:
        from opgen.runtime.each import Each

        methods = Each(op, core)
    elif any(output.kind != "float" for output in signature.outputs):
        from opgen.runtime.casts import Casts

        methods = Casts(core.record, methods)
    if any(output.extra_rows for output in signature.outputs):
        from opgen.runtime.extra_rows import ExtraRows

        methods = ExtraRows(core.record, methods)
    if signature.lists:
        from opgen.runtime.lists import Lists

        methods = Lists(op, methods)
    if signature.variadic:
        from opgen.runtime.variadic import Variadic

        methods = Variadic(core.library, methods)
    return methods


def _imported(module: str) -> Op:
    loaded = importlib.import_module(module)
    return getattr(loaded, loaded.__all__[0])


_compiled: dict[tuple[str, str], Op] = {}


def _recompiled(spec: str, name: str) -> Op:
    if (spec, name) not in _compiled:
        _compiled[spec, name] = getattr(hooks.compiler().compile_text(spec), name)
    return _compiled[spec, name]
