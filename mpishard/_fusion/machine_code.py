"""Compiling for this CPU with llvmlite, which is imported on first use."""

import ctypes
import platform
import time
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np

from mpishard._device.interface import Array, DType
from mpishard._fusion import events
from mpishard._fusion.llvm_loops import ENTRY, elementwise_module, summing_module
from mpishard._fusion.llvm_text import writer_for
from mpishard._fusion.operations import conversion
from mpishard._fusion.programs import Instruction, Load, Program

Function: TypeAlias = Callable[[tuple[Array, ...]], int]  # which returns the floating-point flags

_OLDEST_LLVMLITE = (0, 45)
# The bits of fenv.h, by NumPy's names for the errors.
FLAGS = {
    "x86_64": {"invalid": 1, "divide": 4, "over": 8, "under": 16},
    "aarch64": {"invalid": 1, "divide": 2, "over": 4, "under": 8},
}.get(platform.machine(), {})


@cache
def why_no_compiler() -> str | None:
    if not FLAGS:
        return f"there is none for {platform.machine()}"
    try:
        from llvmlite import __version__ as version  # which does not load LLVM
    except ImportError:
        return "llvmlite is not installed; the extra `fuse` brings it"
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_LLVMLITE:
        return f"llvmlite {version} is too old; the extra `fuse` brings a newer one"
    return None


@lru_cache(maxsize=512)
def compiled(program: Program, ndim: int) -> Function:
    """A function of the operands and then the outputs, which have `ndim` axes and one shape, or none."""
    return _built(elementwise_module(program, ndim, sum(FLAGS.values())), program)


@lru_cache(maxsize=128)
def compiled_sum(program: Program) -> Function | None:
    """The same for contiguous vectors, whose last output is one element: the sum of that result. None if it cannot."""
    dtype = program.dtypes[program.stores[-1]]
    has_vector = any(load.varies != "never" for load in program.loads)
    if dtype.char in "fd" and has_vector and all(writer_for(each) for each, _ in program.instructions):
        return _summing(program) if _sums_as_numpy(dtype) else None
    return None


def _summing(program: Program) -> Function:
    return _built(summing_module(program, sum(FLAGS.values())), program)


@cache
def _sums_as_numpy(dtype: DType) -> bool:
    """NumPy does not promise its order."""
    copy = Instruction(conversion(dtype, dtype, frozenset()), (0,))
    add_up, total = _summing(Program((Load(dtype, "by element"),), (copy,), (1,))), np.empty(1, dtype)
    terms = np.tan(np.arange(20_000, dtype=dtype))
    for length in range(5, len(terms), 997):
        add_up((terms[:length], total))
        if total[0] != terms[:length].sum():
            return False
    return True


def _built(source: str, program: Program) -> Function:
    start, llvm = time.perf_counter(), _llvm()
    module = llvm.parse_assembly(source)
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=2, jit=True
    )
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    function: Any = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.py_object)(engine.get_function_address(ENTRY))
    function.engine = engine  # which owns the code
    events.tell("compiled a loop of {}", len(program.instructions), start)
    return function  # type: ignore[no-any-return]


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding
