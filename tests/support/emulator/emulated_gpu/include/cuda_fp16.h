#pragma once

struct __half_raw { unsigned short x; };

struct half {
  _Float16 value;
  half() {}
  half(__half_raw raw) { memcpy(&value, &raw, sizeof value); }
  template <class T> half(T number) : value(number) {}
  operator float() const { return value; }
  operator __half_raw() const { __half_raw raw; memcpy(&raw, &value, sizeof raw); return raw; }
};

SAME_BITS(__half_as_ushort, half, unsigned short)
SAME_BITS(__ushort_as_half, unsigned short, half)
