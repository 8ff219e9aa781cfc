"""With this folder on Python's path, `import cupy` gives the real CuPy on an emulated GPU."""

import sys
from pathlib import Path

import emulated_gpu

sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
del sys.modules[__name__]  # the import then returns whichever module has taken this name
emulated_gpu.install()
