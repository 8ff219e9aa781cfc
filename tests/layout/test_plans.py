"""Geometry and plans for many ranks, without MPI."""

import copy
import gc
import math
import weakref

import numpy as np
import pytest

import mpishard as ms
from mpishard._layout import caches
from mpishard._layout.boxes import chunks, first_gap, is_run
from mpishard._layout.derived import indexed
from mpishard._layout.drawing import describe_ranks, draw
from mpishard._layout.groups import group_for
from mpishard._layout.layout import Split, local_shape, local_slices, make_layout, with_splits
from mpishard._layout.plans import plan_between_meshes, plan_exchange
from mpishard._layout.requests import layout_for
from tests.support.arrays import expected_slices, numbered, random_placements

MESHES = [(1,), (5,), (300,), (12, 17), (2, 3), (5, 6, 7)]


def random_layout(rng, shape, mesh_shape):
    layout = layout_for(shape, mesh_shape, *random_placements(rng, shape, mesh_shape, partial=False))
    return with_splits(layout, [split._replace(reversed=rng.random() < 0.3) for split in layout._splits])


def play(whole, source, target, plans, target_ranks):
    """Carry out every rank's plan by hand: each wanted element must arrive exactly once."""
    mail = {
        (rank, p.peer): (whole[local_slices(source, rank)][p.slices], p.dense)
        for rank, plan in enumerate(plans)
        for p in plan.sends
    }
    for rank, plan in enumerate(plans):
        got = np.zeros(local_shape(target, target_ranks[rank]))
        for piece in plan.receives:
            values, dense = mail.pop((piece.peer, rank))
            assert (values.shape, dense) == (got[piece.slices].shape, piece.dense)
            got[piece.slices] += values
        if plan.kept:
            got[plan.kept[1]] += whole[local_slices(source, rank)][plan.kept[0]]
        assert np.array_equal(got, whole[local_slices(target, target_ranks[rank])])
    assert not mail


@pytest.mark.parametrize("mesh_shape", MESHES)
def test_boxes_follow_placements_and_sizes(rng, mesh_shape):
    for _ in range(5):
        shape = tuple(rng.integers(0, 40, 2).tolist())
        placements, sizes = random_placements(rng, shape, mesh_shape)
        layout = layout_for(shape, mesh_shape, placements, sizes)
        for rank, coords in enumerate(np.ndindex(mesh_shape)):
            assert local_slices(layout, rank) == expected_slices(shape, mesh_shape, coords, placements, sizes)


@pytest.mark.parametrize("mesh_shape", MESHES)
def test_plans_deliver_every_element_once(rng, mesh_shape):
    ranks = range(math.prod(mesh_shape))
    for _ in range(8):
        whole = numbered(tuple(rng.integers(1, 30, rng.integers(1, 4)).tolist()))
        source, target = (random_layout(rng, whole.shape, mesh_shape) for _ in range(2))
        play(whole, source, target, [plan_exchange(source, target, rank) for rank in ranks], ranks)


@pytest.mark.parametrize(("old", "new"), [((6,), (2, 3)), ((10, 12), (4, 5, 6)), ((2, 2), (2, 2))])
def test_plans_between_meshes(rng, old, new):
    for _ in range(6):
        whole = numbered((13, 11))
        order = tuple(rng.permutation(math.prod(old)).tolist())
        source, target = random_layout(rng, whole.shape, old), random_layout(rng, whole.shape, new)
        play(
            whole,
            source,
            target,
            [plan_between_meshes(source, target, rank, order) for rank in range(len(order))],
            order,
        )


def test_a_shifted_split_involves_only_neighbours():
    ranks = 4096
    source = layout_for((10 * ranks,), (ranks,), None)
    target = layout_for((10 * ranks,), (ranks,), None, {0: (9, *[10] * (ranks - 2), 11)})
    plan = plan_exchange(source, target, 77)
    assert [(piece.peer, piece.slices) for piece in plan.sends] == [(78, (slice(9, 10),))]
    assert [(piece.peer, piece.slices) for piece in plan.receives] == [(76, (slice(0, 1),))]


def test_equal_layouts_are_one_immutable_object():
    layout = layout_for((10, 4), (3,), [ms.Shard(-2)])
    assert layout is layout_for((10, 4), (3,), ms.Shard(0), {0: np.array([4, 3, 3])})
    assert layout is copy.deepcopy(layout)
    assert make_layout((2,), [Split((0,), (0, 5, 5), True)]) is make_layout((2,), [Split((0,), (0, 0, 5))])
    with pytest.raises(AttributeError):
        layout.shape = ()


