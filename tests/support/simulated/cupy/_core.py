"""Device arrays: host memory that only this module's kernels, and MPI through DLPack, can reach."""

import ctypes
import json
import warnings
import weakref
from pathlib import Path

import numpy as np

from cupy import calls, cuda
from cupy.cuda import DeviceError, counters, machine
from cupy.quirks import QUIRKS

API = json.loads((Path(__file__).parent / "api.json").read_text())
# The size of these results depends on values, so CuPy must wait for the device to know it.
SYNCHRONISING = {"nonzero", "flatnonzero", "argwhere", "unique", "bincount", "compress", "extract", "histogram"}
NO_KERNEL = {
    *("reshape", "ravel", "view", "transpose", "swapaxes", "moveaxis", "squeeze", "expand_dims", "flip", "diagonal"),
    *("broadcast_to", "broadcast_arrays", "real", "imag", "shape", "ndim", "size", "may_share_memory", "result_type"),
}
UFUNC_METHODS = {
    "reduce": {"add", "multiply", "maximum", "minimum"},
    "accumulate": {"add", "multiply"},
    "reduceat": {"add"},
    "at": {"add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"},
}
_bases = weakref.WeakValueDictionary()  # by the id of the memory that they keep alive
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def on_device(value):
    """A kernel's result as CuPy gives it: never a host array, and 0-d in place of a scalar."""
    if isinstance(value, (np.ndarray, np.generic)):
        return ndarray(np.asarray(value))
    if isinstance(value, (tuple, list)):
        return (tuple if isinstance(value, tuple) else list)(map(on_device, value))
    return value


def in_kernel(value, host_allowed=False):
    if isinstance(value, ndarray):
        return value._memory
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError(f"Unsupported type {type(value)}")
    if isinstance(value, (tuple, list)):
        return type(value)(in_kernel(item, host_allowed) for item in value)
    return value


def run(function, args, kwargs, launches=True):
    if launches:
        cuda.launch()
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        values, options = in_kernel(args), {name: in_kernel(value) for name, value in kwargs.items()}
        is_plain_call = not isinstance(function, np.ufunc) or (len(args) == function.nin and not kwargs)
        result = (QUIRKS.get(function.__name__, function) if is_plain_call else function)(*values, **options)
    out = kwargs.get("out")
    result = on_device(result) if out is None else out[0] if isinstance(out, tuple) and len(out) == 1 else out
    calls.note(function, args, kwargs, result)
    return result


def checked(name, function, parameters, is_method=False):
    """NumPy's `function`, taking only the arguments that CuPy's function of that name takes."""
    names = (parameters or "*args **kwargs").split()
    stop = next((index for index, word in enumerate(names) if word.startswith("*")), len(names))
    positional = names[:stop]

    def call(*args, **kwargs):
        if len(args) - is_method > len(positional) and not any(word[:1] == "*" != word[1:2] != "" for word in names):
            raise TypeError(f"{name}() takes at most {len(positional)} positional arguments")
        if unknown := [key for key in kwargs if key not in names and not names[-1:][0].startswith("**")]:
            raise TypeError(f"{name}() got an unexpected keyword argument {unknown[0]!r}")
        result = run(function, args, kwargs, launches=name not in NO_KERNEL)
        if name in SYNCHRONISING:
            cuda.get_current_stream().synchronize()
        return ndarray(np.asarray(result)) if name == "count_nonzero" and isinstance(result, int) else result

    call.__name__ = name
    return call


class ufunc:
    def __init__(self, name, host, input_codes):
        self.__name__ = self.name = name
        self.nin, self.nout = host.nin, host.nout
        self._host, self._takes_complex = host, "D" in input_codes

    def __call__(self, *args, **kwargs):
        if unknown := kwargs.keys() - {"out", "dtype", "casting"}:
            raise TypeError(f"Wrong arguments {unknown}")
        if any(isinstance(arg, (list, tuple)) for arg in args):
            raise TypeError("Unsupported type <class 'list'>")
        if not self._takes_complex and any(np.iscomplexobj(in_kernel(arg)) for arg in args):
            raise TypeError(f"Wrong type of arguments for cupy_{self.name}")
        return run(self._host, args, kwargs)

    def __getattr__(self, method):
        if method != "outer" and method not in UFUNC_METHODS:
            raise AttributeError(method)
        if method != "outer" and self.name not in UFUNC_METHODS[method]:
            raise NotImplementedError(f"`cupy.{self.name}.{method}` is not supported yet")
        return checked(method, getattr(self._host, method), "a b c axis dtype out keepdims")


def find_ufunc(host):
    name = host.__name__
    codes = API["ufuncs"].get(name) if getattr(np, name, None) is host else API["special"].get(name)
    return None if codes is None else ufunc(name, host, codes)


