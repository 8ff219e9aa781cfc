"""The CF conventions' packing and fill values, as xarray reads them from an array's attributes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpishard._device.interface import DType
from mpishard._layout.boxes import Box
from mpishard.io._stored import HostArray, Saved, Source

FILLS = ("_FillValue", "missing_value")
STORED_VALUES = (*FILLS, "valid_min", "valid_max", "valid_range")  # attributes that have the stored dtype
SCALING = ("scale_factor", "add_offset", "_Unsigned")
_ENCODINGS = (*SCALING, "dtype")  # the last is how xarray marks booleans that it stores as bytes
ATTRIBUTES = (*STORED_VALUES, *_ENCODINGS)
_FIRST_SPARSE_INTEGER = 2**53  # from here on, not every integer is a float64
BOUNDS = "bounds/"  # no attribute's name: under it NetCDF gives the lowest and highest valid number, or None for either


@dataclass(frozen=True)
class Packing:
    """A value is its stored number times `scale` plus `offset`, or missing if among `fills` or beyond `bounds`."""

    stored: DType
    counted: DType  # the stored bits as they are meant: `_Unsigned` may give them another sign
    scale: Any
    offset: Any
    fills: tuple[Any, ...]
    bounds: tuple[Any, Any] = (None, None)

    @staticmethod
    def of(stored: DType, attributes: Mapping[str, Any]) -> "Packing":
        if stored.kind not in "iuf":
            return Packing(stored, stored, None, None, ())
        stored = stored.newbyteorder("=")
        sign = {"true": "u", "false": "i"}.get(_text(attributes.get("_Unsigned"))) if stored.kind != "f" else None
        counted = np.dtype(f"{sign}{stored.itemsize}") if sign else stored
        fills = [fill for name in FILLS for fill in _numbers(attributes, name) if not np.isnan(fill)]
        if counted != stored:
            fills = [np.asarray(fill).astype(stored).view(counted)[()] for fill in fills]
        low, high = (None if bound is None else bound.view(counted) for bound in attributes.get(BOUNDS, (None, None)))
        scale, offset = _number(attributes, "scale_factor"), _number(attributes, "add_offset")
        return Packing(stored, counted, scale, offset, (*fills,), (low, high))

    @property
    def is_scaled(self) -> bool:
        return self.scale not in (None, 1) or self.offset not in (None, 0) or self.counted != self.stored

    @property
    def dtype(self) -> DType:
        """That of the values."""
        if self.scale is None and self.offset is None:
            if (self.fills or any(bound is not None for bound in self.bounds)) and self.counted.kind != "f":
                return np.dtype(np.float32 if self.counted.itemsize <= 2 else np.float64)
            return self.counted
        is_single = self.scale is not None and self.scale.dtype == np.float32
        if is_single and self.offset is not None:
            is_single = self.offset.dtype == np.float32 and self.counted not in (np.int32, np.uint32)
        return np.dtype(np.float32 if is_single else np.float64)

    def unpacked(self, numbers: HostArray, out: HostArray | None = None) -> HostArray:
        """`out` may be `numbers` itself."""
        if self.stored.kind not in "iuf":
            return numbers
        numbers = numbers.astype(self.stored, copy=False).view(self.counted)
        values = np.empty(numbers.shape, self.dtype) if out is None else out
        values[...] = numbers
        # A fill value is often the largest number there is, and must not be scaled.
        for fill in self.fills:
            values[numbers == (fill.astype(numbers.dtype) if numbers.dtype.kind == "f" else fill)] = np.nan
        for bound, is_beyond in zip(self.bounds, (np.less, np.greater), strict=True):
            if bound is not None:
                values[is_beyond(numbers, bound)] = np.nan
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values

    def packed(self, values: HostArray) -> HostArray | None:
        """None unless every value would come back exactly."""
        with np.errstate(all="ignore"):
            numbers = values.astype(np.float64)
            numbers -= self.offset or 0
            numbers /= self.scale or 1
            if self.counted.kind != "f":
                np.rint(numbers, out=numbers)
            if self.fills:
                numbers[np.isnan(values)] = self.fills[0]
            numbers = numbers.astype(self.counted).view(self.stored)
            return numbers if np.array_equal(self.unpacked(numbers), values, equal_nan=True) else None


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _numbers(attributes: Mapping[str, Any], name: str) -> HostArray:
    value = attributes.get(name)
    numbers = np.ravel([] if value is None else value)
    if numbers.dtype.kind not in "iuf":
        raise ValueError(f"its attribute {name} is {value!r}, not a number; pass decode=False for the stored values")
    return numbers


def _number(attributes: Mapping[str, Any], name: str) -> Any:
    numbers = _numbers(attributes, name)
    if numbers.size > 1:
        raise ValueError(f"its attribute {name} holds {numbers.size} numbers; pass decode=False for the stored values")
    return numbers[0] if numbers.size else None


def is_packed(stored: DType, attributes: Mapping[str, Any]) -> bool:
    """Whether the stored numbers are not the values. A fill value alone does not make it so."""
    try:
        return Packing.of(stored, {name: attributes.get(name) for name in _ENCODINGS}).is_scaled
    except ValueError:
        return True


def states_scaling(one: Saved) -> bool:
    """Then the array holds stored numbers."""
    return any(name in (one.attrs or {}) for name in SCALING)


def reusable_packing(stored: DType, attributes: Mapping[str, Any], dtype: DType) -> Packing | None:
    """The packing of an array, if values of `dtype` that replace it could be its unpacked ones."""
    with suppress(ValueError):
        packing = Packing.of(stored, attributes)
        # Floats hold almost any float exactly, so there only the dtype can show that the values were unpacked.
        is_unpacked = is_same_type(packing.dtype, dtype) or (dtype.kind == "f" and stored.kind != "f")
        if packing.is_scaled and (is_unpacked or (dtype.kind == "f" and is_same_type(stored, dtype))):
            return packing
    return None


def is_same_type(first: DType, second: DType) -> bool:
    """Byte order apart."""
    return bool(np.can_cast(first, second, "equiv"))


def retyped_attributes(stored: DType, attributes: Mapping[str, Any], dtype: DType) -> dict[str, HostArray | None]:
    """The attributes that must change when an array is stored as another dtype; None for those that must go."""
    if is_same_type(stored, dtype):
        return {}
    was_packed = is_packed(stored, attributes)
    changes = {name: None if was_packed else converted(attributes.get(name), dtype) for name in STORED_VALUES}
    changes |= {name: None for name in _ENCODINGS if name != "dtype" or _text(attributes.get(name)) == "bool"}
    # A remark such as "n/a" holds for any dtype.
    remarks = {name for name in STORED_VALUES[1:] if isinstance(attributes.get(name), (str, bytes))}
    return {name: value for name, value in changes.items() if name in attributes and name not in remarks}


def converted(value: object, dtype: DType) -> HostArray | None:
    """A fill value or a bound as `dtype`, unless that has no such number."""
    old = np.asarray(value)
    if old.dtype.kind == dtype.kind and dtype.kind in "bcmMS":
        new = old.astype(dtype)
        return new if dtype.kind == "c" or new.astype(old.dtype).tobytes() == old.tobytes() else None
    if old.dtype.kind not in "iuf" or dtype.kind not in "iuf":
        return None
    with np.errstate(all="ignore"):
        new = old.astype(dtype)
    is_kept = np.array_equal(np.isfinite(new), np.isfinite(old)) if dtype.kind == "f" else np.array_equal(new, old)
    return new if is_kept else None


class Unpacked(Source):
    """The values that a source's numbers stand for."""

    def __init__(self, source: Source) -> None:
        self._source, self._packing = source, Packing.of(source.dtype, source.attributes)
        self.shape, self.dtype, self.chunks = source.shape, self._packing.dtype, source.chunks
        self.element_ndim = source.element_ndim

    def read(self, box: Box, out: HostArray) -> None:
        numbers = out if self.dtype == self._source.dtype else np.empty(out.shape, self._source.dtype)
        self._source.read(box, numbers)
        self._packing.unpacked(numbers, out)
        if numbers.dtype.kind in "iu" and numbers.itemsize == 8 and out.dtype.kind == "f":
            self._check_unrounded(numbers, out)

    def _check_unrounded(self, numbers: HostArray, values: HostArray) -> None:
        """Long integers become floats only to make room for NaN, which is no reason to change them."""
        if self._packing.is_scaled:
            return
        is_large = abs(values) >= _FIRST_SPARSE_INTEGER
        with np.errstate(invalid="ignore"):
            rounded = numbers[is_large][values[is_large].astype(numbers.dtype) != numbers[is_large]]
        if rounded.size:
            raise ValueError(
                f"it holds {rounded[0]}, which the float64 that marks missing values as NaN would round; "
                "pass decode=False for the stored integers"
            )
