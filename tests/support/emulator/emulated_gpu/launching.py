"""Queueing a compiled kernel."""

import ctypes
from functools import partial
from typing import NamedTuple

from emulated_gpu import compiler
from emulated_gpu.hardware import machine


class _Kernel(NamedTuple):
    entry: object
    argument_sizes: list[int]
    has_barriers: bool


_kernels = [None]  # by handle, of which 0 means none


def register(library, has_barriers):
    """The handle of the kernel in `library`."""
    count = ctypes.c_size_t.in_dll(library, "emulated_argument_count").value
    sizes = ctypes.POINTER(ctypes.c_size_t).in_dll(library, "emulated_argument_sizes")[:count]
    _kernels.append(_Kernel(library.emulated_entry, sizes, has_barriers))
    return len(_kernels) - 1


def launch(handle, *rest):
    kernel, grid_and_block, (_, stream, arguments) = _kernels[handle], rest[:6], rest[6:9]
    # Copied now, as the caller's memory is gone by the time that the kernel runs.
    addresses = (ctypes.c_size_t * len(kernel.argument_sizes)).from_address(arguments)
    copies = list(map(ctypes.string_at, addresses, kernel.argument_sizes))
    pointers, shape = (ctypes.c_char_p * len(copies))(*copies), (ctypes.c_uint * 6)(*grid_and_block)
    run = partial(compiler.scheduler().emulated_launch, kernel.entry, pointers, shape, kernel.has_barriers)
    machine.launch(run, machine.stream(stream))
