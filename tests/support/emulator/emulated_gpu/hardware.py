"""Devices, their memory, and streams on which work waits."""

import ctypes
import math
import os
import threading
from collections import Counter, deque
from functools import partial

import numpy as np

GARBAGE = 0xFF


class DeviceError(AssertionError):
    """A use of the device that real hardware would punish with garbage or a crash."""


class Stream:
    def __init__(self, device, is_blocking):
        self.device, self.is_blocking = device, is_blocking
        self.pending = deque()
        self.issued = 0
        self.freed = []  # memory that the pending work may still use

    @property
    def done(self):
        return self.issued - len(self.pending)

    def add(self, work):
        self.pending.append(work)
        self.issued += 1

    def run_until(self, count):
        while self.done < count:
            self.pending.popleft()()
        if not self.pending:
            self.freed.clear()

    def finisher(self):
        """A function that completes the work queued so far."""
        return partial(self.run_until, self.issued)


class Machine:
    """CuPy frees memory while Python shuts down, so what serves that uses no globals."""

    def __init__(self, gpus):
        self.gpus = gpus
        self.mpi_is_aware = os.environ.get("MPISHARD_CUDA_AWARE") == "1"
        # launches, synchronisations, transforms; bytes uploaded, downloaded and pinned
        self.counters = Counter()
        self.thread = threading.local()
        self.default_streams = [Stream(device, True) for device in range(gpus)]
        self.streams = {}  # those that were created, by handle
        self.device_memory = {}  # by address: the buffer, and its device
        self.pinned_memory = {}

    @property
    def device(self):
        return vars(self.thread).get("device", 0)

    def stream(self, handle):
        return self.streams.get(handle) or self.default_streams[self.device]

    def current_stream(self):
        import cupy

        return self.stream(cupy.cuda.get_current_stream().ptr)

    def all_streams(self):
        return [*self.default_streams, *self.streams.values()]

    def enqueue(self, stream, work):
        """A device's default stream and its blocking streams wait for each other."""
        default = self.default_streams[stream.device]
        if stream.is_blocking:
            for other in self.streams.values() if stream is default else [default]:
                if other.pending and other.is_blocking and other.device == stream.device:
                    stream.add(other.finisher())
        stream.add(work)

    def launch(self, work, stream=None):
        self.counters["launches"] += 1
        self.enqueue(stream or self.current_stream(), work)

    def finish(self, stream):
        self.enqueue(stream, int)
        stream.run_until(stream.issued)

    def allocate(self, size):
        buffer = np.full(size, GARBAGE, np.uint8)
        self.device_memory[buffer.ctypes.data] = buffer, self.device
        # A memory pool hands out memory that work queued earlier on this stream may still write to.
        self.enqueue(self.current_stream(), partial(buffer.fill, GARBAGE))
        return buffer.ctypes.data

    def allocate_pinned(self, size):
        self.counters["pinned"] += size
        buffer = np.full(size, GARBAGE, np.uint8)
        self.pinned_memory[buffer.ctypes.data] = buffer, self.device
        return buffer.ctypes.data

    def free(self, address):
        held = self.device_memory.pop(address, None) or self.pinned_memory.pop(address, None)
        for stream in self.all_streams():
            if stream.pending:
                stream.freed.append(held)


def owner_of(address, memory):
    """The device that allocated `address` in `memory`, or None."""
    return next(
        (device for start, (buffer, device) in memory.copy().items() if 0 <= address - start < buffer.size), None
    )


def array_at(address, dtype, *shape):
    size = np.dtype(dtype).itemsize * math.prod(shape)
    return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address))


machine = Machine(gpus=2)
