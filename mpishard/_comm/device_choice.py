"""The ranks of a mesh agree on where its shards live."""

from __future__ import annotations

import socket
from typing import TYPE_CHECKING, cast

from mpishard._comm.runtime import cuda_support
from mpishard._device.binding import device_kind, launcher_local_rank, own_gpu
from mpishard._device.host import HOST
from mpishard._device.interface import Device
from mpishard._settings import overridden, settings

if TYPE_CHECKING:
    from mpishard._comm.communicators import Communicators
    from mpishard._device.cuda import Cuda


def choose_device(comms: Communicators, name: str | None) -> Device:
    """This rank's device for a request that all ranks make; None takes GPUs if every rank has one."""
    if name is not None and device_kind(name) == "cpu":
        return HOST
    if comms.gpu is None:
        comms.gpu = _find_gpus(comms)
    gpu = comms.gpu
    if not isinstance(gpu, Device):
        if name is None:
            return HOST
        raise RuntimeError(
            f"device={name!r} needs a GPU on every rank, but {gpu}. Install mpishard's cuda12 or cuda13 extra and "
            "run on GPU nodes, or pass device='cpu'"
        )
    if name not in (None, "cuda"):
        comms.agreed(lambda: _check_own(gpu, name))
    return gpu


def _find_gpus(comms: Communicators) -> Device | str:
    hosts = comms.from_each(socket.gethostname)
    local_rank = launcher_local_rank()
    gpu = own_gpu(hosts[: comms.rank].count(hosts[comms.rank]) if local_rank is None else local_rank)
    answers = comms.from_each(lambda: (False, gpu) if isinstance(gpu, str) else (True, gpu.name))
    for rank, (found, text) in enumerate(answers):
        if not found:
            return f"on rank {rank} ({hosts[rank]}) {text}"
    comms.gpu_names = [name for _, name in answers]
    return gpu


def _check_own(gpu: Device, name: str | None) -> None:
    if name != gpu.name:
        raise ValueError(
            f"this rank's GPU is {gpu.name}, not {name}; pass device='cuda', and let the launcher or "
            "CUDA_VISIBLE_DEVICES say which GPUs a rank sees"
        )


def check_nccl(comms: Communicators) -> None:
    """Raise on every rank unless each has a GPU of its own, and CuPy's NCCL."""
    remedy = "Or leave NCCL off, by unsetting MPISHARD_NCCL or dropping nccl=True"
    with overridden({"nccl": False}):
        if comms.gpu is None:
            comms.gpu = _find_gpus(comms)
        if not isinstance(comms.gpu, Device):
            raise RuntimeError(f"NCCL needs a GPU on every rank, but {comms.gpu}. Run on GPU nodes. {remedy}")
        gpu = cast("Cuda", comms.gpu)
        found = comms.from_each(lambda: (gpu.nccl().available, socket.gethostname(), gpu.bus_id()))
    users: dict[tuple[str, str], int] = {}
    for rank, (has_nccl, host, bus_id) in enumerate(found):
        if not has_nccl:
            raise RuntimeError(
                f"CuPy cannot load NCCL on rank {rank} ({host}). Install nvidia-nccl-cu12 or nvidia-nccl-cu13, to "
                f"match CuPy, or load the cluster's NCCL module. {remedy}"
            )
        if (first := users.setdefault((host, bus_id), rank)) != rank:
            raise RuntimeError(
                f"NCCL needs a GPU for each rank, but ranks {first} and {rank} share {bus_id} on {host}. Start no "
                f"more ranks on a node than it has GPUs. {remedy}"
            )


def describe_gpus(comms: Communicators, device: Device) -> list[tuple[str, str]]:
    """Labelled lines on whether GPUs are used, and how their arrays travel."""
    rows = [] if device is HOST else [("CuPy", device.xp.__version__)]
    if isinstance(comms.gpu, str):
        rows.append(("GPUs", f"not used: {comms.gpu}"))
    aware, reason = cuda_support()
    if (asked := settings().cuda_aware) is not None:
        aware, reason = asked, f"MPISHARD_CUDA_AWARE says so; without it, {reason}"
    elif aware and not comms.whole.is_cuda_aware:
        aware, reason = False, f"not on every rank, though here {reason}"
    rows.append(("CUDA-aware", f"{'yes' if aware else 'no'}: {reason}"))
    if settings().nccl and device is not HOST:
        rows.append(("NCCL", "carries the arrays, as MPISHARD_NCCL says"))
    return rows
