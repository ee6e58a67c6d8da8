"""What every framework does with a call: check its arrays, draw, and run tasks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.autodiff.orders import behind_caches
from opgen.frameworks import framework_of, rules
from opgen.frameworks.operators import Operators, Sample, sampled
from opgen.frameworks.tasks import DRAWS, Form, Task
from opgen.runtime import reference, updates
from opgen.runtime.arguments import (
    FLOAT32,
    DType,
    checked_values,
    is_device_array,
    kind_of,
    promoted,
    require_kind,
    to_array,
)
from opgen.runtime.call import Call
from opgen.runtime.config import current
from opgen.runtime.frame import Place
from opgen.runtime.op import Op
from opgen.runtime.pullback import Pullback, Rule
from opgen.runtime.seeds import checked_wrt, named_tangents, one_per_output, require_fit
from opgen.runtime.streams import Stream

Values = tuple[Any, ...]


class Bound(NamedTuple):
    task: Task
    call: Call
    named: dict[str, Any]
    like: Any
    """One of the caller's arrays. New ones go on its device."""


class Adapter:
    """`value`, `vjp`, `jvp` and `hvp` take what the methods of `Core` do."""

    name: str
    takes_numpy = True
    """Whether NumPy arrays are constants to this framework, as they are in its own functions."""
    writable: tuple[type, ...] = ()
    """The arrays that can hold running statistics."""
    mover = ""
    """How a user moves an array to another device."""

    def form(self, array: Any, /) -> Form:
        return Form(array.shape, array.dtype)

    def constant(self, array: Any, like: Any) -> Any:
        """A NumPy array as one of the framework's."""
        return array

    def device(self, array: Any, /) -> Any:
        """None if the array goes along with any other."""

    def beside(self, array: Any, like: Any) -> Any:
        """An array that goes along with any other, on the device of `like`."""
        return array

    def operators(self, like: Any, /) -> Operators:
        raise NotImplementedError

    def runs_on_cupy(self, like: Any, /) -> bool:
        return False

    def generator(self, op: str, rng: Any, like: Any) -> Sample | None:
        """The framework's own, or None if `rng` stands for one of opgen's streams."""
        return None

    def carried(self, op: Any, params: Values, like: Any) -> tuple[Values, dict[str, Any]]:
        """`params` with placeholders, and the arrays that hold the values which those stand for."""
        return params, {}

    def check(self, op: str, name: str, array: Any) -> None:
        """Refuse an array of this framework that the op cannot take."""

    def run(self, task: Task, arrays: Sequence[Any], /) -> Sequence[Any]:
        """Run a task so that the framework can differentiate it."""
        raise NotImplementedError

    def draw(self, bound: Bound, rng: Any) -> dict[str, Any]:
        """The arrays to add for the draws that the caller did not give."""
        sample, drawn = self.generator(bound.call.op, rng, bound.like), {}
        for name, kind, stream in fresh_streams(bound, rng if sample is None else 0):
            place = bound.call.frame.places[name]
            if sample is None:
                values = reference.drawn(stream, place)
                drawn[name] = self.constant(values != 0 if kind == "bool" else values, bound.like)
            else:
                form = Form(place.shape, place.dtype)
                drawn[name] = sampled(self.operators(bound.like), sample, stream, kind, form)
        return drawn

    def seed_apart(self, rng: Any, number: int, op: str) -> Any:
        """The `rng` for one of the calls that a call is made of. A generator moves on by itself."""
        return rng

    def widened(self, op: Any, inputs: Values) -> Values:
        """For mixed precision: an op that insists on one dtype gets the widest."""

        def is_float(x: Any) -> bool:
            return framework_of(x) == self.name and kind_of(self.form(x).dtype) == "float"

        dtypes = {self.form(x).dtype for x in inputs if is_float(x)}
        if len(dtypes) < 2 or op.record.signature.broadcast:
            return inputs
        widest = promoted([FLOAT32, *dtypes])
        written = updates.ever_updated(op.record)  # An update would be lost in a copy.
        pairs = zip(op.record.signature.inputs, inputs, strict=True)
        return tuple(
            self.operators(x).cast(x, widest) if is_float(x) and given.name not in written else x
            for given, x in pairs
        )

    def array(
        self, op: str, name: str, value: Any, kinds: Sequence[str], weak: DType, like: Any
    ) -> Any:
        owner = framework_of(value)
        if owner == self.name:
            self.check(op, name, value)
            if (device := self.device(value)) is not None and self.device(like) not in (
                None,
                device,
            ):
                raise TypeError(
                    f"{op}: {name} is on {device}, but another array is on {self.device(like)}; "
                    f"move them to one device, with `{self.mover}`"
                )
            value = self.beside(value, like)
        else:
            if hasattr(type(value), "__opgen_op__"):
                owner = "`opgen.grad`"
            elif is_device_array(value):
                owner = "CuPy"
            elif type(value) is np.ndarray and value.ndim and not self.takes_numpy:
                owner = "NumPy"
            if owner is not None:
                raise TypeError(
                    f"{op}: {name} is an array of {owner}, but the call also has one of "
                    f"{self.name}; convert them all to one framework"
                )
            plain = to_array(value, np, op, name, weak if tuple(kinds) == ("float",) else None)
            value = self.constant(plain, like)
        require_kind(self.form(value), kinds, op, name)
        return value

    def context(self, op: str, values: Sequence[Any]) -> tuple[DType, Any]:
        """The dtype that Python numbers take, and an array of this framework on its device."""
        own = [value for value in values if framework_of(value) == self.name]
        dtypes = [self.form(array).dtype for array in own]
        dtypes += [value.dtype for value in values if type(value) is np.ndarray]
        like = next((array for array in own if self.device(array) is not None), own[0])
        return promoted([dtype for dtype in dtypes if kind_of(dtype) == "float"]), like

    def bind(
        self,
        op: Op,
        inputs: Values,
        params: Values,
        keepdims: bool = False,
        rng: Any = None,
        draws: Values = (),
        update: bool = True,
    ) -> Bound:
        name, signature = op.record.name, op.record.signature
        context, named = self.context(name, inputs), {}
        for given, value in zip(signature.inputs, inputs, strict=True):
            if value is not None or not given.optional:
                named[given.name] = self.array(name, given.name, value, [*given.forms], *context)
        for draw, value in zip(signature.draws, draws, strict=True):
            if value is not None:
                named[draw.name] = self.array(name, draw.name, value, [draw.kind], *context)
        params, carried = self.carried(op, params, context[1])
        checked = checked_values(op.record, params)
        named |= carried
        task = Task(op, checked, bool(keepdims), current.get(), tuple(named))
        task = task._replace(is_for_device=self.runs_on_cupy(context[1]))
        call = task.call([self.form(array) for array in named.values()])
        for draw in signature.draws:
            if draw.name not in call.variant.draws:
                named.pop(draw.name, None)
        if any(draw not in named for draw in call.variant.draws):
            named |= self.draw(Bound(task, call, named, context[1]), rng)
        task = task._replace(given=tuple(named), wanted=call.outputs)
        if update and call.variant.update is not None:
            named |= self._updated(task, call, named, inputs)
        return Bound(task, call, named, context[1])

    def _updated(self, task: Task, call: Call, named: dict[str, Any], inputs: Values) -> Any:
        """Write the running statistics. Gives copies of what they held, for the call to read."""
        targets = {name: inputs[call.names.index(name)] for name in updates.updated_inputs(call)}
        updates.require_unbroadcast(call)
        for name in (name for name in targets if not isinstance(targets[name], self.writable)):
            reason = (
                f"must be an array that a call on {self.name} arrays can write to; "
                "leave it out and keep the statistics yourself, or use `train=False`"
            )
            raise TypeError(updates.refusal(call, name, reason))
        before = self.overwrite(task.updating(call), list(named.values()), list(targets.values()))
        return dict(zip(targets, before, strict=True))

    def overwrite(self, task: Task, arrays: Sequence[Any], targets: Sequence[Any]) -> list[Any]:
        """Put the task's results in `targets`, with no gradient. Gives copies from before."""
        raise NotImplementedError

    def repeat_updates(self, op: Op, rows: Sequence[Values], params: Values) -> bool:
        """Whether it has made these calls of an op that only updates, by `updates.repeated`."""
        return False

    def outputs(self, bound: Bound, returned: Sequence[bool] = ()) -> Any:
        task, call, named, _ = bound
        arrays = tuple(named.values())
        results = tuple(self.run(task, arrays))
        for draw, asked in zip(task.op.record.signature.draws, returned, strict=False):
            if asked and draw.name in call.variant.draws and draw.name not in named:
                results += tuple(self.run(task._replace(path=DRAWS, wanted=(draw.name,)), arrays))
            elif asked:
                results += (named.get(draw.name),)
        return results[0] if len(results) == 1 else results

    def value(
        self,
        op: Op,
        inputs: Values,
        params: Values,
        out: Any,
        keepdims: bool,
        rng: Any,
        draws: Values,
        returned: Sequence[bool],
    ) -> Any:
        self.refuse_out(op, out)
        return self.outputs(self.bind(op, inputs, params, keepdims, rng, draws), returned)

    def vjp(
        self,
        op: Op,
        inputs: Values,
        params: Values,
        out: Any,
        wrt: Any,
        keepdims: bool,
        rng: Any,
        draws: Values,
        returned: Sequence[bool],
    ) -> tuple[Any, Pullback]:
        self.refuse_out(op, out)
        bound = self.bind(op, inputs, params, keepdims, rng, draws)
        names = bound.call.differentiable
        if wrt is not None:
            names = checked_wrt(bound.call.op, wrt, bound.call.differentiable)

        saved = bound.call.backward(names).saved
        read = tuple(n for n in bound.named if n in {*saved, *behind_caches(bound.call, saved)})

        def gradients(_: Values, cotangents: Values, out: Any) -> Values:
            self.refuse_out(op, out)
            return self._per_input(bound, "vjp", self._cotangents(bound, *cotangents), names)

        pullback = Pullback(Rule(bound.call.op, read, gradients), tuple(map(bound.named.get, read)))
        return self.outputs(bound, returned), pullback

    def jvp(self, op: Op, inputs: Values, tangents: Any, params: Values, **options: Any) -> Values:
        bound = self.bind(op, inputs, params, **options)
        names = bound.call.outputs
        found = self._derivative(bound, "jvp", self._tangents(bound, tangents), names, names)
        return self.outputs(bound), found[names[0]] if len(names) == 1 else tuple(found.values())

    def hvp(
        self, op: Op, inputs: Values, cotangents: Any, tangents: Any, params: Values, **options: Any
    ) -> Values:
        bound = self.bind(op, inputs, params, update=False, **options)
        seeds = self._cotangents(bound, cotangents) + self._tangents(bound, tangents)
        return self._per_input(bound, "hvp", seeds, bound.call.differentiable)

    def refuse_out(self, op: Any, out: Any) -> None:
        if out is not None:
            raise TypeError(f"{op.record.name}: `out=` does not go with {self.name} arrays")

    def zeros(self, place: Place, like: Any) -> Any:
        return self.constant(np.zeros(place.shape, place.dtype), like)

    def _per_input(self, bound: Bound, step: str, seeds: list[Any], asked: Values) -> Values:
        found = self._derivative(bound, step, seeds, bound.call.differentiable, asked)
        return tuple(found.get(given.name) for given in bound.task.op.record.signature.inputs)

    def _derivative(
        self, bound: Bound, step: str, seeds: list[Any], labels: Values, asked: Values
    ) -> dict[str, Any]:
        task, call, named, like = bound
        found: dict[str, Any] = {}
        for following in rules.following(task, call, named, [((step,), seeds, labels)], asked):
            found.update(zip(following.labels, self.run(*following[:2]), strict=True))
        places = call.frame.places
        return {n: found[n] if n in found else self.zeros(places[n], like) for n in asked}

    def _cotangents(self, bound: Bound, *given: Any) -> list[Any]:
        names = bound.call.outputs
        pairs = zip(names, one_per_output(bound.call.op, names, *given), strict=True)
        return [self._seed(bound, "cotangent", name, value) for name, value in pairs]

    def _tangents(self, bound: Bound, given: Any) -> list[Any]:
        call = bound.call
        named = named_tangents(bound.task.op.record, given, call.differentiable)
        return [self._seed(bound, "tangent", name, named[name]) for name in call.differentiable]

    def _seed(self, bound: Bound, what: str, name: str, value: Any) -> Any:
        if value is None:
            return None
        op, place, label = bound.call.op, bound.call.frame.places[name], f"the {what} of {name}"
        array = self.array(op, label, value, ["float"], place.dtype, bound.like)
        require_fit(op, label, self.form(array), place.shape, bound.call.frame.compute)
        return array


def names_draws(draws: Values, returned: Sequence[bool]) -> bool:
    """Whether the caller gives a draw, or asks for one."""
    return any(returned) or any(draw is not None for draw in draws)


def fresh_streams(bound: Bound, rng: Any) -> list[tuple[str, str, Stream]]:
    """The name, kind and stream of each draw that the call reads and was not given."""
    draws = bound.task.op.record.signature.draws
    streams = bound.call.streams(rng, [bound.named.get(draw.name) for draw in draws])
    pairs = zip(draws, streams, strict=True)
    return [(draw.name, draw.kind, stream) for draw, stream in pairs if isinstance(stream, Stream)]
