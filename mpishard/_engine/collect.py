"""From shards to one plain array."""

from mpishard._comm.device_choice import choose_device
from mpishard._comm.mesh import DeviceMesh
from mpishard._comm.monitor.calls import Call
from mpishard._device.arrays import copy_into, device_of, is_array, packed
from mpishard._device.binding import device_kind
from mpishard._device.host import HOST
from mpishard._device.interface import Array
from mpishard._engine.relayout import relayout
from mpishard._layout.caches import cached
from mpishard._layout.layout import Layout, on_one_rank, replicated
from mpishard._layout.plans import Gathering, plan_gathering
from mpishard._settings import settings


def whole_everywhere(
    mesh: DeviceMesh, local: Array, layout: Layout, out: Array | None = None, device: str | None = None
) -> Array:
    """The whole array in `out`, or else fresh on `device`, by default the mesh's."""
    home = mesh._device if device is None else choose_device(mesh._comms, device)
    home.check_dtype(local.dtype)
    # A rank with a bad `out` still sends its part, so that nobody is left waiting for it.
    fault = None if out is None else _fault_of(out, local, layout, device)
    given = out
    if out is not None and fault is None:
        home = device_of(out)
    else:
        out = home.empty(layout._shape, local.dtype)
    # Sums are made, and MPI is known to reach memory, only on the mesh's own device.
    is_direct = home is mesh._device or (home is HOST and not layout._partial)
    # The bytes between the fields of the user's records may be other fields.
    has_gaps = out is given and local.dtype.names is not None
    landing = out if is_direct and not has_gaps else mesh._device.empty(layout._shape, local.dtype)
    relayout(mesh, local, layout, landing, replicated(layout._shape, mesh._shape))
    if fault is not None:
        raise fault
    if has_gaps:
        out[...] = landing
    elif not is_direct:
        copy_into(out, landing)
    return out


def gathered_on_host(mesh: DeviceMesh, local: Array, layout: Layout, call: Call) -> Array | None:
    """`whole_everywhere` where that is one Allgatherv, in the same step but half the time when small; else None."""
    comms = mesh._comms
    target, gathering = _gathering_whole(layout, comms.rank)
    if gathering is None or mesh._device is not HOST or settings().debug:
        return None
    if not 0 < layout._plain_size * local.itemsize <= comms.whole.transport(HOST).limit:
        return None
    whole = HOST.empty(layout._shape, local.dtype)
    with comms.step(local.dtype, layout, target, call=call):
        comms.along(gathering.mesh_axes).transport(HOST).all_gather(packed(local), whole, gathering.runs)  # type: ignore[arg-type]
    return whole


@cached(maxsize=256)
def _gathering_whole(layout: Layout, rank: int) -> tuple[Layout, Gathering | None]:
    target = replicated(layout._shape, layout._mesh_shape)
    gathering = plan_gathering(layout, target, rank)
    return target, gathering if gathering and gathering.mesh_axes and gathering.runs else None


def whole_on_root(mesh: DeviceMesh, local: Array, layout: Layout, root: int) -> Array | None:
    """The whole array, fresh, on `root`; None elsewhere."""
    is_root = mesh._checked_root(root) == mesh._rank
    whole = mesh._device.empty(layout._shape if is_root else (0,), local.dtype)
    with mesh._comms.step(local.dtype, layout, f"root={root}"):
        mesh._comms.whole.check()  # the messages' tags alone would let another array of this origin pass
    relayout(mesh, local, layout, whole, on_one_rank(layout._shape, mesh._shape, root))
    return whole if is_root else None


def _fault_of(out: Array, local: Array, layout: Layout, device: str | None) -> Exception | None:
    if not is_array(out):
        return TypeError(f"out must be a NumPy or CuPy array, not {type(out).__name__}")
    if (out.shape, out.dtype) != (layout._shape, local.dtype):
        return ValueError(
            f"out has shape {out.shape} and dtype {out.dtype}, but needs shape {layout._shape} and dtype {local.dtype}"
        )
    if not getattr(out.flags, "writeable", True):
        return ValueError("out is read-only; pass an array that can be written")
    if device is not None and device_kind(device) != device_of(out).kind:
        return ValueError(f"out lives on {device_of(out).name}, but device={device!r}; pass only one of the two")
    return None
