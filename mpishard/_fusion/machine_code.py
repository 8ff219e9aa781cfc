"""Compiling for this CPU with llvmlite, which is imported on first use."""

import ctypes
import platform
import time
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import metadata, util
from typing import Any

from mpishard._device.interface import Array
from mpishard._fusion import events
from mpishard._fusion.llvm_loops import ENTRY, module_for
from mpishard._fusion.programs import Program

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
    if util.find_spec("llvmlite") is None:
        return "llvmlite is not installed; the extra `fuse` brings it"
    if tuple(map(int, (version := metadata.version("llvmlite")).split(".")[:2])) < _OLDEST_LLVMLITE:
        return f"llvmlite {version} is too old; the extra `fuse` brings a newer one"
    return None


@lru_cache(maxsize=512)
def compiled(program: Program, ndim: int) -> Callable[[tuple[Array, ...]], int]:
    """A function of the operands and then the outputs, which have `ndim` axes and one shape, or none."""
    start, llvm = time.perf_counter(), _llvm()
    module = llvm.parse_assembly(module_for(program, ndim, sum(FLAGS.values())))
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
