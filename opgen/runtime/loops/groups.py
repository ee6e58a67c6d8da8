"""Chooses the steps of a program that run inside its time loops."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from opgen.runtime.arrays.rows import PRODUCTS
from opgen.runtime.engines import BackendUnavailable, Target
from opgen.runtime.library import remember
from opgen.runtime.loops.division import Division, is_scan
from opgen.runtime.loops.native import NativeLoop
from opgen.runtime.loops.schedule import Schedule
from opgen.runtime.loops.source import Source
from opgen.runtime.loops.work import RUNNING_SUMS, Roles, Unfit, Work, roles_of
from opgen.runtime.native import packs
from opgen.runtime.planner import PAIRS_PER_ENTRY, reads_of
from opgen.runtime.record import ArrayStep
from opgen.runtime.scene import Live, Scene

_FEWEST_TOTALS = 2048  # Threads could not share fewer.


class _Group(NamedTuple):
    """It holds for any lengths, so a new one needs only new tables."""

    before: list[Live]
    after: list[Live]
    needed: set[str]
    schedule: Schedule
    source: Source


_groups: dict[Any, tuple[Sequence[Live], _Group | None]] = {}


def with_loops(
    steps: Sequence[Live], wanted: Collection[str], scene: Scene, target: Target
) -> list[Live]:
    """`steps`, with a `NativeLoop` in place of scans and of the work that can join them."""
    around = [name for name in scene.names if isinstance(scene.program.like.get(name, name), str)]
    leaders = [step for step, _ in steps if is_scan(step)] or _sums_of_pairs(steps, scene)
    for leader in leaders:
        roles = roles_of(leader, scene, [name for name in around if _is_placed(name, scene)])
        listed = tuple((id(step), step in leaders, *stores) for step, stores in steps)
        key = (listed, frozenset(wanted), frozenset(scene.drawn), roles, scene.frame.pattern)
        renamings = scene.renamings() if roles.lines or roles.has_products else None
        # The steps are kept with it, so that nothing else can get their ids.
        _, group = _groups.get((key, renamings)) or remember(
            _groups, (key, renamings), (steps, _group(steps, leaders, wanted, scene, roles))
        )
        if group is None:
            continue
        before, after, needed, schedule, source = group
        try:
            loop = NativeLoop(schedule, source, scene, target)
        except BackendUnavailable:
            break  # With no compiler, only the loops that a wheel holds can be had.
        earlier = with_loops(before, {*needed, *loop.reads}, scene, target)
        return [*earlier, (loop, list(loop.stores)), *with_loops(after, wanted, scene, target)]
    return list(steps)


def _sums_of_pairs(steps: Sequence[Live], scene: Scene) -> list[ArrayStep]:
    """The running sums over pairs, as of outer products. A time loop keeps their totals in cache.

    Beside matrix products, blocks do better."""
    own = [step for step, _ in steps if isinstance(step, ArrayStep)]
    if packs.imported() or any(step.how in PRODUCTS for step in own):
        return []
    most_given = max(math.prod(place.aligned) for place in scene.frame.places.values())
    found = []
    for step in (step for step in own if step.how in RUNNING_SUMS and len(step.axes) == 1):
        entries = math.prod(scene.place(*step.stores).aligned)
        totals = math.prod(scene.frame.without((*step.over, *step.axes)))
        if entries > PAIRS_PER_ENTRY * most_given and totals >= _FEWEST_TOTALS:
            found.append(step)
    return found


def _group(
    steps: Sequence[Live],
    leaders: Sequence[ArrayStep],
    wanted: Collection[str],
    scene: Scene,
    roles: Roles,
) -> _Group | None:
    before, inside, after = _divided(steps, leaders, scene, roles)
    if not any(step in leaders for step, _ in inside):
        return None
    needed = {*wanted, *(name for live in after for name in reads_of(live))}
    work = Work(scene, roles)
    for live in inside:
        work.add(*live)
    schedule = Schedule(work, [name for name in work.stored if name in needed], scene, roles)
    return _Group(before, after, needed, schedule, Source(schedule))


def _is_placed(name: str, scene: Scene) -> bool:
    return scene.program.like.get(name, name) in scene.frame.places


def _is_known_at_each_step(name: str, work: Work, scene: Scene, roles: Roles) -> bool:
    axes = work.stored[name].axes
    return roles.time in axes and not axes > scene.axes_in_loop(name, roles.time)


def _divided(
    steps: Sequence[Live], leaders: Sequence[ArrayStep], scene: Scene, roles: Roles
) -> list[list[Live]]:
    trial, division = Work(scene, roles), Division[Live]()
    read = set[str]().union(*map(reads_of, steps))
    for live in steps:
        step, stores = live
        try:
            trial.add(step, stores)
            whole = {n for n in stores if not _is_known_at_each_step(n, trial, scene, roles)}
            fits = True
        except Unfit:
            whole, fits = set(stores), False
        # A sum over time that is only a result need not take the rest of its kernel with it.
        joins = not whole or (whole < set(stores) and whole.isdisjoint(read))
        leads = fits and step in leaders
        if not division.add(live, reads_of(live), stores, fits, leads, joins, whole):
            trial.stored = {name: v for name, v in trial.stored.items() if name not in stores}
    return division.parts()