class Flags:
    def __init__(self, flags):
        self.c_contiguous, self.f_contiguous, self.owndata = flags.c_contiguous, flags.f_contiguous, flags.owndata


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __slots__ = ("__weakref__", "_memory", "base", "device")
    __array_priority__ = 100

    def __init__(self, memory, dtype=None, memptr=None):
        if memptr is not None:  # the real signature, in which the first argument is a shape
            assert memptr.flags.c_contiguous
            memory = memptr.ravel().view(dtype).reshape(memory)
        if not memory.dtype.isnative or not (
            memory.dtype.char in "?bBhHiIlLqQefdFD" or memory.dtype.name == "bfloat16"
        ):
            raise ValueError(f"Unsupported dtype {memory.dtype}")
        self._memory, self.device = memory, cuda.Device()
        root = id(memory if memory.base is None else memory.base)
        self.base = _bases.get(root)
        if self.base is None:
            _bases[root] = self

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides"):
            return getattr(self._memory, name)
        if name in ("T", "mT", "real", "imag"):
            return ndarray(getattr(self._memory, name))
        if name in ("item", "tolist", "tobytes"):
            return getattr(self.get(), name)
        if name not in API["methods"]:
            raise AttributeError(f"'ndarray' object has no attribute {name!r}")
        method = checked(name, getattr(np.ndarray, name), API["methods"][name], is_method=True)
        return lambda *args, **kwargs: method(self, *args, **kwargs)

    @property
    def data(self):
        return self._memory

    @property
    def flags(self):
        return Flags(self._memory.flags)

    def copy(self, order="C"):
        return run(np.ndarray.copy, (self, order), {})

    def argsort(self, axis=-1):
        cuda.launch()
        order = ndarray(self._memory.argsort(axis, "stable"))  # CuPy's only kind
        calls.note(np.ndarray.argsort, (self, axis), {}, order)
        return order

    def get(self, stream=None, order="C", out=None, blocking=True):
        counters["downloaded"] += self.nbytes
        values = self._memory.copy()
        stream = stream or cuda.get_current_stream()
        if out is not None:
            stream.transfers.append(lambda: np.copyto(out, values, casting="no"))
        if blocking:
            stream.synchronize()
        return values if out is None else out

    def set(self, arr, stream=None):
        counters["uploaded"] += arr.nbytes
        np.copyto(self._memory, arr, casting="no")
        sent = arr.tobytes()

        def finish():
            if arr.tobytes() != sent:
                raise DeviceError("host memory was overwritten during its asynchronous upload")

        cuda.launch()
        (stream or cuda.get_current_stream()).transfers.append(finish)

    def _key(self, key):
        """CuPy wraps index arrays that are out of range, silently."""
        parts = [in_kernel(part, host_allowed=True) for part in (key if isinstance(key, tuple) else (key,))]
        parts = [np.asarray(part) if isinstance(part, list) else part for part in parts]
        widths = [
            p.ndim if getattr(p, "dtype", None) == np.bool_ else int(p is not None and p is not ...) for p in parts
        ]
        axis = 0
        for index, (part, width) in enumerate(zip(parts, widths, strict=True)):
            if isinstance(part, np.ndarray) and part.dtype == bool:
                cuda.get_current_stream().synchronize()
            elif isinstance(part, np.ndarray) and self.shape[axis]:
                parts[index] = part.astype(np.intp) % self.shape[axis]
            axis += self.ndim - sum(widths) if part is ... else width
        return (*parts, ...) if all(part is not ... for part in parts) else tuple(parts)

    def __getitem__(self, key):
        wrapped = self._key(key)
        result = ndarray(self._memory[wrapped])
        if any(isinstance(part, np.ndarray) for part in wrapped):
            cuda.launch()
        calls.note(np.ndarray.__getitem__, (self, key), {}, result)
        return result

    def __setitem__(self, key, value):
        wrapped = self._key(key)
        cuda.launch()
        # CuPy clears memory for any scalar that equals zero, which loses the sign of -0.0.
        self._memory[wrapped] = 0 if isinstance(value, (float, np.floating)) and value == 0 else in_kernel(value)
        calls.note(np.ndarray.__setitem__, (self, key, value), {}, None)

    def __len__(self):
        return len(self._memory)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __complex__(self):
        return complex(self.get())

    def __repr__(self):
        return f"simulated {self._memory!r}"

    def __reduce__(self):
        return upload, (self.get(),)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, host, method, *inputs, **kwargs):
        if any(hasattr(x, "__array_ufunc__") and not isinstance(x, (ndarray, np.ndarray)) for x in inputs):
            return NotImplemented
        if host is np.matmul:
            return run(host, inputs, kwargs)
        found = None if method == "at" and isinstance(inputs[1], tuple) else find_ufunc(host)
        return NotImplemented if found is None else getattr(found, method)(*inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        import cupy

        module = cupy
        for name in function.__module__.split(".")[1:]:
            module = getattr(module, name, None)
        found = getattr(module, function.__name__, None)
        if found is None or not all(issubclass(kind, (ndarray, np.ndarray)) for kind in types):
            return NotImplemented
        return found(*args, **kwargs)

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if not machine.mpi_is_aware:
            raise DeviceError("a device pointer was given to an MPI that is not CUDA-aware")
        if cuda.get_current_stream().is_busy:
            raise DeviceError("a buffer was given to MPI with work pending on the current stream")
        capsule = self._memory.__dlpack__(max_version=(1, 0))
        # DLManagedTensorVersioned has its device type at byte 40.
        ctypes.c_int32.from_address(_capsule_pointer(capsule, b"dltensor_versioned") + 40).value = 2
        return capsule


def upload(values, dtype=None, order="K"):
    memory = np.array(values, dtype, order=order)
    counters["uploaded"] += memory.nbytes
    cuda.launch()
    return ndarray(memory)
