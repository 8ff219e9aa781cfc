"""The real CuPy without a GPU: a C++ compiler builds the kernels that it generates, for the CPU.

There are two devices, whose memory is host memory that starts as 0xFF. Work waits on its stream until something
synchronises, and threads run last to first, so that a missing wait or a reliance on order gives wrong values.
NumPy and LAPACK stand in for the closed libraries and MPI for NCCL, CUB is off, and arithmetic is the CPU's: no fused
multiply-add, and no flush to zero. This replaces parts of CuPy's internals, so it holds for one version.

| variable            | meaning                                                                     |
| ------------------- | --------------------------------------------------------------------------- |
| EMULATED_GPU_CACHE  | the folder of compiled kernels                                              |
| EMULATED_GPU_NVRTC  | "all" has NVRTC check CuPy's kernels too, and not only mpishard's own       |
| CXX                 | the compiler, g++ 12 or later by default                                    |
| MPISHARD_CUDA_AWARE | 1, when the job starts, makes the MPI one that accepts device buffers       |
"""

import os

from emulated_gpu.hardware import DeviceError, machine

__all__ = ["DeviceError", "install", "machine"]


def install():
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB is linked to the real runtime
    from emulated_gpu import nccl, runtime

    runtime.install()  # before CuPy's Cython modules copy the functions' addresses
    nccl.install()
    import cupy

    from emulated_gpu import fourier, kernels, linear_algebra, mpi, sorting

    cupy.cuda.set_allocator(None)  # so that every array starts as garbage
    for part in (kernels, mpi, fourier, linear_algebra, sorting):
        part.install()
