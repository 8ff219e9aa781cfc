"""The public way to change settings."""

from contextlib import AbstractContextManager

from mpishard._comm.mesh import DeviceMesh, check_mesh
from mpishard._settings import check_values, overridden


def options(
    *,
    mesh: DeviceMesh | None = None,
    debug: bool | None = None,
    cuda_aware: bool | None = None,
    gather_limit: float | None = None,
    timeout: float | None = None,
    nccl: bool | None = None,
) -> AbstractContextManager[None]:
    """Change settings for this thread within a `with` block. Local, but give every rank the same values.

    Args:
        mesh: what `mesh=None` stands for.
        debug: also compare the values of plain operands, and have all ranks meet before each collective step.
        cuda_aware: whether MPI may be given device buffers, overriding what the library says of itself.
        gather_limit: the most bytes that a NumPy function without a distributed form may gather.
        timeout: seconds after which a waiting rank says where it waits; in debug mode, after which the job ends.
        nccl: move GPU arrays with NCCL in place of MPI.

    An argument left at None keeps its present value. Outside a `with` statement, the call changes nothing.
    """
    if mesh is not None:
        check_mesh(mesh)
    given = {"mesh": mesh, "debug": debug, "cuda_aware": cuda_aware, "gather_limit": gather_limit, "timeout": timeout}
    given = {name: value for name, value in (given | {"nccl": nccl}).items() if value is not None}
    check_values(given)
    return overridden(given)
