"""The ranks of a mesh agree on where its shards live."""

from __future__ import annotations

import socket
from typing import TYPE_CHECKING

from mpishard._device.binding import device_kind, launcher_local_rank, own_gpu
from mpishard._device.host import HOST
from mpishard._device.interface import Device

if TYPE_CHECKING:
    from mpishard._comm.communicators import Communicators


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
