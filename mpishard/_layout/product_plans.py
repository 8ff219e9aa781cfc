"""The cheapest way to lay out a sum of products, such as a matrix product."""

import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

from mpishard._layout.caches import cached
from mpishard._layout.layout import Layout, Split, largest_block, make_layout
from mpishard._layout.placements import Owned
from mpishard._layout.plans import is_local

Labels: TypeAlias = tuple[Hashable, ...]  # one for each axis; axes with the same label run together


class Contraction(NamedTuple):
    operands: tuple[Layout, ...]
    result: Layout
    summed: tuple[int, ...]  # the mesh axes over which the local results are then added


@cached(maxsize=512)
def plan_contraction(layouts: tuple[Layout, ...], labels: tuple[Labels, ...], result: Labels) -> Contraction:
    """Each mesh axis keeps doing what it does for one of the operands; the choice that moves least wins."""
    choices: list[dict[Hashable, None]] = [{} for _ in layouts[0]._mesh_shape]
    for layout, names in zip(layouts, labels, strict=True):
        for split, name in zip(layout._splits, names, strict=True):
            for axis in split.mesh_axes:
                choices[axis][name] = None
        for axis, index in layout._owned:
            choices[axis][Owned(index)] = None
    plans = [_plan(layouts, labels, result, roles) for roles in itertools.product(*(c or [None] for c in choices))]

    def cost(plan: Contraction) -> int:
        arriving = (
            largest_block(new) for old, new in zip(layouts, plan.operands, strict=True) if not is_local(old, new)
        )
        return sum(arriving) + 2 * largest_block(plan.result) * bool(plan.summed)

    return plans[0] if len(plans) == 1 else min(plans, key=cost)


def _plan(
    layouts: Sequence[Layout], labels: Sequence[Labels], result: Labels, roles: Sequence[Hashable]
) -> Contraction:
    mesh_shape = layouts[0]._mesh_shape
    present: dict[Hashable, list[Split]] = {}
    # The largest operand comes first, so that it is the one that stays.
    for layout, names in sorted(zip(layouts, labels, strict=True), key=lambda pair: -largest_block(pair[0])):
        for split, name in zip(layout._splits, names, strict=True):
            present.setdefault(name, []).append(split)
    splits = {}
    for name, found in present.items():
        mesh_axes = tuple([axis for axis, role in enumerate(roles) if role == name])
        same = next((split for split in found if split.mesh_axes == mesh_axes), None)
        splits[name] = same or Split.even(mesh_axes, found[0].length, mesh_shape)
    owned = [(axis, role.index) for axis, role in enumerate(roles) if isinstance(role, Owned)]

    def layout_of(names: Labels) -> Layout:
        return make_layout(mesh_shape, [splits[name] for name in names], (), owned if names else ())

    summed = [axis for axis, role in enumerate(roles) if role is not None and role not in result]
    return Contraction(
        tuple(map(layout_of, labels)),
        layout_of(result),
        tuple([axis for axis in summed if not result or not isinstance(roles[axis], Owned)]),
    )
