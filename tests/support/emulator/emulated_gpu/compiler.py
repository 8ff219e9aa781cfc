"""Builds C++ into a cache that all processes share."""

import ctypes
import fcntl
import hashlib
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
CXX = os.environ.get("CXX", "g++")
# Unoptimised, as compiling takes far longer than running. Integers wrap, as on a GPU.
_FLAGS = "-std=c++17 -O0 -w -pipe -fPIC -fwrapv -fsigned-char -Wno-narrowing -fno-exceptions -fno-threadsafe-statics"


def digest(*parts):
    return hashlib.sha1(repr(parts).encode()).hexdigest()


@cache
def folder():
    native = [path.read_bytes() for path in sorted(HERE.rglob("*")) if path.suffix in (".h", ".cpp")]
    root = Path(os.environ.get("EMULATED_GPU_CACHE") or Path(sys.prefix, "emulated-kernels"))
    path = root / digest(native, CXX, _FLAGS, sys.modules["cupy"].__version__)[:12]
    path.mkdir(parents=True, exist_ok=True)
    return path


def _built(name, source, *flags):
    """Compiles once, however many processes ask."""
    target = folder() / name
    if not target.exists():
        with target.with_suffix("" if target.suffix == ".gch" else ".cpp").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not target.exists():
                file.truncate(0)
                print(source, file=file, flush=True)
                command = [CXX, *_FLAGS.split(), *flags, file.name, "-o", f"{target}.draft"]
                done = subprocess.run(command, capture_output=True, text=True)
                if done.returncode:
                    raise RuntimeError(f"{CXX} refused {file.name}:\n{done.stderr[:2000]}")
                os.replace(f"{target}.draft", target)
    return str(target)


@cache
def scheduler():
    """Kernels find its symbols, and through it the maths library's, when they are loaded."""
    source = (HERE / "scheduler.cpp").read_text()
    # Fortified longjmp refuses to switch stacks.
    library = _built("scheduler.so", source, "-O1", "-U_FORTIFY_SOURCE", "-shared")
    for needed in ("libm.so.6", "libgcc_s.so.1"):
        ctypes.CDLL(needed, ctypes.RTLD_GLOBAL)
    return ctypes.PyDLL(library, ctypes.RTLD_GLOBAL)  # keeps the GIL, as its state is global


@cache
def _kernel_flags():
    includes = [f"-I{HERE / 'include'}", f"-I{Path(sys.modules['cupy'].__file__).parent / '_core/include'}"]
    header = _built("prelude.h.gch", '#include "cuda_on_cpu.h"', *includes, "-x", "c++-header")
    return [*includes, "-include", header.removesuffix(".gch"), "-shared", "-nostdlib", "-Wl,-Bsymbolic"]


def kernel_library(source, defines):
    scheduler()
    return ctypes.CDLL(_built(f"{digest(source, defines)}.so", source, *_kernel_flags(), *defines))
