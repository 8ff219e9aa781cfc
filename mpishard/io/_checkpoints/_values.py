"""The values that version 2 of a checkpoint adds to JSON's, each as a kind and plain data. Nothing is pickled."""

import base64
import importlib
import json
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype

from mpishard._device.interface import DType
from mpishard.io._access import optional
from mpishard.io._formats._npy import description_of

_BIT_GENERATORS = {"PCG64": np.random.PCG64, "PCG64DXSM": np.random.PCG64DXSM}


def _generator_class() -> Any:
    # It belongs to the layer above, which imports this one, so it is found by its public name when it is needed.
    return importlib.import_module("mpishard.numpy.random").Generator


def is_from_ml_dtypes(dtype: DType) -> bool:
    return dtype.type.__module__ == "ml_dtypes" and dtype.isnative


def ml_dtype(name: str) -> DType:
    dtype: DType = np.dtype(getattr(optional("ml_dtypes", "safetensors"), name))
    return dtype


def taken_apart(value: object) -> tuple[str, Any] | None:
    """The kind of `value`, and numbers, strings, lists and dicts that give it back. None if it is of no such kind."""
    if isinstance(value, complex):
        return "complex", [value.real, value.imag]
    if isinstance(value, bytes):
        return "bytes", base64.standard_b64encode(value).decode()
    if isinstance(value, PurePosixPath):
        return "path", str(value)
    if isinstance(value, np.dtype):
        if is_from_ml_dtypes(value):
            return "dtype", {"ml_dtypes": value.name}
        return None if (description := description_of(value)) is None else ("dtype", description)
    if isinstance(value, type) and issubclass(value, np.generic):
        return ("type", np.dtype(value)) if value in np.sctypeDict.values() else None
    if isinstance(value, _generator_class()):
        return _generator_apart(value.bit_generator)
    return None


def _generator_apart(bits: Any) -> tuple[str, Any] | None:
    if type(bits) not in _BIT_GENERATORS.values() or not isinstance(bits.seed_seq, np.random.SeedSequence):
        return None
    # `spawn` draws on the seed sequence, not on the state. Seeds may be given as NumPy's integers or arrays.
    seeds = json.loads(json.dumps(bits.seed_seq.state, default=lambda seed: np.asarray(seed).tolist()))
    return "generator", {"state": bits.state, "seeds": seeds}


def put_together(kind: str, data: Any) -> Any:
    match kind, data:
        case "complex", [real, imaginary]:
            return complex(real, imaginary)
        case "bytes", str(text):
            return base64.standard_b64decode(text)
        case "path", str(text):
            return Path(text)
        case "dtype", {"ml_dtypes": str(name)}:
            return ml_dtype(name)
        case "dtype", _:
            return descr_to_dtype(data)
        case "type", np.dtype():
            return data.type
        case "generator", {"state": dict(state), "seeds": dict(seeds)}:
            bits = _BIT_GENERATORS[state["bit_generator"]](np.random.SeedSequence(**seeds))
            bits.state = state
            return _generator_class()(bits)
    raise ValueError(f"the manifest has an entry of no known kind, {kind!r}")