def test_an_unused_layout_is_forgotten():
    reference = weakref.ref(make_layout((2,), [Split((0,), (0, 123, 987654))]))
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("placements", "sizes", "error", "words"),
    [
        ([ms.Shard(2)], None, np.exceptions.AxisError, "Shard.2.: axis 2 is out of bounds"),
        ([ms.Shard(0), ms.Shard(1)], None, ValueError, "2 placements for a mesh of shape .3,."),
        ([ms.Replicate], None, TypeError, "a placement is"),
        ([0], None, TypeError, "a placement is"),
        ([ms.Owned(3)], None, ValueError, "from 0 to 2"),
        (None, {0: (5, 5)}, ValueError, "3 non-negative lengths that add up to 10"),
        (None, {0: (11, -1, 0)}, ValueError, "non-negative"),
        (None, {0: (4.0, 3, 3)}, TypeError, "integer"),
        (None, {1: (2, 1, 1)}, ValueError, "not split"),
        (None, (4, 3, 3), TypeError, "maps an axis"),
        (layout_for((9, 4), (3,), None), None, ValueError, "length 9 along the split axis 0"),
        (layout_for((10, 4), (2,), None), None, ValueError, "does not fit a mesh"),
    ],
)
def test_bad_requests_are_named(placements, sizes, error, words):
    with pytest.raises(error, match=words):
        layout_for((10, 4), (3,), placements, sizes)


@pytest.mark.parametrize("axis", [1.0, True, "0", None])
def test_a_placement_takes_only_integers(axis):
    with pytest.raises(TypeError, match="must be an integer"):
        ms.Shard(axis)


@pytest.mark.parametrize("most", [1, 4, 5, 21, 1000])
def test_chunks_are_bounded_runs_in_order(most):
    whole = numbered((3, 4, 5))
    parts = [whole[part] for part in chunks(whole.shape, most)]
    assert all(part.size <= most and part.flags.c_contiguous for part in parts)
    assert np.array_equal(np.concatenate([part.ravel() for part in parts]), whole.ravel())


def test_is_run_agrees_with_numpy(rng):
    whole = numbered((3, 2, 4))
    for _ in range(200):
        box = tuple(tuple(sorted(rng.choice(length + 1, 2, replace=False).tolist())) for length in whole.shape)
        assert is_run(box, ((0, 3), (0, 2), (0, 4))) == whole[tuple(slice(*pair) for pair in box)].flags.c_contiguous


def test_first_gap_finds_the_missing_tile():
    tiles = [((row, row + 2), (column, column + 3)) for row in range(0, 20, 2) for column in range(0, 30, 3)]
    assert first_gap(((0, 20), (0, 30)), tiles) is None
    assert first_gap(((0, 20), (0, 30)), tiles[:57] + tiles[58:]) == tiles[57]


def test_drawing():
    assert draw(layout_for((5, 4), (2, 2), [ms.Shard(0), ms.Replicate()])).splitlines() == [
        "shape (5, 4) on mesh (2, 2): [Shard(0), Replicate()]",
        "axis 0 \\ axis 1      0:4",
        "                +-----------+",
        "            0:3 | ranks 0,1 |",
        "                +-----------+",
        "            3:5 | ranks 2,3 |",
        "                +-----------+",
    ]
    assert "sum of 0-2" in draw(layout_for((), (3,), ms.Partial()))
    assert "axis 0, 2:4" in draw(layout_for((4, 4, 4), (2, 2, 2), None))
    assert len(draw(layout_for((10**6, 10**6), (256, 256), None))) < 4000
    assert describe_ranks([0, 1, 2, 3, 7, 9, 10]) == "0-3,7,9,10"


def test_caches_let_go_of_large_layouts(monkeypatch):
    monkeypatch.setattr(caches, "_BUDGET", 10_000)
    rows = layout_for((4000,), (1000,), None)
    made = [weakref.ref(indexed(rows, ((start, 4000, 1),), 0)[0]) for start in range(1, 100)]
    assert sum(layout() is not None for layout in made) <= 11


@pytest.mark.parametrize(
    ("key", "members"), [((9, 30, 1), [2, 3, 4, 5, 6, 7]), ((20, 3, -1), [5, 4, 3, 2, 1]), ((0, 40, 13), [0, 3, 6, 9])]
)
def test_a_reduction_group_is_the_ranks_with_elements_in_array_order(key, members):
    view = indexed(layout_for((40,), (10,), None), (key,), 0)[0]
    assert list(group_for(view, (0,)).members) == members
