"""The simulated driver: streams with pending work, and counters of what crosses to the host."""

import os
from collections import Counter
from types import SimpleNamespace

counters = Counter()  # uploaded and downloaded bytes, synchronisations, launches
machine = SimpleNamespace(gpus=2, current=0, mpi_is_aware=os.environ.get("MPISHARD_CUDA_AWARE") == "1", pinned=[])


class DeviceError(AssertionError):
    """A use of the device that real hardware would punish with garbage or a crash."""


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr = id(self)
        self.is_busy = False
        self.transfers = []

    def synchronize(self):
        counters["synchronisations"] += 1
        transfers, self.transfers, self.is_busy = self.transfers, [], False
        for finish in transfers:
            finish()

    def __enter__(self):
        _streams.append(self)
        return self

    def __exit__(self, *failure):
        _streams.pop()


_streams = [Stream()]


def get_current_stream():
    return _streams[-1]


def launch():
    counters["launches"] += 1
    get_current_stream().is_busy = True


class Device:
    def __init__(self, device=None):
        self.id = machine.current if device is None else device

    def use(self):
        machine.current = self.id


def alloc_pinned_memory(size):
    machine.pinned.append(size)
    return bytearray(b"\xff") * size


def _device_count():
    if not machine.gpus:
        raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return machine.gpus


runtime = SimpleNamespace(
    getDeviceCount=_device_count,
    getDevice=lambda: machine.current,
    getDeviceProperties=lambda index: {"name": b"simulated GPU"},
)
