"""Between a whole plain array and a DistArray."""

from typing import Any

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.provenance import source_call, with_new_origin
from mpishard._comm.mesh import DeviceMesh, mesh_or_default
from mpishard._device.interface import Array
from mpishard._engine.scatter import scatter
from mpishard._layout.drawing import draw
from mpishard._layout.requests import Placements, Sizes

shard_and_stack = DistArray.shard_and_stack


@source_call
def distribute(
    array: Any,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
    *,
    root: int | None = 0,
    sizes: Sizes = None,
) -> DistArray:
    """Spread a plain array over a mesh, in fresh memory. Collective.

    Args:
        array: a NumPy or CuPy array, or what `np.asarray` accepts. Only root's is read.
        placements: one for each mesh axis, or another array's `.layout`. None splits array axis `i` over mesh axis `i`.
        root: the mesh rank that has the array. None says that every rank has it, and sends nothing.
        sizes: the blocks' lengths along split axes, as in `{0: (3, 0, 7)}`; by default `np.array_split`'s.
    """
    mesh = mesh_or_default(mesh)
    x = wrap(*scatter(mesh, array, placements, sizes, root), mesh)
    return x if root is None else with_new_origin(x)


def unshard(x: DistArray, *, out: Array | None = None, device: str | None = None) -> Array:
    """The whole array, as a fresh plain array on every rank; a Partial is summed first. Collective.

    Args:
        out: an array of the same shape and dtype, to fill and return.
        device: "cpu" or "cuda"; None means the mesh's.
    """
    return _distributed(x, "unshard").unshard(out=out, device=device)


def gather(x: DistArray, root: int = 0) -> Array | None:
    """The whole array, as a fresh plain array on mesh rank `root`, and None elsewhere. Collective."""
    return _distributed(x, "gather").gather(root)


def draw_layout(x: DistArray) -> str:
    """A text picture of which ranks hold which part of `x`. Local."""
    return draw(_distributed(x, "draw_layout").layout)


def _distributed(x: object, function: str) -> DistArray:
    if not isinstance(x, DistArray):
        raise ValueError(
            f"{function} takes a DistArray, not {type(x).__name__}; make one with distribute or from_local"
        )
    return x
