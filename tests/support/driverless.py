"""Makes the real CuPy run on a machine without a GPU or a driver. Call `install` before CuPy is imported.

CuPy's own argument checks, dtypes, shapes, views and copies stay real. Device memory is zeroed host memory, and
kernels, cuBLAS, cuSOLVER, cuFFT and Thrust do nothing, so computed values mean nothing. This replaces parts of
CuPy's internals, for one pinned version.
"""

import ctypes
import os
import sys

import numpy as np

_libc = ctypes.CDLL(None)
_libc.calloc.restype, _libc.calloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t] * 2
_libc.free.restype, _libc.free.argtypes = None, [ctypes.c_void_p]
_HANDLE = 8
_DEVICE_ATTRIBUTES = {1: 1024, 10: 32, 16: 108, 75: 8, 76: 0}  # threads, warp, multiprocessors, compute capability 8.0
_NOTHING = """setDevice deviceSynchronize streamSynchronize streamDestroy streamWaitEvent eventRecord eventDestroy
    eventSynchronize _ensure_context"""
_ZERO = "getDevice streamIsCapturing eventQuery streamQuery pointerGetMemoryType"
_HANDLES = "eventCreate eventCreateWithFlags streamCreate streamCreateWithFlags"

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_point = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(("PyCapsule_SetPointer", ctypes.pythonapi))
_keep_forever = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))


def _c_type(declaration):
    word = declaration.split()[0]
    if word == "PyObject":
        return ctypes.py_object
    return ctypes.c_int if word in ("int", "unsigned") and "*" not in declaration else ctypes.c_ssize_t


def _replace(module, name, function):
    """For Python callers, and for the Cython modules that have yet to import it by its C address.

    `function` may be called while the interpreter shuts down, when globals are gone.
    """
    setattr(module, name, function)
    if capsule := getattr(module, "__pyx_capi__", {}).get(name):
        result, _, parameters = _name_of(capsule).decode().removesuffix(")").partition("(")
        types = [_c_type(parameter) for parameter in parameters.split(",") if parameter != "void"]
        callback = ctypes.CFUNCTYPE(_c_type(result), *types)(function)
        _keep_forever(callback)
        _point(capsule, ctypes.cast(callback, ctypes.c_void_p))


def _answer(module, names, value):
    for name in names.split():
        _replace(module, name, lambda *args, **kwargs: value)


def _copy(target, source, size, *_):
    ctypes.memmove(target, source, size)


def _set(target, value, size, *_):
    ctypes.memset(target, value, size)


def install():
    assert "cupy" not in sys.modules
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB is linked to the runtime itself
    from cupy_backends.cuda.api import driver, runtime

    _answer(runtime, _NOTHING, None)
    _answer(runtime, _ZERO, 0)
    _answer(runtime, _HANDLES, _HANDLE)
    _answer(runtime, "getDeviceCount", 1)
    _answer(runtime, "getDeviceProperties", {"warpSize": 32})
    _answer(driver, "moduleLoadData moduleGetFunction", _HANDLE)
    _answer(driver, "launchKernel moduleUnload", None)
    _answer(driver, "funcGetAttribute", 1024)
    for names, function in (
        ("malloc hostAlloc", lambda size, *_: _libc.calloc(size, 1)),
        ("free freeHost", lambda address, *_, free=_libc.free: free(address)),
        ("memcpy memcpyAsync", _copy),
        ("memset memsetAsync", _set),
        ("deviceGetAttribute", lambda attribute, *_: _DEVICE_ATTRIBUTES.get(attribute, 0)),
    ):
        for name in names.split():
            _replace(runtime, name, function)

    def pointer_attributes(address, *_):
        attributes = runtime.PointerAttributes(0, address, 0, 0)
        _keep_forever(attributes)
        return id(attributes)

    _replace(runtime, "pointerGetAttributes", pointer_attributes)
    _silence_linear_algebra()
    import cupy

    _silence_sorts_and_transforms(cupy)
    cupy.cuda.set_allocator(None)  # recycled memory would hold garbage that differs between ranks
    if not os.environ.get("DRIVERLESS_COMPILE"):
        # About a second for each of thousands of kernels, none of them ours.
        cupy.cuda.compiler._compile_module_with_cache = lambda *args, **kwargs: _empty_module(
            cupy, kwargs.get("name_expressions")
        )


def _empty_module(cupy, kernel_names):
    module = cupy.cuda.function.Module()
    module.load(b"nothing")
    module._set_mapping({name: name for name in kernel_names or ()})
    return module


def _silence_sorts_and_transforms(cupy):
    from cupy.cuda import cufft, thrust

    class Plan:
        def __init__(self, points, kind, *args, **kwargs):
            self.points, self.kind = points, kind

        @classmethod
        def _create(cls, *args, **kwargs):
            return cls(*args, **kwargs)

        def get_output_array(self, a):
            if self.kind in (cufft.CUFFT_R2C, cufft.CUFFT_D2Z):
                return cupy.empty((*a.shape[:-1], a.shape[-1] // 2 + 1), np.promote_types(a.dtype, np.complex64))
            is_real = self.kind in (cufft.CUFFT_C2R, cufft.CUFFT_Z2D)
            return cupy.empty((*a.shape[:-1], self.points), a.real.dtype if is_real else a.dtype)

        def fft(self, *args):
            pass

    cufft.Plan1d = Plan
    cupy.fft.config.get_plan_cache().set_size(0)
    _answer(thrust, "sort argsort lexsort", None)


def _silence_linear_algebra():
    from cupy_backends.cuda.libs import cublas, cusolver

    for module in (cublas, cusolver):
        for name, value in list(vars(module).items()):
            if callable(value) and not isinstance(value, type) and name[0].islower() and name != "check_status":
                gives_number = name.lower().startswith(("create", "get")) or name.endswith("bufferSize")
                _answer(module, name, _HANDLE if gives_number else None)
