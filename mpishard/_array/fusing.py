"""Whether a call waits. It depends only on what all ranks know."""

from mpishard._comm.mesh import DeviceMesh
from mpishard._fusion.limits import is_worth_waiting
from mpishard._layout.caches import cached
from mpishard._layout.layout import Layout, largest_block

_largest_block = cached(maxsize=512)(largest_block)


def is_large(layout: Layout, mesh: DeviceMesh) -> bool:
    """Whether, under `fuse`, a result with this layout waits."""
    return bool(layout._shape) and not layout._partial and is_worth_waiting(_largest_block(layout), mesh._device)
