"""mpishard inside an existing mpi4py program: the solver ranks use it, and the monitor on rank 0 never imports it.

mpiexec -n 4 python inside_mpi4py.py
"""

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
if world.size < 2:
    raise SystemExit("needs a monitor and at least one solver: run it with mpiexec -n 2 or more")
group = world.Split(color=world.rank > 0)


def legacy_advect(padded):
    """One upwind step, in place, on an array with a ghost cell at each end."""
    padded[1:-1] -= 0.5 * (padded[1:-1] - padded[:-2])


if world.rank == 0:
    for _ in range(3):
        print("step {}: mass {:.6f}, peak at cell {}".format(*world.recv(source=1)))
else:
    import mpishard as ms

    mine = np.zeros(40 + group.rank)  # the program's own, uneven decomposition
    mine[10] = group.rank == 0
    halo = ms.Halo(ms.from_local(mine, ms.DeviceMesh(comm=group, device="cpu")), width=1, mode="wrap")
    for step in range(1, 121):
        halo.exchange()
        legacy_advect(halo.padded)
        if step % 40 == 0:
            report = step, halo.array.sum(), halo.array.argmax()
            if group.rank == 0:
                world.send(report, dest=0)
