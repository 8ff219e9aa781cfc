"""Reads what the installed CuPy offers. Run it to rewrite the record that the simulated device obeys."""

import inspect
import json
import re
from pathlib import Path

RECORD = Path(__file__).parent / "simulated/cupy/api.json"
BFLOAT16 = "E"  # its loops exist only where ml_dtypes is installed


def parameters(function):
    """The parameters' names, with `*` before the keyword-only ones; None where they cannot be read."""
    try:
        listed = str(inspect.signature(function).replace(return_annotation=inspect.Signature.empty))
    except (TypeError, ValueError):
        found = re.match(r"[\w.]+(\(.*\))", function.__doc__ or "")
        if not found:
            return None
        listed = found[1]
    flat = re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", listed[1:-1])
    names = [re.split("[=:]", part)[0].split()[-1] for part in flat.split(",") if part.strip()]
    return " ".join(name for name in names if name not in ("self", "/"))


def read():
    import cupy
    import cupyx.scipy.special
    import numpy as np

    def functions(ours, theirs):
        return {
            name: parameters(value)
            for name in dir(ours)
            if not name.startswith("_") and hasattr(theirs, name) and callable(value := getattr(ours, name))
            if not isinstance(value, (type, cupy.ufunc))
        }

    def ufuncs(module):
        found = {name: getattr(module, name) for name in dir(module)}
        return {
            name: "".join(sorted({code for loop in value.types for code in loop.partition("->")[0]} - {BFLOAT16}))
            for name, value in found.items()
            if isinstance(value, cupy.ufunc)
        }

    return {
        "version": cupy.__version__,
        "cupy": functions(cupy, np),
        "cupy.linalg": functions(cupy.linalg, np.linalg),
        "cupy.fft": functions(cupy.fft, np.fft),
        "ufuncs": ufuncs(cupy),
        "special": ufuncs(cupyx.scipy.special),
        "methods": functions(cupy.ndarray, np.ndarray),
    }


if __name__ == "__main__":
    RECORD.write_text(json.dumps(read(), indent=0, sort_keys=True) + "\n")
