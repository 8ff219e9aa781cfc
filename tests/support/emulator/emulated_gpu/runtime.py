"""The calls that CuPy makes to CUDA's runtime and driver."""

import ctypes
import itertools
from functools import partial

from cupy_backends.cuda.api import driver, runtime

from emulated_gpu import launching
from emulated_gpu.hardware import Stream, machine, owner_of
from emulated_gpu.patching import keep_for_ever, replace_function

_NOT_READY = 600
_COMPUTE_CAPABILITY_MAJOR = 75
_UNREGISTERED, _PINNED, _ON_DEVICE = range(3)
_ATTRIBUTES = {
    runtime.cudaDevAttrMaxThreadsPerBlock: 1024,
    runtime.cudaDevAttrMaxSharedMemoryPerBlock: 48 << 10,
    runtime.cudaDevAttrWarpSize: 32,
    runtime.cudaDevAttrMultiProcessorCount: 1,
    _COMPUTE_CAPABILITY_MAJOR: 8,
}
_handles = itertools.count(16)
_events = {}  # by handle: a stream, and how much had been queued on it


def _create_stream(flags=0, *_):
    machine.streams[handle := next(_handles)] = Stream(machine.device, not flags & runtime.streamNonBlocking)
    return handle


def _synchronize_stream(handle, *_):
    machine.counters["synchronisations"] += 1
    machine.finish(machine.stream(handle))


def _synchronize_device(*_):
    machine.counters["synchronisations"] += 1
    for stream in machine.all_streams():
        if stream.device == machine.device:
            machine.finish(stream)


def _record_event(event, handle, *_):
    _events[event] = machine.stream(handle), machine.stream(handle).issued


def _complete_event(event):
    return partial(Stream.run_until, *_events[event]) if event in _events else int


def _synchronize_event(event, *_):
    machine.counters["synchronisations"] += 1
    _complete_event(event)()


def _query_event(event, *_):
    return _NOT_READY if event in _events and _events[event][0].done < _events[event][1] else 0


def _memory_type(address, *_):
    if owner_of(address, machine.pinned_memory) is not None:
        return _PINNED
    return _UNREGISTERED if owner_of(address, machine.device_memory) is None else _ON_DEVICE


def _pointer_attributes(address, *is_from_cython):
    found = runtime.PointerAttributes(owner_of(address, machine.device_memory) or 0, address, 0, _memory_type(address))
    keep_for_ever(found)
    return id(found) if is_from_cython else found


def _copy_async(target, source, size, kind, handle, *_):
    stream, work = machine.stream(handle), partial(ctypes.memmove, target, source, size)
    if kind == runtime.memcpyHostToDevice:
        machine.counters["uploaded"] += size
        if owner_of(source, machine.pinned_memory) is None:
            work = partial(ctypes.memmove, target, ctypes.string_at(source, size), size)  # the driver takes a copy
        machine.enqueue(stream, work)
    elif kind == runtime.memcpyDeviceToHost:
        machine.counters["downloaded"] += size
        machine.enqueue(stream, work)
        if owner_of(target, machine.pinned_memory) is None:
            machine.finish(stream)  # only page-locked memory is filled behind the caller's back
    else:
        machine.launch(work, stream)


def _copy(target, source, size, kind, *_):
    _copy_async(target, source, size, kind, 0)
    _synchronize_stream(0)


def _copy_between_devices(target, _, source, __, size, handle, *___):
    _copy_async(target, source, size, runtime.memcpyDeviceToDevice, handle)


def _set_async(target, value, size, handle, *_):
    machine.launch(partial(ctypes.memset, target, value, size), machine.stream(handle))


# Defaults bind what CuPy's destructors need while Python shuts down.
_RUNTIME = {
    "getDeviceCount": lambda *_: machine.gpus,
    "getDevice": lambda *_, machine=machine: machine.device,
    "setDevice": lambda device, *_, thread=vars, machine=machine: thread(machine.thread).update(device=device),
    "getDeviceProperties": lambda *_: {"name": b"emulated GPU", "warpSize": 32},
    "deviceGetPCIBusId": lambda device, *_: f"0000:0{device}:00.0",
    "deviceGetAttribute": lambda attribute, *_: _ATTRIBUTES.get(attribute, 0),
    "deviceSynchronize": _synchronize_device,
    "deviceCanAccessPeer streamIsCapturing": lambda *_: 0,
    "_ensure_context _deviceEnsurePeerAccess streamDestroy": lambda *_: None,
    "streamCreate": lambda *_: _create_stream(),
    "streamCreateWithFlags streamCreateWithPriority": _create_stream,
    "streamSynchronize": _synchronize_stream,
    "streamQuery": lambda handle, *_: _NOT_READY if machine.stream(handle).pending else 0,
    "streamWaitEvent": lambda handle, event, *_: machine.enqueue(machine.stream(handle), _complete_event(event)),
    "eventCreate eventCreateWithFlags": lambda *_: next(_handles),
    "eventRecord": _record_event,
    "eventQuery": _query_event,
    "eventSynchronize": _synchronize_event,
    "eventDestroy": lambda event, *_, events=_events: events.pop(event, None) and None,
    "malloc": lambda size, *_: machine.allocate(size),
    "hostAlloc": lambda size, *_: machine.allocate_pinned(size),
    "free freeHost": lambda address, *_, free=machine.free: free(address),
    "pointerGetAttributes": _pointer_attributes,
    "pointerGetMemoryType": _memory_type,
    "memcpy": _copy,
    "memcpyAsync": _copy_async,
    "memcpyPeerAsync": _copy_between_devices,
    "memset": lambda target, value, size, *_: _set_async(target, value, size, 0),
    "memsetAsync": _set_async,
}
_DRIVER = {
    "moduleLoadData moduleGetFunction occupancyMaxActiveBlocksPerMultiprocessor": lambda *_: 1,
    "moduleUnload": lambda *_: None,
    "funcGetAttribute": lambda *_: 1024,
    "launchKernel launchCooperativeKernel": launching.launch,
}


def install():
    for module, functions in ((runtime, _RUNTIME), (driver, _DRIVER)):
        for names, function in functions.items():
            for name in names.split():
                replace_function(module, name, function)
