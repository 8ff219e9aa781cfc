"""A stand-in for NCCL's bindings, over MPI.

Sends are synchronous, so that calls outside a group deadlock as NCCL's would. A group runs as soon as it ends, after
the work that is queued on its own stream and on no other: a real GPU would get to it without the host's help.
"""

import itertools
import pickle

import numpy as np

from emulated_gpu.hardware import DeviceError, array_at, machine, owner_of
from emulated_gpu.patching import replace_module

_TYPES = dict(enumerate(["int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]))
_SUM = 0
_tags = itertools.count(20_000)
_groups = []  # for each that is open, its calls


def _mpi():
    from mpi4py import MPI

    return MPI


def _unique_id():
    return pickle.dumps((_mpi().COMM_WORLD.rank, next(_tags)))


def _end_group():
    calls = _groups.pop()
    for stream, _ in calls:
        machine.finish(machine.stream(stream))
    running = [call() for _, call in calls]
    _mpi().Request.Waitall([request for call in running for request in next(call)])
    for call in running:
        next(call, None)


def _on_device(address, count, kind):
    if owner_of(address, machine.device_memory) != machine.device:
        raise DeviceError("NCCL was given memory that is not this GPU's")
    return array_at(address, _TYPES[kind], count)


class NcclCommunicator:
    """Each call is a generator: it yields its requests, and goes on once they are complete."""

    def __init__(self, size, unique_id, rank):
        world, (first, self._tag) = _mpi().COMM_WORLD, pickle.loads(unique_id)
        if rank:
            world.send((rank, world.rank), first, self._tag)
            self._members = world.recv(source=first, tag=self._tag)
        else:
            self._members = {0: first} | dict(world.recv(tag=self._tag) for _ in range(size - 1))
            for other in range(1, size):
                world.send(self._members, self._members[other], self._tag)
        self._rank, self._others = rank, [other for other in range(size) if other != rank]
        machine.counters["NCCL communicators"] += 1

    def destroy(self):
        machine.counters["NCCL communicators"] -= 1
        self._members = None

    def _queue(self, stream, sends, receives, then=int):
        def call():
            world, members = _mpi().COMM_WORLD, self._members
            requests = [world.Irecv(array.view("u1"), members[peer], self._tag) for peer, array in receives]
            yield requests + [world.Issend(array.view("u1"), members[peer], self._tag) for peer, array in sends]
            then()

        machine.counters["NCCL calls"] += 1
        if is_lone := not _groups:
            _groups.append([])
        _groups[-1].append((stream, call))
        if is_lone:
            _end_group()

    def send(self, address, count, kind, peer, stream):
        self._queue(stream, [(peer, _on_device(address, count, kind))], [])

    def recv(self, address, count, kind, peer, stream):
        self._queue(stream, [], [(peer, _on_device(address, count, kind))])

    def broadcast(self, source, target, count, kind, root, stream):
        target = _on_device(target, count, kind)
        if self._rank != root:
            self._queue(stream, [], [(root, target)])
            return
        source = _on_device(source, count, kind)
        self._queue(stream, [(peer, source) for peer in self._others], [], lambda: np.copyto(target, source))

    def allGather(self, source, target, count, kind, stream):
        source = _on_device(source, count, kind)
        self._gather(source, _on_device(target, count * len(self._members), kind).reshape(-1, count), stream, int)

    def allReduce(self, source, target, count, kind, operation, stream):
        assert operation == _SUM
        source, target = _on_device(source, count, kind), _on_device(target, count, kind)
        rows = np.empty((len(self._members), count), source.dtype)
        self._gather(source, rows, stream, np.errstate(all="ignore")(lambda: rows.sum(0, rows.dtype, target)))

    def _gather(self, source, rows, stream, then):
        sends, receives = [(peer, source) for peer in self._others], [(peer, rows[peer]) for peer in self._others]
        self._queue(stream, sends, receives, lambda: (np.copyto(rows[self._rank], source), then()))


def install():
    constants = {f"NCCL_{name.upper()}": number for number, name in _TYPES.items()} | {"NCCL_SUM": _SUM}
    functions = {"get_unique_id": _unique_id, "groupStart": lambda: _groups.append([]), "groupEnd": _end_group}
    replace_module("cupy_backends.cuda.libs.nccl", constants | functions | {"NcclCommunicator": NcclCommunicator})
