"""Dense factorisations and a long FFT, as time over ScaLAPACK's and over serial NumPy's. Run under mpiexec.

mpishard starts and ends with an array split by rows. Its result is checked first; then the contenders take turns.
"""

import argparse
import tracemalloc
from functools import partial
from unittest.mock import patch

import numpy as np
import numpy.linalg as la
import scalapack
from mpi4py import MPI
from timing import comm, duration, in_turns, on_root, ratios, show_heading, show_row

import mpishard as ms
from mpishard._settings import settings


def general(n):
    return np.random.default_rng(0).standard_normal((n, n))


def definite(n):
    a = general(n)
    return a + a.T + (n + 10) * np.eye(n)


def record(n):
    return np.random.default_rng(0).random(n) + 0j


def solve(a):
    return la.solve(a, np.ones_like(a[:, 0]))


# The call, its input and size, and two things that are equal if its result `r` is right. `v` is a random vector.
CASES = {
    "cholesky": (la.cholesky, definite, 4000, lambda a, r, v: (r @ (v @ r), a @ v)),
    "solve": (solve, general, 4000, lambda a, r, v: (a @ r, 1)),
    "inv": (la.inv, general, 3000, lambda a, r, v: (a @ (r @ v), v)),
    "qr": (la.qr, general, 2500, lambda a, r, v: (r.Q @ (r.R @ v), a @ v)),
    "eigh": (la.eigh, definite, 2500, lambda a, r, v: (r[1] @ (r[0] * (v @ r[1])), a @ v)),
    "svd": (la.svd, general, 1500, lambda a, r, v: (r.U @ (r.S * (r.Vh @ v)), a @ v)),
    "fft": (np.fft.fft, record, 1 << 24, lambda a, r, v: (r[7], a @ np.exp(-14j * np.pi * np.arange(len(a)) / len(a)))),
}


def costs(run, a):
    """The busiest rank's peak memory above its input, with none recycled, and bytes sent: both in shards."""
    with ms.trace() as seen:
        run()
    with patch.object(settings(), "pool_bytes", 0):
        tracemalloc.start()
        run()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return [comm.allreduce(nbytes, MPI.MAX) * comm.size / a.nbytes for nbytes in (peak, seen.bytes_sent)]


def race(name, scale, peer, rounds, with_serial):
    call, make, size, sides = CASES[name]
    whole = make(size := max(8, round(size * scale)))
    a = ms.distribute(whole, root=None)
    runs = {"mpishard": partial(call, a)}
    assert np.allclose(*sides(a, call(a), np.random.default_rng(1).random(size)), atol=1e-7), f"{name} is wrong"
    if peer and hasattr(peer, name):
        runs["ScaLAPACK"] = peer.prepare(name, whole)
    if with_serial:
        runs["NumPy"] = on_root(partial(call, whole))
    times = in_turns(runs, rounds)
    ours, theirs = times["mpishard"], [times.get(who, "") for who in ("ScaLAPACK", "NumPy")]
    show_row(name, size, duration(ours), *ratios(ours, theirs), *(f"{n:.1f}" for n in costs(runs["mpishard"], a)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--scale", type=float, default=1, help="multiply each size by this")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-serial", action="store_true")
    parser.add_argument("--quick", action="store_true", help="small inputs, only to see that it runs")
    args = parser.parse_args()
    peer = scalapack.Scalapack() if scalapack.LIBRARY.exists() else None
    show_heading("case", "size", "mpishard", "over ScaLAPACK", "over NumPy", "peak, in shards", "sent, in shards")
    scale, rounds = (0.01, 1) if args.quick else (args.scale, args.rounds)
    with ms.options(gather_limit=0):
        for name in args.cases or CASES:
            race(name, scale, peer, rounds, not args.no_serial)


if __name__ == "__main__":
    main()
