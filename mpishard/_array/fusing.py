"""Whether a call waits. It depends only on what all ranks know."""

from mpishard._comm.mesh import DeviceMesh
from mpishard._fusion import limits
from mpishard._layout.caches import cached
from mpishard._layout.layout import Layout, largest_block

_largest_block = cached(maxsize=512)(largest_block)


def is_large(layout: Layout, mesh: DeviceMesh) -> bool:
    """Whether, under `fuse`, a result with this layout waits."""
    if (layout._plain_size < limits.SMALLEST_COMPILED and mesh._is_addressable) or layout._partial or not layout._shape:
        return False
    return limits.is_worth_waiting(_largest_block(layout), mesh._device, mesh._all_compile)
