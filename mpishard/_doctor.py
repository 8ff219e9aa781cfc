"""`mpishard doctor`: what this job runs on, and whether data moves correctly there."""

import platform
import socket
import sys
import time
from collections import defaultdict
from contextlib import suppress
from importlib import metadata
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_info

from mpishard._array.whole import distribute
from mpishard._comm import runtime
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import to_host
from mpishard._device.host import usable_cores
from mpishard._engine.agreement import agreed, from_each
from mpishard._fusion.machine_code import why_no_compiler
from mpishard._layout.drawing import describe_ranks, format_table

_PROBE_BYTES = 32 << 20
_PROBE_ROUNDS = 3


class _Rank(NamedTuple):
    host: str
    device: str
    cores: frozenset[int]
    blas_threads: int
    versions: str
    compiler: str


def examine(version: str) -> int:
    """Print a report on rank 0, and return the exit status."""
    try:
        mpi = runtime.start()
    except (RuntimeError, ValueError) as error:
        print(format_table([("versions", _versions(version)), ("fault", str(error))]), file=sys.stderr)
        return 1
    has_threads = mpi.Query_thread() == mpi.THREAD_MULTIPLE
    rows = [("versions", _versions(version)), ("MPI", runtime.library_name() + ", with thread support" * has_threads)]
    if not has_threads:
        rows.append(("warning", "without MPI_THREAD_MULTIPLE, waiting ranks poll, and only one thread may use meshes"))
    try:
        _examine_job(version, rows)
    except (RuntimeError, ValueError) as error:
        rows.append(("fault", str(error)))
    is_faulty = any(label == "fault" for label, _ in rows)
    if mpi.COMM_WORLD.rank == 0:
        print(format_table([*rows, ("result", "faulty" if is_faulty else "ok")]), flush=True)
    return int(is_faulty)


def _examine_job(version: str, rows: list[tuple[str, str]]) -> None:
    mesh = DeviceMesh()
    ranks = from_each(mesh, lambda: _describe_rank(mesh, version))
    if odd := _odd_rank([rank.versions for rank in ranks]):
        rows.append(("fault", f"rank {odd} has {ranks[odd].versions}; use one environment on all hosts"))
    rows += _describe_hosts(ranks)
    rows += mesh._describe_gpus()
    rows.append(("fusion", ranks[0].compiler))
    if odd := _odd_rank([rank.compiler for rank in ranks]):
        rows.append(("warning", f"fusion on rank {odd}: {ranks[odd].compiler}; use one environment on all hosts"))
    rows.append(_probe(mesh))


def _odd_rank(answers: list[str]) -> int | None:
    return next((rank for rank, answer in enumerate(answers) if answer != answers[0]), None)


def _versions(version: str) -> str:
    libraries = f"NumPy {np.__version__}, mpi4py {metadata.version('mpi4py')}"
    with suppress(metadata.PackageNotFoundError):  # its transforms have other bits than NumPy's
        libraries += f", ducc0 {metadata.version('ducc0')}"
    return f"mpishard {version}, Python {platform.python_version()}, {libraries}"


def _describe_compiler() -> str:
    if reason := why_no_compiler():
        return f"no compiler, so in strips of NumPy calls: {reason}"
    return f"compiled by llvmlite {metadata.version('llvmlite')}"


def _describe_rank(mesh: DeviceMesh, version: str) -> _Rank:
    threads = max((pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"), default=1)
    return _Rank(
        socket.gethostname(), mesh._device.name, usable_cores(), threads, _versions(version), _describe_compiler()
    )


def _describe_hosts(ranks: list[_Rank]) -> list[tuple[str, str]]:
    hosts = defaultdict(list)
    for index, rank in enumerate(ranks):
        hosts[rank.host].append(index)
    rows = [("ranks", f"{len(ranks)} on {len(hosts)} host{'s' * (len(hosts) > 1)}")]
    for host, members in hosts.items():
        cores = len(frozenset().union(*(ranks[member].cores for member in members)))
        threads = sum(ranks[member].blas_threads for member in members)
        devices = defaultdict(list)
        for member in members:
            devices[ranks[member].device].append(member)
        placed = "; ".join(f"{device}: ranks {describe_ranks(users)}" for device, users in devices.items())
        rows.append(("host", f"{host}: {placed}; BLAS threads {threads}, cores {cores}"))
        if len(members) > cores:
            rows.append(("warning", f"{host} has more ranks than cores, which makes every collective slow"))
        if threads > max(cores, len(members)):
            share = max(1, cores // len(members))
            rows.append(("warning", f"{host} has more BLAS threads than cores; set OMP_NUM_THREADS={share}"))
    return rows


def _probe(mesh: DeviceMesh) -> tuple[str, str]:
    count = _PROBE_BYTES // 8
    whole = np.arange(count, dtype=np.int64) if mesh.rank == 0 else None
    scatter = gather = float("inf")
    for _ in range(_PROBE_ROUNDS):
        agreed(mesh, int)  # as a barrier
        start = time.perf_counter()
        spread = distribute(whole, mesh)
        agreed(mesh, int)  # as a barrier
        middle = time.perf_counter()
        returned = spread.gather()
        scatter, gather = min(scatter, middle - start), min(gather, time.perf_counter() - middle)
    (mine,) = spread.local_slices
    is_right = np.array_equal(to_host(spread.local), np.arange(mine.start, mine.stop))
    is_right &= whole is None or np.array_equal(to_host(returned), whole)
    if wrong := [rank for rank, right in enumerate(from_each(mesh, lambda: is_right)) if not right]:
        return "fault", f"ranks {describe_ranks(wrong)} received wrong data; on GPUs, try MPISHARD_CUDA_AWARE=0"
    rates = [f"{_PROBE_BYTES / seconds / 1e9:.1f} GB/s" for seconds in (scatter, gather)]
    return "transfer", f"{_PROBE_BYTES >> 20} MiB arrived intact: scatter {rates[0]}, gather {rates[1]}"
