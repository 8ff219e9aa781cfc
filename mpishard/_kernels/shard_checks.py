"""A guard on the input of a stateful tensor-parallel layer."""

import copy
import inspect

from mpishard._array.checked import RULE_ATTRIBUTE, Module, ShardRule, guarded
from mpishard._comm import runtime
from mpishard._comm.mesh import DeviceMesh, check_mesh
from mpishard._layout.placements import as_integer
from mpishard._settings import settings


def shard_checked(
    module: Module, axis: int, global_size: int | None = None, *, mesh: DeviceMesh | None = None
) -> Module:
    """A deep copy of a callable object that checks its input's shape before each call. Local.

    A layer that keeps state, such as a membrane potential, would broadcast a wrongly sized input into it. The input
    is the first positional argument or `x=`, and a DistArray counts by its local shape. Only `layer(...)` is
    checked: calling another method, such as `layer.forward(...)`, bypasses the check. The copy's type is a
    subclass made for the purpose, which `__init_subclass__` hooks see.

    Args:
        module: an instance of a callable class. The copy is an instance of that class too.
        axis: the input's sharded axis. A negative one serves inputs with and without a leading time axis.
        global_size: that axis's whole length, of which the input must have this rank's share.
        mesh: the ranks that share it, such as `mesh["tp"]`.
    """
    if not callable(module) or isinstance(module, type) or inspect.isroutine(module):
        raise TypeError(f"shard_checked takes an instance of a class that defines __call__, not {module!r}")
    size = None if global_size is None else as_integer(global_size, "global_size")
    rule = ShardRule(as_integer(axis, "axis"), size, _rank_count(mesh))
    if size is not None and (size < 0 or size % rule.ranks):
        raise ValueError(f"global_size must be a non-negative multiple of the mesh's {rule.ranks} ranks, not {size}")
    present = getattr(type(module), RULE_ATTRIBUTE, None)
    if present is None:
        return guarded(copy.deepcopy(module), rule)
    if present != rule:
        raise ValueError(f"the module is already checked for {present}, not {rule}; wrap the original module")
    return module


def _rank_count(mesh: DeviceMesh | None) -> int:
    mesh = settings().mesh if mesh is None else mesh
    if mesh is None:
        # Making the default mesh would be collective.
        return int(runtime.start().COMM_WORLD.size)
    check_mesh(mesh)
    return mesh.size
