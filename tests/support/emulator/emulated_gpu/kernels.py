"""CuPy's modules of CUDA C++, compiled for the CPU, and shown to NVRTC."""

import os
import re
from functools import partial

import cupy

from emulated_gpu import compiler, launching

_DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+([\w :<>]+?)\s+(\w+)\[\]")
_DIMENSIONS = re.compile(r"(?<=CIndexer<)[\d, ]+|, \d+, \d, \d(?=>)")


class _Module(cupy.cuda.function.Module):
    def __init__(self, compile_with_nvrtc, source, options=(), **how):
        self._source, self._defines = source, [option for option in options if option.startswith("-D")]
        self._set_mapping({name: name for name in how.get("name_expressions") or ()})
        if "mpishard_" in source or os.environ.get("EMULATED_GPU_NVRTC") == "all":
            # NVRTC is slow, so of the kernels that differ only in their arrays' dimensions it sees one.
            accepted = compiler.folder() / f"{compiler.digest(_DIMENSIONS.sub('', source), options)}.accepted"
            if not accepted.exists():
                compile_with_nvrtc(source, options, **how)
                accepted.touch()

    def get_function(self, name):
        source = _DYNAMIC_SHARED.sub(r"\1* \2 = (\1*)emulated_shared", self._source)
        library = compiler.kernel_library(f"{source}\nEMULATED_ENTRY({name})", self._defines)
        function = super().get_function(name)
        function.ptr = launching.register(library, has_barriers=bool(re.search(r"__sync|sync\(", source)))
        return function


def install():
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"  # NVRTC's output is never run
    cupy.cuda.compiler._compile_module_with_cache = partial(_Module, cupy.cuda.compiler._compile_module_with_cache)
