"""What MPI would make of a device buffer. Emulated memory is host memory, so any MPI could read it."""

import cupy

from emulated_gpu.hardware import DeviceError, machine

_WITHOUT_WAITING = -1  # the `stream` with which mpi4py asks for a buffer


def install():
    export = cupy.ndarray.__dlpack__

    def checked_export(array, **options):
        if options.get("stream") == _WITHOUT_WAITING:
            if not machine.mpi_is_aware:
                raise DeviceError("a device pointer was given to an MPI that is not CUDA-aware")
            if machine.current_stream().pending:
                raise DeviceError("a buffer was given to MPI with work pending on the current stream")
        return export(array, **options)

    cupy.ndarray.__dlpack__ = checked_export
