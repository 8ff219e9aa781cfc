#pragma once

// The upper half of a float, rounded to even.
struct __nv_bfloat16 {
  unsigned short bits;
  __nv_bfloat16() {}
  __nv_bfloat16(float number) {
    unsigned wide = __float_as_int(number);
    bits = number != number ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return __int_as_float(bits << 16); }
};

inline bool __hisnan(float number) { return number != number; }
inline int __hisinf(float number) { return isinf(number); }
SAME_BITS(__bfloat16_as_ushort, __nv_bfloat16, unsigned short)
SAME_BITS(__ushort_as_bfloat16, unsigned short, __nv_bfloat16)
